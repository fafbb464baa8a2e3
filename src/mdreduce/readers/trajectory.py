"""What the trajectory formats share: frames of all atoms are streamed, and only the selected ones kept."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from mdreduce.core.errors import InputError, suggest
from mdreduce.readers.drift import Drift
from mdreduce.readers.segment import Column, Segment, wanted
from mdreduce.readers.source import Source

MOST_ATOMS = 100_000_000
# The quantity of each vector, by the prefix of its columns x, vx and fx.
VECTORS = {"": "length", "v": "velocity", "f": ""}


class Frame(NamedTuple):
    vectors: Mapping[str, np.ndarray]
    """(atoms, 3), under keys of `VECTORS`."""
    edges: np.ndarray | None = None
    """The box's edge vectors, as rows."""
    time: float = np.nan
    step: float = np.nan


class Layout(NamedTuple):
    """What holds for all the frames of a file."""

    atoms: int
    units: Mapping[str, str]
    """Of each vector that the file may hold, by its prefix."""
    time_unit: str = ""
    periodic: str = "xyz"


def check_uncompressed(source: Source) -> str:
    """The path, for a library that opens the file itself."""
    with source.path.open("rb") as file:
        if file.read(4) != source.head[:4]:
            raise source.error("is a compressed binary trajectory. Decompress it first.")
    return str(source.path)


def check_atoms(source: Source, atoms: int) -> int:
    if not 0 < atoms <= MOST_ATOMS:
        raise source.error(f"claims {atoms:,} atoms. It is damaged, or past the limit of {MOST_ATOMS:,}.")
    return atoms


def trajectory(source: Source, layout: Layout, frames: Iterable[Frame]) -> Segment:
    """Atoms are numbered from 1, in the file's order."""
    ids = _selected(source, layout.atoms)
    offered = [(prefix, axis) for prefix in layout.units for axis in range(3)]
    names = [prefix + "xyz"[axis] for prefix, axis in offered]
    kept = [offered[at] for at in wanted(source.columns, names)]
    if not kept:
        asked = next(iter(source.columns or ()), "")
        raise source.error(f"has no column {asked!r}. {suggest(asked, names)}")
    rows = ids[: 0 if source.summary_only else None] - 1
    drift = Drift(layout.periodic, source.masses)
    tables: list[np.ndarray] = []
    clocks, cells, seen = [], [], set()
    for frame in _until_damage(source, frames):
        present = [(at, key) for at, key in enumerate(kept) if key[0] in frame.vectors]
        if not present:
            continue
        source.reserve(len(rows) * len(kept))
        table = np.full((len(rows), len(kept)), np.nan, frame.vectors[present[0][1][0]].dtype)
        for at, (prefix, axis) in present:
            table[:, at] = frame.vectors[prefix][rows, axis]
            seen.add(at)
        edges = _usable(frame.edges)
        if source.box and "" in frame.vectors and np.isfinite(edges[0, 0]):
            clock = next((one for one in (frame.time, frame.step) if np.isfinite(one)), len(tables))
            drift.add(len(tables), clock, np.linalg.inv(edges).T @ frame.vectors[""].T, edges)
        tables.append(table)
        clocks.append((frame.time, frame.step))
        cells.append(edges)
    if not tables:
        raise source.error(f"has no complete frame with {', '.join(source.columns or names)}.")

    values = np.array(tables, float)
    del tables
    columns = [Column(p + "xyz"[axis], layout.units[p], quantity=VECTORS[p]) for p, axis in kept]
    if len(seen) < len(kept):
        columns, values = [columns[at] for at in sorted(seen)], values[..., sorted(seen)]
    time, step = _clocks(*np.array(clocks, float).T)
    segment = Segment(columns, values, step, time, layout.time_unit, {"atoms": layout.atoms}, "atom", ids)
    if np.isfinite(boxes := np.array(cells)).all():
        segment.attrs |= volume_attrs(boxes, layout.units.get("", ""))
        if source.box:
            set_box(segment, boxes, drift)
    return segment


def set_box(segment: Segment, edges: np.ndarray, drift: Drift) -> None:
    """For boxes (frames, 3, 3) that start at the origin."""
    segment.cell = np.concatenate([edges, np.zeros((len(edges), 1, 3))], axis=1)
    segment.drift, segment.attrs["periodic"] = drift.result(len(edges)), drift.axes


def volume_attrs(edges: np.ndarray, length_unit: str) -> dict[str, float | str]:
    """The mean volume of boxes (frames, 3, 3)."""
    unit = {"volume_unit": f"{length_unit}^3"} if length_unit else {}
    return {"volume": float(np.abs(np.linalg.det(edges)).mean()), **unit}


def _selected(source: Source, atoms: int) -> np.ndarray:
    if source.masses is not None and len(source.masses) != atoms:
        raise source.error(
            f"has {atoms:,} atoms, but its topology has {len(source.masses):,}. Give a topology of the "
            "atoms that were written, as `gmx trjconv -dump 0` makes."
        )
    ids = np.arange(1, atoms + 1) if source.select is None else np.unique(np.array(source.select, int))
    if (outside := ids[(ids < 1) | (ids > atoms)]).size:
        raise source.error(f"has no atom {outside[0]}. Select from 1 to {atoms}.")
    return ids


def _usable(edges: np.ndarray | None) -> np.ndarray:
    """NaN for a frame without a box, which most formats write as zeros."""
    has_box = edges is not None and np.isfinite(edges).all() and np.linalg.det(edges) != 0
    return np.array(edges, float) if has_box else np.full((3, 3), np.nan)


def _until_damage(source: Source, frames: Iterable[Frame]) -> Iterator[Frame]:
    count = 0
    try:
        for frame in frames:
            yield frame
            count += 1
    except InputError:
        raise
    except (OSError, EOFError, ValueError) as error:
        source.note(f"frame {count + 1} is cut short or damaged ({error}); read the frames before it")


def _clocks(time: np.ndarray, step: np.ndarray) -> tuple[np.ndarray | None, np.ndarray | None]:
    """The time if it moves, or else the step. Converters renumber steps, so those are no use beside it."""
    if np.isfinite(time).all() and (len(time) == 1 or np.ptp(time) > 0):
        return time, None
    return None, step if np.isfinite(step).all() and np.ptp(step) > 0 else None
