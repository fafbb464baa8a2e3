"""A user's model file: fitted like any other, and its mistakes named."""

import numpy as np
import pytest
from ringdowns import traces
from scipy import integrate, optimize

import mdreduce
from mdreduce.api.fitting import check_fit

UPTAKE = """import jax.numpy as jnp
from mdreduce import Model, Parameter

class Uptake(Model):
    parameters = {"level": Parameter("y", minimum=0), "rate": Parameter("1/time", minimum=0)}
    def initial(self, p): return [0.0]
    def drift(self, t, x, p): return p["rate"] * (p["level"] - x)
    def observe(self, t, x, p): return {"y": x[0]}

class Redundant(Uptake):
    parameters = {**Uptake.parameters, "gain": Parameter(minimum=0)}
    def solve(self, time, p): return p["level"] * (1 - jnp.exp(-p["gain"] * p["rate"] * time))[:, None]

class Stiff(Model):
    parameters = {"slow": Parameter("1/time", start=1e-3, minimum=0)}
    def initial(self, p): return [1.0, 0.0]
    def drift(self, t, x, p): return [-p["slow"] * x[0], 1e4 * (x[0] ** 2 - x[1])]
    def observe(self, t, x, p): return {"y": x[1]}
"""
TIME = np.array([70.0, 110, 190, 240, 330, 430, 480, 590, 690, 760])


def uptake(time, level, rate):
    return level * (1 - np.exp(-rate * time))


MEASURED = uptake(TIME, 240, 2e-3) + np.random.default_rng(0).normal(size=len(TIME)) / 2
DATA = traces(TIME, volume=MEASURED[None])


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "mine.py").write_text(UPTAKE)
    return tmp_path


def test_an_ode_with_no_starting_values_matches_curve_fit(folder):
    fit = mdreduce.fit(DATA, model="mine.py:Uptake", observe="volume", errors="gaussian", root=folder)
    best, covariance = optimize.curve_fit(uptake, TIME, MEASURED, [240, 2e-3], xtol=1e-14, ftol=1e-14)
    np.testing.assert_allclose(fit.parameters["estimate"][:2], best, rtol=1e-5)
    np.testing.assert_allclose(fit.parameters["sd"][:2], np.sqrt(np.diag(covariance)), rtol=0.02)
    assert fit.metrics["problems"] == []


def test_a_redundant_parameter_is_no_result(folder):
    fit = mdreduce.fit(DATA, model="mine.py:Redundant", observe="volume", errors="gaussian", root=folder)
    assert any("rate, gain are not identified" in problem for problem in fit.metrics["problems"])


def test_a_stiff_ode_is_recognised_and_solved_with_its_gradient(folder):
    import jax

    from mdreduce.models.load import load_model
    from mdreduce.models.setting import Setting, Trace

    model = load_model("mine.py:Stiff", Setting([Trace("run", TIME, {"y": MEASURED})], ["y"]), folder)
    model = model.with_solver()
    assert model.implicit

    def exact(slow):
        def drift(t, x):
            return model.equations.drift(t, x, {"slow": slow})

        return (
            integrate.solve_ivp(drift, (0, TIME[-1]), [1, 0], "Radau", TIME, rtol=1e-10, atol=1e-12)
            .y[1]
            .sum()
        )

    value, gradient = jax.jit(jax.value_and_grad(lambda slow: model.solve(TIME, {"slow": slow})[:, 1].sum()))(
        2e-3
    )
    assert value == pytest.approx(exact(2e-3), rel=1e-5)
    assert gradient == pytest.approx((exact(2.001e-3) - exact(1.999e-3)) / 2e-6, rel=1e-3)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('p["rate"] *', 'p["rat"] *', r"mine.py, line 7: KeyError: 'rat'. Declare"),
        ("return [0.0]", "return [0.0", "mine.py, line 6: SyntaxError"),
        ('return p["rate"] *', 'return float(p["rate"]) *', "line 7: .*Use jax.numpy"),
        (
            'return p["rate"] * (p["level"] - x)',
            "return [1.0, 2.0]",
            "drift gives 2 numbers for a state of 1",
        ),
        ("Uptake", "Uptook", "Did you mean 'Uptook'"),
    ],
)
def test_a_mistake_in_the_file_is_named(folder, old, new, message):
    (folder / "mine.py").write_text(UPTAKE.replace(old, new))
    with pytest.raises(mdreduce.InputError, match=message):
        check_fit(DATA, model="mine.py:Uptake", observe="volume", root=folder)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "relaxtion"}, "Did you mean 'relaxation'"),
        ({"model": "absent.py:Mine"}, "no file absent.py"),
        ({"model": "oscillator"}, "does not predict 'volume'"),
        ({"observe": "volum"}, "Did you mean 'volume'"),
        ({"options": {"term": 2}}, "Did you mean 'terms'"),
        ({"constants": {"flor": 0}}, "Did you mean 'floor'"),
        ({"constants": {"floor": "3 eV"}}, "constants.floor: cannot convert"),
        ({"start": {"rate_1": -1}}, "start.rate_1: give a number above 0"),
        ({"priors": {"rate_1": {"uniform": {"lower": 2, "upper": 1}}}}, "priors.rate_1.uniform.upper"),
        ({"priors": {"rate_1": {"normal": {"mean": 2, "sigma": 0}}}}, "priors.rate_1.normal.sigma"),
        ({"errors": "thermal"}, "needs a model with a diffusion"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_in_the_keys_is_named(keys, message):
    with pytest.raises(mdreduce.InputError, match=message):
        check_fit(DATA, **{"model": "relaxation", "observe": "volume", **keys})
