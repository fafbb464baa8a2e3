import jax
import mpmath
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import stats

from mdreduce.numerics.student import student

evaluate = jax.jit(student)
slopes = jax.jit(jax.jacfwd(student, (0, 1)))


def exact(z, nu):
    """The score and −log density, from the tail integral in logarithms."""
    z, nu = mpmath.mpf(z), mpmath.mpf(nu)
    r, log_beta = mpmath.log1p(z**2 / nu), mpmath.log(mpmath.beta(nu / 2, 0.5))
    cost = (nu + 1) / 2 * r + log_beta + mpmath.log(nu) / 2
    if nu * r < 20:
        log_tail = mpmath.log1p(-mpmath.betainc(0.5, nu / 2, 0, -mpmath.expm1(-r), regularized=True))
    else:
        beyond = mpmath.quad(
            lambda s: mpmath.exp(-s) / mpmath.sqrt(-mpmath.expm1(-r - 2 * s / nu)), [0, 9, 70]
        )
        log_tail = mpmath.log(2 * beyond / nu) - nu * r / 2 - log_beta
    score = mpmath.findroot(
        lambda x: mpmath.log(mpmath.erfc(x / mpmath.sqrt(2))) - log_tail, mpmath.sqrt(nu * r)
    )
    return mpmath.sign(z) * score, cost


@pytest.mark.parametrize("nu", [1, 1.3, 2, 4.7, 30, 900, 1e6])
def test_score_and_density_match_mpmath_into_the_far_tails(nu):
    for z in [0, 1e-9, -0.3, 1.7, -6, 40, 1e4, -1e12, 1e100]:
        with mpmath.workdps(35):
            score, cost = map(float, exact(z, nu))
        found = evaluate(float(z), float(nu))
        assert found[0] == pytest.approx(score, rel=2e-9)
        assert found[0] ** 2 == pytest.approx(score**2, abs=1e-7 if abs(z) <= 1e12 else 1e-5, rel=1e-15)
        assert found[1] == pytest.approx(cost, abs=1e-8, rel=1e-15)


@pytest.mark.parametrize(("z", "nu"), [(0.4, 1.0), (-3.0, 2.5), (25.0, 300.0), (1e12, 7.0), (2.0, 1e6)])
def test_slopes_match_differences_of_the_exact_functions(z, nu):
    with mpmath.workdps(35):
        here, step = np.array(exact(z, nu)), mpmath.mpf(1e-12)
        by_z = (np.array(exact(z * (1 + step), nu)) - here) / (z * step)
        by_nu = (np.array(exact(z, nu * (1 + step))) - here) / (nu * step)
    assert_allclose(slopes(z, nu), np.c_[by_z, by_nu].astype(float), rtol=1e-5)


def test_first_and_second_derivatives_at_zero():
    (score_by_z, score_by_nu), _ = slopes(0.0, 3.0)
    assert (score_by_z, score_by_nu) == pytest.approx((stats.t.pdf(0, 3) / stats.norm.pdf(0), 0))
    assert jax.jit(jax.hessian(student))(0.0, 3.0) == pytest.approx((0, 4 / 3))


def test_huge_nu_is_the_normal():
    assert evaluate(2.5, 1e18) == pytest.approx((2.5, -stats.norm.logpdf(2.5)), rel=1e-14)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.floats(-1e300, 1e300), st.floats(1, 1e15))
def test_score_is_odd_finite_rising_and_no_larger_than_z(z, nu):
    score, cost = evaluate(z, nu)
    derivatives = np.array(slopes(z, nu))
    assert np.isfinite([score, cost, *derivatives.flat]).all()
    assert score == -evaluate(-z, nu)[0]
    assert abs(score) <= abs(z) * (1 + 1e-14)
    assert derivatives[0, 0] > 0
