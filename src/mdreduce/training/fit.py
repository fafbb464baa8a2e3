"""Fit a neural model: choose its likelihood, train it, and validate it like any other."""

from collections.abc import Sequence
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import xarray as xr

from mdreduce.compilation import matrix_products
from mdreduce.config.fit import FitSettings
from mdreduce.errors import InputError
from mdreduce.inference.batches import Batched, take
from mdreduce.inference.objective import Table, as_table
from mdreduce.likelihoods.protocol import Likelihood
from mdreduce.models.influence import influence
from mdreduce.models.networks import Learned, NeuralModel
from mdreduce.models.setting import Trace
from mdreduce.results import INTERVAL, Fit
from mdreduce.training.figures import field_curves, history_curve
from mdreduce.training.likelihoods import STOCHASTIC, FromOneRow, Shooting
from mdreduce.training.regime import find_regime
from mdreduce.training.train import History, Trainer, recipe_for
from mdreduce.training.windows import FEWEST_RUNS_TO_SPARE, Pool, spare, thinned
from mdreduce.validation.predict import Predicted, Predictor
from mdreduce.validation.scores import BLOCK_EDGES, Cases, median_r2, score_cases
from mdreduce.validation.validate import assess

# A band comes from simulated paths, as many as give about this many rows in all.
SIMULATED_ROWS, FEWEST_PATHS, MOST_PATHS = 600_000, 8, 200
FORECAST_ORIGINS, FORECAST_PATHS = 96, 32
LEAST_R2 = 0.5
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


@matrix_products()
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
    model.learned = Learned(regime.scales, model.untrained(jax.random.key(seed), measured))
    errors = "gaussian" if model.noisy or settings.errors == "gaussian" else "laplace"
    arguments = model, influence(model), regime.stride, regime.substeps
    likelihood = STOCHASTIC[kind](*arguments) if model.noisy else Shooting(*arguments, errors == "gaussian")
    trainer = Trainer(model, likelihood, pool, recipe_for(kind, len(names)), seed)
    history = trainer.train()

    if isinstance(likelihood, FromOneRow):
        rows = sum(len(run.time) for run in runs)
        likelihood.paths = int(np.clip(SIMULATED_ROWS / rows, FEWEST_PATHS, MOST_PATHS))
    predicted = Predictor(likelihood, runs, seed)(runs, values)
    cases, index = _cases(runs, values, cuts)
    unseen = {name: [each[i] for i in index] for name, each in predicted.items()}
    if isinstance(likelihood, FromOneRow):
        likelihood.paths = FORECAST_PATHS
    scores = score_cases(likelihood, cases, lambda: unseen, seed, FORECAST_ORIGINS)
    nll, residuals = _residuals(likelihood, values)
    validation = assess(likelihood, runs, values, predicted, residuals, pooled=False)

    problems = _problems(history, predicted)
    starts = thinned(trainer.starts, 2000)
    warnings = [*problems, *model.doubts(pool.values[starts], pool.later(starts, random))]
    if not model.noisy and (r2 := min(median_r2(each) or 0 for each in unseen.values())) < LEAST_R2:
        warnings.append(
            f"Runs that the networks did not see are predicted poorly (R² = {r2:.2f}). Give more runs, "
            "raise options.steps, or observe every variable that the dynamics depend on."
        )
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
            "warnings": [*warnings, *validation.warnings],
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
        {"posterior": xr.Dataset(), "networks": model.weights(), **validation.groups, "scores": scores},
        {
            **field_curves(model, pool, regime.stride),
            **model.curves(fitted, take(values, slice(len(fitted)))),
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


def _cases(runs: Sequence[Trace], values: Table, cuts: np.ndarray) -> tuple[Cases, list[int]]:
    """What the networks were not trained on, and the run that each case is in."""
    cuts = np.r_[cuts, np.full(len(runs) - len(cuts), -np.inf)]
    index = np.flatnonzero(cuts < np.inf).tolist()
    chosen = [runs[i] for i in index]
    spans = [(max(cuts[i], runs[i].time[0] + 0.1 * np.ptp(runs[i].time)), np.inf) for i in index]
    names = [run.name for run in chosen] if len(runs) > 1 else [f"block {len(BLOCK_EDGES) - 1}"]
    return Cases(names, chosen, take(dict(values), index), spans), index


def _residuals(likelihood: Likelihood, values: Table) -> tuple[float, dict[str, list[np.ndarray]]]:
    """The NLL of the fitted runs and, with noise, each variable's whitened innovations in each."""
    rows = likelihood.rows(likelihood.model.setting.runs)
    index, stochastic = np.arange(len(rows.time)), likelihood.stochastic
    nll, scores = Batched(
        lambda rows, p: (likelihood.nll(p, rows, ()), likelihood.whitened(p, rows, ()) if stochastic else ()),
        *rows.time.shape,
    )(rows, index, dict(values))
    names = likelihood.observed if stochastic else []
    return float(nll.sum()), {
        name: [run[np.isfinite(run)] for run in scores[..., k]] for k, name in enumerate(names)
    }


def _problems(history: History, predicted: dict[str, list[Predicted]]) -> list[str]:
    remedy = "Lower options.learning_rate, or give more data."
    if not np.isfinite(history.spared[history.best]):
        return [f"Training gave no finite likelihood. {remedy}"]
    if not all(np.isfinite(run.mean).all() for each in predicted.values() for run in each):
        return [f"The learned dynamics run off to infinity from the start of some runs. {remedy}"]
    return []
