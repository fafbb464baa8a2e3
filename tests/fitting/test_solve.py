"""The ODE solver and its derivatives, against the logistic equation's closed form."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from mdreduce import Model, Parameter
from mdreduce.models.setting import Setting, Trace

TIME = np.r_[0, 0, np.geomspace(1e-3, 8, 40), 8]


class Logistic(Model):
    parameters = {"rate": Parameter("1/time"), "level": Parameter("y"), "first": Parameter("y")}

    def initial(self, p):
        return [p["first"]]

    def drift(self, t, x, p):
        return p["rate"] * x * (1 - x / p["level"])

    def observe(self, t, x, p):
        return {"y": x[0]}


def closed_form(p):
    return (p["level"] / (1 + (p["level"] / p["first"] - 1) * jnp.exp(-p["rate"] * TIME)))[:, None]


def logistic(stiff=False):
    model = Logistic(Setting([Trace("run", TIME, {"y": TIME})], ["y"]))
    model.stiff = stiff
    return model


@pytest.mark.parametrize("stiff", [False, True])
def test_a_batch_of_paths_and_their_derivatives_in_any_units(stiff):
    random, model = np.random.default_rng(0), logistic(stiff)
    level = 10.0 ** random.uniform(-9, 9, 6)
    p = {"rate": random.uniform(0.2, 3, 6), "level": level, "first": level * random.uniform(0.01, 2, 6)}
    found, exact = (
        jax.jit(jax.vmap(lambda p, solve=solve: (solve(p), jax.jacrev(solve)(p))))(p)
        for solve in (lambda p: model.solve(TIME, p), closed_form)
    )
    np.testing.assert_allclose(found[0], exact[0], rtol=1e-4 if stiff else 1e-6)
    for name in p:
        scale = np.abs(exact[1][name]).max(axis=1, keepdims=True)
        np.testing.assert_allclose(
            found[1][name] / scale, exact[1][name] / scale, atol=1e-3 if stiff else 1e-5
        )


def test_a_run_that_blows_up_is_nan_and_leaves_the_others_whole():
    p = {"rate": np.ones(2), "level": np.array([-1.0, 2.0]), "first": np.ones(2)}
    found = jax.jit(jax.vmap(lambda p: logistic().solve(TIME, p)))(p)
    assert np.isnan(found[0]).all()
    np.testing.assert_allclose(found[1], jax.vmap(closed_form)(p)[1], rtol=1e-6)


def test_rows_at_time_zero_alone_give_the_start():
    found = logistic().solve(np.zeros(2), {"rate": 1.0, "level": 2.0, "first": 0.5})
    np.testing.assert_allclose(found, 0.5)
