"""Student-t marginals under a Gaussian-process copula, in O(N).

With z = residual/scale and x = Φ⁻¹(T_ν(z)):
    log L = Σ [log t_ν(z) − log scale] + log N(x; 0, R) − Σ log φ(x).
`nu=None` gives Gaussian marginals and `correlation=None` gives R = 1.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mdreduce.likelihoods.statespace import StateSpace, gaussian_nll, innovations
from mdreduce.likelihoods.student import student

LOG_ROOT_TWO_PI = 0.5 * np.log(2 * np.pi)


class Exponential(NamedTuple):
    """The correlation exp(−|t − s|/length), which needs no recursion. Absent rows may only trail."""

    gaps: ArrayLike  # (N,) time from the row before, or a scalar on an even grid
    length: ArrayLike


Correlation = Exponential | StateSpace | None


def normal_score(z: ArrayLike, nu: ArrayLike | None) -> Array:
    """Φ⁻¹(T_ν(z)), for a scalar ν ≥ 1."""
    return jnp.asarray(z) if nu is None else student(jnp.asarray(z), nu)[0]


def _autoregression(x: Array, present: Array, correlation: Exponential) -> tuple[Array, Array]:
    linked = present & (jnp.arange(len(x)) > 0)
    steps = jnp.where(linked, correlation.gaps, correlation.length) / correlation.length
    before = jnp.concatenate([jnp.zeros(1), x[:-1]])
    return x - jnp.where(linked, jnp.exp(-steps), 0) * before, jnp.where(linked, -jnp.expm1(-2 * steps), 1)


def copula_nll(
    residual: Array, present: Array, scale: ArrayLike, nu: ArrayLike | None, correlation: Correlation
) -> Array:
    """−log L of the rows of `residual` (N,) that are `present` (N,)."""
    z = jnp.where(present, residual, 0) / scale
    x, marginal = (z, z**2 / 2 + LOG_ROOT_TWO_PI) if nu is None else student(z, nu)
    total = jnp.sum(jnp.where(present, marginal + jnp.log(scale), 0))
    if correlation is None:
        return total
    if isinstance(correlation, Exponential):
        error, variance = _autoregression(x, present, correlation)
        return total + 0.5 * jnp.sum(error**2 / variance + jnp.log(variance) - x**2)
    joint = gaussian_nll(correlation, x[:, None], present[:, None])
    return total + joint - jnp.sum(x**2 / 2 + present * LOG_ROOT_TWO_PI)


def whiten(
    residual: Array, present: Array, scale: ArrayLike, nu: ArrayLike | None, correlation: Correlation
) -> Array:
    """Scores (N,) that are independent and standard normal if the model is true; 0 where absent."""
    x = normal_score(jnp.where(present, residual, 0) / scale, nu)
    if correlation is None:
        return x
    if isinstance(correlation, Exponential):
        error, variance = _autoregression(x, present, correlation)
    else:
        error, variance = innovations(correlation, x[:, None], present[:, None])
    return (error / jnp.sqrt(variance)).reshape(-1)
