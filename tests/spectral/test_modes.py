"""Against damped modes that were simulated by their exact transitions."""

import numpy as np
import pytest
from ringdowns import mode_velocity, traces

import mdreduce

TIME = 0.2 * np.arange(1500)


def signal(runs, *modes, seed=0):
    random = np.random.default_rng(seed)
    total = sum(mode_velocity(random, runs, TIME, omega, rate, 1, kick) for omega, rate, kick in modes)
    return total + 0.3 * random.normal(size=(runs, len(TIME)))


def fit(keys=None, **variables):
    data = traces(TIME, {"time": "ps"}, **variables)
    return mdreduce.fit(data, model="modes", observe=list(variables), **keys or {})


def assert_lines(found, *modes):
    truth = np.ravel([mode[:2] for mode in modes])
    assert len(found.parameters) == len(truth)
    assert np.all(np.abs(found.parameters["estimate"] - truth) < 3 * found.parameters["sd"])
    assert np.all(found.parameters["sd"] < 0.25 * truth)


def test_the_number_of_lines_comes_from_the_data():
    modes = (1.0, 0.05, 0), (3.0, 0.1, 0), (3.5, 0.1, 0), (7.0, 0.3, 0)
    found = fit(x=signal(8, *modes))
    assert_lines(found, *modes)
    direct = found.metrics["direct"]["decay_rate_4"]
    assert direct["lower"] < 0.3 < direct["upper"]
    assert float(mdreduce.simulate(found, runs=20)["x"].var()) == pytest.approx(4.09, rel=0.15)


def test_a_ring_down_is_fitted_and_predicted():
    modes = (2.0, 0.004, 200), (5.0, 0.1, 0)
    found = fit(x=signal(4, *modes))
    assert_lines(found, *modes)
    assert found["decay_rate_1"]["sd"] < 0.02 * 0.004
    assert found.metrics["r2"]["x"] > 0.99


def test_a_mode_that_two_variables_show_is_one_line():
    low, high = (2.0, 0.1, 0), (4.0, 0.1, 0)
    found = fit({"units": {"omega": "1/ps"}}, a=signal(4, high), b=signal(4, low, high, seed=1))
    assert_lines(found, low, high)
    assert found.curves["lifetimes"]["model"].to_numpy() == pytest.approx(5, rel=0.4)


def test_noise_has_no_line_and_a_pure_tone_no_width():
    assert "No line" in fit(x=signal(3, (0.5, 3.0, 0))).metrics["problems"][0]
    tone = fit(x=np.cos(2 * TIME) + signal(3))
    assert tone["omega_1"]["estimate"] == pytest.approx(2, rel=1e-3)
    assert list(tone.metrics["withheld"]) == ["decay_rate_1"]
    assert list(fit(x=np.sin(3.5 * TIME)[None]).metrics["withheld"]) == ["decay_rate_1"]
