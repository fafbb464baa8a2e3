"""Give a block its time axis and its attributes, and lay it out as a Dataset."""

from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from mdreduce.core.errors import suggest
from mdreduce.readers.blocks import Block, rises
from mdreduce.readers.rounding import even_times
from mdreduce.readers.segment import Column, wanted
from mdreduce.readers.source import Source

if TYPE_CHECKING:
    import xarray as xr


class Clock(NamedTuple):
    time: np.ndarray
    unit: str
    step: np.ndarray | None = None
    note: str = ""


def clock_of(block: Block) -> Clock:
    """The file's own times if they rise; else steps times the timestep; else steps; else row numbers."""
    last = block.pieces[-1].segment
    time = None if last.time is None else block.gather("time")
    step = None if last.step is None else block.gather("step")
    step = step.astype(np.int64) if step is not None and rises(step) else None
    if time is not None and rises(time):
        return Clock(_unrounded(block, time, step), last.time_unit, step)
    if step is None:
        return Clock(np.arange(sum(len(piece.clock) for piece in block.pieces), dtype=float), "row")
    note = "" if time is None else "time stands still, goes back or has gaps, so rows are keyed on step"
    if all("timestep" in segment.attrs for segment in block.segments):
        elapsed = _time_from_steps(block)
        if time is not None and np.isfinite(time[0]):
            elapsed += time[0] - elapsed[0]
        return Clock(elapsed, last.time_unit, step, note)
    if time is not None and (repaired := _repaired(time, step)) is not None:
        return Clock(repaired, last.time_unit, step, note)
    return Clock(step.astype(float), "step", step, note)


def _unrounded(block: Block, time: np.ndarray, step: np.ndarray | None) -> np.ndarray:
    """The even grid behind the times of the whole block or, failing that, behind those of each piece."""
    if (even := even_times(time, step)) is not None:
        return even
    if len(block.pieces) == 1:
        return time
    ends = np.cumsum([len(piece.clock) for piece in block.pieces])
    evened = time.copy()
    for start, stop in pairwise([0, *ends]):
        if (even := even_times(time[start:stop], None if step is None else step[start:stop])) is not None:
            evened[start:stop] = even
    return evened if rises(evened) else time


def _repaired(time: np.ndarray, step: np.ndarray) -> np.ndarray | None:
    """Fill in missing or tied times from the steps. None if the known times do not rise."""
    known = np.flatnonzero(np.isfinite(time))
    if len(known) < 2 or time[known[0]] == time[known[-1]] or (np.diff(time[known]) < 0).any():
        return None
    if (even := even_times(time[known], step[known])) is not None:
        time = time.copy()
        time[known] = even
    known = known if rises(time[known]) else known[[0, -1]]
    slope = np.ptp(time[known]) / np.ptp(step[known])
    return slope * step + np.interp(step, step[known], time[known] - slope * step[known])


def _time_from_steps(block: Block) -> np.ndarray:
    times, offset, previous = [], 0.0, block.pieces[0].segment.attrs["timestep"]
    for piece in block.pieces:
        step, timestep = piece.of(piece.segment.step), piece.segment.attrs["timestep"]
        offset += step[0] * (previous - timestep)
        times.append(offset + step * timestep)
        previous = timestep
    return np.concatenate(times)


def attrs_of(block: Block, clock: Clock) -> dict[str, Any]:
    """The segments' attributes, where later ones override. A block is thermostatted if any part is."""
    said = [segment.attrs for segment in block.segments]
    attrs = {key: value for one in said for key, value in one.items()}
    if not all("volume" in one for one in said):
        attrs.pop("volume", None)
    for key in ("timestep", "timestep_ps"):
        if len({one.get(key) for one in said}) > 1:
            del attrs[key]
    if "engine_error" not in said[-1]:
        attrs.pop("engine_error", None)  # The run was restarted after the error.
    if row := _last_stage(block):
        attrs["last_stage"] = float(f"{clock.time[row]:.12g}")
    if any(one.get("thermostatted") for one in said):
        attrs["thermostatted"] = 1
    elif row or not all("thermostatted" in one for one in said):
        attrs.pop("thermostatted", None)
    return attrs


def _last_stage(block: Block) -> int:
    """The last row at which the script disturbed the atoms or ended a thermostat; 0 if none."""
    row = found = 0
    for before, piece in pairwise(block.pieces):
        row += len(before.clock)
        released = before.segment.attrs.get("thermostatted") and not piece.segment.attrs.get("thermostatted")
        if piece.segment is not before.segment and (released or piece.segment.was_disturbed):
            found = row
    return found


def columns_of(block: Block) -> list[Column]:
    """The columns, with a number added to each name that is already taken."""
    last = block.pieces[-1].segment
    taken, columns = {"time": 1, "step": 1, last.dimension: 1}, []
    for column in last.columns:
        name = column.name
        while name in taken:
            taken[column.name] += 1
            name = f"{column.name}_{taken[column.name]}"
        taken[name] = 1
        columns.append(column._replace(name=name))
    return columns


def ids_of(block: Block) -> np.ndarray | None:
    ids = [segment.ids for segment in block.segments if segment.ids is not None]
    return np.unique(np.concatenate(ids)) if ids else None


def to_dataset(source: Source, block: Block, clock: Clock, attrs: dict[str, Any]) -> "xr.Dataset":
    import xarray as xr

    columns, ids = columns_of(block), ids_of(block)
    names = [column.name for column in columns]
    chosen = wanted(source.columns, names)
    if source.columns and not chosen:
        raise source.error(f"has no column {source.columns[0]!r}. {suggest(source.columns[0], names)}")
    dims = ["time"]
    coords: dict[str, Any] = {"time": ("time", clock.time, {"units": clock.unit})}
    if clock.step is not None:
        coords["step"] = ("time", clock.step)
    if all(segment.cell is not None for segment in block.segments):
        coords["cell"] = (("time", "edge", "axis"), block.gather("cell"))
        coords["drift"] = (("time", "axis"), block.gather("drift"))
    if ids is not None:
        dims.append(block.pieces[-1].segment.dimension)
        coords[dims[1]] = ids
        if source.select is not None and (absent := np.setdiff1d(source.select, ids)).size:
            raise source.error(f"has no {dims[1]} {absent[0]}. Select ids that are in the file.")
    values = _values(source, block, ids)
    variables = {}
    for index in chosen:
        column = columns[index]
        array = values[..., index] if ids is None or column.spans_ids else values[:, 0, index]
        variables[column.name] = (dims[: array.ndim], array, _column_attrs(column))
    return xr.Dataset(variables, coords, attrs)


def _column_attrs(column: Column) -> dict[str, Any]:
    optional = {
        "role": column.role,
        "per_atom": int(bool(column.per_atom)),
        "maybe_per_atom": int(column.per_atom is None),
        "period": column.period,
        "quantity": column.quantity,
    }
    return {"units": column.units} | {key: value for key, value in optional.items() if value}


def _values(source: Source, block: Block, ids: np.ndarray | None) -> np.ndarray:
    parts = []
    for piece in block.pieces:
        part, own = piece.of(piece.segment.values), piece.segment.ids
        if ids is not None and own is not None and len(own) < len(ids):
            source.reserve(len(part) * len(ids) * part.shape[2])
            padded = np.full((len(part), len(ids), part.shape[2]), np.nan)
            padded[:, np.searchsorted(ids, own)] = part
            part = padded
        parts.append(part)
    return np.concatenate(parts) if len(parts) > 1 else parts[0]
