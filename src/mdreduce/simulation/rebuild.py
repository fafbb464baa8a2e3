"""The model of a finished fit, with its fitted values, from what the fit stores."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.config.catalogue import own_model_file
from mdreduce.config.fit import FitSettings
from mdreduce.core import units
from mdreduce.core.errors import InputError, suggest
from mdreduce.core.results import Fit
from mdreduce.ensemble.traces import unstack
from mdreduce.inference.objective import Table
from mdreduce.models.load import load_model
from mdreduce.models.networks import NeuralModel
from mdreduce.models.protocol import Model, Values
from mdreduce.models.setting import Setting, Trace

NEWTON_STEPS = 8


class Rebuilt(NamedTuple):
    model: Model
    settings: FitSettings
    values: Table
    """Each parameter in each fitted run: the pooled estimate, but the run's own where runs differ."""


def rebuild(fit: Fit, root: str | Path | None, constants: Mapping[str, float | str]) -> Rebuilt:
    if not isinstance(fit, Fit):
        raise InputError("fit: give what mdreduce.fit or mdreduce.load_fit returns.")
    about = fit.description
    settings = FitSettings.parse({key: value for key, value in about["config"].items() if key != "seed"})
    count = len(about["runs"])
    values = {str(name): column.to_numpy()[:count] for name, column in fit.groups["values"].items()}
    variables = [*about["observed"], *about["validated"]]
    runs = []
    for run, kT in zip(unstack(fit.prediction), values["kT"], strict=False):
        columns = {name: run.values.get(f"{name}_md", np.full(len(run.time), np.nan)) for name in variables}
        runs.append(Trace(run.name, run.time, columns, kT if about["kT_measured"] else np.nan))
    setting = Setting(
        runs,
        about["observed"],
        about["validated"],
        about["units"],
        settings.constants,
        settings.start,
        about["options"],
        stochastic=about["likelihood"] != "trajectory",
    )
    model = load_model(about["model"], setting, _model_folder(fit, root))
    if isinstance(model, NeuralModel):
        model.restore(fit.groups["networks"])

    initial = [name for name, spec in model.parameters.items() if spec.role == "initial"]
    own = {*initial, *(settings.per_run or ())}
    for name, estimate in zip(fit.parameters["parameter"], fit.parameters["estimate"], strict=True):
        if name in values and name not in own:
            values[name] = np.full(count, estimate)
    listed = dict(zip(fit.parameters["parameter"], fit.parameters["unit"], strict=True))
    for name, value in constants.items():
        if name not in values:
            raise InputError(f"constants: there is no parameter {name!r}. {suggest(name, values)}")
        unit = model.unit_of(model.parameters[name]) if name in model.parameters else listed.get(name, "")
        values[name] = np.full(count, units.convert(value, unit, f"constants.{name}", "omega" in name))
        spec = model.parameters.get(name)
        if spec and values[name][0] != spec.minimum:
            spec.check(values[name][0], f"constants.{name}", held=True)
    return Rebuilt(model, settings, values)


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


def states_showing(model: Model, p: Values, t: Any, wanted: Mapping[str, Any], near: Array) -> Array:
    """The state (n,) nearest to `near` at which the variables are as wanted; NaN if none is found."""
    names, targets = list(wanted), jnp.stack(list(wanted.values()))
    sizes = np.array([model.setting.sizes.get(name, 1.0) for name in names])

    def miss(x: Array) -> Array:
        return (model.measure(t, x, p, names) - targets) / sizes

    x = jax.lax.fori_loop(0, NEWTON_STEPS, lambda _, x: x - _least_move(jax.jacfwd(miss)(x), miss(x)), near)
    return jnp.where(jnp.abs(miss(x)).max() < 1e-6, x, jnp.nan)


def _least_move(slopes: Array, miss: Array) -> Array:
    lengths = jnp.linalg.norm(slopes, axis=0)
    lengths = jnp.where(lengths > 0, lengths, 1)
    return jnp.linalg.lstsq(slopes / lengths, miss)[0] / lengths


def count_of_states(given: Any, size: int) -> int:
    """How many states of this size `given_states` would find, or 0. It reports what is malformed."""
    if isinstance(given, Mapping):
        return max((np.asarray(each, object).size for each in given.values()), default=0)
    return np.asarray(given, object).size // size


def given_states(model: Model, values: Table, t: float, given: Any, near: np.ndarray, key: str) -> np.ndarray:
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
        solve = jax.vmap(lambda p, wanted, near: states_showing(model, p, jnp.asarray(t), wanted, near))
        states = np.asarray(jax.jit(solve)(dict(values), wanted, near))
    if not np.isfinite(states).all():
        raise InputError(f"{key}: no finite state of the model has these values. Check them and their units.")
    return states
