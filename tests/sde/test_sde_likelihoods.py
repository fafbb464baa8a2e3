import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.integrate import trapezoid
from scipy.linalg import expm
from sde.processes import likelihood_of, oscillator_paths

from mdreduce import Model, Parameter
from mdreduce.core.grid import with_missing_rows
from mdreduce.likelihoods.autoregression import Autoregression
from mdreduce.likelihoods.filter import Filter
from mdreduce.likelihoods.transition import Euler, Transition
from mdreduce.models.builtin import memory
from mdreduce.models.builtin.gle import Gle
from mdreduce.models.builtin.langevin import Langevin
from mdreduce.models.builtin.markov import Markov, fit_orders
from mdreduce.models.builtin.oscillator import Oscillator

RANDOM = np.random.default_rng(0)
UNEVEN = np.cumsum(RANDOM.uniform(0.05, 0.3, 40))
EVEN = 0.2 * np.arange(40)
GLE = {
    **{"diffusion_coefficient": 0.4, "thermal_speed": 1.3, "mean": 0.2},
    **{"memory_time_1": 0.5, "memory_omega_1": 3.0, "memory_time_2": 2.0, "memory_weight_2": 0.7},
}


def nll(likelihood, rows, p):
    return jax.jit(lambda p, rows: likelihood.nll(p, rows, ()))(p, rows)


def dense_nll(rates, variance, time, values, noise=0.0):
    """Of the first component of a process whose steady covariance is a multiple of the identity."""
    known = np.isfinite(values)
    lags = np.abs(time[known, None] - time[known])
    covariance = variance * expm(lags[..., None, None] * rates)[..., 0, 0] + noise * np.eye(known.sum())
    return -stats.multivariate_normal(cov=covariance).logpdf(values[known])


def test_kalman_likelihood_is_the_dense_gaussian_on_an_uneven_grid():
    values = RANDOM.normal(size=40)
    likelihood, rows = likelihood_of(
        Filter, Gle, UNEVEN, {"velocity": values}, {"terms": 2, "oscillating": 1}
    )
    expected = dense_nll(memory.rates(memory.Form((True, False)), GLE), 1.3**2, UNEVEN, values - 0.2)
    assert nll(likelihood, rows, GLE) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("linear", [True, False])
def test_both_filters_match_the_dense_gaussian_with_noise_and_gaps(linear):
    class Steady(Oscillator):
        def initial_covariance(self, p):
            return jnp.eye(2)

    values = oscillator_paths(EVEN, 0.2)[0][0] + 0.3 * RANDOM.normal(size=40)
    values[[5, 11, 12, 13]] = np.nan
    likelihood, rows = likelihood_of(Filter, Steady, EVEN, {"velocity": values}, substeps=4)
    likelihood.linear = linear
    p = dict.fromkeys(likelihood.parameters, 1.0) | {
        "decay_rate": 0.1,
        "velocity_noise": 0.3,
        "amplitude": 0.0,
        "velocity_offset": 0.0,
    }
    natural = np.hypot(1, 0.1)
    expected = dense_nll(np.array([[-0.2, -natural], [natural, 0]]), 1, EVEN, values, 0.09)
    assert nll(likelihood, rows, p) == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize("heavy_tailed", [False, True])
def test_transitions_are_those_of_ornstein_and_uhlenbeck(heavy_tailed):
    values = RANDOM.normal(size=40)
    likelihood, rows = likelihood_of(
        Transition, Langevin, UNEVEN, {"velocity": values}, heavy_tailed=heavy_tailed
    )
    decay = np.exp(-2 * np.diff(UNEVEN))
    mean, sd = 0.3 + decay * (values[:-1] - 0.3), np.sqrt(1.4 * (1 - decay**2))
    law = stats.t(5, mean, sd * np.sqrt(3 / 5)) if heavy_tailed else stats.norm(mean, sd)
    p = {"friction": 2.0, "diffusion_coefficient": 0.7, "mean": 0.3, "error_nu": 5.0}
    assert nll(likelihood, rows, p) == pytest.approx(-law.logpdf(values[1:]).sum(), rel=1e-7)


class Driven(Model):
    parameters = {"rate": Parameter("1/time", minimum=0)}

    def initial(self, p):
        return jnp.ones(2)

    def drift(self, t, x, p):
        return jnp.array([-p["rate"] * x[0] ** 3 + jnp.sin(t), x[0] - x[1]])

    def diffusion(self, t, x, p):
        return jnp.array([[1 + x[1] ** 2, 0.0, 0.3], [0.5, 1 + t, x[0]]])

    def observe(self, t, x, p):
        return {"a": x[0], "b": 2 * x[1] + 5}


