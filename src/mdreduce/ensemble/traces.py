"""Runs side by side on (run, time): stack them, take them apart, save and open them."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from mdreduce.config.records import ENERGIES, NUMBER_RECORDS, SOURCE_RUN, TEXT_RECORDS, TIME_RECORDS, VOLUME
from mdreduce.core.errors import InputError
from mdreduce.core.storage import FORMAT_VERSION, whole_file
from mdreduce.core.unit_styles import UNIT_STYLES
from mdreduce.core.units import factor, thermal_energy_factor

SECONDS_BEFORE_PROGRESS = 3


@dataclass
class Run:
    """One replica. `values` are (rows,) like `time`; `attrs` has an entry for each and for "time".

    Among the `records` are `source_run`, the simulation that it came from, `volume` and `volume_unit`.
    """

    name: str
    time: np.ndarray = field(default_factory=lambda: np.empty(0))
    values: dict[str, np.ndarray] = field(default_factory=dict)
    attrs: dict[str, dict[str, Any]] = field(default_factory=dict)
    records: dict[str, Any] = field(default_factory=dict)
    unit_style: str = ""

    @property
    def periods(self) -> dict[str, float]:
        """The period of each periodic variable, in that variable's unit."""
        return {name: float(own["period"]) for name, own in self.attrs.items() if own.get("period")}


def run_times(traces: xr.Dataset) -> np.ndarray:
    """The time of each row, shape (run, time), NaN past a run's end, whether or not runs share a clock."""
    if "run_time" in traces.coords:
        return traces["run_time"].transpose("run", "time").to_numpy()
    time = np.broadcast_to(
        traces["time"].to_numpy().astype(float), (traces.sizes["run"], traces.sizes["time"])
    )
    if "last_time" not in traces.coords:
        return time.copy()
    return np.where(time <= traces["last_time"].to_numpy()[:, None], time, np.nan)


def stack(runs: list[Run]) -> xr.Dataset:
    """The traces of these runs, which must be in the same units (see `in_common_units`)."""
    attrs: dict[str, dict[str, Any]] = {"time": {"units": ""}}
    for run in runs:
        attrs |= {name: own for name, own in run.attrs.items() if not attrs.get(name, {}).get("units")}
    time = max((run.time for run in runs), key=len)
    found = [_rows_within(time, run.time) for run in runs]
    # Runs on different clocks keep their own rows. One common clock would take memory as runs².
    shared = all(own is not None for own in found)
    rows = found if shared else [slice(len(run.time)) for run in runs]

    def table(columns: list[np.ndarray | None]) -> np.ndarray:
        values = np.full((len(runs), len(time)), np.nan)
        for index, column in enumerate(columns):
            if column is not None:
                values[index, rows[index]] = column
        return values

    coords: dict[str, Any] = {"run": np.array([run.name for run in runs], dtype=object)}
    coords["time"] = ("time", time, attrs["time"])
    if not shared:
        note = "The runs are on different clocks. This is the longest run's; run_time has each run's own."
        coords["time"] = ("time", time, attrs["time"] | {"comment": note})
        coords["run_time"] = (("run", "time"), table([run.time for run in runs]), attrs["time"])
    for key in TEXT_RECORDS:
        coords[key] = ("run", np.array([run.records.get(key, "") for run in runs], dtype=object))
    for key in NUMBER_RECORDS:
        coords[key] = ("run", np.array([run.records.get(key, np.nan) for run in runs], dtype=float))
    coords["last_time"] = ("run", [run.time[-1] if len(run.time) else np.nan for run in runs])
    coords[SOURCE_RUN] = (
        "run",
        np.array([run.records.get(SOURCE_RUN, run.name) for run in runs], dtype=object),
    )
    if VOLUME not in attrs:
        coords[VOLUME] = _volumes(runs)
    variables = {
        name: (("run", "time"), table([run.values.get(name) for run in runs]), own)
        for name, own in attrs.items()
        if name != "time"
    }
    return xr.Dataset(variables, coords, _ensemble_attrs(runs, attrs))


def _volumes(runs: list[Run]) -> tuple[str, list[float], dict[str, str]]:
    """The coordinate `volume`, in the first unit that a run states."""
    found = [(run.records.get(VOLUME, np.nan), run.records.get("volume_unit", "")) for run in runs]
    unit = next((own for volume, own in found if own and volume > 0), "")
    return "run", [volume * (factor(own, unit) or np.nan) for volume, own in found], {"units": unit}


def _rows_within(time: np.ndarray, own: np.ndarray) -> slice | np.ndarray | None:
    """Where `time` has the times `own`; None if it lacks any."""
    if np.array_equal(time[: len(own)], own):
        return slice(len(own))
    rows = np.searchsorted(time, own).clip(max=len(time) - 1)
    return rows if np.array_equal(time[rows], own) else None


