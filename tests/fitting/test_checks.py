"""A quick, seeded part of the drill: true models are answered, and misfits are right or withheld."""

from pathlib import Path

import numpy as np
import paths
import pytest
from problems import answer

import mdreduce

PROBLEMS = {problem.name: problem for problem in paths.PROBLEMS}


@pytest.mark.parametrize("name", ["total kinetic energy", "relaxation, thermal noise"])
def test_a_true_model_is_answered_with_intervals_that_cover(name):
    found = answer(PROBLEMS[name], np.random.default_rng(0))
    assert found.verdict == "right", found.text
    assert found.runs_covered >= 0.75 * found.runs


@pytest.mark.parametrize("name", ["a step, one run", "an aliased energy", "own growth, overshoot"])
def test_a_misfit_is_withheld(name):
    found = answer(PROBLEMS[name], np.random.default_rng(0))
    assert found.verdict == "withheld", found.text


def test_a_missing_term_is_added_unless_the_config_fixes_their_number():
    traces = PROBLEMS["two rates"].make(np.random.default_rng(0))
    fit = mdreduce.fit(traces, **paths.DECAY)
    assert fit["rate_1"].estimate == pytest.approx(0.06, rel=0.05)
    assert fit["rate_2"].estimate == pytest.approx(0.4, rel=0.1)
    assert "there are 2" in fit.description["methods"]
    fixed = mdreduce.fit(traces, **paths.DECAY, options={"terms": 1})
    assert "options.terms" in fixed.metrics["problems"][0]


def test_ensembles_that_differ_get_a_value_each_and_no_mean():
    random, rates = np.random.default_rng(0), {"cold": 0.1, "hot": 0.2}
    ensembles = {
        name: paths.curve("y", np.exp(-rate * paths.TIME), 2)(random) for name, rate in rates.items()
    }
    fit = mdreduce.fit(ensembles, **paths.DECAY)
    by_run = fit.runs.query("parameter == 'rate_1'")["estimate"]
    np.testing.assert_allclose(by_run, [0.1, 0.1, 0.2, 0.2], rtol=0.05)
    assert np.isnan(fit["rate_1"].estimate)
    for name, rate in rates.items():
        assert fit[f"rate_1[{name}]"].estimate == pytest.approx(rate, rel=0.03)


def test_a_kernel_allows_for_the_thermal_kicks_to_a_swing():
    traces = paths.wave_energy(16)(np.random.default_rng(0))
    fit = mdreduce.fit(traces, **paths.ENERGY, errors="gp")
    assert 0.6 < fit.metrics["overconfidence"]["decay_rate"] < 1.5


def test_a_derived_inverse_has_the_inverse_interval():
    traces = paths.curve("y", paths.logistic(), 2, 0.1)(np.random.default_rng(0))
    fit = mdreduce.fit(traces, **paths.LOGISTIC, root=Path(paths.__file__).parent)
    assert fit["growth_time"].lower == pytest.approx(1 / fit["rate"].upper, rel=1e-4)
    assert fit["growth_time"].upper == pytest.approx(1 / fit["rate"].lower, rel=1e-4)


def test_a_direct_estimate_stands_beside_the_fit():
    traces = paths.curve("y", np.exp(-0.1 * paths.TIME))(np.random.default_rng(0))
    direct = mdreduce.fit(traces, **paths.DECAY).metrics["direct"]["rate_1"]
    assert direct["estimate"] == pytest.approx(0.1, rel=0.03)
