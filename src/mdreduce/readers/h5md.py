"""H5MD, as ESPResSo, HALMD, LAMMPS and MDAnalysis write it.

It is read with h5py, since MDAnalysis knows neither a fixed box nor a fixed interval between frames.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from mdreduce.readers.headings import unit_from
from mdreduce.readers.segment import Segment
from mdreduce.readers.source import Source, decode
from mdreduce.readers.trajectory import Frame, Layout, check_atoms, check_uncompressed, trajectory

ELEMENTS = {"": "position", "v": "velocity", "f": "force"}


def recognises(head: bytes) -> bool:
    return head.startswith(b"\x89HDF") and b"h5md" in head and b"_NCProperties" not in head


def segments(source: Source) -> Iterator[Segment]:
    import h5py

    try:
        with h5py.File(check_uncompressed(source), "r", locking=False) as file:
            segment = _segment(source, file["particles"])
    except (OSError, LookupError, AttributeError) as error:
        raise source.error(f"is cut short or damaged, and cannot be read as H5MD ({error}).") from None
    yield segment


def _segment(source: Source, particles: Any) -> Segment:
    name, *others = sorted(particles, key=lambda name: name != "all")
    if others:
        source.note(f"read the group of particles {name!r}, and not {', '.join(map(repr, others))}")
    group = particles[name]
    elements = {prefix: group[key] for prefix, key in ELEMENTS.items() if f"{key}/value" in group}
    if not elements or (first := next(iter(elements.values())))["value"].shape[2:] != (3,):
        raise source.error("has no positions, velocities or forces in three dimensions.")
    boundary = group["box"].attrs.get("boundary", ["periodic"] * 3)
    layout = Layout(
        check_atoms(source, first["value"].shape[1]),
        {prefix: _unit(element["value"]) for prefix, element in elements.items()},
        _unit(first["time"]) if "time" in first else "",
        "".join(axis for axis, kind in zip("xyz", boundary, strict=False) if _text(kind) == "periodic"),
    )
    return trajectory(source, layout, _frames(group, elements))


def _frames(group: Any, elements: dict[str, Any]) -> Iterator[Frame]:
    rows = {prefix: _rows(element) for prefix, element in elements.items()}
    values = {prefix: element["value"] for prefix, element in elements.items()}
    times: dict[float, float] = {}
    for element in elements.values():
        times |= zip(_clock(element, "step"), _clock(element, "time"), strict=False)
    box, ids = _follower(group, "box/edges"), _follower(group, "id")
    for step, time in sorted(times.items()):
        # Particles that are stored with their ids may change places between frames.
        order = slice(None) if (own := ids(step)) is None else np.argsort(own.ravel())
        vectors = {key: values[key][rows[key][step]][order] for key in values if step in rows[key]}
        edges = box(step)
        yield Frame(vectors, np.diag(edges) if np.ndim(edges) == 1 else edges, time, step)


def _follower(group: Any, name: str) -> Any:
    """A function from the step to an element's value: the last that was written, or None."""
    if f"{name}/value" not in group:
        fixed = group[name][()] if name in group else None
        return lambda step: fixed
    steps, values = _clock(group[name], "step"), group[name]["value"]
    return lambda step: values[max(0, np.searchsorted(steps, step, "right") - 1)]


def _rows(element: Any) -> dict[float, int]:
    return {step: row for row, step in enumerate(_clock(element, "step"))}


def _clock(element: Any, name: str) -> np.ndarray:
    """The step or time of each row. A single number is the interval between rows."""
    rows = len(element["value"])
    if name not in element:
        return np.full(rows, np.nan)
    clock = element[name]
    return clock[:rows] if clock.shape else clock.attrs.get("offset", 0) + clock[()] * np.arange(rows)


def _unit(dataset: Any) -> str:
    """H5MD writes "nm ps-1", and MDAnalysis writes "A" for the ångström."""
    factors = _text(dataset.attrs.get("unit", "")).split()
    return unit_from(" ".join("angstrom" if factor == "A" else factor for factor in factors))


def _text(value: Any) -> str:
    return decode(value) if isinstance(value, bytes) else str(value)
