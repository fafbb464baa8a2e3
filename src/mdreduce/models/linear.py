"""The exact step of a linear SDE."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

# Enough to keep full precision up to |rate|·gap of about 1e5, and to stay stable up to 1e7.
DOUBLINGS = 24


def discretise(
    rates: Array, spread: Array, gap: ArrayLike, doublings: int = DOUBLINGS
) -> tuple[Array, Array]:
    """The transition e^(A·gap) and the covariance gained in it, for dx = A·x·dt + noise.

    `rates` is A (n, n) and `spread` (n, n) the noise's covariance per unit time. A tiny Taylor step is
    doubled, which needs no norm, so the state's components may have any units, and cannot overflow if stiff.
    """
    step = gap / 2**doublings
    small, gain = rates * step, spread * step
    # The transition less the identity, whose digits would be lost in the sum.
    change = small + times(small, small) / 2
    covariance = gain + (times(small, gain) + times(gain, small.T)) / 2

    def double(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        change, covariance = state
        carried = covariance + times(change, covariance)
        return (2 * change + times(change, change), covariance + carried + times(carried, change.T)), None

    (change, covariance), _ = jax.lax.scan(double, (change, covariance), length=doublings)
    return jnp.eye(len(rates)) + change, (covariance + covariance.T) / 2


def affine_step(
    drift: Callable[[Array], Array], about: Array, spread: Array, gap: ArrayLike
) -> tuple[Array, Array, Array]:
    """The transition, the shift and the covariance gained, for the drift made linear `about` a state."""
    slope = jax.jacfwd(drift)(about)
    # One more component, which stays at 1, carries the constant part of the drift.
    rates = jnp.pad(jnp.c_[slope, drift(about) - jnp.sum(slope * about, axis=1)], ((0, 1), (0, 0)))
    transition, covariance = discretise(rates, jnp.pad(spread, (0, 1)), gap)
    return transition[:-1, :-1], transition[:-1, -1], covariance[:-1, :-1]


def times(left: Array, right: Array) -> Array:
    """left @ right. For tiny matrices in a loop or under vmap, a fused sum is much faster than a dot."""
    return jnp.sum(left[:, :, None] * right[None], axis=1)
