"""How well predictions match the MD."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import ndtr

from mdreduce.core.periods import circular_mean, minimum_image
from mdreduce.inference.plan import Cases
from mdreduce.models.setting import Setting
from mdreduce.numerics.batches import take
from mdreduce.prediction.predictor import Predicted, Predictor


class LeftOut(NamedTuple):
    scores: xr.Dataset
    """On `case`. `free_running` judges one prediction from the start, and `forecast` many short ones."""
    r2: dict[str, float | None]


def median_r2(predicted: Sequence[Predicted]) -> float | None:
    scores = []
    for run in (run.known() for run in predicted):
        if len(run.md) and run.md.var():
            length = run.period.length if run.period else 0
            deviations = minimum_image(
                run.md - (circular_mean(run.md, length) if length else run.md.mean()), length
            )
            scores.append(1 - np.mean(run.error**2) / np.mean(deviations**2))
    return float(np.median(scores)) if scores else None


def band_coverage(predicted: Sequence[Predicted]) -> float | None:
    inside = np.concatenate(
        [np.abs(run.error) <= run.half_width for run in (run.known() for run in predicted)]
    )
    return float(inside.mean()) if len(inside) else None


def ranked_probability(error: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The continuous ranked probability score of normal forecasts: a mean error that also judges the band.

    Unlike a likelihood, it can be compared between fits that use different rows or error models.
    """
    sd = np.sqrt(np.maximum(variance, 1e-300))
    z = np.clip(error / sd, -40, 40)
    return error * (2 * ndtr(z) - 1) + sd * (2 * np.exp(-(z**2) / 2) - np.sqrt(2)) / np.sqrt(2 * np.pi)


def score_left_out(predictor: Predictor, cases: Cases | None) -> LeftOut:
    if cases is None:
        return LeftOut(xr.Dataset(), {})
    setting = predictor.model.setting
    # An SDE soon forgets its start, so one prediction of a lone run serves all its blocks.
    alike = predictor.process.forecasts and all(run is cases.runs[0] for run in cases.runs)
    distinct = slice(1 if alike else None)
    predicted = predictor(cases.runs[distinct], take(dict(cases.values), distinct))
    kinds: dict[str, list] = {"free_running": []}
    for index, span in enumerate(cases.spans):
        rows = slice(*np.searchsorted(cases.runs[index].time, span, side="right"))
        runs = {name: predicted[name][0 if alike else index].take(rows) for name in setting.observed}
        kinds["free_running"].append({name: (run.md, run.mean, run.variance) for name, run in runs.items()})
    if predictor.forecaster:
        kinds["forecast"] = predictor.forecaster(cases.runs, cases.values, cases.spans)
    scores = {kind: ("case", [_score(case, setting) for case in each]) for kind, each in kinds.items()}
    return LeftOut(
        xr.Dataset(scores, {"case": cases.names}), {name: median_r2(each) for name, each in predicted.items()}
    )


def _score(predicted: Mapping[str, Sequence[np.ndarray]], setting: Setting) -> float:
    """The mean over variables, each given as MD, mean and variance, of its error as a share of its spread."""
    errors = []
    for name, (md, mean, variance) in predicted.items():
        known = np.isfinite(md)
        error = minimum_image(md - mean, setting.period_lengths([name])[0])[known]
        score = ranked_probability(error, np.minimum(variance[known], setting.largest_sd(name) ** 2))
        errors.append(score.mean() / setting.sizes[name] if known.any() else np.nan)
    return float(np.mean(errors)) if errors else np.nan
