"""How well predictions match the MD."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr
from scipy.special import ndtr

from mdreduce.inference.batches import take
from mdreduce.inference.estimate import Estimate
from mdreduce.inference.optimise import minimise
from mdreduce.models.setting import Trace
from mdreduce.validation.predict import Predicted, Predictor, left_out_values

# A lone run is fitted up to each of these shares of its rows, and predicted up to the next.
BLOCK_EDGES = np.array([0.4, 0.55, 0.7, 0.85, 1.0])
FEWEST_ROWS_FOR_BLOCKS = 40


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


def left_out_scores(
    found: Estimate, predictor: Predictor, held_out: Sequence[Trace], window: float
) -> xr.Dataset:
    """`free_running` on `case`: each run predicted without it or, for a lone run, each late block of it."""
    setting = found.objective.likelihood.model.setting
    if len(setting.runs) == 1 and not held_out:
        return _block_scores(found, predictor)
    fitted = list(setting.runs) if len(setting.runs) > 1 else []
    runs = [*fitted, *held_out]
    centres = np.r_[found.pooled.left_out[: len(fitted)], np.tile(found.pooled.centre, (len(held_out), 1))]
    values, seen = left_out_values(found, runs, centres, window)
    # Every fit is scored on the same rows, whatever its own window.
    spans = [
        (max(until, run.time[0] + 0.1 * np.ptp(run.time)), np.inf)
        for run, until in zip(runs, seen, strict=True)
    ]
    return _scores(found, predictor(runs, values), [run.name for run in runs], spans)


def _block_scores(found: Estimate, predictor: Predictor) -> xr.Dataset:
    likelihood = found.objective.likelihood
    (run,) = likelihood.model.setting.runs
    if len(likelihood.thin(run).time) < FEWEST_ROWS_FOR_BLOCKS:
        return xr.Dataset()
    edges = np.quantile(run.observed(likelihood.observed).time, BLOCK_EDGES)
    starts = take(found.values, np.zeros(len(edges) - 1, int))
    problem = found.objective.apart(
        likelihood.rows([run.take(run.time <= edge) for edge in edges[:-1]]), starts
    )
    values = starts | found.objective.coordinates.values(minimise(problem, problem.start, rough=True).u[:, 0])
    names = [f"block {number}" for number in range(1, len(edges))]
    return _scores(
        found, predictor([run] * len(names), values), names, list(zip(edges, edges[1:], strict=False))
    )


def _scores(
    found: Estimate,
    predicted: Mapping[str, list[Predicted]],
    cases: list[str],
    spans: list[tuple[float, float]],
) -> xr.Dataset:
    setting = found.objective.likelihood.model.setting
    scores = np.zeros(len(cases))
    for name in setting.observed:
        for index, (run, (start, end)) in enumerate(zip(predicted[name], spans, strict=True)):
            run = take(run, np.isfinite(run.md) & (run.time > start) & (run.time <= end))
            error = ranked_probability(run.md, run.mean, run.variance).mean() if len(run.md) else np.nan
            scores[index] += error / setting.sizes[name] / len(setting.observed)
    return xr.Dataset({"free_running": ("case", scores)}, {"case": cases})
