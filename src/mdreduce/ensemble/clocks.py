"""Put the files of one run on one clock."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import xarray as xr

from mdreduce.config.ensemble import EnsembleConfig
from mdreduce.core.errors import InputError
from mdreduce.core.units import convert, factor, split
from mdreduce.ensemble.traces import tidy
from mdreduce.readers.blocks import rises

# Engines print times to six digits or more.
PRINTED_PRECISION = 1e-5
# Units of time lie a factor of 1000 apart, so at most one makes two files' durations this close.
SPAN_RATIO = 30


class SettingError(InputError):
    """The files were read, but the config does not fit them."""


@dataclass
class RunFile:
    """One file of a run. `name` is its path as the config gives it, and `entry` its place in `files`."""

    name: str
    entry: int
    data: xr.Dataset
    time: np.ndarray = field(default_factory=lambda: np.empty(0))
    # Whether NaN stands for an empty cell and not for a failed calculation.
    has_blanks: bool = False

    @cached_property
    def columns(self) -> dict[str, xr.Variable]:
        """The data variables. Indexing the Dataset would build a DataArray each time, which is slow."""
        return {str(name): self.data.variables[name] for name in self.data.data_vars}

    @cached_property
    def readings(self) -> np.ndarray:
        """The file's own time axis, in the unit `clock`."""
        return np.asarray(self.data.variables["time"].values, float)

    @property
    def clock(self) -> str:
        return self.data.variables["time"].attrs.get("units", "")

    @property
    def units_set_by(self) -> str:
        """The program that chose the file's units, if that is not the engine."""
        return self.data.attrs.get("units_set_by", "")

    @property
    def timed(self) -> bool:
        return self.clock not in ("step", "row")

    @cached_property
    def steps(self) -> np.ndarray | None:
        if "step" in self.data.coords:
            return self.data.variables["step"].values.astype(float)
        return self.readings if self.clock == "step" else None


def set_times(sources: list[RunFile], config: EnsembleConfig, style_unit: str) -> str:
    """Give each source its `time`, counted from the run's origin, and return the unit of time."""
    for source in sources:
        if source.units_set_by and not source.clock and "time" not in config.units:
            source.data["time"].attrs["units"] = _independent_time_unit(source, sources, style_unit)
    stated = [source.clock for source in sources if source.timed and source.clock]
    assumed = config.units.get("time", style_unit)
    typed = split(config.timestep, "timestep")[1] if isinstance(config.timestep, str) else ""
    measured = "ps" if config.timestep is None and _measured_timestep(sources) else ""
    unit = config.units.get("time") or next(iter(stated), assumed or typed or measured)
    timestep = None if config.timestep is None else convert(config.timestep, unit, "timestep")
    if timestep is not None and timestep <= 0:
        raise SettingError(f"timestep must be positive, but it is {config.timestep}.")

    if not stated and (in_ps := _measured_timestep(sources)) and (scale := factor("ps", unit)):
        _check_timestep(timestep, scale * in_ps, sources[0])
        timestep = timestep or scale * in_ps

    # The files that have both steps and times, from which the others' steps get their times.
    anchors: list[RunFile] = []
    for source in sources:
        if source.timed:
            source.time = _own_time(source, assumed, unit)
            if source.steps is not None and _continues(source, anchors):
                anchors.append(source)
    for source in sources:
        if anchors and source.steps is not None and not _later_part(source, anchors[0]):
            source.time = _time_of_steps(source.steps, anchors, timestep)
        elif not source.timed:
            source.time = _counted_time(source, sources, 1.0 if unit == "step" else timestep)

    origin = (
        _origin(sources) if config.time_origin is None else convert(config.time_origin, unit, "time_origin")
    )
    largest = max(abs(origin), *(np.abs(source.time).max() for source in sources))
    for source in sources:
        start = source.time[0] if source.data.attrs.get("time_is_lag") else origin
        source.time = tidy(source.time - start, largest)
    return unit


def _independent_time_unit(source: RunFile, sources: list[RunFile], style_unit: str) -> str:
    """The unit of a clock that need not be the engine's, found by matching its duration to other files'."""
    others = [other for other in sources if other.timed and other.clock and not other.units_set_by]
    if style_unit == "tau" or not (others or style_unit):
        return style_unit  # reduced units cannot be converted, so they are the same everywhere
    own = [one for one in sources if one.units_set_by]
    span = max(one.readings[-1] for one in own) - min(one.readings[0] for one in own)
    for unit in ("ps", "fs"):
        ends = [other.readings[[0, -1]] * (factor(other.clock, unit) or np.nan) for other in others]
        if ends and 1 / SPAN_RATIO <= span / (np.ptp(ends) or np.nan) <= SPAN_RATIO:
            return unit
    if not others and style_unit == "ps":
        return style_unit
    raise SettingError(
        f"{source.name} is in {source.units_set_by}'s units, not the engine's, and does not name them. "
        "Give the unit of its time, as in `units: {time: ps}`. That is the default, "
        "unless the input sets UNITS."
    )


