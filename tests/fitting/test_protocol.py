"""What a model may be, and what is read from its program."""

import os
import subprocess
import sys
from dataclasses import FrozenInstanceError
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ringdowns import traces

import mdreduce
from mdreduce import Metriplectic, Model, Parameter
from mdreduce.api.fitting import check_fit
from mdreduce.models.bound import bind
from mdreduce.models.setting import Setting, Trace
from mdreduce.numerics.compilation import supported
from mdreduce.numerics.tracing import inputs_of

TIME = np.linspace(0, 10, 200)
NOISE = np.random.default_rng(0).normal(size=(8, len(TIME)))
DECAY = """import jax.numpy as jnp
from mdreduce import Model, Parameter

class Decay(Model):
    parameters = {"k": Parameter("1/time", minimum=0), "first": Parameter("y", role="initial")}
    def initial(self, p): return [p["first"]]
    def drift(self, t, x, p): return -p["k"] * x
    def solve(self, time, p): return p["first"] * jnp.exp(-p["k"] * time[:, None])
    def observe(self, t, x, p): return {"y": x[0]}

class Mine(Decay):
"""


def fitted(folder, body, data=None, function=mdreduce.fit, **keys):
    (folder / "mine.py").write_text(DECAY + "".join(f"    {line}\n" for line in body))
    data = traces(TIME, y=np.exp(-0.5 * TIME) + NOISE[:1] / 50) if data is None else data
    return function(data, model="mine.py:Mine", observe="y", errors="gaussian", root=folder, **keys)


def bound(**members):
    usual = {
        "parameters": dict.fromkeys("abcd", Parameter("1")),
        "initial": lambda self, p: jnp.ones(2),
        "drift": lambda self, t, x, p: -p["a"] * x,
        "observe": lambda self, t, x, p: {"y": x[0], "z": x[1]},
    }
    run = Trace("run", TIME, {"y": TIME, "z": TIME})
    return bind(type("Trial", (Model,), usual | members), Setting([run], ["y", "z"]))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.sets(st.sampled_from("abcde")), min_size=1, max_size=4))
def test_each_output_depends_on_the_inputs_that_it_was_computed_from(wanted):
    @jax.jit
    def inner(given):
        return [sum((jnp.where(given[n] > 5, given[n], 0) for n in sorted(own)), 0.0) for own in wanted]

    assert inputs_of(jax.checkpoint(inner), dict.fromkeys("abcde", 1.0)) == wanted


def test_a_parameter_counts_wherever_and_whenever_it_acts():
    found = bound(
        drift=lambda self, t, x, p: -p["a"] * x + jnp.where(x > 1e9, p["b"], 0),
        observe=lambda self, t, x, p: {"y": x[0] + jnp.where(t > 1e9, p["c"], 0), "z": x[1]},
        noise=lambda self, p: {"z": p["d"]},
    ).dependence
    assert (found.mean(["y"]), found.mean(["z"])) == ({"a", "b", "c"}, {"a", "b"})
    assert (found.noise("y"), found.noise("z"), found.diffusion) == (None, {"d"}, None)


@pytest.mark.parametrize(
    ("drift", "diffusion", "linear"),
    [
        (lambda t, x: 1 - x[::-1], lambda t, x: jnp.eye(2), True),
        (lambda t, x: -x + jnp.where(t > 99, 1, 0), lambda t, x: jnp.eye(2), False),
        (lambda t, x: -jnp.abs(x), lambda t, x: jnp.eye(2), False),
        (lambda t, x: -x, lambda t, x: jnp.diag(x), False),
    ],
)
def test_linearity_is_read_from_the_equations(drift, diffusion, linear):
    model = bound(drift=lambda _, t, x, p: drift(t, x), diffusion=lambda _, t, x, p: diffusion(t, x))
    assert model.dependence.linear == linear


