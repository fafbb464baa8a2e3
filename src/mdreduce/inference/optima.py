"""Fit each run from several starts, and choose among the optima that they lead to."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from mdreduce.core.series import cost_by_octave
from mdreduce.inference.objective import Objective
from mdreduce.inference.optimise import minimise
from mdreduce.likelihoods.protocol import Likelihood, Rows
from mdreduce.models.parameters import Table, as_table
from mdreduce.numerics.batches import take

# Noise can make the wrong optimum's sum of squares the smaller one, but not by this factor.
NEAR_TIE = 1.5
# In log-likelihood, to displace the least-squares optimum.
CLEAR_GAIN = 3
# In log-likelihood. An optimum that beats its rival by this much in some octaves is a real signal.
REAL_SIGNAL = 40
# In e-folds. A start that ends this far away has found another optimum, although it costs the same.
ANOTHER_OPTIMUM = 0.5
FEWEST_REPLICAS = 3
# In robust standard deviations between runs.
STRAY = 5
# Runs scatter with Student-t tails, so one that clearly differs keeps its own optimum.
DEGREES_OF_FREEDOM = 4


class Optima(NamedTuple):
    run: np.ndarray
    """The index of the run that each belongs to."""
    values: Table
    cost: np.ndarray

    def least(self, score: np.ndarray) -> np.ndarray:
        """For each run, the index of its optimum with the least score."""
        order = np.lexsort((score, self.run))
        return order[np.unique(self.run[order], return_index=True)[1]]


class Search:
    def __init__(
        self, likelihood: Likelihood, rows: Rows, guesses: Sequence[Sequence[Mapping[str, float]]]
    ) -> None:
        """`guesses` holds some starts for each run of `rows`."""
        run = np.repeat(np.arange(len(guesses)), [len(points) for points in guesses])
        starts = as_table([point for points in guesses for point in points])
        self.rows, each = rows, take(rows, run)
        self._first = run, each, starts
        self.objective = Objective(
            likelihood, each, starts, {}, list(likelihood.own), not likelihood.model.solves_numerically
        )
        self.dynamics = self.objective.coordinates.with_role("dynamics")

    @cached_property
    def found(self) -> Optima:
        return self._descend(*self._first)

    def _descend(self, run: np.ndarray, rows: Rows, starts: Table) -> Optima:
        problem = self.objective.apart(rows, starts)
        optimum = minimise(problem, problem.start, rough=True)
        return Optima(run, {**starts, **self.objective.coordinates.values(optimum.u[:, 0])}, optimum.cost)

    @property
    def cheapest(self) -> Optima:
        return take(self.found, self.found.least(self.found.cost))

    def likeliest(self, residual: Callable[[Optima], np.ndarray]) -> Table:
        """Each run's optimum of least squares, or one nearly as close that is far more plausible.

        Slow thermal wander can pass for a weak signal. Near ties are therefore judged under coloured noise,
        and by how well they agree with the other runs.
        """
        self._retry_strays()
        found = self.found
        best = found.least(found.cost)
        excess = found.cost - found.cost[best][found.run]
        margin = self.rows.present.sum(axis=(1, 2))[found.run] * np.log(NEAR_TIE) / 2
        u = self.objective.coordinates.vector(found.values)[:, self.dynamics]
        elsewhere = (excess > 1) | (np.abs(u - u[best][found.run]) > ANOTHER_OPTIMUM).any(axis=1)
        rivals = np.flatnonzero(elsewhere & (excess < margin))
        if not len(rivals):
            return take(found.values, best)
        judged = np.union1d(rivals, best[found.run[rivals]])
        tied = take(found, judged)
        score = np.where(excess > 0, np.inf, 0)
        costs = {
            index: np.concatenate(
                [
                    cost_by_octave(column[known])
                    for column, known in zip(errors.T, present.T, strict=True)
                    if known.any()
                ]
            )
            for index, errors, present in zip(
                judged, residual(tied), self.rows.present[tied.run], strict=True
            )
        }
        for index in judged:
            losses = costs[index] - costs[best[found.run[index]]]
            score[index] = losses.sum() if losses[losses > 0].sum() < REAL_SIGNAL else np.inf
        score[judged] += (
            (DEGREES_OF_FREEDOM + 1)
            / 2
            * np.log1p(self._deviations(tied) ** 2 / DEGREES_OF_FREEDOM).sum(axis=1)
        )
        score[rivals] += CLEAR_GAIN
        return take(found.values, found.least(score))

    def _deviations(self, optima: Optima) -> np.ndarray:
        """How far each one's dynamics lie from those of most runs, in robust standard deviations."""
        u, usual = (
            self.objective.coordinates.vector(these.values)[:, self.dynamics]
            for these in (optima, self.cheapest)
        )
        centre = np.median(usual, axis=0)
        scale = 1.48 * np.median(np.abs(usual - centre), axis=0) + 1e-3
        return np.abs(u - centre) / scale * (len(usual) >= FEWEST_REPLICAS)

    def _retry_strays(self) -> None:
        """Fit each stray run again from the most typical run's dynamics: once with that run's initial state,
        and once with its own."""
        best, names = self.cheapest, np.array(self.objective.coordinates.names)
        distance = self._deviations(best).max(axis=1, initial=0)
        run = np.repeat(np.flatnonzero(distance > STRAY), 2)
        if not len(run):
            return
        starts, typical = take(best.values, run), take(best.values, distance.argmin())
        for name, is_dynamics in zip(names, self.dynamics, strict=True):
            starts[name][slice(None) if is_dynamics else slice(0, None, 2)] = typical[name]
        more = self._descend(run, take(self.rows, run), starts)
        self.found = jax.tree.map(lambda *parts: np.concatenate(parts), self.found, more)