def test_euler_is_the_textbook_sum_for_any_drift_and_diffusion():
    x = RANDOM.normal(size=(40, 2))
    likelihood, rows = likelihood_of(Euler, Driven, UNEVEN, {"a": x[:, 0], "b": 2 * x[:, 1] + 5})
    expected = 39 * np.log(2)
    for t, gap, (a, b), after in zip(UNEVEN, np.diff(UNEVEN), x, x[1:], strict=False):
        g = np.array([[1 + b**2, 0, 0.3], [0.5, 1 + t, a]])
        mean = np.array([a, b]) + gap * np.array([-0.7 * a**3 + np.sin(t), a - b])
        expected -= stats.multivariate_normal(mean, gap * g @ g.T).logpdf(after)
    assert nll(likelihood, rows, {"rate": 0.7}) == pytest.approx(expected, rel=1e-9)


def test_propagated_moments_are_those_of_geometric_brownian_motion():
    class Growth(Model):
        def initial(self, p):
            return jnp.ones(1)

        def drift(self, t, x, p):
            return 0.4 * x

        def diffusion(self, t, x, p):
            return 0.8 * x[:, None]

        def observe(self, t, x, p):
            return {"x": x[0]}

    x = RANDOM.uniform(1, 2, 40)
    likelihood, rows = likelihood_of(Transition, Growth, EVEN, {"x": x}, substeps=4)
    mean = x[:-1] * np.exp(0.4 * 0.2)
    law = stats.norm(mean, mean * np.sqrt(np.expm1(0.8**2 * 0.2)))
    assert nll(likelihood, rows, {}) == pytest.approx(-law.logpdf(x[1:]).sum(), rel=1e-6)


def test_markov_scores_each_value_whose_past_is_known():
    values = RANDOM.normal(size=40)
    values[20] = np.nan
    likelihood, rows = likelihood_of(Autoregression, Markov, EVEN, {"velocity": values}, {"order": 2})
    errors = values[2:] - 0.5 * values[1:-1] + 0.2 * values[:-2]
    expected = -np.nansum(stats.norm(0, np.sqrt(2 * 0.3 * 0.7**2 / 0.2)).logpdf(errors))
    p = {"diffusion_coefficient": 0.3, "mean": 0.0, "coefficient_1": 0.5, "coefficient_2": -0.2}
    assert nll(likelihood, rows, p) == pytest.approx(expected, rel=1e-9)


def test_every_order_is_fitted_by_least_squares():
    values = RANDOM.normal(size=200)
    orders = fit_orders([values], step=0.5, least=1)
    highest = len(orders.variance) - 1
    earlier = np.stack([values[highest - k : -k] for k in (1, 2, 3)], axis=1)
    weights, (squares,), *_ = np.linalg.lstsq(earlier, values[highest:])
    assert orders.weights(3) == pytest.approx(weights)
    assert orders.diffusion[3] == pytest.approx(squares / len(earlier) * 0.5 / (2 * (1 - weights.sum()) ** 2))


@settings(derandomize=True, max_examples=20, deadline=None)
@given(st.lists(st.booleans(), min_size=1, max_size=3), st.integers(0, 1000))
def test_any_kernel_integrates_to_the_friction_and_gives_its_diffusion_coefficient(kinds, seed):
    random, kinds = np.random.default_rng(seed), memory.Form(tuple(kinds))
    names = ["diffusion_coefficient", "thermal_speed", *dict(kinds.names())]
    p = {name: random.uniform(0.7, 2) for name in names}
    time, friction = np.linspace(0, 200, 40_001), p["thermal_speed"] ** 2 / p["diffusion_coefficient"]
    assert trapezoid(memory.kernel(kinds, p, time), time) == pytest.approx(friction, rel=1e-4)
    assert -np.linalg.inv(memory.rates(kinds, p))[0, 0] == pytest.approx(1 / friction)


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.integers(0, 1000), st.sampled_from([1e-15, 0.02, 3e4]), st.floats(0.4, 1))
def test_rows_are_put_back_on_their_grid(seed, spacing, share):
    random = np.random.default_rng(seed)
    kept = np.flatnonzero(random.uniform(size=300) < share)
    grid, index = with_missing_rows(spacing * (7 + kept + 1e-3 * random.normal(size=len(kept))), bridge=False)
    assert np.array_equal(index, kept - kept[0])
    assert np.diff(grid) == pytest.approx(spacing, rel=1e-3)