@pytest.mark.parametrize(
    ("z", "whole"),
    [(lambda x: 1e-9 * x[1] % 7, True), (lambda x: 3 * x[0], False), (lambda x: x[1] ** 2, False)],
)
def test_whether_the_observables_show_the_state(z, whole):
    model = bound(observe=lambda self, t, x, p: {"y": x[0], "z": z(x)})
    assert model.dependence.shows_state(["y", "z"]) == whole


def test_a_parameter_that_acts_late_is_fitted(tmp_path):
    body = [
        'parameters = {**Decay.parameters, "offset": Parameter("y", start=0.0, role="background")}',
        'def observe(self, t, x, p): return {"y": x[0] + jnp.where(t > 5, p["offset"], 0.0)}',
    ]
    fit = fitted(tmp_path, body, traces(TIME, y=np.exp(-0.5 * TIME) + 0.5 * (TIME > 5) + NOISE[:1] / 50))
    assert (fit["k"].estimate, fit["offset"].estimate) == pytest.approx((0.5, 0.5), rel=0.04)


def test_a_parameter_that_cannot_be_fitted_is_named_and_blanks_what_it_derives(tmp_path):
    body = [
        'parameters = {**Decay.parameters, "length": Parameter(role="background")}',
        'derived = {"speed": Parameter(), "half_life": Parameter("time", minimum=0)}',
        'def derive(self, p): return {"speed": p["length"] * p["k"], "half_life": jnp.log(2) / p["k"]}',
    ]
    fit = fitted(tmp_path, body)
    assert fit.metrics["problems"] == []
    assert "length does not affect y" in fit.metrics["withheld"]["speed"]
    assert np.isnan(fit["speed"].estimate) and fit.runs.query("parameter == 'speed'")["estimate"].isna().all()
    k, half_life = fit["k"], fit["half_life"]
    assert (half_life.lower, half_life.upper) == pytest.approx(
        np.log(2) / np.array([k.upper, k.lower]), rel=1e-5
    )


def test_helpers_may_have_any_other_name(tmp_path):
    names = [
        "rate",
        "state",
        "measure",
        "trajectory",
        "constants",
        "known",
        "linear",
        "delay",
        "steady",
        "options",
        "setting",
        "curves",
    ]
    body = [f"def {name}(self): return -1" for name in names]
    fit = fitted(tmp_path, [*body, 'def drift(self, t, x, p): return self.rate() * p["k"] * x'])
    assert fit["k"].estimate == pytest.approx(0.5, rel=0.04)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("def noise(self, t, x): return 1", r"`noise` is reserved for noise\(self, p\)"),
        ("def noise(self, p): return 1.0", "`noise` is reserved for a method that gives a dict"),
        ("guess = 0.5", "`guess` is reserved"),
        ("def stiff(self): return 1", "`stiff` is reserved"),
        ("def drift(self, t, x, p): self.last = x; return x", "line 12: .*frozen"),
        ('parameters = {**Decay.parameters, "a": Parameter(shape=10**9)}', "the limit is 1000"),
        ('parameters = {**Decay.parameters, "a": Parameter(scope="all")}', "a scope among"),
    ],
)
def test_a_clash_is_named(tmp_path, line, message):
    with pytest.raises(mdreduce.InputError, match=message):
        fitted(tmp_path, [line], function=check_fit)


@pytest.mark.parametrize(("base", "page"), [(Model, "own-models.md"), (Metriplectic, "metriplectic.md")])
def test_the_docs_name_every_reserved_member(base, page):
    docs = Path(__file__).parents[2] / "docs"
    text = (docs / "own-models.md").read_text() + (docs / page).read_text()
    assert [name for name in dir(base) if name[0] != "_" and f"`{name}" not in text] == []


def test_a_model_is_frozen_once_built():
    class Built(Model):
        def __init__(self):
            self.size = 3

    with pytest.raises(FrozenInstanceError):
        Built().size = 4
    assert Built().size == 3


