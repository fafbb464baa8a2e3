"""Minimise many fits at once with optax's L-BFGS, in coordinates whitened by the Hessian."""

from typing import Any, NamedTuple

import jax
import numpy as np
import optax

from mdreduce.inference.curvature import Whitening, hessians
from mdreduce.inference.objective import Problem
from mdreduce.numerics.compilation import compiled
from mdreduce.numerics.threads import ahead_of_need

# Distances from the optimum, in standard deviations.
TOLERANCE = 1e-3
GOOD_ENOUGH = 0.1
ROUNDS = 8
ROUGH_ROUNDS = 4
LINEARISED_ROUNDS = 2
ITERATIONS = 25
BACKTRACKS = 12
# The longest step, in e-folds or in a parameter's own size. It keeps a poor start in its own basin.
LONGEST_MOVE = 1.5

_LBFGS = optax.scale_by_lbfgs(scale_init_precond=False)


class Optimum(NamedTuple):
    problem: Problem
    u: np.ndarray  # (G, M, P)
    cost: np.ndarray  # (G,)
    gradient: np.ndarray  # (G, M, P)
    hessian: np.ndarray  # (G, M, P, P)
    whitening: Whitening
    converged: np.ndarray  # (G,)


def minimise(
    problem: Problem, u: np.ndarray, rough: bool = False, hessian: np.ndarray | None = None
) -> Optimum:
    """The optimum from u. If `rough`, it is wanted as a start only, and its curvature is not kept exact.

    The `hessian` of a similar fit saves measuring the first.
    """
    _compile_lbfgs(len(u), problem.dimension)
    known = hessian
    tolerance = GOOD_ENOUGH if rough else TOLERANCE
    linearised_rounds = LINEARISED_ROUNDS * problem.objective.likelihood.linearises
    u, hessian = u.copy(), np.zeros((*u.shape, u.shape[-1])) if known is None else known.copy()
    stuck = np.zeros(len(u), bool)
    for index in range(ROUGH_ROUNDS if rough else ROUNDS):
        if index < max(linearised_rounds, 1):
            problem = problem.linearised_at(u)
            cost, gradient = problem.evaluate(u)
            stuck = ~np.isfinite(cost)
        active = np.flatnonzero(~stuck)
        if index:
            active = active[_distance(problem, hessian, gradient)[active] > tolerance]
        if not len(active):
            break
        part = problem.subset(active)
        if index or known is None:
            hessian[active] = hessians(part, u[active], gradient[active], hessian[active] if index else None)
        aim = GOOD_ENOUGH if index < linearised_rounds - 1 else tolerance / 2
        before = cost[active]
        descent = _descend(
            part, Whitening.of(part, hessian[active]), u[active], before, gradient[active], aim
        )
        u[active], cost[active], gradient[active] = descent
        stuck[active] = (cost[active] >= before) & (index > 0 or known is None)
    if not rough:
        hessian = hessians(problem, u, None, hessian)
    whitening = Whitening.of(problem, hessian)
    distance = _distance(problem, hessian, gradient)
    converged = np.isfinite(cost) & (distance < GOOD_ENOUGH)
    # A last Newton step is free, and squares the error.
    step = -whitening.gradient(problem, gradient) * (distance < 10 * TOLERANCE)[:, None]
    return Optimum(problem, whitening.moved(problem, u, step), cost, gradient, hessian, whitening, converged)


def _compile_lbfgs(fits: int, dimension: int) -> None:
    flat = np.zeros((fits, dimension))
    ahead_of_need(lambda: _directions(flat, flat, None))


def _distance(problem: Problem, hessian: np.ndarray, gradient: np.ndarray) -> np.ndarray:
    return np.abs(Whitening.of(problem, hessian).gradient(problem, gradient)).max(axis=1)


def _descend(
    problem: Problem, whitening: Whitening, u: np.ndarray, cost: np.ndarray, gradient: np.ndarray, aim: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """L-BFGS with backtracking. The loop is Python's, so finished fits drop out and nothing is recompiled."""
    u, cost, gradient = u.copy(), cost.copy(), gradient.copy()
    whitened_gradient = whitening.gradient(problem, gradient)
    z, running, state = np.zeros_like(whitened_gradient), np.ones(len(u), bool), None
    unbounded = np.array([each.lower == -np.inf for each in problem.objective.coordinates.transforms])
    for _ in range(ITERATIONS):
        direction, state = _directions(whitened_gradient, z, state)
        descent = np.sum(direction * whitened_gradient, axis=1)
        running &= (np.abs(whitened_gradient).max(axis=1) > aim) & (descent < 0)
        if not running.any():
            break
        move = whitening.moved(problem, np.zeros_like(u), np.where(running[:, None], direction, 0))
        relative = np.abs(move) / np.where(unbounded, np.maximum(np.abs(u), 1), 1)
        length = LONGEST_MOVE / np.maximum(relative.max(axis=(1, 2)), LONGEST_MOVE)
        trying = np.flatnonzero(running)
        for _ in range(BACKTRACKS):
            trial = u[trying] + length[trying, None, None] * move[trying]
            trial_cost, trial_gradient = problem.subset(trying).evaluate(trial)
            better = trial_cost <= cost[trying] + 1e-4 * length[trying] * descent[trying]
            done, trying = trying[better], trying[~better]
            u[done], cost[done], gradient[done] = trial[better], trial_cost[better], trial_gradient[better]
            z[done] += length[done, None] * direction[done]
            length[trying] /= 3
            if not len(trying):
                break
        running[trying] = False
        whitened_gradient = whitening.gradient(problem, gradient)
    return u, cost, gradient


_initial_state = jax.jit(jax.vmap(_LBFGS.init))
_update = compiled(jax.vmap(_LBFGS.update), quick=True)


def _directions(whitened_gradient: np.ndarray, z: np.ndarray, state: Any) -> tuple[np.ndarray, Any]:
    # Padded to a few sizes, since each size is compiled.
    groups, size = whitened_gradient.shape
    padding = ((0, -groups % 64 if size <= 32 else 0), (0, -size % 16))
    whitened_gradient, z = np.pad(whitened_gradient, padding), np.pad(z, padding)
    ascent, state = _update(whitened_gradient, _initial_state(z) if state is None else state, z)
    return -np.asarray(ascent)[:groups, :size], state
