"""New runs from a finished fit."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any, get_args

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from mdreduce.api.rebuild import count_of_states, given_states, rebuild
from mdreduce.core import units
from mdreduce.core.errors import InputError, suggest
from mdreduce.core.results import Fit
from mdreduce.ensemble.traces import Run, stack
from mdreduce.models.setting import Setting
from mdreduce.numerics.batches import take
from mdreduce.prediction.paths import Method
from mdreduce.prediction.process import Draw, Process

# Euler and Milstein take this many steps between two rows of the fitted data.
STEPS_IN_A_ROW = 16
MOST_RUNS, MOST_VALUES, MOST_STEPS = 1_000_000, 200_000_000, 100_000_000_000


def simulate(
    fit: Fit,
    runs: int | None = None,
    *,
    time: ArrayLike | None = None,
    duration: float | str | None = None,
    seed: int = 0,
    method: Method = "auto",
    substeps: int | None = None,
    start: Any = None,
    noise: bool = True,
    constants: Mapping[str, float | str] = {},
    root: str | Path | None = None,
) -> xr.Dataset:
    """Draw runs from a fit, laid out like the traces of `load_ensemble`.

    By default there are as many as were fitted, on the clock of the longest, and each starts as one of them
    did. `start` gives the state at the first time instead: an array (n,) or (runs, n), or values by variable.
    `noise=False` leaves out the fitted errors of observation, and keeps the diffusion. `constants`
    replaces parameters. `root` is the folder of a model of your own, if it has moved.
    """
    for key, number, least in (("runs", runs, 1), ("substeps", substeps, 1), ("seed", seed, 0)):
        if (number is not None or key == "seed") and not (
            isinstance(number, int | np.integer) and least <= number < 2**63
        ):
            raise InputError(f"{key}: give a whole number from {least} up, below 2⁶³, not {number!r}.")
    if method not in get_args(Method):
        raise InputError(f"method: there is no {method!r}. {suggest(str(method), get_args(Method))}")
    process, fitted = rebuild(fit, root, constants)
    model, setting = process.model, process.model.setting
    times, starts = _clock(process, time, duration), count_of_states(start, model.dependence.size)
    runs = runs or (starts if starts > 1 else len(setting.runs))
    if runs > MOST_RUNS or runs * len(times) > MOST_VALUES:
        raise InputError(
            f"runs: {runs} runs of {len(times)} rows are too many. The limits are {MOST_RUNS:,} runs and "
            f"{MOST_VALUES:,} rows in all. Draw fewer at a time."
        )
    like = np.arange(runs) % len(setting.runs)
    values = take(dict(fitted), like)
    if substeps is None:
        # The data's own rows resolve any forcing in time, which the choice of step cannot see.
        rows = np.ceil(np.diff(times).max() / setting.spacing - 1e-6)
        substeps = int(max(1, rows)) * (STEPS_IN_A_ROW if method in ("euler", "milstein") else 1)
    is_exact = model.dependence.linear and method in ("auto", "exact") and not process.time_step
    if not is_exact and (steps := float(runs) * len(times) * substeps) > MOST_STEPS:
        raise InputError(
            f"substeps: these runs take {steps:.0e} steps, and the limit is {MOST_STEPS:.0e}. Lower "
            "`substeps`, `runs` or the time that they span."
        )

    origins, states = process.beginnings(fitted, like, np.random.default_rng(seed))
    if start is not None:
        origins, states = (
            np.full(runs, times[0]),
            given_states(model, values, times[0], start, states, "start"),
        )
    how = Draw(method, substeps, noise, set(model.scalars(list(constants))), as_fitted=start is None)
    drawn = process.simulate(values, times, origins, states, seed, how)
    columns = dict(zip(process.variables, np.moveaxis(drawn, -1, 0), strict=True))
    columns |= {
        name: setting.periods[name].wrap(columns[name]) for name in columns if name in setting.periods
    }
    if lost := int(np.sum(~np.isfinite(drawn).all(axis=(1, 2)))):
        warnings.warn(
            f"{lost} of {runs} runs left the range of the model, and are NaN from there.", stacklevel=2
        )
    if fit.metrics["problems"]:
        warnings.warn(f"This fit is not a result. {fit.metrics['problems'][0]}", stacklevel=2)
    return _as_traces(fit, setting, times, columns, values["kT"])


def _clock(process: Process, time: ArrayLike | None, duration: float | str | None) -> np.ndarray:
    setting = process.model.setting
    if time is not None and duration is not None:
        raise InputError("duration: give either `time` or `duration`, not both.")
    if time is not None:
        try:
            times = np.asarray(time, float)
        except (TypeError, ValueError):
            times = np.empty(0)
        if (
            times.ndim != 1
            or len(times) < 2
            or not (times[0] >= 0 and np.all(np.diff(times) > 0) and times[-1] < np.inf)
        ):
            raise InputError(
                "time: give two or more rising times, from 0 or later. For a length, use `duration`."
            )
        return times
    longest = max(setting.runs, key=lambda run: len(run.time)).time
    if duration is None and not process.time_step:
        return longest
    length = (
        np.ptp(longest)
        if duration is None
        else units.convert(duration, setting.units.get("time", ""), "duration")
    )
    spacing = process.time_step or setting.spacing
    if not 1 <= length / spacing * (1 + 1e-9) < MOST_VALUES:
        raise InputError(
            f"duration: give from 1 to {MOST_VALUES:.0e} times the spacing of rows, {spacing:g}."
        )
    return spacing * np.arange(int(length / spacing * (1 + 1e-9)) + 1)


def _as_traces(
    fit: Fit, setting: Setting, times: np.ndarray, columns: dict[str, np.ndarray], kT: np.ndarray
) -> xr.Dataset:
    about, known = fit.description, fit.description["units"]
    attrs = {name: setting.attributes(name) for name in ("time", *columns)}
    boltzmann = units.thermal_energy_factor(known.get("temperature", ""), known.get("energy", ""))
    # So that a fit to these runs knows kT too.
    if about["kT_measured"] and boltzmann and "temperature" not in columns:
        columns["temperature"] = np.repeat(kT[:, None] / boltzmann, len(times), axis=1)
        attrs["temperature"] = {"units": known["temperature"]}
    return stack(
        [
            Run(
                f"run_{n}",
                times,
                {name: each[n] for name, each in columns.items()},
                attrs,
                {},
                about["unit_style"],
            )
            for n in range(len(kT))
        ]
    )
