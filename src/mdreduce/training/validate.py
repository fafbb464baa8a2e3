"""Predict and score a trained model. Only what it was not trained on is scored."""

from collections.abc import Sequence
from functools import cache
from threading import Lock
from typing import NamedTuple

import numpy as np

from mdreduce.inference.objective import Table
from mdreduce.models.setting import Trace
from mdreduce.numerics.batches import Batched, take
from mdreduce.numerics.compilation import matrix_products
from mdreduce.numerics.threads import side_by_side
from mdreduce.training.likelihoods import FromOneRow, Shooting
from mdreduce.validation.predict import Predicted, Predictor
from mdreduce.validation.scores import BLOCK_EDGES, Cases, median_r2, score_cases
from mdreduce.validation.validate import Validation, assess

FORECAST_ORIGINS = 96
LEAST_R2 = 0.5


class Judged(NamedTuple):
    validation: Validation
    nll: float
    finite: bool
    """Whether every prediction is."""


def validate(
    likelihood: FromOneRow | Shooting, runs: Sequence[Trace], values: Table, cuts: np.ndarray, seed: int
) -> Judged:
    """`runs` are the fitted ones, which were trained on up to their `cuts`, then those held out."""
    (cases, index), lock = _cases(runs, values, cuts), Lock()
    with matrix_products():
        predictor = Predictor(likelihood, runs, seed, FORECAST_ORIGINS)
    once = cache(lambda: predictor(runs, values))

    def predicted() -> dict[str, list[Predicted]]:
        with lock:
            return once()

    def unseen() -> dict[str, list[Predicted]]:
        return {name: [each[i] for i in index] for name, each in predicted().items()}

    tasks = (
        predicted,
        lambda: _residuals(likelihood, values),
        lambda: score_cases(predictor, cases, unseen),
    )
    _, (nll, residuals), scores = side_by_side(*map(matrix_products(), tasks))
    found = assess(likelihood, runs, values, predicted(), residuals, pooled=False)
    if (
        not likelihood.stochastic
        and (r2 := min(median_r2(each) or 0 for each in unseen().values())) < LEAST_R2
    ):
        found.warnings.insert(
            0,
            f"Runs that the networks did not see are predicted poorly (R² = {r2:.2f}). Give more runs, "
            "raise options.steps, or observe every variable that the dynamics depend on.",
        )
    finite = all(np.isfinite(run.mean).all() for each in predicted().values() for run in each)
    return Judged(found._replace(groups=found.groups | {"scores": scores}), nll, finite)


def _cases(runs: Sequence[Trace], values: Table, cuts: np.ndarray) -> tuple[Cases, list[int]]:
    """What the networks were not trained on, and the run that each case is in."""
    cuts = np.r_[cuts, np.full(len(runs) - len(cuts), -np.inf)]
    index = np.flatnonzero(cuts < np.inf).tolist()
    chosen = [runs[i] for i in index]
    spans = [(max(cuts[i], runs[i].time[0] + 0.1 * np.ptp(runs[i].time)), np.inf) for i in index]
    names = [run.name for run in chosen] if len(runs) > 1 else [f"block {len(BLOCK_EDGES) - 1}"]
    return Cases(names, chosen, take(dict(values), index), spans), index


def _residuals(likelihood: FromOneRow | Shooting, values: Table) -> tuple[float, dict[str, list[np.ndarray]]]:
    """The NLL of the fitted runs and, with noise, each variable's whitened innovations in each."""
    rows = likelihood.rows(likelihood.model.setting.runs)
    index, stochastic = np.arange(len(rows.time)), likelihood.stochastic
    nll, scores = Batched(
        lambda rows, p: likelihood.judged(p, rows),
        *rows.time.shape,
    )(rows, index, dict(values))
    names = likelihood.observed if stochastic else []
    return float(nll.sum()), {
        name: [run[np.isfinite(run)] for run in scores[..., k]] for k, name in enumerate(names)
    }
