"""Student-t marginals under a Gaussian-process copula, in O(N).

With z = residual/scale and x = Φ⁻¹(T_ν(z)):
    log L = Σ [log t_ν(z) − log scale] + log N(x; 0, R) − Σ log φ(x).
`nu=None` gives Gaussian marginals and `correlation=None` gives R = 1.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mdreduce.likelihoods.elementary import LOG_TWO_PI, log
from mdreduce.likelihoods.statespace import StateSpace, gaussian_nll, innovations
from mdreduce.likelihoods.student import student


class Exponential(NamedTuple):
    """The correlation exp(−|t − s|/length), which needs no recursion. Absent rows may only trail."""

    gaps: ArrayLike  # (N,) time from the row before, or a scalar on an even grid
    length: ArrayLike


Correlation = Exponential | StateSpace | None


def normal_score(z: ArrayLike, nu: ArrayLike | None) -> Array:
    """Φ⁻¹(T_ν(z)), for a scalar ν ≥ 1."""
    return jnp.asarray(z) if nu is None else student(jnp.asarray(z), nu)[0]


def _autoregression(x: Array, present: Array, correlation: Exponential) -> tuple[Array, Array]:
    """Each score's error of prediction from the one before, over its deviation; and the log of that."""
    linked = present & (jnp.arange(len(x)) > 0)
    gaps, length = correlation
    steps = (jnp.where(linked, gaps, length) if jnp.ndim(gaps) else gaps) / jnp.asarray(length)
    variance = -jnp.expm1(-2 * steps)
    error = (x - jnp.exp(-steps) * jnp.pad(x[:-1], (1, 0))) * jax.lax.rsqrt(variance)
    return jnp.where(linked, error, x), jnp.where(linked, log(variance) / 2, 0)


def copula_nll(
    residual: Array, present: Array, scale: ArrayLike, nu: ArrayLike | None, correlation: Correlation
) -> Array:
    """−log L of the rows of `residual` (N,) that are `present` (N,)."""
    z = jnp.where(present, residual, 0) / scale
    x, cost = (z, z**2 / 2 + LOG_TWO_PI / 2) if nu is None else student(z, nu)
    cost += jnp.log(scale)
    joint = 0.0
    if isinstance(correlation, Exponential):
        white, log_deviation = _autoregression(x, present, correlation)
        cost += (white**2 - x**2) / 2 + log_deviation
    elif correlation is not None:
        joint = gaussian_nll(correlation, x[:, None], present[:, None])
        cost -= (x**2 + LOG_TWO_PI) / 2
    return joint + jnp.sum(jnp.where(present, cost, 0))


def whiten(
    residual: Array, present: Array, scale: ArrayLike, nu: ArrayLike | None, correlation: Correlation
) -> Array:
    """Scores (N,) that are independent and standard normal if the model is true; 0 where absent."""
    x = normal_score(jnp.where(present, residual, 0) / scale, nu)
    if correlation is None:
        return x
    if isinstance(correlation, Exponential):
        return _autoregression(x, present, correlation)[0]
    error, variance = innovations(correlation, x[:, None], present[:, None])
    return (error / jnp.sqrt(variance)).reshape(-1)
