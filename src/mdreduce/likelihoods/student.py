"""Student's t: its log density and its normal score Φ⁻¹(T_ν(z)), fast and differentiable in ν."""

from functools import cache

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.polynomial import chebyshev
from scipy import special

import mdreduce.compilation  # noqa: F401

TERMS = 32, 20
LARGEST = 700.0


def _exact(r: np.ndarray, nu: np.ndarray) -> np.ndarray:
    a = nu / 2
    near = np.log(special.betaincc(0.5, a, -np.expm1(-np.minimum(r, 0.5))))
    k = np.arange(90)[:, None, None]
    series = 1 + np.cumprod((a + 0.5 + k) / (a + 1 + k) * np.exp(-r), axis=0).sum(0)
    far = -a * r + 0.5 * np.log(-np.expm1(-r)) - np.log(a) - special.betaln(a, 0.5) + np.log(series)
    return nu * (-special.ndtri_exp(np.where(r < 0.5, near, far) - np.log(2)) / np.sqrt(nu * r) - 1)


@cache
def _table() -> np.ndarray:
    u, v = (chebyshev.chebpts1(n) for n in TERMS)
    values = _exact(np.expm1((u[:, None] + 1) / 2 * np.log1p(LARGEST)), 2 / (v[None] + 1))
    return chebyshev.chebfit(v, chebyshev.chebfit(u, values, len(u) - 1).T, len(v) - 1)


def _clenshaw(x: ArrayLike, coefficients: ArrayLike) -> Array:
    b = c = 0.0
    for k in range(len(coefficients) - 1, 0, -1):
        b, c = coefficients[k] + 2 * x * b - c, b
    return coefficients[0] + x * b - c


def student(z: Array, nu: ArrayLike) -> tuple[Array, Array]:
    """The normal score of z and −log t_ν(z)."""
    coefficients = _clenshaw(2 / nu - 1, _table())
    q = z**2 / nu
    r = jnp.log1p(q)
    safe = jnp.where(q < 1e-8, 1, q)
    ratio = jnp.where(q < 1e-8, 1 - q / 2, jnp.log1p(safe) / safe)
    h = 1 + _clenshaw(2 * jnp.log1p(r) / np.log1p(LARGEST) - 1, coefficients) / nu
    peak = 1 + _clenshaw(-1.0, coefficients) / nu
    return z * jnp.sqrt(ratio) * h, (nu + 1) / 2 * r - jnp.log(peak / np.sqrt(2 * np.pi))
