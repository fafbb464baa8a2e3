"""Predict every run from a finished fit, and score and diagnose the predictions."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from mdreduce.core.series import correlated_rows
from mdreduce.inference.estimate import Estimate
from mdreduce.inference.objective import Table
from mdreduce.likelihoods.protocol import Likelihood
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.models.setting import Trace
from mdreduce.numerics.batches import take
from mdreduce.numerics.threads import side_by_side
from mdreduce.validation import diagnostics, scores
from mdreduce.validation.predict import Predicted, Predictor, as_dataset, left_out_values
from mdreduce.validation.spreading import spreading_curves
from mdreduce.validation.whiteness import memory

LEAST_COVERAGE = 0.85
MOST_CORRELATED_ROWS = 3


class Validation(NamedTuple):
    prediction: xr.Dataset
    groups: dict[str, xr.Dataset]
    curves: dict[str, xr.Dataset]
    metrics: dict[str, Any]
    notes: dict[str, str]
    warnings: list[str]


def validate(found: Estimate, predictor: Predictor, held_out: Sequence[Trace]) -> Validation:
    likelihood = found.objective.likelihood
    setting = likelihood.model.setting
    runs, values = [*setting.runs, *held_out], found.values
    if held_out:
        centres = np.tile(found.pooled.centre, (len(held_out), 1))
        theirs, _ = left_out_values(found, predictor, held_out, centres)
        values = {name: np.r_[own, theirs[name]] for name, own in values.items()}
    aligned = predictor.aligned(runs, values)
    pooled = len(setting.runs) > 1 and found.scheme != "shared"

    def assessed() -> Validation:
        predicted, whitened = side_by_side(
            lambda: predictor(runs, aligned), lambda: diagnostics.whitened_residuals(found)
        )
        return assess(likelihood, runs, aligned, predicted, whitened, pooled)

    validation, left_out = side_by_side(assessed, lambda: scores.left_out_scores(found, predictor, held_out))
    return validation._replace(groups=validation.groups | {"scores": left_out}, notes=predictor.notes)


def assess(
    likelihood: Likelihood,
    runs: Sequence[Trace],
    values: Table,
    predicted: Mapping[str, list[Predicted]],
    residuals: Mapping[str, list[np.ndarray]],
    pooled: bool,
) -> Validation:
    """`runs` are the fitted ones, then those held out. `pooled` intervals do not rest on the error model."""
    setting = likelihood.model.setting
    fitted = len(setting.runs)
    r2 = {name: scores.median_r2(each[:fitted]) for name, each in predicted.items()}
    coverage = {name: scores.band_coverage(each[:fitted]) for name, each in predicted.items()}
    scored = "velocity" if "velocity" in r2 else next(iter(setting.validated), "")
    metrics = {"velocity_r2": r2.get(scored), "r2": r2, "band_coverage": coverage}
    if len(runs) > fitted:
        metrics["holdout_r2"] = {name: scores.median_r2(each[fitted:]) for name, each in predicted.items()}

    curves: dict[str, xr.Dataset] = {}
    warnings = list(likelihood.warnings)
    for name, each in predicted.items():
        if isinstance(likelihood, Stochastic):
            # A model in discrete time has values only at its own steps.
            steps = (
                slice(likelihood.window, None, likelihood.stride) if likelihood.model.delay else slice(None)
            )
            stepped = [take(run, steps) for run in each]
            curves |= diagnostics.dynamics_curves(name, stepped, setting.units)
            curves |= spreading_curves(name, stepped, setting.units, likelihood.model.observable_for(name))
        elif name in setting.validated or name == "velocity":
            curves |= diagnostics.dynamics_curves(name, each, setting.units)
        if (inside := coverage[name]) is not None and inside < LEAST_COVERAGE:
            warnings.append(
                f"The 95% band of {name} holds only {inside:.0%} of the MD. "
                "Check the constants and the model."
            )
    for name, whitened in residuals.items():
        curves |= diagnostics.residual_curves(name, whitened, predicted[name], likelihood.stride)
        if likelihood.stochastic:
            if (strongest := memory(whitened)) is not None:
                warnings.append(
                    f"The data have memory that the model lacks: its innovations in {name} are not "
                    f"white (their correlation reaches {strongest:.2f}). Compare a model with memory, such "
                    "as gle or markov."
                )
            continue
        rows = np.median([correlated_rows(run) for run in whitened])
        if rows > MOST_CORRELATED_ROWS and not pooled:
            warnings.append(
                f"The residuals of {name} are more correlated than the error model allows, so the "
                "intervals are at "
                f"least {np.sqrt(rows):.1f} times too narrow. Use errors: auto, or pool replicas."
            )
    columns = {name: ("run", column) for name, column in values.items()}
    groups = {"values": xr.Dataset(columns, {"run": [run.name for run in runs]})}
    return Validation(
        as_dataset(runs, predicted, setting.units, fitted), groups, curves, metrics, {}, warnings
    )
