"""A dump's box, and what follows from it: Cartesian coordinates from scaled ones, and the atoms' drift."""

import re
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from mdreduce.readers.drift import Drift
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source

# The Cartesian keyword for each scaled one; the u stands for unwrapped.
CARTESIAN = {f"{axis}s{kind}": f"{axis}{kind}" for axis in "xyz" for kind in ("", "u")}


def derivable(names: Sequence[str]) -> list[str]:
    """The Cartesian coordinates that a dump with these columns holds only in scaled form."""
    return [CARTESIAN[name] for name in names if name in CARTESIAN and CARTESIAN[name] not in names]


def add_cartesian(source: Source, segment: Segment, names: list[str], boxes: list[bytes]) -> None:
    """Append these coordinates to the segment. `boxes` has each frame's text after "ITEM: BOX BOUNDS"."""
    if (cells := cells_of(boxes)) is None:
        raise source.error("a frame's BOX BOUNDS are missing or damaged, so it cannot be unscaled.")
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


def cells_of(boxes: Sequence[bytes]) -> np.ndarray | None:
    """(frames, 4, 3), as `Segment.cell`; None if a box is missing or damaged."""
    try:
        return np.array([_cell(box) for box in boxes]).reshape(-1, 4, 3)
    except (ValueError, IndexError):
        return None


def periodic_axes(box: bytes) -> str:
    """Old dumps name no boundaries, and are taken as periodic."""
    flags = re.findall(rb"\b[pfsm]{2}\b", box.partition(b"\n")[0]) or [b"pp"] * 3
    return "".join(axis for axis, flag in zip("xyz", flags, strict=False) if flag == b"pp")


class DumpDrift:
    """Gathers each frame's lines, which come in pieces and in any order, and shows them to a `Drift`."""

    def __init__(self, names: list[str], boxes: list[bytes], steps: list[float], atoms: int) -> None:
        """`boxes` and `steps` grow as the dump is read."""
        self.names, self.boxes, self.steps, self.atoms = names, boxes, steps, atoms
        self.kind = next((kind for kind in ("u", "su", "", "s") if self._places(f"{{}}{kind}")), "")
        self.drift: Drift | None = None
        self.frame = -1
        self.parts: list[tuple[np.ndarray, np.ndarray]] = []

    def _places(self, pattern: str) -> dict[int, int]:
        """The column of each axis that the dump has."""
        wanted = enumerate(map(pattern.format, "xyz"))
        return {axis: self.names.index(name) for axis, name in wanted if name in self.names}

    def add(self, frame: np.ndarray, ids: np.ndarray, values: np.ndarray) -> None:
        frames, starts = np.unique(frame, return_index=True)
        for index, start, stop in zip(frames, starts, [*starts[1:], len(frame)], strict=False):
            if index != self.frame:
                self._end_frame()
            self.frame = int(index)
            self.parts.append((ids[start:stop], values[start:stop]))

    def _end_frame(self) -> None:
        parts, self.parts = self.parts, []
        if (
            sum(len(ids) for ids, _ in parts) != self.atoms
            or (cell := cells_of([self.boxes[self.frame]])) is None
        ):
            return
        ids, values = map(np.concatenate, zip(*parts, strict=True))
        values, edges = values[np.argsort(ids)].T, cell[0, :3]
        if not np.linalg.det(edges) > 0:
            return
        scaled, images = np.zeros((3, self.atoms)), {} if "u" in self.kind else self._places("i{}")
        places = self._places(f"{{}}{self.kind}")
        scaled[list(places)] = values[list(places.values())]
        scaled = scaled if "s" in self.kind else np.linalg.inv(edges).T @ scaled
        scaled[list(images)] += values[list(images.values())]
        if self.drift is None:
            masses = values[self.names.index("mass")] if "mass" in self.names else None
            self.drift = Drift(periodic_axes(self.boxes[self.frame]), masses)
        is_unwrapped = "u" in self.kind or len(images) >= len(places)
        self.drift.add(self.frame, self.steps[self.frame], scaled, edges, is_unwrapped)

    def result(self) -> np.ndarray:
        self._end_frame()
        return (self.drift or Drift("")).result(len(self.steps))


@lru_cache(maxsize=1)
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
