from functools import cache

import jax
import jax.numpy as jnp
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg
from tinygp import GaussianProcess
from tinygp.kernels import quasisep

from mdreduce.numerics.compilation import compiled
from mdreduce.numerics.kernels import KERNELS, damped_oscillation, scaled
from mdreduce.numerics.statespace import combine, gaussian_nll

rng = np.random.default_rng(0)
GAPS = np.r_[rng.uniform(0.2, 1, 5), 30, rng.uniform(0.2, 1, 5)]
VALUES = rng.normal(size=len(GAPS))
ALL = np.ones(len(GAPS), bool)


def correlation(name, lag, length, omega):
    if name == "sho":
        frequency = mpmath.sqrt(omega**2 - 1 / length**2)
        wave = mpmath.cos(frequency * lag) + lag / length * mpmath.sinc(frequency * lag)
        return mpmath.re(mpmath.exp(-lag / length) * wave)
    order = ["exponential", "matern32", "matern52"].index(name)
    x = mpmath.sqrt(2 * order + 1) * lag / length
    return mpmath.exp(-x) * sum([1, x, x**2 / 3][: order + 1])


def dense_nll(name, length, omega, gaps=GAPS):
    times = np.cumsum([mpmath.mpf(gap) for gap in gaps])
    matrix = mpmath.matrix([[correlation(name, abs(t - s), length, omega) for s in times] for t in times])
    factor, white = mpmath.cholesky(matrix), []
    for i, value in enumerate(VALUES):
        white.append((value - sum(factor[i, j] * white[j] for j in range(i))) / factor[i, i])
    return sum(w**2 / 2 + mpmath.log(factor[i, i] * mpmath.sqrt(2 * mpmath.pi)) for i, w in enumerate(white))


@cache
def value_and_slopes(name):
    """Of the logarithms of (length, omega), with three rows of padding."""

    def nll(logarithms, gaps):
        system = KERNELS[name](jnp.pad(gaps, (0, 3)), *jnp.exp(logarithms)[: 1 + (name == "sho")])
        return gaussian_nll(system, np.r_[VALUES, [np.nan] * 3][:, None], np.pad(ALL, (0, 3))[:, None])

    return compiled(jax.value_and_grad(nll))


@pytest.mark.parametrize(
    ("name", "length", "omega"),
    [(name, length, 1) for name in list(KERNELS)[:3] for length in (1e-90, 0.1, 2, 500)]
    + [("exponential", 1e9, 1), ("matern32", 1e5, 1)]
    + [("sho", 2, omega) for omega in (1e-3, 0.2, 0.5 - 1e-9, 0.5, 0.5 + 1e-9, 0.6, 40)]
    + [("sho", 1e-2, 1), ("sho", 1e5, 1), ("sho", 1e3, 5e-4), ("sho", 1e6, 1e-5)],
)
def test_value_and_gradient_match_a_dense_reference(name, length, omega):
    value, slopes = value_and_slopes(name)(np.log([length, omega]), GAPS)
    with mpmath.workdps(60):
        length, omega, step = map(mpmath.mpf, (length, omega, 1e-15))
        exact = dense_nll(name, length, omega)
        moved = dense_nll(name, length * (1 + step), omega), dense_nll(name, length, omega * (1 + step))
        exact_slopes = [float((other - exact) / step) for other in moved]
    assert value == pytest.approx(float(exact), rel=1e-8)
    assert_allclose(slopes, exact_slopes, rtol=1e-6, atol=1e-8 * float(exact))


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.sampled_from(list(KERNELS)), st.floats(-40, 40), st.floats(-3, 4), st.floats(-3, 3), st.floats())
def test_neither_the_time_unit_nor_the_first_gap_matters(name, unit, length, omega, first):
    plain = value_and_slopes(name)(np.array([length, omega]), GAPS)
    other = value_and_slopes(name)(
        np.array([length + unit, omega - unit]), np.r_[first, GAPS[1:] * np.exp(unit)]
    )
    assert_allclose(np.r_[other], np.r_[plain], rtol=1e-7, atol=1e-8 * plain[0], equal_nan=False)


@pytest.mark.parametrize("even", [False, True])
def test_a_weighted_sum_matches_tinygp(even):
    gaps, times = (np.array([0, 0.4]), 0.4 * np.arange(len(GAPS))) if even else (GAPS, np.cumsum(GAPS))

    def ours(values):
        shapes = {"exponential": [0.7], "matern32": [1.5], "matern52": [3.0], "sho": [4.0, 2.0]}
        parts = [
            scaled(KERNELS[name](gaps, *shape), 2 * i + 2) for i, (name, shape) in enumerate(shapes.items())
        ]
        return gaussian_nll(scaled(combine(*parts), 0.5), values[:, None], ALL[:, None])

    def theirs(values):
        kernel = quasisep.Exp(0.7) + 2.0 * quasisep.Matern32(1.5) + 3.0 * quasisep.Matern52(3.0)
        kernel += 4.0 * quasisep.SHO(omega=2.0, quality=4.0)
        return -GaussianProcess(kernel, times, diag=0.0).log_probability(values)

    assert compiled(ours)(VALUES) == pytest.approx(float(jax.jit(theirs)(VALUES)), rel=1e-10)


@pytest.mark.parametrize("decay_rate", [0.0, 0.1, 2.0, 2.000001, 9.0])
def test_propagator_and_its_slope_are_those_of_the_matrix_exponential(decay_rate):
    times = np.array([-0.5, 0, 1e-9, 0.04, 0.06, 3, 200])
    drift, change = np.array([[0, 1], [-4, -2 * decay_rate]]), np.array([[0, 0], [0, -2.0]])
    expected = np.array([linalg.expm_frechet(drift * t, change * t) for t in times]).swapaxes(0, 1)
    assert_allclose(propagator_and_slope(times, decay_rate), expected, rtol=1e-9, atol=1e-12)


def oscillator_propagator(time, decay_rate, omega):
    """The matrices (..., 2, 2) that carry (x, x′) of x″ + 2·decay_rate·x′ + omega²·x = 0 over `time`."""
    cosine, sine = damped_oscillation(time, decay_rate, omega)
    rows = [[cosine + decay_rate * sine, sine], [-(omega**2) * sine, cosine - decay_rate * sine]]
    return jnp.stack([jnp.stack(row, axis=-1) for row in rows], axis=-2)


@jax.jit
def propagator_and_slope(times, decay_rate):
    return jax.jvp(lambda rate: oscillator_propagator(times, rate, 2.0), (decay_rate,), (1.0,))
