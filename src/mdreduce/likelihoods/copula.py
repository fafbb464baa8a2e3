"""Student-t marginals under a Gaussian-process copula, in O(N).

With z = residual/scale and x = Φ⁻¹(T_ν(z)):
    log L = Σ [log t_ν(z) − log scale] + log N(x; 0, R) − Σ log φ(x).
`nu=None` gives Gaussian marginals and `correlation=None` gives R = 1. Any other R has a unit diagonal.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mdreduce.numerics.elementary import LOG_TWO_PI, log
from mdreduce.numerics.statespace import StateSpace, gaussian_nll, innovations
from mdreduce.numerics.student import student

# A longer run is summed in blocks of this many rows, whose intermediate arrays stay in the cache.
BLOCK_ROWS = 4096


class Exponential(NamedTuple):
    """The correlation exp(−|t − s|/length), which needs no recursion. Absent rows may only lead or trail."""

    gaps: ArrayLike  # (N,) time from the row before, or a scalar on an even grid
    length: ArrayLike


Correlation = Exponential | StateSpace | None


def copula_nll(
    residual: Array, present: Array, scale: ArrayLike, nu: ArrayLike | None, correlation: Correlation
) -> Array:
    """−log L of the rows of `residual` (N,) that are `present` (N,)."""
    if isinstance(correlation, StateSpace):
        x, cost = _marginal(residual, present, scale, nu)
        excess = jnp.where(present, cost - (x**2 + LOG_TWO_PI) / 2, 0)
        return excess.sum() + gaussian_nll(correlation, x[:, None], present[:, None])
    terms = jax.tree.map(lambda term: jnp.asarray(term, float), (residual, scale, nu, correlation))
    if len(residual) > 4 * BLOCK_ROWS:
        return _nll_in_blocks(terms, present)
    return _local_nll(terms, present, counted=present)


def whiten(
    residual: Array, present: Array, scale: ArrayLike, nu: ArrayLike | None, correlation: Correlation
) -> Array:
    """Scores (N,) that are independent and standard normal if the model is true; 0 where absent."""
    x = _marginal(residual, present, scale, nu)[0]
    if correlation is None:
        return x
    if isinstance(correlation, Exponential):
        return _autoregression(x, present, correlation)[0]
    error, variance = innovations(correlation, x[:, None], present[:, None])
    return (error / jnp.sqrt(variance))[:, 0]


def _marginal(residual: Array, present: Array, scale: ArrayLike, nu: ArrayLike | None) -> tuple[Array, Array]:
    """Each row's normal score and −log density."""
    z = jnp.where(present, residual, 0) / scale
    x, cost = (z, (z**2 + LOG_TWO_PI) / 2) if nu is None else student(z, nu)
    return x, cost + jnp.log(scale)


def _autoregression(x: Array, present: Array, correlation: Exponential) -> tuple[Array, Array]:
    """Each score's error of prediction from the one before, over its deviation; and the log of that."""
    linked = present & jnp.pad(present[:-1], (1, 0))
    gaps, length = correlation
    steps = (jnp.where(linked, gaps, length) if jnp.ndim(gaps) else gaps) / jnp.asarray(length)
    variance = -jnp.expm1(-2 * steps)
    error = (x - jnp.exp(-steps) * jnp.pad(x[:-1], (1, 0))) * jax.lax.rsqrt(variance)
    return jnp.where(linked, error, x), jnp.where(linked, log(variance) / 2, 0)


def _local_nll(terms: tuple, present: Array, counted: Array) -> Array:
    """The sum over `counted` rows, when each depends on the one before at most."""
    residual, scale, nu, correlation = terms
    x, cost = _marginal(residual, present, scale, nu)
    if correlation is not None:
        white, log_deviation = _autoregression(x, present, correlation)
        cost += (white**2 - x**2) / 2 + log_deviation
    return jnp.sum(jnp.where(counted, cost, 0))


@jax.custom_jvp
def _nll_in_blocks(terms: tuple, present: Array) -> Array:
    return _blockwise(terms, present)[0]


@_nll_in_blocks.defjvp
def _nll_in_blocks_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    nll, gradients = _blockwise(*primals)
    changes = jax.tree.map(lambda gradient, dot: jnp.sum(gradient * dot), gradients, tangents[0])
    return nll, jax.tree.reduce(jnp.add, changes)


def _blockwise(terms: tuple, present: Array) -> tuple[Array, tuple]:
    """The NLL and its gradient, a block at a time. A block starts with rows of the last, for context."""

    def add_block(totals: tuple[Array, tuple], first: Array) -> tuple:
        start = jnp.clip(first - 1, 0, len(present) - BLOCK_ROWS)

        def cut(array: Array) -> Array:
            return jax.lax.dynamic_slice_in_dim(array, start, BLOCK_ROWS) if array.ndim else array

        def add(total: Array, part: Array) -> Array:
            part += cut(total)
            return jax.lax.dynamic_update_slice_in_dim(total, part, start, 0) if total.ndim else part

        place = start - first + jnp.arange(BLOCK_ROWS)
        counted = cut(present) & (place >= 0) & (place < BLOCK_ROWS - 1)
        found = jax.value_and_grad(_local_nll)(jax.tree.map(cut, terms), cut(present), counted)
        return jax.tree.map(add, totals, found), None

    zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, terms)
    return jax.lax.scan(add_block, zeros, jnp.arange(0, len(present), BLOCK_ROWS - 1))[0]
