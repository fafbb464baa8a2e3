"""Take from screened ensembles the runs, variables and units that one fit needs."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from mdreduce.config.fit import FitSettings
from mdreduce.config.records import ENERGIES, SOURCE_RUN, VOLUME
from mdreduce.core.errors import InputError, suggest
from mdreduce.core.periods import Period
from mdreduce.core.unit_styles import UNIT_STYLES
from mdreduce.core.units import factor, thermal_energy_factor
from mdreduce.ensemble import apply_screening
from mdreduce.ensemble.traces import Run, in_common_units, unstack
from mdreduce.models.setting import Setting, Trace, unwrapped
from mdreduce.screening.copies import is_copy

FEWEST_ROWS = 4


class Selection(NamedTuple):
    setting: Setting
    held_out: list[Trace]
    unscreened: list[Trace]
    """Whole, each run that screening trimmed or dropped."""
    warnings: list[str]


def select(
    ensembles: Mapping[str, xr.Dataset], verdicts: Mapping[str, pd.DataFrame], settings: FitSettings
) -> Selection:
    """With several ensembles, a run is named "ensemble/run". One without verdicts is taken whole."""
    kept: list[Run] = []
    faulty: list[Run] = []
    for name, traces in ensembles.items():
        _check_variables(name, traces, settings)
        own_kept, own_faulty = unstack(traces), []
        if name in verdicts:
            flagged = set(verdicts[name][~is_copy(verdicts[name])].query("status != 'keep'")["run"])
            own_faulty = [run for run in own_kept if run.name in flagged]
            own_kept = unstack(apply_screening(traces, verdicts[name]))
        for run in (*own_kept, *own_faulty):
            prefix = f"{name}/" if len(ensembles) > 1 else ""
            run.name = prefix + run.name
            run.records = run.records | {"ensemble": name, SOURCE_RUN: prefix + run.records[SOURCE_RUN]}
        kept, faulty = kept + own_kept, faulty + own_faulty

    converted = in_common_units([*kept, *faulty])
    for before, after in zip(kept, converted, strict=False):
        if before.values and not after.values:
            raise InputError(f"ensemble: run {after.name} cannot join the others: {after.records['problem']}")
    units = _units(converted)
    traces_of = [_trace(run, settings, units, several=len(ensembles) > 1) for run in converted]
    lengths = {name: length for run in converted for name, length in run.periods.items()}
    periods = {
        name: Period.of(lengths[name], [run.values[name] for run in traces_of])
        for name in (*settings.observe, *settings.validated)
        if name in lengths
    }
    traces_of = unwrapped(traces_of, periods)
    enough = [all(len(run.series(name)[0]) >= FEWEST_ROWS for name in settings.observe) for run in traces_of]
    usable = [run for run, ok in zip(traces_of[: len(kept)], enough, strict=False) if ok]
    held = _held_out(settings, [*kept, *faulty], several=len(ensembles) > 1)
    fitted = [run for run in usable if run.name not in held]
    if not fitted:
        remedy = "Hold out fewer." if usable else "Check the block, the window and the screening."
        raise InputError(
            f"no run is left to fit that has {FEWEST_ROWS} rows of {', '.join(settings.observe)}. {remedy}"
        )
    short = [run.name for run, ok in zip(kept, enough, strict=False) if not ok]
    return Selection(
        Setting(
            fitted,
            settings.observe,
            settings.validated,
            units,
            settings.constants,
            settings.start,
            settings.options,
            periods=periods,
            origin=_origin(fitted, traces_of[len(kept) :]),
        ),
        held_out=[run for run in usable if run.name in held],
        unscreened=[
            run
            for run, ok in list(zip(traces_of, enough, strict=True))[len(kept) :]
            if ok and run.name not in held
        ],
        warnings=[f"These runs have too few rows to fit, and are left out: {', '.join(short)}."]
        if short
        else [],
    )


def _origin(fitted: list[Trace], whole: list[Trace]) -> float:
    """The first time that is fitted, if screening cut more than a few rows before it from every run."""
    cut = {run.name: run.time for run in whole}
    if all(run.name in cut and np.sum(cut[run.name] < run.time[0]) > FEWEST_ROWS for run in fitted):
        return float(min(run.time[0] for run in fitted))
    return 0.0


def _check_variables(ensemble: str, traces: xr.Dataset, settings: FitSettings) -> None:
    for key, names in (("observe", settings.observe), ("validate", settings.validated)):
        for name in names:
            if name not in traces.data_vars:
                raise InputError(
                    f"{key}: {ensemble} has no variable {name!r}. {suggest(name, map(str, traces.data_vars))}"
                )


def _held_out(settings: FitSettings, runs: list[Run], several: bool) -> set[str]:
    """The name of a simulation stands for all its series."""
    held = set()
    for wanted in settings.holdout:
        matches = {
            run.name
            for run in runs
            for name in (run.name, run.records[SOURCE_RUN])
            if wanted in (name, name.partition("/")[2] if several else name)
        }
        if not matches:
            names = [run.name for run in runs]
            raise InputError(f"holdout: there is no run {wanted!r}. {suggest(wanted, names)}")
        held |= matches
    return held


def _units(runs: list[Run]) -> dict[str, str]:
    units = {name: attrs.get("units", "") for run in runs for name, attrs in run.attrs.items()}
    style = UNIT_STYLES.get(runs[0].unit_style)
    implied = {"energy": style.energy, "velocity": style.velocity, "position": style.length} if style else {}
    if energy := next((units[name] for name in ENERGIES if units.get(name)), ""):
        implied["energy"] = energy
    if volume := next(filter(None, (run.records["volume_unit"] for run in runs)), ""):
        implied[VOLUME] = volume
    return implied | units


def _trace(run: Run, settings: FitSettings, units: Mapping[str, str], several: bool) -> Trace:
    """The rows from t = 0 on that hold a variable of the fit, and kT from the median temperature."""
    variables = [*settings.observe, *settings.validated]
    values = {name: run.values.get(name, np.full(len(run.time), np.nan)) for name in variables}
    values = {name: np.where(np.isfinite(column), column, np.nan) for name, column in values.items()}
    temperature = run.values.get("temperature", np.empty(0))
    temperature = temperature[np.isfinite(temperature)]
    boltzmann = thermal_energy_factor(units.get("temperature", ""), units.get("energy", ""))
    kT = boltzmann * np.median(temperature) if boltzmann and len(temperature) else np.nan
    condition = run.records["ensemble"] if several else ""
    volume = run.records[VOLUME] * (factor(run.records["volume_unit"], units.get(VOLUME, "")) or np.nan)
    trace = Trace(
        run.name, run.time, values, kT if kT > 0 else np.nan, condition, run.records[SOURCE_RUN], volume
    )
    return trace.take(run.time >= 0).observed(variables)
