"""Draws of the stationary errors that a fit found about its model."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtr, stdtrit

from mdreduce.inference.objective import Table
from mdreduce.likelihoods.statespace import predict, row_of
from mdreduce.likelihoods.stationary import Stationary
from mdreduce.models.protocol import Values
from mdreduce.simulation.schemes import apply, root


def normal_scores(error: Stationary, p: Values, time: Array, normal: Array, key: Array) -> Array:
    """(N,), standard normal with the kernels' correlation. With no kernel, `normal` itself."""
    if not error.kernels:
        return normal
    system = error.system(p, jnp.diff(time, prepend=time[0]))
    size = system.loading.shape[-1]

    def advance(x: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        transition, process, loading, _ = row_of(system, row[0])
        mean, covariance = predict(x, jnp.zeros((size, size)), transition, process)
        x = mean + apply(root(covariance), row[1])
        return x, apply(loading[0], x)

    rows = jnp.arange(len(time)), jax.random.normal(key, (len(time), size))
    return jax.lax.scan(advance, jnp.zeros(size), rows)[1]


def with_marginal(error: Stationary, values: Table, scores: np.ndarray) -> np.ndarray:
    """The errors (runs, N) that have these normal scores."""
    if error.heavy_tailed:
        scores = -np.sign(scores) * stdtrit(values[error.name("nu")][:, None], ndtr(-np.abs(scores)))
    return values[error.name("scale")][:, None] * scores
