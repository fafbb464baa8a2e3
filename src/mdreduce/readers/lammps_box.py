"""Cartesian coordinates from a dump's scaled ones, which are fractions of the box's edge vectors."""

from collections.abc import Sequence

import numpy as np

from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source

# The Cartesian keyword for each scaled one; the u stands for unwrapped.
CARTESIAN = {f"{axis}s{kind}": f"{axis}{kind}" for axis in "xyz" for kind in ("", "u")}


def derivable(names: Sequence[str]) -> list[str]:
    """The Cartesian coordinates that a dump with these columns holds only in scaled form."""
    return [CARTESIAN[name] for name in names if name in CARTESIAN and CARTESIAN[name] not in names]


def add_cartesian(source: Source, segment: Segment, names: list[str], boxes: list[bytes]) -> None:
    """Append these coordinates to the segment. `boxes` has each frame's text after "ITEM: BOX BOUNDS"."""
    try:
        cells = np.array([_cell(box) for box in boxes]).reshape(-1, 4, 3)
    except (ValueError, IndexError):
        raise source.error("a frame's BOX BOUNDS are missing or damaged, so it cannot be unscaled.") from None
    scaled = {column.name: segment.values[..., place] for place, column in enumerate(segment.columns)}
    source.reserve(segment.values[..., :1].size * len(names))
    added = []
    for name in names:
        *edges, origin = cells[:, :, "xyz".index(name[0])].T[..., None]
        coordinate = np.zeros(segment.values.shape[:2]) + origin
        for axis, edge in zip("xyz", edges, strict=True):
            fraction = f"{axis}s{name[1:]}"
            if fraction in scaled:
                coordinate += edge * scaled[fraction]
            elif edge.any():
                raise source.error(
                    f"its box is tilted, so {name} needs {fraction} too. Dump that, or {name}."
                )
        added.append(coordinate[..., None])
    segment.values = np.concatenate([segment.values, *added], axis=-1)
    segment.columns += map(Column, names)


def _cell(box: bytes) -> np.ndarray:
    """The three edge vectors and the origin, as rows."""
    kind, *lines = box.split(b"\n")
    rows = np.array([line.split() for line in lines[:3]], float)
    if b"abc" in kind:
        return np.vstack([rows[:, :3], rows[:, 3]])
    xy, xz, yz = rows[:, 2] if b"xy" in kind else (0.0, 0.0, 0.0)
    # The bounds of a tilted box are those of the upright box around it.
    low = rows[:, 0] - [min(0, xy, xz, xy + xz), min(0, yz), 0]
    high = rows[:, 1] - [max(0, xy, xz, xy + xz), max(0, yz), 0]
    lx, ly, lz = high - low
    return np.array([[lx, 0, 0], [xy, ly, 0], [xz, yz, lz], low])