def unstack(traces: xr.Dataset) -> list[Run]:
    """Each run of the traces, on the rows where it has a value. Any Dataset on (run, time) will do."""
    times = run_times(traces)
    names = [str(name) for name, values in traces.items() if set(values.dims) == {"run", "time"}]
    tables = {
        name: traces[name].transpose("run", "time").to_numpy().astype(float, copy=False) for name in names
    }
    attrs = {name: dict(traces[name].attrs) for name in names}
    attrs["time"] = {"units": traces["time"].attrs.get("units", "")}
    records = {
        key: traces[key].to_numpy()
        for key in (*TEXT_RECORDS, *NUMBER_RECORDS, SOURCE_RUN, VOLUME)
        if key in traces.coords and traces[key].dims == ("run",)
    }
    volume_unit = traces[VOLUME].attrs.get("units", "") if VOLUME in traces.variables else ""
    runs = []
    for index, name in enumerate(traces["run"].to_numpy()):
        present = {key: ~np.isnan(table[index]) for key, table in tables.items()}
        rows = np.any([np.zeros(times.shape[1], dtype=bool), *present.values()], axis=0)
        values = {key: table[index][rows] for key, table in tables.items() if present[key].any()}
        volume = float(np.nanmean(values[VOLUME])) if VOLUME in values else np.nan
        own = {SOURCE_RUN: str(name), VOLUME: volume, "volume_unit": volume_unit}
        own |= {key: column[index] for key, column in records.items()}
        own_attrs = {key: attrs[key] for key in ("time", *values) if values}
        style = traces.attrs.get("unit_style", "") if values else ""
        runs.append(Run(str(name), times[index][rows], values, own_attrs, own, style))
    return runs


def in_common_units(runs: list[Run]) -> list[Run]:
    """The runs converted to the commonest units. One that cannot be converted is emptied, with a reason."""
    votes: dict[str, Counter[str]] = {}
    for run in runs:
        for name, attrs in run.attrs.items():
            votes.setdefault(name, Counter())[attrs.get("units", "")] += 1
    common = {name: count.most_common(1)[0][0] for name, count in votes.items()}
    return _with_common_periods([_converted(run, common) for run in runs])


def tidy(time: np.ndarray, largest: float) -> np.ndarray:
    """Times without the rounding error of arithmetic on numbers up to `largest`, so that equal ones match."""
    return np.round(time, 12 - int(np.ceil(np.log10(largest)))) + 0.0 if largest > 0 else time


def save_traces(traces: xr.Dataset, path: str | Path) -> None:
    """Write NetCDF. The same traces give the same bytes."""
    with whole_file(path) as scratch:
        traces.drop_encoding().assign_attrs(format_version=FORMAT_VERSION).to_netcdf(
            scratch, engine="netcdf4"
        )


def open_traces(path: str | Path) -> xr.Dataset:
    """The traces that `save_traces` wrote, in memory."""
    try:
        traces = xr.load_dataset(path, engine="netcdf4", decode_times=False, decode_timedelta=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"{path} cannot be opened ({error}). Delete it and run the workflow again."
        ) from None
    if traces.attrs.get("format_version") not in range(1, FORMAT_VERSION + 1):
        raise InputError(
            f"{path} has format version {traces.attrs.get('format_version')}, and this mdreduce reads "
            f"up to {FORMAT_VERSION}. Delete it and run the workflow again."
        )
    return traces


def _converted(run: Run, common: dict[str, str]) -> Run:
    for name, attrs in run.attrs.items():
        unit = attrs.get("units", "")
        if unit == common[name]:
            continue
        scale = factor(unit, common[name])
        if scale is None:
            problem = (
                f"its {name} is in {unit or 'no stated unit'}, and the other runs' in "
                f"{common[name] or 'no stated unit'}. Give `units`, or make it an ensemble of its own."
            )
            return Run(run.name, records=run.records | {"problem": problem})
        period = {"period": attrs["period"] * scale} if "period" in attrs else {}
        run.attrs = run.attrs | {name: attrs | {"units": common[name]} | period}
        if name == "time":
            run.time = tidy(run.time * scale, run.time[-1] * scale)
            times = {key: value * scale for key, value in run.records.items() if key in TIME_RECORDS}
            run.records = run.records | times
        else:
            run.values = run.values | {name: run.values[name] * scale}
    return run


def _with_common_periods(runs: list[Run]) -> list[Run]:
    """The runs with the commonest periods. One that states another is emptied, with a reason."""
    stated: dict[str, Counter[float]] = {}
    for run in runs:
        for name, period in run.periods.items():
            stated.setdefault(name, Counter())[period] += 1
    runs = list(runs)
    for name, count in stated.items():
        period = count.most_common(1)[0][0]
        for index, run in enumerate(runs):
            if not np.isclose(own := run.periods.get(name, period), period, rtol=1e-3, atol=0):
                problem = (
                    f"its {name} has the period {own:g}, and the other runs' {period:g}. "
                    "Make it an ensemble of its own."
                )
                runs[index] = Run(run.name, records=run.records | {"problem": problem})
            elif name in run.attrs:
                run.attrs = run.attrs | {name: run.attrs[name] | {"period": period}}
    return runs


def _ensemble_attrs(runs: list[Run], attrs: dict[str, dict[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {"format_version": FORMAT_VERSION}
    if styles := Counter(run.unit_style for run in runs if run.unit_style):
        found["unit_style"] = styles.most_common(1)[0][0]
    units = {name: own.get("units", "") for name, own in attrs.items()}
    energy = next((units[name] for name in ("energy", *ENERGIES) if name in units), "")
    style = UNIT_STYLES.get(found.get("unit_style", ""))
    temperature = units.get("temperature", style.temperature if style else "")
    if boltzmann := thermal_energy_factor(
        temperature, energy or (style.energy if style and "energy" not in units else "")
    ):
        found["boltzmann"] = boltzmann
    return found
