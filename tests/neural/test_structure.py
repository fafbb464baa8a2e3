"""The neural metriplectic model obeys thermodynamics for any weights, state and units."""

from dataclasses import replace
from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mdreduce.models.bound import bind
from mdreduce.models.neural.base import Scales
from mdreduce.models.neural.metriplectic import NeuralMetriplectic
from mdreduce.models.setting import Setting, Trace
from mdreduce.numerics.compilation import compiled
from mdreduce.prediction.paths import simulate_path

ROUNDING = 1e-11


def untrained(size, weights):
    names = [f"x{k}" for k in range(size)]
    run = Trace("run", np.arange(2.0), dict.fromkeys(names, np.arange(2.0)))
    model = bind(NeuralMetriplectic, Setting([run], names, options={"size": weights}))
    return replace(model, weights=model.equations.untrained(np.random.default_rng(0)))


@cache
def compiled_terms(size):
    bound = untrained(size, 400)

    def terms(x, scales, weights):
        model, p = replace(bound.equations, scales=scales), {"k_B": 1.0, **weights}
        jacobians = jax.jacfwd(lambda x: model.friction_factor(x, p) @ model.friction_factor(x, p).T)(x)
        gradients = jax.grad(model.energy)(x, p), jax.grad(model.entropy)(x, p)
        flow, divergences = model.noise_free_drift(0.0, x, p), (model.divergence(x, p), jacobians)
        return model.poisson(x, p), model.friction_factor(x, p), *gradients, flow, *divergences

    return bound, jax.jit(terms)


@pytest.mark.parametrize("size", [3, 7])
@settings(derandomize=True, deadline=None, max_examples=60)
@given(seed=st.integers(0, 2**31), gain=st.floats(0.01, 1.5))
def test_the_conditions_hold_to_rounding(size, seed, gain):
    random, (model, terms) = np.random.default_rng(seed), compiled_terms(size)
    spread = 10 ** random.uniform(-9, 9, size)
    scales = Scales(spread * random.normal(size=size), spread, *random.lognormal(size=(3, size)))
    networks = jax.tree.map(lambda blank: gain * random.normal(size=blank.shape), model.weights)
    x = scales.centre + 2 * spread * random.normal(size=size)
    poisson, factor, by_energy, by_entropy, flow, divergence, slopes = map(
        np.asarray, terms(x, scales, networks)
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

        def terms(x, weights):
            p = {"k_B": 1.0, **weights}
            return model.drift(0.0, x, p), model.diffusion(0.0, x, p)

        return jax.jit(terms).lower(np.ones(size), model.weights).cost_analysis()["flops"]

    assert operations(128) / operations(32) < 1.1 * 4**2


def test_simulated_paths_spread_as_those_of_small_euler_steps_and_keep_their_energy():
    model, time = untrained(3, 100), np.array([0, 0.5, 0.5, 3])
    starts, keys, p = np.full((3000, 3), 0.5), jax.random.split(jax.random.key(0), 3000), model.ones

    def ends(*how):
        path = jax.vmap(lambda x, key: simulate_path(model, p, time, x, key, *how)[-1])
        return compiled(path, quick=True, networks=True)(starts, keys)

    found, fine = ends(), ends("euler", 60)
    assert np.all(np.abs(found.mean(axis=0) - fine.mean(axis=0)) < 0.08 * fine.std(axis=0))
    np.testing.assert_allclose(found.std(axis=0), fine.std(axis=0), rtol=0.06)
    energies = jax.jit(jax.vmap(lambda x: model.invariants(x, p)))
    assert np.abs(energies(found) - energies(starts)).mean() < 1e-4
