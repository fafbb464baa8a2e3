"""Whether an ODE's path describes the data, is resolved by their rows, and predicts what it should."""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy.special import stdtrit

from mdreduce.checks.outcome import Outcome
from mdreduce.core.findings import Evidence, Finding
from mdreduce.core.series import correlated_rows, evenly_chosen
from mdreduce.prediction.ode import OdeProcess
from mdreduce.prediction.predictor import Predicted

MOST_RUNS, MOST_TIMES = 32, 2000
# Of the path's variance. Real ring-downs and relaxations leave up to 0.03, and hard plucks 0.1.
LARGEST_SHARED_MISFIT = 0.15
FALSE_ALARM = 1e-3
# A swing counts from this share of the path's range.
LEAST_SWING = 0.02
FEWEST_ROWS_OF_SIGNAL = 2
# In standard errors. A run's sign is chosen to match, so even noise scores up to 1.
LEAST_CORRELATION = 3


def check_path(outcome: Outcome) -> Iterator[Evidence]:
    likelihood, model = outcome.found.likelihood, outcome.found.likelihood.model
    if not isinstance(outcome.predictor.process, OdeProcess) or model.has_networks:
        return
    chosen = evenly_chosen(len(model.setting.runs), MOST_RUNS)
    runs = {name: [each[i].known() for i in chosen] for name, each in outcome.validation.predicted.items()}
    runs = {
        name: [run for run in each if len(run.md) > 3 and np.isfinite(run.mean).all()]
        for name, each in runs.items()
    }
    observed = {name: runs[name] for name in likelihood.observed if runs[name]}
    for name, each in observed.items():
        if (share := _shared_misfit(each)) > LARGEST_SHARED_MISFIT:
            yield Finding(
                f"The data have another shape than the model: all runs miss its {name} alike, by "
                f"{np.sqrt(share):.0%} of the signal. {model.hooks.alternatives}",
                fatal=True,
                repair=model.hooks.richer_form(),
            )
    if observed and not model.setting.periods:
        yield from _resolution(outcome, list(observed.values()))
    for name in model.setting.validated:
        if runs[name] and not _is_predicted(runs[name]):
            r2 = outcome.validation.metrics["r2"][name] or 0
            yield Finding(
                f"The fit does not predict {name} (R² = {r2:.3f}). The rows may be too far apart, so that "
                "the frequency is an alias, or the fitted mode may not move that variable. Save rows more "
                "often, or validate another.",
                fatal=True,
            )
    yield from model.hooks.examine_directly(model)


def _shared_misfit(runs: Sequence[Predicted]) -> float:
    """The residual variance that runs have in common, over the path's. Zero if chance could explain it.

    Noise is independent between runs, so it drops out of the products of different runs' residuals.
    """
    if len(runs) < 2:
        return 0.0
    time = runs[0].time[evenly_chosen(len(runs[0].time), MOST_TIMES)]
    errors = np.array([np.interp(time, run.time, run.error, 0, 0) for run in runs])
    signal = np.mean([run.mean.var() for run in runs])
    count, mean = len(runs), errors.mean(axis=0)
    noise = errors.var(axis=0, ddof=1).mean() / count
    independent = len(time) / np.median([correlated_rows(run - mean) for run in errors])
    if (
        np.mean(mean**2)
        < noise * (1 - stdtrit(count * independent, FALSE_ALARM) * np.sqrt(2 / independent)) ** 2
    ):
        return 0.0
    return float((np.mean(mean**2) - noise) / signal) if signal else 0.0


def _resolution(outcome: Outcome, variables: Sequence[Sequence[Predicted]]) -> Iterator[Finding]:
    """The variable that shows the motion best decides."""
    specs = outcome.found.likelihood.parameters
    headline = outcome.found.likelihood.model.headline
    angular = [name for name in outcome.found.likelihood.free if specs[name].angular and name in headline]
    steps = [[np.diff(run.mean) for run in runs] for runs in variables]
    if max(np.median([_rows_with_change(each) for each in runs]) for runs in steps) < FEWEST_ROWS_OF_SIGNAL:
        yield Finding("The fitted signal is over within a row or two. Save rows more often.", fatal=True)
    elif _is_even(variables[0][0].time) and all(
        np.median([d[1:] @ d[:-1] for d in runs]) < 0 for runs in steps
    ):
        yield Finding(
            "The fitted swing has under four rows in a period, so its frequency may be the alias of a higher "
            "one. Save rows more often.",
            fatal=not angular,
            withholds=angular,
        )
    elif angular and max(np.median([_swings(run.mean) for run in runs]) for runs in variables) < 1:
        text = "The data do not swing, so they show no frequency. Try model: relaxation."
        yield Finding(text, withholds=angular)


def _is_even(time: np.ndarray) -> bool:
    """Uneven rows have no aliases."""
    gaps = np.diff(time)
    return bool(np.median(np.abs(gaps / np.median(gaps) - 1)) < 0.02)


def _rows_with_change(steps: np.ndarray) -> float:
    """The participation ratio of a path's steps."""
    squares = np.sum(steps**2)
    return float(np.abs(steps).sum() ** 2 / squares) if squares else np.inf


def _swings(path: np.ndarray) -> int:
    """How often the path turns back by a visible amount."""
    turns = np.r_[0, np.flatnonzero(np.diff(np.sign(np.diff(path)))) + 1, len(path) - 1]
    moves = np.diff(path[turns])
    return int(np.count_nonzero(np.diff(np.sign(moves[np.abs(moves) > LEAST_SWING * np.ptp(path)]))))


def _is_predicted(runs: Sequence[Predicted]) -> bool:
    """Whether the prediction explains any of the variable, or correlates with it beyond chance."""
    scores, explained = [], []
    for run in runs:
        if not (run.mean.std() and run.md.std()):
            return True
        rows = len(run.md) / min(correlated_rows(run.error), correlated_rows(run.mean))
        scores.append(np.corrcoef(run.mean, run.md)[0, 1] * np.sqrt(rows))
        explained.append(1 - np.mean(run.error**2) / run.md.var())
    return bool(np.median(explained) > 0.1 or np.mean(scores) > 1 + LEAST_CORRELATION / np.sqrt(len(runs)))
