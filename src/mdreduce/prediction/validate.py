"""Predict every run from a finished fit, and score and diagnose the predictions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from mdreduce.core.results import Metrics
from mdreduce.inference.plan import Estimate
from mdreduce.models.setting import Trace
from mdreduce.numerics.threads import side_by_side
from mdreduce.prediction import diagnostics, scores
from mdreduce.prediction.predictor import Predicted, Predictor, as_dataset
from mdreduce.prediction.spreading import spreading_curves


class Validation(NamedTuple):
    prediction: xr.Dataset
    groups: dict[str, xr.Dataset]
    curves: dict[str, xr.Dataset]
    metrics: Metrics
    notes: dict[str, str]
    """By validated variable, what was taken from its start."""
    predicted: dict[str, list[Predicted]]
    whitened: dict[str, list[np.ndarray]]
    """By variable, each run's scores, which are independent and standard normal if the model is true."""
    left_out_r2: dict[str, float | None]


def validate(found: Estimate, predictor: Predictor, held_out: Sequence[Trace]) -> Validation:
    likelihood, process, setting = found.likelihood, predictor.process, found.likelihood.model.setting
    runs, values, fitted = [*setting.runs, *held_out], found.values, len(setting.runs)
    if held_out:
        theirs = found.values_for(held_out)
        values = {name: np.r_[own, theirs[name]] for name, own in values.items()}
    values, notes = predictor.aligned(runs, values)
    predicted, left_out, table = side_by_side(
        lambda: predictor(runs, values),
        lambda: scores.score_left_out(predictor, found.left_out(held_out)),
        found.whitened,
    )
    whitened = {
        name: [run[np.isfinite(run)] for run in table[..., k]]
        for k, name in enumerate(setting.observed)
        if np.isfinite(table[..., k]).any()
    }

    r2 = {name: scores.median_r2(each[:fitted]) for name, each in predicted.items()}
    metrics: Metrics = {
        "velocity_r2": r2.get("velocity" if "velocity" in r2 else next(iter(setting.validated), "")),
        "r2": r2,
        "band_coverage": {name: scores.band_coverage(each[:fitted]) for name, each in predicted.items()},
    }
    if held_out:
        metrics["holdout_r2"] = {name: scores.median_r2(each[fitted:]) for name, each in predicted.items()}

    curves: dict[str, xr.Dataset] = {}
    steps = slice(process.window, None, likelihood.stride) if process.time_step else slice(None)
    for name, each in predicted.items():
        stepped = [run.take(steps) for run in each]
        if process.forecasts or name in (*setting.validated, "velocity"):
            curves |= diagnostics.dynamics_curves(name, stepped, setting.units)
        if process.forecasts:
            curves |= spreading_curves(name, stepped, setting.units, likelihood.model.observable_for(name))
    for name, own in whitened.items():
        curves |= diagnostics.residual_curves(name, own, predicted[name], likelihood.stride)
    columns = {name: ("run", column) for name, column in values.items()}
    groups = {"values": xr.Dataset(columns, {"run": [run.name for run in runs]}), "scores": left_out.scores}
    prediction = as_dataset(runs, predicted, setting)
    return Validation(prediction, groups, curves, metrics, notes, predicted, whitened, left_out.r2)
