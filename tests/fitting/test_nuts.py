"""The sampler's parts, against distributions and sums that are known."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ringdowns import traces
from scipy import stats

import mdreduce
from mdreduce.inference import nuts
from mdreduce.numerics.compilation import compiled

WARMUP = 200


def chain(cost, dimension, draws):
    z = np.full(dimension, 0.3)
    inputs = nuts.random_inputs(np.random.default_rng(0), dimension, range(WARMUP + draws), WARMUP)
    found = compiled(lambda *given: nuts.draw(cost, *given))(
        nuts.begin(z, *jax.value_and_grad(cost)(z)), inputs
    )
    return {name: np.asarray(values[WARMUP:]) for name, values in found[1].items()}


def test_the_tails_of_a_skewed_and_heavy_tailed_posterior_are_right():
    found = chain(lambda z: jnp.exp(z[0]) - z[0] + 3 * jnp.log1p(z[1] ** 2 / 5) + 2 * z[2] ** 2, 3, 20_000)
    for draws, truth in zip(found["z"].T, [stats.loggamma(1), stats.t(5), stats.norm(0, 0.5)], strict=True):
        shares = [0.025, 0.5, 0.975]
        assert truth.cdf(np.quantile(draws, shares)) == pytest.approx(shares, abs=0.01)
    assert found["diverging"].mean() < 1e-3
    assert np.ptp(found["step_size"]) == 0


def test_a_normal_posterior_takes_three_gradients_a_draw():
    found = chain(lambda z: z @ z / 2, 8, 2000)
    assert found["n_steps"].mean() < 3.2
    assert found["z"].std() == pytest.approx(1, abs=0.03)


@settings(derandomize=True, max_examples=30)
@given(centre=st.floats(-10, 10), scale=st.floats(0.01, 100), draws=st.integers(2, 20))
def test_a_normal_is_recognised_from_any_draws(centre, scale, draws):
    z = np.random.default_rng(draws).normal(size=(draws, 3))
    found = nuts.matching_normal(z, (z - centre) / scale**2)
    np.testing.assert_allclose(found["centre"], centre, atol=1e-8)
    np.testing.assert_allclose(found["scale"], scale, rtol=1e-8)


def test_each_run_counts_once_when_runs_do_not_fill_their_batches():
    time, runs = np.linspace(0, 5, 60), 11
    values = np.exp(-time) + 0.05 * np.random.default_rng(0).normal(size=(runs, len(time)))
    keys = {"model": "relaxation", "observe": "energy", "errors": "gaussian", "pooling": "shared"}
    constants = {"floor": 0, "error_scale": 0.05}
    fit = mdreduce.fit(traces(time, energy=values), **keys, constants=constants, method="nuts", draws=50)
    draws = fit.groups["posterior"]
    paths = draws["amplitude_1_per_run"].values[..., None] * np.exp(
        -draws["rate_1"].values[..., None, None] * time
    )
    likelihood = stats.norm.logpdf(values, paths, 0.05).sum(axis=(2, 3))
    # What is left is the wide default prior, which hardly changes.
    assert np.std(fit.groups["sample_stats"]["lp"].values - likelihood) < 0.02
