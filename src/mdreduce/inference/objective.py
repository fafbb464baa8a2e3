"""The cost of one run, and the grouping of runs into fits.

Every way of pooling is built from this one function of one run, so it is compiled once.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.inference.coordinates import Coordinates
from mdreduce.inference.priors import Prior
from mdreduce.likelihoods.protocol import Likelihood, Rows
from mdreduce.models.parameters import Table
from mdreduce.numerics.batches import Batched, take

JOINT_STARTS = 6


class Case(NamedTuple):
    """All that one run's cost depends on besides u; or that of many runs, stacked."""

    rows: Rows
    held: Table
    linearisation: Any
    centre: Any
    """(P,), of the default priors."""
    precision: Any
    """(P,), of the default priors."""
    weight: Any
    """(P,), this run's share of each of the user's priors."""

    def without_priors(self) -> "Case":
        return self._replace(precision=0 * self.precision, weight=0 * self.weight)


class Objective:
    def __init__(
        self,
        likelihood: Likelihood,
        rows: Rows,
        starts: Table,
        priors: Mapping[str, Prior],
        regularised: Sequence[str],
        vectorised: bool = True,
    ) -> None:
        """`regularised` names the parameters that get a wide default prior about their start."""
        self.likelihood = likelihood
        self.coordinates = Coordinates(likelihood, starts, priors)
        prior_width = np.array([spec.prior_width for spec in self.coordinates.specs])
        self._precision = self.coordinates.mask(regularised) / prior_width**2
        runs, length = rows.time.shape
        case = take(self._cases(rows, starts, np.zeros(()), np.zeros(())), slice(1))
        if likelihood.linearises:
            self.linearise = Batched(
                self._linearisation, runs, length, example=(case, case.centre, case.centre)
            )
            case = case._replace(linearisation=self.linearise.example_result)
        self.example = case, case.centre
        self.gradient = Batched(
            jax.value_and_grad(self.cost, 1), runs, length, 100, vectorised, example=self.example
        )
        self.whitened = Batched(
            lambda case, u: likelihood.whitened(self.values(case, u), case.rows, case.linearisation),
            runs,
            length,
        )

    def _linearisation(self, case: Case, u: Array, closest: Array) -> Any:
        return self.likelihood.linearisation(self.values(case, u), self.values(case, closest), case.rows)

    def values(self, case: Case, u: Any) -> dict[str, Any]:
        return {**case.held, **self.coordinates.values(u, jnp)}

    def cost(self, case: Case, u: Any) -> Array:
        """The negative log-posterior of u, which is (P,) or a list."""
        cost = self.likelihood.nll(self.values(case, u), case.rows, case.linearisation)
        cost += jnp.sum(case.precision * (jnp.asarray(u) - case.centre) ** 2) / 2
        for index, name in enumerate(self.coordinates.names):
            if name in self.coordinates.priors:
                cost -= case.weight[index] * self.coordinates.log_prior(index, u[index])
        return cost

    def _cases(self, rows: Rows, starts: Table, weight: np.ndarray, default_weight: np.ndarray) -> Case:
        centre = self.coordinates.vector(starts)
        held = {name: values for name, values in starts.items() if name not in self.coordinates.names}
        precision = np.broadcast_to(self._precision * default_weight, centre.shape)
        return Case(rows, held, (), centre, precision, np.broadcast_to(weight, centre.shape))

    def apart(
        self, rows: Rows, starts: Table, per_run: np.ndarray | bool = True, among: int = 1
    ) -> "Problem":
        """Each run as a fit of its own. A prior on what `among` runs have in common counts once in all."""
        runs, size = len(rows.time), len(self.coordinates.names)
        priors = self.coordinates.priors
        # A prior that only bounds a parameter is not shared out, since a share of it would bound far less.
        whole = per_run | self.coordinates.mask([name for name in priors if not priors[name].from_user])
        weight = np.where(whole, 1, 1 / among) * self.coordinates.mask(list(priors))
        cases = self._cases(rows, starts, weight, 1 - weight)
        everything, nothing = np.arange(size), np.arange(0)
        return Problem(
            self,
            cases,
            np.arange(runs)[:, None],
            everything,
            nothing,
            np.zeros(size, bool),
            np.zeros(runs, int),
        )

    def together(
        self,
        rows: Rows,
        starts: Table,
        per_run: np.ndarray,
        per_condition: np.ndarray | None = None,
        conditions: np.ndarray | None = None,
    ) -> "Problem":
        """All runs as one fit, from the shared values of whichever typical run suits them all best.

        Medians taken one by one could combine values that no run has, as with angles.
        """
        runs = len(rows.time)
        if per_condition is None or conditions is None or not per_condition.any():
            per_condition, conditions = np.zeros_like(per_run), np.zeros(runs, int)
        weight = 1 / np.where(
            per_run, 1, np.where(per_condition, np.bincount(conditions)[conditions, None], runs)
        )
        cases = self._cases(
            rows, starts, weight, weight * ~self.coordinates.mask(list(self.coordinates.priors))
        )
        for condition in range(conditions.max() + 1):
            block = np.ix_(conditions == condition, per_condition)
            cases.centre[block] = _most_typical(cases.centre[block])[0]
        shared, own, of_study = np.flatnonzero(~per_run), np.flatnonzero(per_run), ~per_run & ~per_condition
        problems = []
        for values in _most_typical(cases.centre[:, of_study])[:JOINT_STARTS]:
            centre = cases.centre.copy()
            centre[:, of_study] = values
            members, started = np.arange(runs)[None], cases._replace(centre=centre)
            problems.append(Problem(self, started, members, shared, own, per_condition, conditions))
        return min(problems, key=lambda each: each.linearised_at(each.start).evaluate(each.start)[0][0])


