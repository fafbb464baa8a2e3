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
from mdreduce.inference.priors import Belief
from mdreduce.likelihoods.protocol import Likelihood, Rows
from mdreduce.numerics.batches import Batched, take

JOINT_STARTS = 6

# Each parameter's value in each run.
Table = Mapping[str, np.ndarray]


def as_table(points: Sequence[Mapping[str, float]]) -> dict[str, np.ndarray]:
    return {name: np.array([point[name] for point in points], float) for name in points[0]}


class Case(NamedTuple):
    """All that one run's cost depends on besides u; or that of many runs, stacked."""

    rows: Rows
    held: Table
    anchor: Any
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
        priors: Mapping[str, Belief],
        regularised: Sequence[str],
    ) -> None:
        """`regularised` names the parameters that get a wide default prior about their start."""
        self.likelihood = likelihood
        self.coordinates = Coordinates(likelihood, starts, priors)
        vagueness = np.array([spec.vagueness for spec in self.coordinates.specs])
        self._precision = self.coordinates.mask(regularised) / vagueness**2
        runs, length = rows.time.shape
        self.gradient = Batched(
            jax.value_and_grad(self.cost, 1), runs, length, calls=100, in_lanes=likelihood.in_lanes
        )
        self.anchor = Batched(
            lambda case, u, nearest: likelihood.anchor(
                self.values(case, u), self.values(case, nearest), case.rows
            ),
            runs,
            length,
        )
        self.whitened = Batched(
            lambda case, u: likelihood.whitened(self.values(case, u), case.rows, case.anchor), runs, length
        )
        case = take(self._cases(rows, starts, np.zeros(()), np.zeros(())), slice(1))
        if likelihood.anchored:
            case = case._replace(anchor=self.anchor.prepare(case, case.centre, case.centre))
        self.stand_in = case, case.centre
        self.gradient.prepare(*self.stand_in)

    def values(self, case: Case, u: Any) -> dict[str, Any]:
        return {**case.held, **self.coordinates.values(u, jnp)}

    def cost(self, case: Case, u: Any) -> Array:
        """The negative log-posterior of u, which is (P,) or a list."""
        cost = self.likelihood.nll(self.values(case, u), case.rows, case.anchor)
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
        # One that only keeps a parameter within bounds is whole in each run: its root would reach far below.
        whole = per_run | self.coordinates.mask([name for name in priors if not priors[name].text])
        weight = np.where(whole, 1, 1 / among) * self.coordinates.mask(list(priors))
        cases = self._cases(rows, starts, weight, 1 - weight)
        return Problem(self, cases, np.arange(runs)[:, None], np.arange(size), np.arange(0))

    def together(self, rows: Rows, starts: Table, per_run: np.ndarray) -> "Problem":
        """All runs as one fit, from the shared values of whichever typical run suits them all best.

        Medians taken one by one could combine values that no run has, as with angles.
        """
        runs = len(rows.time)
        weight = np.where(per_run, 1, 1 / runs)
        cases = self._cases(
            rows, starts, weight, weight * ~self.coordinates.mask(list(self.coordinates.priors))
        )
        common = np.unique(cases.centre[:, ~per_run], axis=0)
        deviations = np.abs(common - np.median(common, axis=0))
        unusual = np.sum(deviations / (np.median(deviations, axis=0) + 1e-12), axis=1)
        problems = []
        for values in common[np.argsort(unusual)[:JOINT_STARTS]]:
            centre = cases.centre.copy()
            centre[:, ~per_run] = values
            shared, own = np.flatnonzero(~per_run), np.flatnonzero(per_run)
            problems.append(Problem(self, cases._replace(centre=centre), np.arange(runs)[None], shared, own))
        return min(
            problems, key=lambda problem: problem.anchored_at(problem.start).evaluate(problem.start)[0][0]
        )


@dataclass(frozen=True)
class Problem:
    """G independent fits of M runs each. A point is (G, M, P); coordinates not listed do not move."""

    objective: Objective
    cases: Case
    members: np.ndarray
    """(G, M), indices into `cases`."""
    shared: np.ndarray
    """The coordinates with one value in each fit."""
    own: np.ndarray
    """The coordinates with one value in each run."""
    nearest: np.ndarray | None = None
    """(R, P), what fits each run most closely. If unknown, the current point stands in."""

    @property
    def start(self) -> np.ndarray:
        return self.cases.centre[self.members]

    @property
    def dimension(self) -> int:
        """How many coordinates of one fit move."""
        return len(self.shared) + self.members.shape[1] * len(self.own)

    def subset(self, groups: np.ndarray) -> "Problem":
        return replace(self, members=self.members[groups])

    def anchored_at(self, u: np.ndarray) -> "Problem":
        """Each case must be a member exactly once, in order."""
        if not self.objective.likelihood.anchored:
            return self
        loose, flat = self.cases._replace(anchor=()), u.reshape(-1, u.shape[-1])
        anchor = self.objective.anchor(
            loose, self.members.ravel(), flat, flat if self.nearest is None else self.nearest
        )
        return replace(self, cases=loose._replace(anchor=anchor))

    def evaluate(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each fit's cost (G,), infinite where it is not a number, and each run's gradient (G, M, P).

        Several points may be stacked on a first axis, which fills the batches and the cores.
        """
        members = np.broadcast_to(self.members, u.shape[:-1])
        cost, gradient = self.objective.gradient(self.cases, members.ravel(), u.reshape(-1, u.shape[-1]))
        cost, gradient = cost.reshape(members.shape).sum(axis=-1), gradient.reshape(u.shape)
        sound = np.isfinite(cost) & (np.abs(gradient) < 1e100).all(axis=(-2, -1))
        return np.where(sound, cost, np.inf), np.where(sound[..., None, None], gradient, 0)
