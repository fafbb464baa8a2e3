import numpy as np
import pytest
from ringdowns import traces
from scipy.signal import lfilter
from sde.processes import linear_paths, oscillator_paths

import mdreduce
from mdreduce.api.fitting import check_fit
from mdreduce.core.comparison import compare

TIME = 0.1 * np.arange(10_000)
OWN_MODEL = """
import jax.numpy as jnp
from mdreduce import Model, Parameter

class Well(Model):
    parameters = {"depth": Parameter("1/time", minimum=0), "kick": Parameter("x/time^0.5", minimum=0)}

    def initial(self, p):
        return jnp.zeros(1)

    def drift(self, t, x, p):
        return p["depth"] * (x - x**3)

    def diffusion(self, t, x, p):
        return p["kick"] * jnp.sqrt(1 + x[:, None] ** 2)

    def observe(self, t, x, p):
        return {"x": x[0]}
"""


def is_near(fit, name, truth, within):
    """Close, and with an error bar that is true to it."""
    found = fit[name]
    return abs(found["estimate"] - truth) < min(within * abs(truth), 3 * found["sd"])


@pytest.fixture(scope="module")
def ringing():
    """Q = 100 and ωΔt = 0.1, in a position whose unit and origin are its own."""
    velocity, position = oscillator_paths(TIME, friction=0.01, runs=32)
    return traces(TIME, velocity=velocity, position=40 + 1e3 * position)


@pytest.mark.parametrize(
    ("observe", "likelihood", "used"),
    [(["position", "velocity"], "transition", "transition"), ("position", "auto", "filter")],
)
def test_friction_of_a_weakly_damped_oscillator(ringing, observe, likelihood, used):
    fit = mdreduce.fit(ringing, model="oscillator", observe=observe, likelihood=likelihood)
    assert (fit.description["likelihood"], fit.description["stride"], fit.metrics["warnings"]) == (
        used,
        1,
        [],
    )
    assert is_near(fit, "decay_rate", 0.005, 0.15)
    assert is_near(fit, "omega", 1, 0.002)


def test_euler_adds_its_known_bias_to_the_friction(ringing):
    fit = mdreduce.fit(
        ringing.isel(run=slice(4)), model="oscillator", observe=["position", "velocity"], likelihood="euler"
    )
    assert 2 * fit.metrics["stopped_at"]["decay_rate"] == pytest.approx(0.01 + 0.1 / 2, rel=0.1)
    assert any("Euler" in warning for warning in fit.metrics["warnings"])


@pytest.fixture(scope="module")
def with_memory():
    """The kernel is 8·exp(−2t), so D is 1/4."""
    time = 0.05 * np.arange(4000)
    velocity = linear_paths([[0, 8**0.5], [-(8**0.5), -2]], np.diag([0, 4]), time, runs=12)[..., 0]
    ensemble = traces(time, velocity=velocity)
    return {
        name: mdreduce.fit(ensemble, model=name, observe="velocity") for name in ("langevin", "markov", "gle")
    }


@pytest.mark.parametrize("name", ["markov", "gle"])
def test_models_with_memory_find_the_diffusion_and_the_autocorrelation(with_memory, name):
    fit = with_memory[name]
    assert fit.metrics["warnings"] == []
    assert is_near(fit, "diffusion_coefficient", 0.25, 0.15)
    correlation = fit.curves["velocity autocorrelation"]
    assert np.sqrt(np.mean((correlation["model"] - correlation["md"]) ** 2)) < 0.04
    assert fit.metrics["band_coverage"]["velocity"] == pytest.approx(0.95, abs=0.015)


def test_gle_finds_the_kernel(with_memory):
    kernel = with_memory["gle"].curves["memory kernel"]
    assert kernel["model"].to_numpy() == pytest.approx(8 * np.exp(-2 * kernel["x"].to_numpy()), abs=0.5)


def test_langevin_ranks_last_and_its_diffusion_is_withheld(with_memory):
    assert compare(with_memory)["fit"].iloc[-1] == "langevin"
    assert np.isnan(with_memory["langevin"]["diffusion_coefficient"]["estimate"])
    assert any("with memory" in warning for warning in with_memory["langevin"].metrics["warnings"])


def test_single_runs_have_true_error_bars_when_the_innovations_are_not_gaussian():
    """In SI-sized units, with gaps. The likelihood's own error bar on D would be half the true one."""
    random = np.random.default_rng(1)
    kicks = random.normal(size=(60, 2000)) * np.sqrt(20) * (random.uniform(size=(60, 2000)) < 0.05)
    velocity = 300 * lfilter([1], [1, -0.5], kicks)
    velocity[:, 700:760] = np.nan
    fit = mdreduce.fit(
        traces(1e-14 * np.arange(2000), velocity=velocity), model="langevin", observe="velocity"
    )
    friction = np.log(2) / 1e-14
    for name, truth in {"friction": friction, "diffusion_coefficient": 300**2 / 0.75 / friction}.items():
        runs = fit.runs[fit.runs["parameter"] == name]
        assert np.mean((runs["lower"] < truth) & (truth < runs["upper"])) >= 0.85
        assert 0.7 < fit.metrics["overconfidence"][name] < 1.3
        assert is_near(fit, name, truth, 0.05)


def test_a_users_nonlinear_sde_with_one_run(tmp_path):
    (tmp_path / "well.py").write_text(OWN_MODEL)
    x, path = 1.0, []
    for kick in np.random.default_rng(2).normal(size=60_000) * 0.005**0.5:
        x += 0.005 * 1.5 * (x - x**3) + 0.6 * (1 + x * x) ** 0.5 * kick
        path.append(x)
    fit = mdreduce.fit(
        traces(TIME[:3000], q=np.array([path[::20]])), model="well.py:Well", observe="q", root=tmp_path
    )
    assert (fit.description["likelihood"], fit.metrics["problems"]) == ("transition", [])
    assert is_near(fit, "depth", 1.5, 0.2)
    assert is_near(fit, "kick", 0.6, 0.05)
    assert np.isfinite(fit.groups["scores"]["forecast"]).all()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"model": "relaxation", "likelihood": "filter"}, "needs a model with a diffusion"),
        ({"model": "oscillator", "likelihood": "euler"}, "needs the whole state"),
        ({"model": "oscillator", "likelihood": "filter", "errors": "student_t"}, "cannot take errors"),
        ({"model": "gle", "errors": "gp"}, "no trajectory"),
        ({"model": "markov", "likelihood": "filter"}, "no hidden state"),
        ({"model": "langevin", "options": {"degree": 2}}, "needs a position"),
        ({"model": "langevin", "observe": ["velocity", "position"]}, "unwrapped"),
    ],
)
def test_what_cannot_be_fitted_is_refused(keys, message):
    velocity = np.random.default_rng(0).normal(size=(1, 2000))
    ensemble = traces(TIME[:2000], velocity=velocity, position=np.cumsum(0.1 * velocity, axis=1) % 3)
    with pytest.raises(mdreduce.InputError, match=message):
        check_fit(ensemble, **{"observe": "velocity", **keys})
