"""The process of a finished fit, with its fitted values, from what the fit stores."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from mdreduce.api.units import estimates_in_data_units
from mdreduce.config.catalogue import own_model_file
from mdreduce.config.fit import FitSettings
from mdreduce.core import units
from mdreduce.core.errors import InputError, suggest
from mdreduce.core.periods import Period
from mdreduce.core.results import Fit
from mdreduce.ensemble.traces import unstack
from mdreduce.inference.plan import Choices
from mdreduce.inference.planning import likelihood_for
from mdreduce.likelihoods.protocol import Likelihood
from mdreduce.models.bound import BoundModel
from mdreduce.models.load import load_model
from mdreduce.models.neural.base import NeuralModel
from mdreduce.models.parameters import Table
from mdreduce.models.setting import Setting, Trace, unwrapped
from mdreduce.models.states import state_showing
from mdreduce.prediction.process import Process
from mdreduce.prediction.processes import process_for

# As a share of each variable's spread.
LARGEST_MISS = 1e-6


class Rebuilt(NamedTuple):
    process: Process
    values: Table
    """Each parameter in each fitted run: the pooled estimate, but the run's own where runs differ."""


def rebuild(fit: Fit, root: str | Path | None, constants: Mapping[str, Any]) -> Rebuilt:
    if not isinstance(fit, Fit):
        raise InputError("fit: give what mdreduce.fit or mdreduce.load_fit returns.")
    about = fit.description
    config = {key: about["config"].get(key) for key in ("model", "observe", "constants", "start", "per_run")}
    settings = FitSettings.parse(config)
    model = load_model(about["model"], _setting(fit, settings), _model_folder(fit, root))
    if model.has_networks:
        equations, weights = cast(NeuralModel, model.equations).restored(fit.groups["networks"])
        model = replace(model, equations=equations, weights=weights)
    elif not model.setting.stochastic:
        model = replace(model, trusts_temperature="kT" not in about["fitted"]).with_solver()
    choices = Choices(
        about["likelihood"], about["errors"], about["kernel"], about["stride"], about.get("root_scale", [])
    )
    likelihood = likelihood_for(model, choices)
    return Rebuilt(process_for(likelihood), _values(fit, likelihood, settings, constants))


def _setting(fit: Fit, settings: FitSettings) -> Setting:
    about, runs = fit.description, []
    variables = [*about["observed"], *about["validated"]]
    for run, kT in zip(
        unstack(fit.prediction)[: len(about["runs"])], fit.groups["values"]["kT"].to_numpy(), strict=False
    ):
        columns = {name: run.values.get(f"{name}_md", np.full(len(run.time), np.nan)) for name in variables}
        runs.append(Trace(run.name, run.time, columns, kT if about["kT_measured"] else np.nan))
    periods = {name: Period(*period) for name, period in about.get("periods", {}).items()}
    return Setting(
        unwrapped(runs, periods),
        about["observed"],
        about["validated"],
        about["units"],
        settings.constants,
        settings.start,
        about["options"],
        stochastic=about["likelihood"] != "trajectory",
        periods=periods,
        origin=about.get("origin", 0.0),
    )


def _values(fit: Fit, likelihood: Likelihood, settings: FitSettings, constants: Mapping[str, Any]) -> Table:
    model, specs, count = likelihood.model, likelihood.parameters, len(fit.description["runs"])
    # A parameter that the model gained after the fit was stored starts at a value that changes nothing.
    values = {
        name: np.full(count, model.constants.get(name, model.default(name))) for name in model.parameters
    }
    values |= {str(name): column.to_numpy()[:count] for name, column in fit.groups["values"].items()}
    pooled = estimates_in_data_units(fit)
    own = {name for name, spec in specs.items() if spec.scope_or_default == "run"}
    own |= {
        *model.scalars(settings.per_run or []),
        *(name.partition("[")[0] for name in pooled if "[" in name),
    }
    values |= {
        name: np.full(count, pooled[name], float) for name in values if name in pooled and name not in own
    }
    for key, value in constants.items():
        for name in model.scalars([key]):
            if name not in specs:
                raise InputError(f"constants: there is no parameter {key!r}. {suggest(key, values)}")
            number = units.convert(value, model.unit_of(specs[name]), f"constants.{key}", specs[name].angular)
            if number != specs[name].minimum:
                specs[name].check(number, f"constants.{key}", held=True)
            values[name] = np.full(count, number)
    return values


def _model_folder(fit: Fit, root: str | Path | None) -> Path:
    """The stored source is only compared, never run: opening someone's results must not run their code."""
    file = own_model_file(fit.description["model"])
    if file is None:
        return Path()
    folders = [Path(root)] if root is not None else [*fit.model_folders, Path()]
    present = [folder for folder in folders if (folder / file).is_file()]
    for folder in present:
        if (folder / file).read_text(encoding="utf-8", errors="replace") == fit.description["model_source"]:
            return folder
    cause = "has changed since the fit" if present else "was not found"
    raise InputError(
        f"root: {file} {cause}. Give the folder that holds it as it was. Its text is in "
        'fit.description["model_source"].'
    )


def count_of_states(given: Any, size: int) -> int:
    """How many states of this size `given_states` would find, or 0. That function reports a malformed one."""
    if isinstance(given, Mapping):
        return max((np.asarray(each, object).size for each in given.values()), default=0)
    return np.asarray(given, object).size // size


def given_states(
    model: BoundModel, values: Table, t: float, given: Any, near: np.ndarray, key: str
) -> np.ndarray:
    """States (count, n), from an array of them or from values of variables by name. `near` is (count, n)."""
    count, size = near.shape
    try:
        if not isinstance(given, Mapping):
            states = np.asarray(given, float)
            states = np.broadcast_to(states.reshape(-1, 1) if size == 1 else states, near.shape)
        else:
            wanted = {name: np.broadcast_to(np.asarray(each, float), count) for name, each in given.items()}
    except (TypeError, ValueError):
        raise InputError(
            f"{key}: give {size} numbers for a state, or a dict of variables, once or {count} times."
        ) from None
    if isinstance(given, Mapping):
        known = model.setting.observed if len(model.observables) == 1 else model.observables
        for name in given or [""]:
            if name not in known:
                raise InputError(f"{key}: the model has no variable {name!r}. {suggest(name, known)}")
        solve = jax.vmap(lambda p, wanted, near: state_showing(model, p, jnp.asarray(t), wanted, near))
        states, misses = jax.device_get(jax.jit(solve)(dict(values), wanted, near))
        states = np.where(misses[:, None] < LARGEST_MISS, states, np.nan)
    if not np.isfinite(states).all():
        raise InputError(f"{key}: no finite state of the model has these values. Check them and their units.")
    return states
