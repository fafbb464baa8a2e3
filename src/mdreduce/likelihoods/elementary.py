"""Logarithms and polynomials from plain arithmetic, which XLA vectorises; its own log is one call a value."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

import mdreduce.compilation  # noqa: F401

LOG_TWO_PI = float(np.log(2 * np.pi))
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_MANTISSA_BITS = 52


def polynomial(x: ArrayLike, coefficients: Sequence[ArrayLike] | Array | np.ndarray) -> Array:
    """Σ coefficients[k]·x^k."""
    total = jnp.asarray(coefficients[-1])
    for k in reversed(range(len(coefficients) - 1)):
        total = total * x + coefficients[k]
    return total


@jax.custom_jvp
def log(x: Array) -> Array:
    """The natural logarithm of a positive finite double to rounding error, and NaN for any other."""
    # x = 2^exponent · m with √½ ≤ m < √2.
    bits = jax.lax.bitcast_convert_type(x, np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    m = jax.lax.bitcast_convert_type(bits - (exponent << _MANTISSA_BITS), np.float64)
    result = exponent.astype(np.int32) * np.log(2) + (m - 1) * _log1p_ratio_near_zero(m - 1)
    return jnp.where((x > 0) & (x < np.inf), result, np.nan)


log.defjvps(lambda dot, _, x: dot / x)


def log1p_ratio(x: Array) -> Array:
    """log(1 + x)/x for x ≥ 0, smooth at 0."""
    small, large = jnp.where(x < 0.4, x, 0), jnp.where(x < 0.4, 1, x)
    return jnp.where(x < 0.4, _log1p_ratio_near_zero(small), log(1 + large) / large)


def _log1p_ratio_near_zero(x: Array) -> Array:
    """From the series of log(1 + x) = 2·atanh(x/(2 + x)), for √½ ≤ 1 + x ≤ √2."""
    inverse = 1 / (2 + x)
    return inverse * polynomial((x * inverse) ** 2, [2 / (2 * k + 1) for k in range(10)])
