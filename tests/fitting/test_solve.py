"""The ODE solver and its derivatives, against closed forms."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from ringdowns import traces
from scipy.optimize import curve_fit
from scipy.special import gamma

import mdreduce
from mdreduce import Model, Parameter
from mdreduce.models.bound import bind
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
    return replace(bind(Logistic, Setting([Trace("run", TIME, {"y": TIME})], ["y"])), implicit=stiff)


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


def relaxing(target, stiff=False):
    """y′ = rate·(level·target(t) − y), seen at 501 times."""
    time = np.linspace(0, 100, 501)
    drift = {"drift": lambda self, t, x, p: p["rate"] * (p["level"] * target(t) - x), "stiff": stiff}
    model = bind(type("Relaxing", (Logistic,), drift), Setting([Trace("run", time, {"y": time})], ["y"]))
    model = model.with_solver()
    return time, lambda p: model.solve(time, p)[:, 0]


def test_a_stiff_solution_is_accurate_between_the_steps_that_stability_would_allow():
    time, solve = relaxing(lambda t: jnp.cos(t / 5), stiff=True)
    exact = ((np.exp(1j * time / 5) - np.exp(-2000 * time)) / (1 + 1j / 10_000)).real
    np.testing.assert_allclose(jax.jit(solve)({"rate": 2000.0, "level": 1.0, "first": 0.0}), exact, atol=1e-5)


def test_a_pulse_after_a_long_rest_is_not_stepped_over():
    time, solve = relaxing(lambda t: 1 + ((t > 50) & (t < 51)))
    exact = 1 + np.exp(-0.2 * np.maximum(time - 51, 0)) - np.exp(-0.2 * np.maximum(time - 50, 0))
    np.testing.assert_allclose(jax.jit(solve)({"rate": 0.2, "level": 1.0, "first": 1.0}), exact, atol=1e-5)


def test_derivatives_are_right_for_a_state_at_rest():
    time, solve = relaxing(lambda t: 1)
    slopes = jax.jit(jax.jacrev(solve))({"rate": 0.2, "level": 3.0, "first": 3.0})
    np.testing.assert_allclose(slopes["first"], np.exp(-0.2 * time), atol=1e-4)


DRAG = """
import jax.numpy as jnp
from mdreduce import Model, Parameter

class Drag(Model):
    parameters = {name: Parameter("1", minimum=0) for name in ("omega", "drag", "power", "first")}
    def initial(self, p): return [p["first"], 0.0]
    def drift(self, t, x, p):
        drag = p["drag"] * jnp.sign(x[1]) * (abs(x[1]) + 1e-12) ** p["power"]
        return [x[1], -p["omega"] ** 2 * x[0] - drag]
    def observe(self, t, x, p): return {"x": x[0]}
    def guess(self, run): return [{"omega": 2.0, "drag": 0.001, "power": 0.6, "first": 1.0}]
"""


def test_a_drift_with_a_kink_gets_the_error_bar_that_averaging_gives(tmp_path):
    time = np.linspace(0, 800, 4000)

    def averaged(omega, drag, power, first):
        loss = drag * omega ** (power - 1) * gamma(power / 2 + 1) / gamma(power / 2 + 1.5) / np.sqrt(np.pi)
        return (first ** (1 - power) - (1 - power) * loss * time) ** (1 / (1 - power)) * np.cos(omega * time)

    x = averaged(2, 0.001, 0.6, 1) + np.random.default_rng(0).normal(0, 0.02, len(time))
    best, covariance = curve_fit(lambda _, *p: averaged(*p), time, x, [2, 0.001, 0.6, 1])
    (tmp_path / "drag.py").write_text(DRAG)
    keys = {"model": "drag.py:Drag", "observe": "x", "errors": "gaussian", "root": tmp_path}
    fit = mdreduce.fit(traces(time, x=x[None]), **keys)
    assert not fit.metrics["warnings"]
    power, sd = fit["power"], np.sqrt(covariance[2, 2])
    assert power["estimate"] == pytest.approx(best[2], abs=0.3 * sd)
    assert power["sd"] == pytest.approx(sd, rel=0.15)
