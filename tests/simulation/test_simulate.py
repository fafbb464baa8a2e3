"""Runs drawn from fits, fresh and reloaded, against the processes that the data came from."""

import subprocess
import sys

import numpy as np
import pytest
from ringdowns import mode_velocity, traces
from scipy.signal import lfilter

import mdreduce

OWN = """\
from mdreduce import Model, Parameter

class Decay(Model):
    parameters = {"rate": Parameter("1/time", minimum=0), "first": Parameter("heat", role="initial")}
    def initial(self, p): return [p["first"]]
    def drift(self, t, x, p): return -p["rate"] * x
    def solve(self, time, p): return p["first"] * 2.718281828459045 ** (-p["rate"] * time[:, None])
    def observe(self, t, x, p): return {"heat": x[0]}
"""


def correlation(values, lag):
    return np.mean(values[:, lag:] * values[:, :-lag]) / np.mean(values**2)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder, time = tmp_path_factory.mktemp("study"), np.linspace(0, 6, 300)
    (folder / "decay.py").write_text(OWN)
    errors = lfilter([0.06], [1, -0.8], np.random.default_rng(0).normal(size=(4, 400)))[:, 100:]
    data = traces(time, {"time": "ps", "heat": "eV"}, heat=4 * np.exp(-0.5 * time) + errors)
    fit = mdreduce.fit(data, model="decay.py:Decay", observe="heat", errors="gp", root=folder)
    fit.save(folder / "results/fits/decay")
    return folder, fit


def test_an_ode_is_drawn_with_the_errors_that_were_fitted(study):
    fit = study[1]
    drawn, clean = (mdreduce.simulate(fit, 200, noise=noise) for noise in (True, False))
    assert drawn["heat"].dims == ("run", "time")
    assert (drawn["heat"].units, drawn["time"].units) == ("eV", "ps")
    decay = np.exp(-fit["rate"].estimate * clean["time"].to_numpy())
    assert (clean["heat"] / clean["heat"][:, 0]).to_numpy() == pytest.approx(
        np.tile(decay, (200, 1)), rel=1e-6
    )
    errors = (drawn["heat"] - clean["heat"]).to_numpy()
    assert errors.std() == pytest.approx(0.1, rel=0.15)
    assert correlation(errors, 1) == pytest.approx(0.8, abs=0.05)


def test_simulated_runs_can_be_fitted_again(study):
    folder, fit = study
    again = mdreduce.fit(
        mdreduce.simulate(fit), model="decay.py:Decay", observe="heat", errors="gp", root=folder
    )
    assert again["rate"].estimate == pytest.approx(fit["rate"].estimate, rel=0.05)
    assert again["rate"].unit == "1/ps"


def test_a_start_a_duration_and_constants_of_ones_own(study):
    drawn = mdreduce.simulate(
        study[1], duration="2000 fs", start={"heat": [1, 2]}, constants={"rate": 1}, noise=False
    )
    assert drawn["time"][-1] == pytest.approx(2, abs=0.021)
    assert drawn["heat"].to_numpy() == pytest.approx(np.outer([1, 2], np.exp(-drawn["time"])), rel=1e-6)
    terms = mdreduce.evaluate(study[1], [1, 2])
    assert terms["drift"][:, 0].to_numpy() == pytest.approx(-study[1]["rate"].estimate * np.array([1, 2]))


def test_another_process_draws_the_same_runs_from_a_users_model(study, tmp_path):
    folder, fit = study
    script = "import sys, mdreduce as m\nfit = m.load_fit(sys.argv[1])\n"
    script += "m.simulate(fit, 2, seed=5)['heat'].values.tofile('out')"
    subprocess.run([sys.executable, "-c", script, folder / "results/fits/decay"], cwd=tmp_path, check=True)
    drawn = mdreduce.simulate(fit, 2, seed=5)["heat"].to_numpy()
    assert np.array_equal(np.fromfile(tmp_path / "out"), drawn.ravel())
    assert not np.array_equal(drawn[0], drawn[1])


def test_a_model_file_that_is_missing_or_changed_is_not_run(study, tmp_path):
    with pytest.raises(mdreduce.InputError, match=r"decay\.py was not found"):
        mdreduce.simulate(study[1], root=tmp_path)
    (tmp_path / "decay.py").write_text("raise SystemExit")
    with pytest.raises(mdreduce.InputError, match="has changed since the fit"):
        mdreduce.simulate(study[1], root=tmp_path)


@pytest.mark.parametrize(
    "keys",
    [
        {"runs": 0},
        {"method": "heun"},
        {"time": 5},
        {"time": [0, 2, 1]},
        {"duration": -1},
        {"constants": {"rat": 1}},
        {"start": {"heta": 1}},
        {"start": "hot"},
        {"seed": None},
    ],
)
def test_a_bad_argument_is_named(study, keys):
    with pytest.raises(mdreduce.InputError, match=f"^{next(iter(keys))}"):
        mdreduce.simulate(study[1], **keys)


def test_a_ring_down_seen_by_its_velocity_starts_with_its_hidden_position():
    time = 0.25 * np.arange(440)
    velocity = mode_velocity(np.random.default_rng(0), 6, time, 1.0, 0.05, 0.01, kick=3.0)[:, 4:]
    keys = {"model": "oscillator", "observe": "velocity", "stride": 1}
    fit = mdreduce.fit(traces(time[:-4], velocity=velocity), **keys)
    drawn = mdreduce.simulate(fit, 18)
    assert drawn["velocity"].mean("run").to_numpy() == pytest.approx(velocity.mean(axis=0), abs=0.2)


@pytest.mark.parametrize("keys", [{"model": "markov", "options": {"order": 2}}, {"model": "gle"}])
def test_a_velocity_with_memory_keeps_its_autocorrelation(keys):
    velocity = lfilter([1], [1, -1.5, 0.7], np.random.default_rng(0).normal(size=(4, 3100)))[:, 100:]
    fit = mdreduce.fit(traces(0.1 * np.arange(3000), velocity=velocity), observe="velocity", stride=1, **keys)
    drawn = mdreduce.simulate(fit, 16)["velocity"].to_numpy()
    assert drawn.std() == pytest.approx(velocity.std(), rel=0.05)
    for lag in (1, 3, 6):
        assert correlation(drawn, lag) == pytest.approx(correlation(velocity, lag), abs=0.08)