def _measured_timestep(sources: list[RunFile]) -> float | None:
    """The timestep in ps, from logs that show it although they do not name their unit style."""
    found = {source.data.attrs.get("timestep_ps") for source in sources if "timestep_ps" in source.data.attrs}
    return found.pop() if len(found) == 1 else None


def _check_timestep(given: float | None, found: float, source: RunFile) -> None:
    if given is not None and not np.isclose(given, found, rtol=1e-3, atol=0):
        raise SettingError(
            f"timestep is {given:g}, but a step in {source.name} takes {found:g}. Remove timestep."
        )


def _own_time(source: RunFile, assumed: str, unit: str) -> np.ndarray:
    scale = factor(source.clock or assumed, unit)
    if scale is None:
        raise SettingError(
            f"the time in {source.name} is in {source.clock or 'no stated unit'} and cannot be put in "
            f"{unit}. Give its unit, as in `units: {{time: ps}}`."
        )
    if not rises(source.readings):
        raise SettingError(f"the time in {source.name} does not rise. Write it with more digits.")
    return source.readings * scale


def _later_part(source: RunFile, first: RunFile) -> bool:
    """Whether it is a later part of a restarted run. Its steps may begin again, as in AMBER."""
    same_format = source.data.attrs.get("format") == first.data.attrs.get("format")
    return source.timed and same_format and source.time[0] > first.time[0]


def _continues(source: RunFile, anchors: list[RunFile]) -> bool:
    steps = np.asarray(source.steps)
    if len(steps) < 2 or not rises(steps):
        return False
    return not anchors or (_later_part(source, anchors[-1]) and steps[0] > np.asarray(anchors[-1].steps)[0])


def _time_of_steps(steps: np.ndarray, anchors: list[RunFile], timestep: float | None) -> np.ndarray:
    known, first = np.unique(np.concatenate([np.asarray(a.steps) for a in anchors]), return_index=True)
    time = np.concatenate([anchor.time for anchor in anchors])[first]
    slope = (time[-1] - time[0]) / (known[-1] - known[0])
    for candidate in (float(f"{slope:.4g}"), slope):
        misfit = np.abs(time[0] + candidate * (known - known[0]) - time).max()
        if misfit > PRINTED_PRECISION * np.abs(time).max() or abs(candidate / slope - 1) > PRINTED_PRECISION:
            continue
        _check_timestep(timestep, candidate, anchors[0])
        return time[0] + candidate * (steps - known[0])
    return _interpolate(steps, known, time)


def _interpolate(x: np.ndarray, known_x: np.ndarray, known_y: np.ndarray) -> np.ndarray:
    """Linear interpolation that carries on past both ends."""
    left = np.clip(np.searchsorted(known_x, x) - 1, 0, len(known_x) - 2)
    return known_y[left] + (x - known_x[left]) * (np.diff(known_y) / np.diff(known_x))[left]


def _counted_time(source: RunFile, sources: list[RunFile], timestep: float | None) -> np.ndarray:
    if source.clock == "row" and any(other.clock != "row" for other in sources):
        raise SettingError(
            f"{source.name} has no step or time to join the other files on. Add a column of either."
        )
    if varying := next((one for one in sources if one.data.attrs.get("timestep_varies")), None):
        raise SettingError(
            f"the timestep of {varying.name} varies, as under fix dt/reset, so its steps do not give the "
            "time. Add `time` to thermo_style."
        )
    if timestep is None:
        has, one = ("steps but no time", "step") if source.clock == "step" else ("no step or time", "row")
        raise SettingError(
            f"{source.name} has {has}. Give `timestep`, the time of one {one}, as in `timestep: 2 fs`."
        )
    return source.readings * timestep


def _origin(sources: list[RunFile]) -> float:
    sources = [source for source in sources if not source.data.attrs.get("time_is_lag")] or sources
    # Time starts with the chosen block. A file with a single block may begin earlier than that.
    divided = [source for source in sources if source.timed and source.data.attrs.get("blocks", 1) > 1]
    return float(min(source.time[0] for source in divided or sources))
