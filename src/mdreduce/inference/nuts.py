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
from numpyro.infer.hmc_util import build_tree, euclidean_kinetic_energy, velocity_verlet

DEEPEST_TREE = 8
TARGET_ACCEPTANCE = 0.7
# Three such steps are half a turn of a standard normal, and longer ones gain nothing.
LONGEST_STEP = 1.15
# In e-folds of the step. It does not fade as warm-up goes on, so a step that ever diverges is left behind.
SHORTENING_AFTER_DIVERGENCE = 0.15


class Position(NamedTuple):
    z: Any
    cost: Any
    slope: Any
    step: Any


class Chance(NamedTuple):
    """For each of n draws. It is made in NumPy, since JAX's generators are slow to compile."""

    momentum: Any  # (n, D)
    key: Any  # (n, 2)
    gain: Any  # (n,), of the step's tuning; zero after warm-up


def first_step(dimension: int) -> np.float64:
    """The step that a standard normal accepts at about the target rate."""
    return np.float64(min(LONGEST_STEP, 1.85 * dimension**-0.25))


def chances(random: np.random.Generator, dimension: int, draws: range, warmup: int) -> Chance:
    number = np.array(draws)
    return Chance(
        random.normal(size=(len(draws), dimension)),
        random.integers(2**32, size=(len(draws), 2), dtype=np.uint32),
        (number < warmup) * (number + 2.0) ** -0.75,
    )


def draw(cost: Callable[[Array], Array], start: Position, chance: Chance) -> tuple[Position, dict[str, Array]]:
    """The last position, and for each draw its z and its statistics under ArviZ's names."""
    _, leapfrog = velocity_verlet(cost, euclidean_kinetic_energy)

    def one(at: Position, chance: Chance) -> tuple[Position, dict[str, Array]]:
        state, mass = (at.z, chance.momentum, at.cost, at.slope), jnp.ones_like(at.z)
        tree = build_tree(
            leapfrog, euclidean_kinetic_energy, state, mass, at.step, chance.key, max_tree_depth=DEEPEST_TREE
        )
        acceptance = tree.sum_accept_probs / tree.num_proposals
        change = chance.gain * (acceptance - TARGET_ACCEPTANCE)
        change -= SHORTENING_AFTER_DIVERGENCE * (tree.diverging & (chance.gain > 0))
        step = jnp.minimum(at.step * jnp.exp(change), LONGEST_STEP)
        return Position(tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad, step), {
            "z": tree.z_proposal,
            "diverging": tree.diverging,
            "energy": tree.z_proposal_energy,
            "lp": -tree.z_proposal_pe,
            "n_steps": tree.num_proposals,
            "acceptance_rate": acceptance,
            "step_size": at.step,
        }

    return jax.lax.scan(one, start, chance)
