"""How well predictions match the MD."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtr

from mdreduce.inference.estimate import Estimate
from mdreduce.inference.objective import Table
from mdreduce.inference.optimise import minimise
from mdreduce.models.setting import Trace
from mdreduce.numerics.batches import take
from mdreduce.validation.predict import Predicted, Predictor, left_out_values

# A lone run is fitted up to each of these shares of its rows, and predicted up to the next.
BLOCK_EDGES = np.array([0.4, 0.55, 0.7, 0.85, 1.0])
FEWEST_ROWS_FOR_BLOCKS = 40


class Cases(NamedTuple):
    """Runs with values that were fitted without them, and the span of time in which each is scored."""

    names: list[str]
    runs: list[Trace]
    values: Table
    spans: list[tuple[float, float]]


def median_r2(predicted: Sequence[Predicted]) -> float | None:
    known = [run.known() for run in predicted]
    scores = [
        1 - np.mean((run.md - run.mean) ** 2) / run.md.var() for run in known if len(run.md) and run.md.var()
    ]
    return float(np.median(scores)) if scores else None


def band_coverage(predicted: Sequence[Predicted]) -> float | None:
    known = [run.known() for run in predicted]
    inside = np.concatenate([(run.band[0] <= run.md) & (run.md <= run.band[1]) for run in known])
    return float(inside.mean()) if len(inside) else None


def ranked_probability(md: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The continuous ranked probability score of normal forecasts: a mean error that also judges the band.

    Unlike a likelihood, it can be compared between fits that use different rows or error models.
    """
    sd = np.sqrt(np.maximum(variance, 1e-300))
    z = np.clip((md - mean) / sd, -40, 40)
    return (md - mean) * (2 * ndtr(z) - 1) + sd * (2 * np.exp(-(z**2) / 2) - np.sqrt(2)) / np.sqrt(2 * np.pi)


def left_out_scores(found: Estimate, predictor: Predictor, held_out: Sequence[Trace]) -> xr.Dataset:
    """Scores on `case`: each run predicted without it or, for a lone run, each late block of it.

    `free_running` judges one prediction from the start. For an SDE, `forecast` judges many short ones.
    """
    likelihood = found.objective.likelihood
    setting = likelihood.model.setting
    lone = len(setting.runs) == 1 and not held_out
    if lone and likelihood.length < FEWEST_ROWS_FOR_BLOCKS:
        return xr.Dataset()
    cases = _blocks(found) if lone else _runs(found, predictor, held_out)
    # An SDE soon forgets its start, so one prediction, from the first block's fit, serves all blocks.
    distinct = 1 if lone and likelihood.stochastic else len(cases.runs)
    predict = partial(predictor, cases.runs[:distinct], take(dict(cases.values), slice(distinct)))
    return score_cases(predictor, cases, predict)


def score_cases(
    predictor: Predictor, cases: Cases, predict: Callable[[], Mapping[str, list[Predicted]]]
) -> xr.Dataset:
    """`predict` gives a run for each case, or one for all."""
    setting = predictor.likelihood.model.setting
    kinds: dict[str, list] = {"free_running": []}
    if predictor.forecaster:
        kinds["forecast"] = predictor.forecaster(cases.runs, cases.values, cases.spans)
    predicted = predict()
    for index, span in enumerate(cases.spans):
        runs = {name: predicted[name][index % len(predicted[name])] for name in setting.observed}
        rows = slice(*np.searchsorted(cases.runs[index].time, span, side="right"))
        kinds["free_running"].append({name: take(run, rows)[1:4] for name, run in runs.items()})
    return xr.Dataset(
        {kind: ("case", [_score(case, setting.sizes) for case in each]) for kind, each in kinds.items()},
        {"case": cases.names},
    )


def _score(predicted: Mapping[str, Sequence[np.ndarray]], sizes: Mapping[str, float]) -> float:
    """The mean over variables, each given as MD, mean and variance, of its error as a share of its spread."""
    errors = []
    for name, (md, mean, variance) in predicted.items():
        known = np.isfinite(md)
        error = ranked_probability(md[known], mean[known], variance[known]).mean() if known.any() else np.nan
        errors.append(error / sizes[name])
    return float(np.mean(errors)) if errors else np.nan


def _runs(found: Estimate, predictor: Predictor, held_out: Sequence[Trace]) -> Cases:
    setting = found.objective.likelihood.model.setting
    fitted = list(setting.runs) if len(setting.runs) > 1 else []
    runs = [*fitted, *held_out]
    centres = np.r_[found.pooled.left_out[: len(fitted)], np.tile(found.pooled.centre, (len(held_out), 1))]
    values, seen = left_out_values(found, predictor, runs, centres)
    # Every fit is scored on the same rows, whatever its own window.
    spans = [
        (max(until, run.time[0] + 0.1 * np.ptp(run.time)), np.inf)
        for run, until in zip(runs, seen, strict=True)
    ]
    return Cases([run.name for run in runs], runs, values, spans)


def _blocks(found: Estimate) -> Cases:
    likelihood = found.objective.likelihood
    (run,) = likelihood.model.setting.runs
    edges = np.quantile(run.observed(likelihood.observed).time, BLOCK_EDGES)
    starts = take(found.values, np.zeros(len(edges) - 1, int))
    rows = take(found.optimum.problem.cases.rows, [0] * len(edges[:-1]))
    seen = rows.present & (rows.time <= edges[:-1, None])[..., None]
    problem = found.objective.apart(rows._replace(present=seen, values=rows.values * seen), starts)
    like = found.optimum.hessian * BLOCK_EDGES[:-1, None, None, None] if likelihood.stochastic else None
    optimum = minimise(problem, problem.start, rough=True, like=like)
    values = starts | found.objective.coordinates.values(optimum.u[:, 0])
    names = [f"block {number}" for number in range(1, len(edges))]
    return Cases(names, [run] * len(names), values, list(pairwise(edges)))
