"""Parameters for a run, or for a late block of a lone run, as if it had not been fitted."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from mdreduce.inference.optimise import minimise
from mdreduce.inference.plan import FIRST_WINDOW, Cases
from mdreduce.models.parameters import Table, as_table
from mdreduce.models.setting import Trace
from mdreduce.numerics.batches import take

if TYPE_CHECKING:
    from mdreduce.inference.parametric import Parametric

# A lone run is fitted up to each of these shares of its rows, and predicted up to the next.
BLOCK_EDGES = np.array([0.4, 0.55, 0.7, 0.85, 1.0])
FEWEST_ROWS_FOR_BLOCKS = 40
CANDIDATE_STATES = 8


def cases(found: "Parametric", held_out: Sequence[Trace]) -> Cases | None:
    runs = found.likelihood.model.setting.runs
    if len(runs) == 1 and not held_out:
        return _blocks(found) if found.likelihood.length >= FEWEST_ROWS_FOR_BLOCKS else None
    fitted = list(runs) if len(runs) > 1 else []
    runs = [*fitted, *held_out]
    centres = np.r_[found.pooled.left_out[: len(fitted)], found.centres_for(held_out)]
    values, seen = values_as_if_unseen(found, runs, centres)
    # Every fit is scored on the same rows, whatever its own window.
    starts = np.maximum(seen, [run.time[0] + FIRST_WINDOW * np.ptp(run.time) for run in runs])
    return Cases([run.name for run in runs], runs, values, [(start, np.inf) for start in starts])


def _blocks(found: "Parametric") -> Cases:
    likelihood = found.likelihood
    (run,) = likelihood.model.setting.runs
    edges = np.quantile(run.observed(likelihood.observed).time, BLOCK_EDGES)
    starts = take(found.values, np.zeros(len(edges) - 1, int))
    rows = take(found.optimum.problem.cases.rows, [0] * len(edges[:-1]))
    seen = rows.present & (rows.time <= edges[:-1, None])[..., None]
    problem = found.objective.apart(rows._replace(present=seen, values=rows.values * seen), starts)
    hessian = found.optimum.hessian * BLOCK_EDGES[:-1, None, None, None] if likelihood.stochastic else None
    optimum = minimise(problem, problem.start, rough=True, hessian=hessian)
    values = starts | found.objective.coordinates.values(optimum.u[:, 0])
    names = [f"block {number}" for number in range(1, len(edges))]
    return Cases(names, [run] * len(names), values, list(pairwise(edges)))


def _first_window(found: "Parametric", unknowns: int) -> float:
    """How long a run is watched to learn its initial state: not at all if one row shows all of it, else for
    two periods of the fitted path."""
    likelihood = found.likelihood
    if unknowns <= (0 if likelihood.stochastic else len(likelihood.observed)):
        return 0.0
    return min(FIRST_WINDOW * np.ptp(likelihood.model.setting.runs[0].time), 2 * found.plan.period)


def values_as_if_unseen(
    found: "Parametric", runs: Sequence[Trace], centres: np.ndarray
) -> tuple[Table, np.ndarray]:
    """The `centres` (R, P), but the initial state from a first window; and the time at which that ends."""
    objective, likelihood, coordinates = found.objective, found.likelihood, found.objective.coordinates
    initial = np.flatnonzero(coordinates.with_role("initial") & found.per_run)
    window = _first_window(found, coordinates.with_role("initial").sum())
    typical = {name: float(np.median(values)) for name, values in found.values.items()}
    values = as_table([likelihood.model.complete(typical, run) for run in runs]) | coordinates.values(centres)
    fewest = 1 + (2 * len(initial) * likelihood.stride if window else 0)
    windows = [
        run.take(slice(max(fewest, np.searchsorted(run.time, run.time[0] + window))))
        for run in (run.observed(likelihood.observed) for run in runs)
    ]
    seen = np.array([run.time[-1] for run in windows])
    if not len(initial):
        return values, seen
    problem = replace(objective.apart(likelihood.rows(windows), values), shared=initial)
    problem = problem.linearised_at(problem.start)
    # Other runs' states are the starts, since a first window is too short to guess from.
    others = found.u[:: max(1, len(found.u) // CANDIDATE_STATES)][:CANDIDATE_STATES]
    candidates = np.repeat(problem.start[None], len(others), axis=0)
    candidates[..., initial] = others[:, None, None, initial]
    best = problem.evaluate(candidates)[0].argmin(axis=0)
    optimum = minimise(problem, candidates[best, np.arange(len(runs))], rough=window > 0)
    return values | coordinates.values(optimum.u[:, 0]), seen
