"""The Hessian of a fit, and the coordinates in which it is the identity.

Runs couple only through their shared parameters, so the Hessian is an arrow of small blocks, and nothing
here grows faster than the number of runs.
"""

from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from mdreduce.inference.objective import Problem

# A direction flatter than this has a standard deviation over 30 e-folds: the data say nothing about it.
LEAST_CURVATURE = 1e-3
STEP_IN_DEVIATIONS = 1e-3
LONGEST_STEP = 1e-4
FIRST_STEP = 1e-6
# An ODE solver's own error would pass for curvature over such short steps, if the drift has a kink.
LONGER_FOR_A_SOLVER = 30


def hessians(
    problem: Problem, u: np.ndarray, gradient: np.ndarray | None, previous: np.ndarray | None
) -> np.ndarray:
    """Each run's Hessian (G, M, P, P), by differences of the gradient: central if `gradient` is None.

    Differences need no second compilation. They are taken along the axes of the previous Hessian, so that
    stiff and soft directions each get a step of their own size.
    """
    moving = np.r_[problem.shared, problem.own]
    block = (..., moving[:, None], moving)
    if previous is None:
        steps, axes = np.full((*u.shape[:2], len(moving)), FIRST_STEP), np.eye(len(moving))
    else:
        curvatures, axes = np.linalg.eigh(previous[block])
        steps = np.minimum(STEP_IN_DEVIATIONS / np.sqrt(np.abs(curvatures) + 1e-300), LONGEST_STEP)
    likelihood = problem.objective.likelihood
    if likelihood.model.solves_numerically and not likelihood.stochastic:
        steps *= LONGER_FOR_A_SOLVER
    moves = np.zeros((len(moving), *u.shape))
    moves[..., moving] = np.moveaxis(axes * steps[..., None, :], -1, 0)
    ahead = problem.evaluate(u + moves)[1]
    changes = (ahead - problem.evaluate(u - moves)[1]) / 2 if gradient is None else ahead - gradient
    rotated = axes.mT @ (np.moveaxis(changes[..., moving], 0, -1) / steps[..., None, :])
    # Of the two estimates of each entry, trust the one with the longer step: it has less rounding error.
    trust = steps[..., None, :] ** 2 / (steps[..., None, :] ** 2 + steps[..., None] ** 2)
    rotated = rotated * trust + (rotated * trust).mT
    whole = np.zeros((*u.shape, u.shape[-1]))
    whole[block] = axes @ rotated @ axes.mT
    return whole


def _inverse_factor(matrix: np.ndarray) -> np.ndarray:
    """W with W·Wᵀ the inverse of the matrix, once its eigenvalues are made positive."""
    size = np.sqrt(np.maximum(np.abs(np.diagonal(matrix, axis1=-2, axis2=-1)), LEAST_CURVATURE))
    curvatures, axes = np.linalg.eigh(matrix / size[..., None] / size[..., None, :])
    axes = axes / size[..., None]
    least = LEAST_CURVATURE * np.sum(axes**2, axis=-2)
    return axes / np.sqrt(np.maximum(np.abs(curvatures), least))[..., None, :]


class Whitening(NamedTuple):
    """A linear map from z (G, D), in which each fit's Hessian is the identity, to moves of u."""

    shared_factor: Any  # (G, M, S, C)
    own_factor: Any  # (G, M, L, L)
    coupling: Any  # (G, M, L, S): how a run's own optimum follows the shared parameters
    information: Any  # (G, M, S, S): what each run says about the shared parameters

    @classmethod
    def of(cls, problem: Problem, hessian: np.ndarray) -> "Whitening":
        shared, own = problem.shared, problem.own
        own_factor = _inverse_factor(hessian[..., own[:, None], own])
        across = hessian[..., own[:, None], shared]
        coupling = -own_factor @ own_factor.mT @ across
        information = hessian[..., shared[:, None], shared] + across.mT @ coupling
        design = problem.design
        total = np.sum(design.mT @ information @ design, axis=1)
        return cls(design @ _inverse_factor(total)[:, None], own_factor, coupling, information)

    def parts(self, z: Any, xp: ModuleType = np) -> tuple[Any, Any]:
        """The moves of the shared (G, M, S) and the own (G, M, L) coordinates."""
        split = self.shared_factor.shape[-1]
        shared = xp.sum(self.shared_factor * z[:, None, None, :split], axis=-1)
        own = xp.sum(
            self.own_factor * z[:, split:].reshape(len(z), *self.own_factor.shape[1:3])[:, :, None], axis=-1
        )
        return shared, own + xp.sum(self.coupling * shared[:, :, None], axis=-1)

    def moved(self, problem: Problem, u: np.ndarray, z: np.ndarray) -> np.ndarray:
        shared, own = self.parts(z)
        u = u.copy()
        u[..., problem.shared] += shared
        u[..., problem.own] += own
        return u

    def scores(self, problem: Problem, gradient: np.ndarray) -> np.ndarray:
        """Each run's gradient in the shared coordinates (G, M, S), with its own ones following."""
        return gradient[..., problem.shared] + np.sum(
            self.coupling * gradient[..., problem.own, None], axis=-2
        )

    def gradient(self, problem: Problem, gradient: np.ndarray) -> np.ndarray:
        """The gradient in z."""
        shared = np.einsum("gmsc,gms->gc", self.shared_factor, self.scores(problem, gradient))
        own = np.sum(self.own_factor * gradient[..., problem.own, None], axis=-2)
        return np.concatenate([shared, own.reshape(len(own), own.shape[1] * own.shape[2])], axis=1)

    def covariance(self, problem: Problem) -> np.ndarray:
        """The Laplace covariance of each run's coordinates, (G, M, P, P), if all of them move."""
        (groups, members, own, _), shared = self.coupling.shape, self.shared_factor.shape[-1]
        factor = np.zeros((groups, members, len(problem.shared) + own, shared + own))
        factor[..., problem.shared, :shared] = self.shared_factor
        factor[..., problem.own, :shared] = self.coupling @ self.shared_factor
        factor[..., problem.own, shared:] = self.own_factor
        return factor @ factor.mT
