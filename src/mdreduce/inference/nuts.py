"""NumPyro's No-U-Turn trees on a posterior that is nearly a standard normal, with their step tuned here.

Dual averaging needs a long warm-up. After a short one it errs toward small steps, which cost twice the
gradients for each effective draw.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer.hmc_util import build_tree, euclidean_kinetic_energy

DEEPEST_TREE = 8
# A normal posterior is safe with long steps. Any other may narrow where warm-up never went.
ACCEPTANCE_IF_NORMAL, ACCEPTANCE_IF_NOT = 0.68, 0.9
# The mean square by which the slope may miss a standard normal's, for a target halfway between those.
TOLERABLE_MISFIT = 0.3
# Three such steps are half a turn of a standard normal, and longer ones gain nothing.
LONGEST_STEP = 1.15
# In e-folds of the step. It does not fade as warm-up goes on, so a step that ever diverges is left behind.
SHORTENING_AFTER_DIVERGENCE = 0.15

CostAndSlope = Callable[[Array], tuple[Array, Array]]


class Position(NamedTuple):
    z: Any
    cost: Any
    slope: Any
    step: Any
    centre: Any
    scale: Any
    """With `centre`, the normal in z that the posterior is taken to be like."""


class Chance(NamedTuple):
    """For each of n draws. It is made in NumPy, since JAX's generators are slow to compile."""

    momentum: Any  # (n, D)
    key: Any  # (n, 2)
    gain: Any  # (n,), of the step's tuning; zero after warm-up


def begin(z: np.ndarray, cost: np.ndarray, slope: np.ndarray) -> Position:
    """With the step that a standard normal accepts at about its target rate."""
    step = np.float64(min(LONGEST_STEP, 1.85 * len(z) ** -0.25))
    return Position(z, cost, slope, step, np.zeros_like(z), np.ones_like(z))


def likeliest_normal(z: np.ndarray, slope: np.ndarray) -> dict[str, np.ndarray]:
    """The `centre` and `scale` that best explain the slopes at these draws (n, D).

    It is exact for a normal from any two draws, so a short warm-up is enough.
    """
    moved = np.ptp(z, axis=0) * np.ptp(slope, axis=0) > 0
    variance = np.divide(z.std(axis=0), slope.std(axis=0), out=np.ones(len(moved)), where=moved)
    return {"centre": z.mean(axis=0) - variance * slope.mean(axis=0), "scale": np.sqrt(variance)}


def chances(random: np.random.Generator, dimension: int, draws: range, warmup: int) -> Chance:
    number = np.array(draws)
    return Chance(
        random.normal(size=(len(draws), dimension)),
        random.integers(2**32, size=(len(draws), 2), dtype=np.uint32),
        (number < warmup) * (number + 2.0) ** -0.75,
    )


def draw(cost_and_slope: CostAndSlope, start: Position, chance: Chance) -> tuple[Position, dict[str, Array]]:
    """The last position, and for each draw its z, its slope and its statistics under ArviZ's names."""

    def leapfrog(step: Array, mobility: Array, state: tuple) -> tuple:
        z, momentum, _, slope = state
        momentum -= step / 2 * slope
        z += step * mobility * momentum
        cost, slope = cost_and_slope(z)
        return z, momentum - step / 2 * slope, cost, slope

    def one(at: Position, chance: Chance) -> tuple[Position, dict[str, Array]]:
        state, mobility = (at.z, chance.momentum / at.scale, at.cost, at.slope), at.scale**2
        tree = build_tree(
            leapfrog,
            euclidean_kinetic_energy,
            state,
            mobility,
            at.step,
            chance.key,
            max_tree_depth=DEEPEST_TREE,
        )
        acceptance = tree.sum_accept_probs / tree.num_proposals
        misfit = jnp.mean((at.slope * at.scale - (at.z - at.centre) / at.scale) ** 2)
        normal = 1 / (1 + (misfit / TOLERABLE_MISFIT) ** 2)
        target = ACCEPTANCE_IF_NOT + normal * (ACCEPTANCE_IF_NORMAL - ACCEPTANCE_IF_NOT)
        change = chance.gain * (acceptance - target)
        change -= SHORTENING_AFTER_DIVERGENCE * (tree.diverging & (chance.gain > 0))
        step = jnp.minimum(at.step * jnp.exp(change), LONGEST_STEP)
        return at._replace(
            z=tree.z_proposal, cost=tree.z_proposal_pe, slope=tree.z_proposal_grad, step=step
        ), {
            "z": tree.z_proposal,
            "slope": tree.z_proposal_grad,
            "diverging": tree.diverging,
            "energy": tree.z_proposal_energy,
            "lp": -tree.z_proposal_pe,
            "n_steps": tree.num_proposals,
            "acceptance_rate": acceptance,
            "step_size": at.step,
        }

    return jax.lax.scan(one, start, chance)