def _most_typical(points: np.ndarray) -> np.ndarray:
    """The distinct rows, in order of their robust distance from the median."""
    points = np.unique(points, axis=0)
    deviations = np.abs(points - np.median(points, axis=0))
    return points[np.argsort(np.sum(deviations / (np.median(deviations, axis=0) + 1e-12), axis=1))]


@dataclass(frozen=True)
class Problem:
    """G independent fits of M runs each. A point is (G, M, P); coordinates not listed do not move."""

    objective: Objective
    cases: Case
    members: np.ndarray
    """(G, M), indices into `cases`."""
    shared: np.ndarray
    """The coordinates with one value in each fit, or in each of its conditions."""
    own: np.ndarray
    """The coordinates with one value in each run."""
    per_condition: np.ndarray
    """(P,), whether a shared coordinate has a value in each condition."""
    conditions: np.ndarray
    """(R,), the number of each case's condition, from zero."""
    closest: np.ndarray | None = None
    """(R, P), what fits each run most closely. If unknown, the current point stands in."""

    @property
    def start(self) -> np.ndarray:
        return self.cases.centre[self.members]

    @property
    def design(self) -> np.ndarray:
        """(G, M, S, C), which picks each run's shared coordinates from a fit's C values of them."""
        split = self.per_condition[self.shared]
        count, later = split.sum(), self.conditions[self.members][..., None]
        # The first condition's values come first, with the study's. Those of each later one follow.
        extra = len(split) + (later - 1) * count + np.cumsum(split) - 1
        return np.eye(len(split) + self.conditions.max() * count)[
            np.where(split & (later > 0), extra, np.arange(len(split)))
        ]

    @property
    def dimension(self) -> int:
        """How many coordinates of one fit move."""
        return self.subset(np.arange(1)).design.shape[-1] + self.members.shape[1] * len(self.own)

    def near(self, closest: np.ndarray | None, index: np.ndarray) -> "Problem":
        """With these rows of another problem's `closest`."""
        return replace(self, closest=None if closest is None else closest[index])

    def subset(self, groups: np.ndarray) -> "Problem":
        return replace(self, members=self.members[groups])

    def linearised_at(self, u: np.ndarray) -> "Problem":
        """Each case must be a member exactly once, in order."""
        if not self.objective.likelihood.linearises:
            return self
        loose, flat = self.cases._replace(linearisation=()), u.reshape(-1, u.shape[-1])
        linearisation = self.objective.linearise(
            loose, self.members.ravel(), flat, flat if self.closest is None else self.closest
        )
        return replace(self, cases=loose._replace(linearisation=linearisation))

    def evaluate(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each fit's cost (G,), infinite where it is not a number, and each run's gradient (G, M, P).

        Several points may be stacked on a first axis, which fills the batches and the cores.
        """
        members = np.broadcast_to(self.members, u.shape[:-1])
        cost, gradient = self.objective.gradient(self.cases, members.ravel(), u.reshape(-1, u.shape[-1]))
        cost, gradient = cost.reshape(members.shape).sum(axis=-1), gradient.reshape(u.shape)
        sound = np.isfinite(cost) & (np.abs(gradient) < 1e100).all(axis=(-2, -1))
        return np.where(sound, cost, np.inf), np.where(sound[..., None, None], gradient, 0)