def test_an_array_of_parameters_matches_linear_least_squares(tmp_path):
    body = [
        'parameters = {"c": Parameter("1", start=0, shape=(2, 2))}',
        'derived = {"sums": Parameter("1", shape=2)}',
        "def initial(self, p): return [0.0]",
        "def drift(self, t, x, p): return [0.0]",
        "def solve(self, time, p): return 0 * time[:, None]",
        'def observe(self, t, x, p): return {"y": p["c"].ravel() @ jnp.cos(t * jnp.arange(4))}',
        'def derive(self, p): return {"sums": p["c"].sum(axis=1)}',
    ]
    basis = np.cos(TIME[:, None] * np.arange(4))
    y = basis @ [1, 2, -3, 4] + NOISE[0] / 10
    fit = fitted(tmp_path, body, traces(TIME, y=y[None]), constants={"c_2_2": 4})
    best = np.linalg.lstsq(basis[:, :3], y - 4 * basis[:, 3])[0]
    names = ["c_1_1", "c_1_2", "c_2_1", "sums_1", "sums_2"]
    assert [fit[name].estimate for name in names] == pytest.approx(
        [*best, best[0] + best[1], best[2] + 4], abs=1e-4
    )


@pytest.mark.parametrize(
    "keys", [{}, {"pooling": "shared", "method": "nuts", "draws": 100}], ids=["map", "nuts"]
)
def test_a_parameter_of_a_condition_matches_a_fit_to_that_condition_alone(tmp_path, keys):
    from scipy.optimize import curve_fit

    rates, noise = {"cold": 0.3, "hot": 0.9}, {"cold": NOISE[:5] / 50, "hot": NOISE[5:] / 50}
    data = {name: traces(TIME, y=np.exp(-rate * TIME) + noise[name]) for name, rate in rates.items()}
    body = [
        'parameters = {"k": Parameter("1/time", minimum=0, scope="condition"), "first": Parameter(fixed=1)}',
        'derived = {"tau": Parameter("time", minimum=0)}',
        'def derive(self, p): return {"tau": 1 / p["k"]}',
    ]
    fit = fitted(tmp_path, body, data, constants={"error_scale": 0.02}, **keys)
    assert fit.description["headline"] == ["k[cold]", "k[hot]", "tau[cold]", "tau[hot]"]
    for name, own in data.items():
        y = own["y"].to_numpy()
        (best,), ((variance,),) = curve_fit(
            lambda t, k: np.exp(-k * t), np.tile(TIME, len(y)), y.ravel(), [1]
        )
        assert fit[f"k[{name}]"].estimate == pytest.approx(best, abs=0.3 * variance**0.5)
        assert 0.4 < fit[f"k[{name}]"].sd / variance**0.5 < 2
        assert fit[f"tau[{name}]"].estimate == pytest.approx(1 / best, rel=0.005)
    drawn = mdreduce.simulate(fit, noise=False)["y"].to_numpy()
    assert drawn[[0, -1]] == pytest.approx(np.exp(-np.outer([0.3, 0.9], TIME)), abs=0.01)


def test_an_option_that_the_compiler_lacks_is_left_out():
    assert supported({"xla_no_such_option": 1, "xla_backend_optimization_level": 1}) == {
        "xla_backend_optimization_level": 1
    }


SCRIPT = """
import os, warnings
import numpy as np, xarray as xr
import mdreduce
before = dict(os.environ), list(warnings.filters)
time = np.arange(50.0)
y = np.exp(-time / 9) + np.random.default_rng(0).normal(size=(1, 50)) / 99
data = xr.Dataset({"y": (("run", "time"), y)}, {"run": ["a"], "time": time})
mdreduce.fit(data, model="relaxation", observe="y", errors="gaussian", method="nuts", draws=20)
assert before == (dict(os.environ), warnings.filters), (before[1], warnings.filters)
"""


def test_a_fit_leaves_the_environment_and_the_warning_filters_as_they_were():
    environment = os.environ | {"XLA_FLAGS": "--xla_force_host_platform_device_count=1"}
    run = subprocess.run([sys.executable, "-c", SCRIPT], env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
