import jax
import mpmath
import numpy as np
from numpy.testing import assert_allclose

from mdreduce.numerics.elementary import cos_sin, log, log1p_ratio


def test_log_matches_numpy_over_the_whole_range():
    x = np.r_[np.geomspace(1e-300, 1e300, 4001), np.linspace(0.5, 2, 1001), 1 + 1e-12]
    assert_allclose(jax.jit(log)(x), np.log(x), rtol=1e-15)


def test_log_of_an_impossible_variance_is_nan():
    assert np.isnan(jax.jit(log)(np.array([0.0, -1.0, np.nan, np.inf]))).all()


def test_log1p_ratio_and_its_slope_keep_their_digits_near_zero():
    x = np.r_[np.geomspace(1e-18, 1e100, 60), 0.41, 0.42]
    value, slope = jax.jit(jax.vmap(jax.value_and_grad(log1p_ratio)))(np.r_[0, x])
    with mpmath.workdps(60):
        exact = [float((1 / (1 + v) - mpmath.log1p(v) / v) / v) for v in map(mpmath.mpf, x)]
    assert_allclose(value, np.r_[1, np.log1p(x) / x], rtol=1e-15)
    assert_allclose(slope, np.r_[-0.5, exact], rtol=1e-13)


def test_cos_sin_is_as_accurate_as_its_angle():
    angle = np.r_[np.linspace(-20, 20, 2001), np.geomspace(1e-30, 1e9, 300)]
    (cosine, sine), slopes = jax.jit(lambda a: jax.jvp(cos_sin, (a,), (np.ones(len(angle)),)))(angle)
    assert (np.abs(cosine - np.cos(angle)) < 5e-16 * (1 + np.abs(angle))).all()
    assert (np.abs(sine - np.sin(angle)) <= 5e-16 * np.abs(angle)).all()
    assert_allclose(slopes, [-sine, cosine])
