"""The Kalman recursion."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy.linalg import block_diag

import mdreduce.compilation  # noqa: F401


class StateSpace(NamedTuple):
    """x[k] = transition[k] x[k−1] + N(0, process[k]) and y[k] = loading[k] x[k] + N(0, diag noise[k]).

    x[−1] is zero, so process[0] is the initial covariance. An array with fewer rows than the data repeats
    its last row: two rows describe a stationary process on an even grid.
    """

    transition: Array  # (N, d, d)
    process: Array  # (N, d, d)
    loading: Array  # (N, K, d)
    noise: Array  # (N, K)


def _extend(array: Array, rows: int) -> Array:
    return jnp.concatenate([array, jnp.broadcast_to(array[-1], (rows - len(array), *array.shape[1:]))])


def combine(*systems: StateSpace) -> StateSpace:
    """The sum of independent processes."""
    rows = max(len(array) for system in systems for array in system)
    transition, process, loading, noise = zip(*jax.tree.map(lambda a: _extend(a, rows), systems), strict=True)
    return StateSpace(
        jax.vmap(block_diag)(*transition),
        jax.vmap(block_diag)(*process),
        jnp.concatenate(loading, axis=-1),
        jnp.stack(noise).sum(0),
    )


def predict(mean: Array, covariance: Array, transition: Array, process: Array) -> tuple[Array, Array]:
    """Carry a state's mean (d,) and covariance (d, d) to the next row."""
    return transition @ mean, transition @ covariance @ transition.T + process


def update(
    mean: Array, covariance: Array, loading: Array, noise: Array, value: Array, present: Array
) -> tuple[Array, Array, Array, Array]:
    """Condition on one scalar, value = loading·x + N(0, noise). Returns mean, covariance, error, variance."""
    shared = jnp.where(present, covariance @ loading, 0)
    variance = jnp.where(present, loading @ shared + noise, 1)
    error = jnp.where(present, value - loading @ mean, 0)
    gain = shared / variance
    return mean + gain * error, covariance - jnp.outer(gain, shared), error, variance


def innovations(system: StateSpace, values: Array, present: Array) -> tuple[Array, Array]:
    """Each value's error of prediction from all before it, and its variance: (N, K), 0 and 1 if absent."""

    def step(state: tuple, row: tuple) -> tuple:
        (transition, process, *seen) = row
        mean, covariance = predict(*state, transition, process)
        found = []
        for scalar in zip(*seen, strict=True):
            mean, covariance, *innovation = update(mean, covariance, *scalar)
            found.append(jnp.stack(innovation))
        return (mean, covariance), tuple(jnp.stack(found).T)

    size = system.transition.shape[-1]
    rows = (*(_extend(array, len(values)) for array in system), values, present)
    return jax.lax.scan(step, (jnp.zeros(size), jnp.zeros((size, size))), rows)[1]


def gaussian_nll(system: StateSpace, values: Array, present: Array) -> Array:
    """−log p(values), for values and present of shape (N, K)."""
    error, variance = innovations(system, values, present)
    return 0.5 * jnp.sum(error**2 / variance + jnp.log(variance) + present * jnp.log(2 * jnp.pi))
