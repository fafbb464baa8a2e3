"""What a fit's predictions and residuals show to be wrong with it."""

from collections.abc import Iterator

import numpy as np

from mdreduce.checks.outcome import Outcome
from mdreduce.core.findings import Finding
from mdreduce.core.series import correlated_rows
from mdreduce.inference.plan import Estimate
from mdreduce.prediction.validate import Validation

LEAST_COVERAGE = 0.85
MOST_CORRELATED_ROWS = 3
LEAST_R2 = 0.5


def check_predictions(outcome: Outcome) -> list[Finding]:
    found, validation = outcome.found, outcome.validation
    return [*_networks(found, validation), *_bands(validation), *_residuals(found, validation)]


def _networks(found: Estimate, validation: Validation) -> Iterator[Finding]:
    """Networks have no intervals, so their predictions are all that they claim."""
    if not found.likelihood.model.has_networks:
        return
    if not all(np.isfinite(run.mean).all() for each in validation.predicted.values() for run in each):
        yield Finding(
            "The learned dynamics run off to infinity from the start of some runs. Lower "
            "options.learning_rate, or give more data.",
            fatal=True,
        )
    if (
        not found.likelihood.stochastic
        and (r2 := min(r2 or 0 for r2 in validation.left_out_r2.values())) < LEAST_R2
    ):
        yield Finding(
            f"Runs that the networks did not see are predicted poorly (R² = {r2:.2f}). Give more runs, "
            "raise options.steps, or observe every variable that the dynamics depend on."
        )


def _bands(validation: Validation) -> Iterator[Finding]:
    for name, inside in validation.metrics["band_coverage"].items():
        if inside is not None and inside < LEAST_COVERAGE:
            yield Finding(
                f"The 95% band of {name} holds only {inside:.0%} of the MD. Check the constants and the "
                "model."
            )


def _residuals(found: Estimate, validation: Validation) -> Iterator[Finding]:
    for name, whitened in validation.whitened.items():
        if (
            not found.likelihood.stochastic
            and not found.rests_on_replicas
            and (rows := np.median([*map(correlated_rows, whitened)])) > MOST_CORRELATED_ROWS
        ):
            yield Finding(
                f"The residuals of {name} are more correlated than the error model allows, so the intervals "
                f"are at least {np.sqrt(rows):.1f} times too narrow. Use errors: auto, or pool replicas."
            )
