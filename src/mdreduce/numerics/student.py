"""Student's t: its log density and its normal score x = Φ⁻¹(T_ν(z)), fast and differentiable in ν.

With r = log(1 + z²/ν), the score is x = sign(z)·√(νr)·h, where h = 1 + g/ν and g is bounded and smooth for
all r ≥ 0 and ν ≥ 1. A Chebyshev interpolant in 1/√(1 + r/5) and 1/ν gives g to 1e-8.
"""

from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from numpy.polynomial import chebyshev
from scipy import special

from mdreduce.numerics.elementary import LOG_TWO_PI, log1p_ratio, polynomial

_TERMS = 26, 20  # in r and in ν
_LARGEST_Z = 1e150  # its square is finite, and r stays below the next
_LARGEST_R = 700.0
_BEND = 5.0
_U_PER_W = 2 / (1 - (1 + _LARGEST_R / _BEND) ** -0.5)


def student(z: ArrayLike, nu: ArrayLike) -> tuple[Array, Array]:
    """The normal score of each z and −log t_ν(z), for a scalar ν ≥ 1."""
    return _student(jnp.asarray(z, float), jnp.asarray(nu, float))


def from_normal_score(score: Array, nu: Array) -> Array:
    """The z that has this normal score. It calls SciPy, and has no derivative."""

    def quantile(score: np.ndarray, nu: np.ndarray) -> np.ndarray:
        return -np.sign(score) * special.stdtrit(np.asarray(nu)[..., None], special.ndtr(-np.abs(score)))

    return jax.pure_callback(quantile, score, score, nu, vmap_method="broadcast_all")


@jax.custom_jvp
def _student(z: Array, nu: Array) -> tuple[Array, Array]:
    return _with_derivatives(z, nu)[0]


@_student.defjvp
def _student_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    values, derivatives = _with_derivatives(*primals)
    return values, tuple(by_z * tangents[0] + by_nu * tangents[1] for by_z, by_nu in derivatives)


def _with_derivatives(z: Array, nu: Array) -> tuple:
    """The score and −log density, then the derivatives of each in z and in ν."""
    # Summing over ν first leaves polynomials in u alone: h, dh/du and dh/dν.
    inverse = 1 / nu
    g, g_by_u, g_by_v = polynomial(2 * inverse - 1, _table())
    series = jnp.stack([g * inverse, g_by_u * inverse, -(g + 2 * inverse * g_by_v) * inverse**2])
    series = series.at[0, 0].add(1)

    z = jnp.clip(z, -_LARGEST_Z, _LARGEST_Z)
    q = z**2 * inverse
    ratio = log1p_ratio(q)
    r, stretch = q * ratio, jax.lax.rsqrt(ratio)  # sign(z)·√(νr) = z/stretch
    w = jax.lax.rsqrt(1 + r / _BEND)
    h, h_by_u, h_by_nu = (polynomial(1 + _U_PER_W * (w - 1), row) for row in series)

    score = z * h / stretch
    score_by_z = (h - r * h_by_u * w**3 * (_U_PER_W / _BEND)) * stretch / (1 + q)
    score_by_nu = z * (h_by_nu + (h - stretch * score_by_z) * (inverse / 2)) / stretch

    # t_ν(0) = φ(0)·dx/dz at 0, where u = 1. Unlike a ratio of gamma functions, this is accurate at large ν.
    peak, _, peak_by_nu = series.sum(1)
    cost = (nu + 1) / 2 * r + (LOG_TWO_PI / 2 - jnp.log(peak))
    cost_by_z = (1 + inverse) * z / (1 + q)
    cost_by_nu = (r - z * cost_by_z * inverse) / 2 - peak_by_nu / peak
    return (score, cost), ((score_by_z, score_by_nu), (cost_by_z, cost_by_nu))


@cache
def _table() -> np.ndarray:
    """Coefficients (power of v, 3, power of u) of g, ∂g/∂u and ∂g/∂v; u and v = 2/ν − 1 span [−1, 1]."""
    u, v = (chebyshev.chebpts1(count) for count in _TERMS)
    r = _BEND * ((1 + (u - 1) / _U_PER_W) ** -2 - 1)
    values = _exact_g(r, 2 / (v[:, None] + 1))
    series = chebyshev.chebfit(v, chebyshev.chebfit(u, values.T, len(u) - 1).T, len(v) - 1)
    # The series falls off fast enough to be summed as powers, at half the cost of Clenshaw's recurrence.
    powers = np.apply_along_axis(chebyshev.cheb2poly, 0, np.apply_along_axis(chebyshev.cheb2poly, 1, series))
    by_u, by_v = powers * np.arange(len(u)), powers * np.arange(len(v))[:, None]
    return np.stack([powers, np.roll(by_u, -1, axis=1), np.roll(by_v, -1, axis=0)], axis=1)


def _exact_g(r: np.ndarray, nu: np.ndarray) -> np.ndarray:
    """From P(|T| > z) = I(e^−r; ν/2, ½), whose hypergeometric series takes over before it underflows."""
    a, k = nu / 2, np.arange(90)[:, None, None]
    near = np.log(special.betaincc(0.5, a, -np.expm1(-np.minimum(r, 0.5))))
    series = 1 + np.cumprod((a + 0.5 + k) / (a + 1 + k) * np.exp(-r), axis=0).sum(0)
    far = np.log(series * np.sqrt(-np.expm1(-r)) / a) - a * r - special.betaln(a, 0.5)
    score = -special.ndtri_exp(np.where(r < 0.5, near, far) - np.log(2))
    return nu * (score / np.sqrt(nu * r) - 1)
