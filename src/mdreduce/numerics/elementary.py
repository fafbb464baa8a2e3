"""Logarithms and sines from plain arithmetic, which XLA vectorises. Its own cost one library call a value.

XLA recomputes a cheap expression wherever it is used, but stores a quotient. So results that have many uses
end in a division, here and in the modules that build on this one.
"""

from collections.abc import Sequence
from math import factorial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

import mdreduce.numerics.compilation  # noqa: F401

LOG_TWO_PI = float(np.log(2 * np.pi))
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_ONE_BITS = int(np.float64(1).view(np.int64))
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
    octaves, rest = _split(x)
    s = (rest - 1) / (rest + 1)
    return jnp.where((x > 0) & (x < np.inf), octaves * np.log(2) + s * _atanh_ratio(s), np.nan)


log.defjvps(lambda dot, _, x: dot / x)


def log1p_ratio(x: Array) -> Array:
    """log(1 + x)/x for x ≥ 0, smooth at 0."""
    octaves, rest = _split(1 + x)
    small = octaves == 0
    s = jnp.where(small, x, rest - 1) / (rest + 1)
    series = _atanh_ratio(s)
    return jnp.where(small, series, octaves * np.log(2) + s * series) / jnp.where(small, 2 + x, x)


@jax.custom_jvp
def cos_sin(angle: Array) -> tuple[Array, Array]:
    """Cosine and sine, with an error no larger than the angle's own rounding or a few times 1e-16."""
    half_turns = jnp.round(angle / np.pi)
    rest = jnp.clip(angle - half_turns * np.pi, -2, 2)
    sign = 1 - 2 * (half_turns - 2 * jnp.floor(half_turns / 2))
    cosine, sinc = cosh_sinhc(-(rest**2), terms=11)
    return cosine / sign, rest * sinc / sign


@cos_sin.defjvp
def _cos_sin_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple:
    cosine, sine = cos_sin(*primals)
    return (cosine, sine), (-sine * tangents[0], cosine * tangents[0])


def cosh_sinhc(square: Array, terms: int) -> tuple[Array, Array]:
    """The Taylor series of cosh x and sinh(x)/x in x², which is negative for cos and sin."""
    even, odd = ([1 / factorial(2 * k + first) for k in range(terms)] for first in (0, 1))
    return polynomial(square, even), polynomial(square, odd)


def _split(x: Array) -> tuple[Array, Array]:
    """x = 2^octaves · rest, with √½ ≤ rest < √2."""
    octaves = (jax.lax.bitcast_convert_type(x, np.int64) - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    return octaves.astype(np.int32), x * jax.lax.bitcast_convert_type(
        _ONE_BITS - (octaves << _MANTISSA_BITS), np.float64
    )


def _atanh_ratio(s: Array) -> Array:
    """2·atanh(s)/s, which is log((1 + s)/(1 − s))/s, for |s| < 0.172."""
    return polynomial(s * s, [2 / (2 * k + 1) for k in range(10)])
