"""Fit a neural model: choose its likelihood, train it, and validate it like any other."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import xarray as xr

from mdreduce.config.fit import FitSettings
from mdreduce.core.errors import InputError
from mdreduce.core.results import INTERVAL, Fit
from mdreduce.inference.objective import as_table
from mdreduce.models.networks import Learned, NeuralModel
from mdreduce.models.setting import Trace
from mdreduce.numerics.batches import take
from mdreduce.numerics.compilation import matrix_products
from mdreduce.numerics.threads import side_by_side
from mdreduce.training.figures import field_curves, history_curve
from mdreduce.training.likelihoods import STOCHASTIC, Shooting, known_influence
from mdreduce.training.regime import find_regime
from mdreduce.training.train import History, Trainer, recipe_for
from mdreduce.training.validate import validate
from mdreduce.training.windows import FEWEST_RUNS_TO_SPARE, Pool, spare, thinned

HOW = {
    "trajectory": "The data show no noise, so the networks were fitted as an ODE, by short trajectories",
    "transition": "The networks were fitted by transitions with propagated moments",
    "euler": "The networks were fitted by Euler–Maruyama transitions",
    "filter": "The networks and a noise of measurement were fitted by an extended Kalman filter",
}


def check_settings(settings: FitSettings) -> None:
    unused = {
        "constants": set(settings.constants) - {"kT"},
        "start": settings.start,
        "priors": settings.priors,
        "per_run": settings.per_run,
        "kernel": settings.kernel,
        "method": settings.method == "nuts",
        "errors": settings.errors not in ("auto", "gaussian"),
    }
    for key, given in unused.items():
        if given:
            raise InputError(f"{key}: {settings.model} trains networks, and cannot use this. Remove it.")


def fit_networks(model: NeuralModel, held_out: Sequence[Trace], settings: FitSettings, seed: int) -> Fit:
    check_settings(settings)
    names, random = model.observables, np.random.default_rng(seed)
    fitted, runs = model.setting.runs, [*model.setting.runs, *held_out]
    values = as_table([model.complete(model.starting_at(_first_state(run, names)), run) for run in runs])
    cuts = spare(fitted, random)
    pool = Pool.of(fitted, names, cuts)
    regime = find_regime(pool, names, settings.likelihood, settings.stride)
    kind = regime.likelihood
    model.noisy = kind != "trajectory"
    model.setting = replace(model.setting, stochastic=model.noisy)
    # Euler's covariance, too, is singular where no noise drives a variable.
    measured = kind == "filter" or (model.noisy and model.singular) or (kind == "euler" and len(names) > 1)
    model.learned = Learned(regime.scales, model.untrained(random, measured))
    errors = "gaussian" if model.noisy or settings.errors == "gaussian" else "laplace"
    arguments = model, known_influence(model), regime.stride, regime.substeps
    likelihood = STOCHASTIC[kind](*arguments) if model.noisy else Shooting(*arguments, errors == "gaussian")
    with matrix_products():
        trainer = Trainer(model, likelihood, pool, recipe_for(kind, len(names)), seed)
    history = trainer.train()

    starts = thinned(trainer.starts, 2000)
    (validation, nll, finite), curves, doubts = side_by_side(
        lambda: validate(likelihood, runs, values, cuts, seed),
        lambda: {
            **field_curves(likelihood, pool),
            **model.curves(fitted, take(values, slice(len(fitted)))),
        },
        lambda: model.doubts(pool.values[starts], pool.later(starts, random)),
    )
    problems = _problems(history, finite)
    spared = (
        "the end of each run" if len(fitted) < FEWEST_RUNS_TO_SPARE else f"{np.sum(cuts < 0)} of the runs"
    )
    methods = (
        f"{HOW[kind]}, on {'every row' if regime.stride == 1 else f'rows {regime.stride} apart'}. Their "
        f"{sum(map(np.size, jax.tree.leaves(model.learned.networks)))} weights were trained by minibatch and "
        f"kept at step {history.steps[history.best]:.0f}, as judged on {spared}, which they were "
        "not trained on. The weights have no intervals."
    )
    return Fit(
        pd.DataFrame(columns=["parameter", *INTERVAL, "unit"]),
        pd.DataFrame(columns=["run", "parameter", *INTERVAL]),
        {
            "nll": nll,
            "problems": problems,
            "warnings": [*problems, *doubts, *validation.warnings],
            "overconfidence": {},
            **validation.metrics,
        },
        {
            "headline": [],
            "likelihood": kind,
            "errors": errors,
            "kernel": [],
            "stride": regime.stride,
            "method": "mle",
            "pooling": "shared",
            "methods": methods,
            "notes": {},
            "priors": {},
        },
        validation.prediction,
        {"posterior": xr.Dataset(), "networks": model.weights(), **validation.groups},
        {
            **curves,
            **validation.curves,
            "training": history_curve(history),
        },
    )


def _first_state(run: Trace, names: Sequence[str]) -> np.ndarray:
    values = np.stack([run.values[name] for name in names], axis=1)
    whole = values[np.isfinite(values).all(axis=1)]
    if not len(whole):
        raise InputError(
            f"observe: no row of run {run.name} holds all of {', '.join(names)}, and networks need them "
            "together. Write them at the same steps."
        )
    return whole[0]


def _problems(history: History, finite: bool) -> list[str]:
    remedy = "Lower options.learning_rate, or give more data."
    if not np.isfinite(history.spared[history.best]):
        return [f"Training gave no finite likelihood. {remedy}"]
    if not finite:
        return [f"The learned dynamics run off to infinity from the start of some runs. {remedy}"]
    return []
