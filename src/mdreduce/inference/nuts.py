"""NumPyro's No-U-Turn sampler on a posterior that is nearly a standard normal, with its step tuned here.

Dual averaging needs a long warm-up. After a short one it errs toward small steps, which cost twice the
gradients for each effective draw.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpyro.infer import NUTS

DEEPEST_TREE = 8
# Target acceptance rates. A posterior that is not normal may be narrower where warm-up never went.
ACCEPTANCE_IF_NORMAL, ACCEPTANCE_IF_NOT = 0.68, 0.9
# The mean square by which the gradient may miss a standard normal's, for a target halfway between those.
TOLERABLE_MISFIT = 0.3
# Three such steps cross a standard normal from one side to the other, so longer ones gain nothing.
LONGEST_STEP = 1.15
# In e-folds of the step. It does not fade as warm-up goes on, so a step that ever diverges is left behind.
SHORTENING_AFTER_DIVERGENCE = 0.15


class Position(NamedTuple):
    z: Any
    cost: Any
    gradient: Any
    step: Any
    centre: Any
    scale: Any
    """With `centre`, the normal in z that the posterior is taken to be like."""


class RandomInputs(NamedTuple):
    """For each of n draws. It is made in NumPy, since JAX's generators are slow to compile."""

    momentum: Any  # (n, D)
    key: Any  # (n, 2)
    gain: Any  # (n,), of the step's tuning; zero after warm-up


def begin(z: np.ndarray, cost: np.ndarray, gradient: np.ndarray) -> Position:
    """With the step that a standard normal accepts at about its target rate."""
    step = np.float64(min(LONGEST_STEP, 1.85 * len(z) ** -0.25))
    return Position(z, cost, gradient, step, np.zeros_like(z), np.ones_like(z))


def matching_normal(z: np.ndarray, gradient: np.ndarray) -> dict[str, np.ndarray]:
    """The `centre` and `scale` that best explain the slopes at these draws (n, D).

    It is exact for a normal from any two draws, so a short warm-up is enough.
    """
    moved = np.ptp(z, axis=0) * np.ptp(gradient, axis=0) > 0
    variance = np.divide(z.std(axis=0), gradient.std(axis=0), out=np.ones(len(moved)), where=moved)
    return {"centre": z.mean(axis=0) - variance * gradient.mean(axis=0), "scale": np.sqrt(variance)}


def random_inputs(random: np.random.Generator, dimension: int, draws: range, warmup: int) -> RandomInputs:
    number = np.array(draws)
    return RandomInputs(
        random.normal(size=(len(draws), dimension)),
        random.integers(2**32, size=(len(draws), 2), dtype=np.uint32),
        (number < warmup) * (number + 2.0) ** -0.75,
    )


def draw(
    potential: Callable[[Array], Array], start: Position, inputs: RandomInputs
) -> tuple[Position, dict[str, Array]]:
    """The last position, and for each draw its z, its gradient and its statistics under ArviZ's names."""
    kernel = NUTS(
        potential_fn=potential, adapt_step_size=False, adapt_mass_matrix=False, max_tree_depth=DEEPEST_TREE
    )
    blank = kernel.init(inputs.key[0], 0, start.z)

    def one(at: Position, inputs: RandomInputs) -> tuple[Position, dict[str, Array]]:
        tuning = blank.adapt_state._replace(step_size=at.step, inverse_mass_matrix=at.scale**2)
        state = blank._replace(z=at.z, z_grad=at.gradient, potential_energy=at.cost, adapt_state=tuning)
        state = kernel.sample(state._replace(r=inputs.momentum / at.scale, rng_key=inputs.key), (), {})
        misfit = jnp.mean((at.gradient * at.scale - (at.z - at.centre) / at.scale) ** 2)
        normal = 1 / (1 + (misfit / TOLERABLE_MISFIT) ** 2)
        target = ACCEPTANCE_IF_NOT + normal * (ACCEPTANCE_IF_NORMAL - ACCEPTANCE_IF_NOT)
        change = inputs.gain * (state.accept_prob - target)
        change -= SHORTENING_AFTER_DIVERGENCE * (state.diverging & (inputs.gain > 0))
        step = jnp.minimum(at.step * jnp.exp(change), LONGEST_STEP)
        return at._replace(z=state.z, cost=state.potential_energy, gradient=state.z_grad, step=step), {
            "z": state.z,
            "gradient": state.z_grad,
            "diverging": state.diverging,
            "energy": state.energy,
            "lp": -state.potential_energy,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
            "step_size": at.step,
        }

    return jax.lax.scan(one, start, inputs)
