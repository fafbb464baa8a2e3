"""Linear algebra on small matrices inside compiled loops, and the exact step of a linear SDE."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

# Enough to keep full precision up to |rate|·gap of about 1e5, and to stay stable up to 1e7.
DOUBLINGS = 24


class LinearStep(NamedTuple):
    """x becomes transition·x + shift + N(0, process)."""

    transition: Array
    shift: Array
    process: Array


def matmul(left: Array, right: Array) -> Array:
    """left @ right as a fused sum. A dot product is a library call, which slows a loop about 25 times."""
    return jnp.sum(left[:, :, None] * right[None], axis=1)


def matvec(matrix: Array, vector: Array) -> Array:
    return jnp.sum(matrix * vector, axis=-1)


def cholesky(covariance: Array) -> Array:
    """The lower factor of a matrix that may be singular, and whose rows may have any units."""
    index = jnp.arange(len(covariance))

    def eliminate(rest: Array, j: Array) -> tuple[Array, Array]:
        column = jnp.where(
            (rest[j, j] > 1e-13 * covariance[j, j]) & (index >= j), rest[j] / jnp.sqrt(rest[j, j]), 0
        )
        return rest - column[:, None] * column, column

    return jax.lax.scan(eliminate, covariance, index)[1].T


def discretise(
    rates: Array, noise_covariance: Array, gap: ArrayLike, doublings: int = DOUBLINGS
) -> tuple[Array, Array]:
    """The transition e^(A·gap) and the covariance gained in it, for dx = A·x·dt + G·dW.

    `rates` is A and `noise_covariance` is G·Gᵀ. This is scaling and squaring with a fixed count. It needs no
    norm, so the state's components may have any units, and it cannot overflow if A is stiff.
    """
    step = gap / 2**doublings
    small, gain = rates * step, noise_covariance * step
    # The identity is left out of the transition until the end, since adding it would round the rest away.
    change = small + matmul(small, small) / 2
    covariance = gain + (matmul(small, gain) + matmul(gain, small.T)) / 2

    def double(state: tuple[Array, Array], _: None) -> tuple[tuple[Array, Array], None]:
        change, covariance = state
        carried = covariance + matmul(change, covariance)
        return (2 * change + matmul(change, change), covariance + carried + matmul(carried, change.T)), None

    (change, covariance), _ = jax.lax.scan(double, (change, covariance), length=doublings)
    return jnp.eye(len(rates)) + change, (covariance + covariance.T) / 2


def affine_step(
    drift: Callable[[Array], Array], about: Array, noise_covariance: Array, gap: ArrayLike
) -> LinearStep:
    """The exact step of the SDE whose drift is linearised `about` a state."""
    jacobian = jax.jacfwd(drift)(about)
    # One more component, which stays at 1, carries the constant part of the drift.
    rates = jnp.pad(jnp.c_[jacobian, drift(about) - matvec(jacobian, about)], ((0, 1), (0, 0)))
    transition, covariance = discretise(rates, jnp.pad(noise_covariance, (0, 1)), gap)
    return LinearStep(transition[:-1, :-1], transition[:-1, -1], covariance[:-1, :-1])
