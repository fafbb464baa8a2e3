"""The neural metriplectic model obeys thermodynamics for any weights, state and units."""

from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mdreduce.models.networks import Learned, Scales
from mdreduce.models.neural import NeuralMetriplectic
from mdreduce.models.setting import Setting, Trace
from mdreduce.numerics.compilation import compiled, matrix_products
from mdreduce.simulation.steps import simulate_path
from mdreduce.training.paths import many_paths

ROUNDING = 1e-11


def untrained(size, weights):
    names = [f"x{k}" for k in range(size)]
    run = Trace("run", np.arange(2.0), dict.fromkeys(names, np.arange(2.0)))
    model = NeuralMetriplectic(Setting([run], names, options={"size": weights}))
    model.learned = Learned(Scales(*np.ones((5, size))), model.untrained(np.random.default_rng(0)))
    return model


@cache
def compiled_terms(size):
    model = untrained(size, 400)

    def terms(x, learned):
        p = {"k_B": 1.0, "learned": learned}
        factor = model.factor(x, p)
        slopes = jax.jacfwd(lambda x: model.factor(x, p) @ model.factor(x, p).T)(x)
        divergences = model.divergence(x, p), slopes
        return model.poisson(x, p), factor, *model.gradients(x, p), model.flow(x, p), *divergences

    return model, jax.jit(terms)


@pytest.mark.parametrize("size", [3, 7])
@settings(derandomize=True, deadline=None, max_examples=60)
@given(seed=st.integers(0, 2**31), gain=st.floats(0.01, 1.5))
def test_the_conditions_hold_to_rounding(size, seed, gain):
    random, (model, terms) = np.random.default_rng(seed), compiled_terms(size)
    spread = 10 ** random.uniform(-9, 9, size)
    scales = Scales(spread * random.normal(size=size), spread, *random.lognormal(size=(3, size)))
    networks = jax.tree.map(lambda blank: gain * random.normal(size=blank.shape), model.learned.networks)
    x = scales.centre + 2 * spread * random.normal(size=size)
    poisson, factor, by_energy, by_entropy, flow, divergence, slopes = map(
        np.asarray, terms(x, Learned(scales, networks))
    )
    # Without units, so that one component cannot hide another's error.
    poisson, factor, flow = poisson / np.outer(spread, spread), factor / spread[:, None], flow / spread
    by_energy, by_entropy, norm = by_energy * spread, by_entropy * spread, np.linalg.norm
    assert norm(poisson + poisson.T) <= ROUNDING * norm(poisson)
    assert norm(poisson @ by_entropy) <= ROUNDING * norm(poisson) * norm(by_entropy)
    assert norm(by_energy @ factor) <= ROUNDING * norm(factor) * norm(by_energy)
    largest = norm(poisson) * norm(by_energy) + norm(factor) ** 2 * norm(by_entropy)
    assert norm(flow - poisson @ by_energy - factor @ factor.T @ by_entropy) <= ROUNDING * largest
    assert abs(by_energy @ flow) <= ROUNDING * largest * norm(by_energy)
    assert by_entropy @ flow >= -ROUNDING * largest * norm(by_entropy)
    dense = np.einsum("ijj", slopes) / spread
    assert norm(divergence / spread - dense) <= 1e-7 * norm(dense)


def test_the_drift_and_diffusion_cost_no_more_than_the_square_of_the_dimension():
    def operations(size):
        # So few weights give the least width, whatever the dimension.
        model = untrained(size, 100)

        def terms(x, learned):
            p = {"k_B": 1.0, "learned": learned}
            return model.drift(0.0, x, p), model.diffusion(0.0, x, p)

        return jax.jit(terms).lower(np.ones(size), model.learned).cost_analysis()["flops"]

    assert operations(128) / operations(32) < 1.1 * 4**2


def test_paths_for_a_band_spread_as_those_of_the_general_scheme_and_keep_their_energy():
    model, p, time = untrained(3, 100), {"k_B": 1.0}, np.array([0, 0.5, 0.5, 3])
    starts, keys = np.full((4000, 3), 0.5), jax.random.split(jax.random.key(0), 4000)
    with matrix_products():
        quick = compiled(lambda: many_paths(model, p, time, starts, keys[0])[-1], brief=True)()
        general = compiled(jax.vmap(lambda x, key: simulate_path(model, p, time, x, key)[-1]), brief=True)(
            starts, keys
        )
    assert np.all(np.abs(quick.mean(axis=0) - general.mean(axis=0)) < 0.08 * general.std(axis=0))
    np.testing.assert_allclose(quick.std(axis=0), general.std(axis=0), rtol=0.06)
    energies = jax.jit(jax.vmap(lambda x: model.energy(x, p)))
    assert np.abs(energies(quick) - energies(starts)).mean() < 1e-4
