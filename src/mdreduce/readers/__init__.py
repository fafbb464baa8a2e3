"""Read the output of MD engines into xarray.

An engine's module has `recognises(head: bytes) -> bool` and `segments(source: Source) -> Iterable[Segment]`.
Blocks, restarts, time axes and number parsing are shared.
"""

import warnings
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, NamedTuple

from mdreduce.core.errors import suggest
from mdreduce.readers.assemble import attrs_of, clock_of, columns_of, ids_of, to_dataset
from mdreduce.readers.blocks import Block, join
from mdreduce.readers.segment import Column, matching
from mdreduce.readers.source import Source
from mdreduce.readers.unsupported import why_no_table

if TYPE_CHECKING:
    import numpy as np
    import xarray as xr

__all__ = [
    "FORMATS",
    "TRAJECTORIES",
    "BlockSummary",
    "Column",
    "format_of",
    "list_blocks",
    "matching",
    "read",
]

# Each format's module. They are tried in this order, so those that accept most files come last.
FORMATS = {
    "h5md": "h5md",
    "netcdf": "netcdf",
    "xtc": "gromacs_xtc",
    "trr": "gromacs_trr",
    "dcd": "dcd",
    "extxyz": "extxyz",
    "edr": "gromacs_edr",
    "lammps-dump": "lammps_dump",
    "lammps-ave-correlate": "lammps_correlate",
    "lammps-ave-chunk": "lammps_ave_chunk",
    "lammps-ave-time": "lammps_ave_time",
    "cp2k": "cp2k",
    "gpumd": "gpumd",
    "plumed": "plumed",
    "colvars": "colvars",
    "ipi": "ipi",
    "evp": "espresso",
    "xvg": "gromacs_xvg",
    "lammps-log": "lammps_log",
    "namd": "namd",
    "amber": "amber",
    "oszicar": "vasp",
    "openmm": "openmm",
    "ase": "ase",
    "table": "table",
}
TRAJECTORIES = ("xtc", "trr", "dcd", "h5md", "extxyz")


class BlockSummary(NamedTuple):
    """One block of a file, without its values."""

    columns: list[Column]
    rows: int
    first_time: float
    last_time: float
    time_unit: str
    """A physical unit, "step", "row", or "" for a time of unknown unit."""
    steps: tuple[int, int] | None
    """The first and the last step."""
    dimension: str
    """The name of the second dimension, or ""."""
    size: int
    """The number of atoms, rows or chunks along it."""
    attrs: dict[str, Any]
    """The attributes of the Dataset that `read` gives."""


def read(
    path: str | Path,
    format: str | None = None,
    block: int = -1,
    *,
    select: Iterable[int] | None = None,
    columns: Iterable[str] | None = None,
    box: bool = False,
    masses: "np.ndarray | None" = None,
) -> "xr.Dataset":
    """One block of an engine's output, on the dimension `time`, under the file's own column names.

    `format` is a key of `FORMATS`; by default the content decides. `block` counts from 0, or back from -1.
    `select` keeps the atoms, rows or chunks with those ids; files without them ignore it.
    `columns` keeps the columns that any of its names or patterns (with * and ?) match.
    `box` adds what unwrapping needs to a trajectory or a dump: the coordinates `cell` and `drift`. The
    drift is that of the centre of a trajectory's `masses`, which are equal by default.
    Raises `InputError` on bad input, and warns of whatever was skipped, repaired or assumed.
    """
    patterns = None if columns is None else [columns] if isinstance(columns, str) else list(columns)
    source = Source(Path(path), None if select is None else list(select), patterns, box=box, masses=masses)
    blocks, attrs = _load(source, format)
    if not -len(blocks) <= block < len(blocks):
        raise source.error(
            f"has no block {block}. Set `block` from 0 to {len(blocks) - 1}, or -1 for the last."
        )
    chosen = blocks[block]
    clock = clock_of(chosen)
    data = to_dataset(source, chosen, clock, attrs | attrs_of(chosen, clock))
    _warn(source, [chosen], clock.note)
    return data


def list_blocks(path: str | Path, format: str | None = None) -> list[BlockSummary]:
    """Every block of a file. Cheaper than `read`: it imports no xarray and parses no atom's values."""
    source = Source(Path(path), summary_only=True)
    blocks, attrs = _load(source, format)
    _warn(source, blocks[-1:])
    return [_summarise(block, attrs) for block in blocks]


def format_of(path: str | Path) -> str:
    """The format that the file's content suggests."""
    return _recognise(Source(Path(path)))


def _summarise(block: Block, attrs: dict[str, Any]) -> BlockSummary:
    clock, ids = clock_of(block), ids_of(block)
    time, unit, step, _ = clock
    return BlockSummary(
        columns=columns_of(block),
        rows=len(time),
        first_time=float(time[0]),
        last_time=float(time[-1]),
        time_unit=unit,
        steps=None if step is None else (int(step[0]), int(step[-1])),
        dimension=block.pieces[-1].segment.dimension,
        size=0 if ids is None else len(ids),
        attrs=attrs | attrs_of(block, clock),
    )


def _module(format: str) -> ModuleType:
    return import_module(f"{__name__}.{FORMATS[format]}")


def _recognise(source: Source) -> str:
    format = next(name for name in FORMATS if _module(name).recognises(source.head))
    if format == "table" and (problem := why_no_table(source.head, source.path.suffix.lower())):
        raise source.error(problem)
    return format


def _load(source: Source, format: str | None) -> tuple[list[Block], dict[str, Any]]:
    if format is not None and format not in FORMATS:
        raise source.error(f"{format!r} is no known `format`. {suggest(format, FORMATS)}")
    if not source.head:
        raise source.error("is empty.")
    format = format or _recognise(source)
    blocks = join(source, _module(format).segments(source))
    if not blocks:
        raise source.error(f"has no complete data rows when read as {format}.")
    if not (blocks := [block for block in blocks if block.pieces[-1].segment.columns]):
        raise source.error("has a clock, but no column of numbers beside it.")
    return blocks, {"format": format, "source": str(source.path), "blocks": len(blocks)}


def _warn(source: Source, blocks: list[Block], *more: str) -> None:
    segments = [segment for block in blocks for segment in block.segments]
    notes = [*source.notes, *more, *(note for block in blocks for note in block.notes[-1:])]
    notes += [note for segment in segments for note in segment.notes]
    if damaged := [line for segment in segments for line in segment.damaged]:
        notes.append(
            f"dropped {len(damaged)} damaged or stray line(s); the first is {source.locate(damaged[0])}"
        )
    for note in dict.fromkeys(filter(None, notes)):
        warnings.warn(f"{source.path}: {note}", stacklevel=3)
