"""Fits of false models are right or withheld, and the estimators that tell hold without any model."""

from pathlib import Path

import numpy as np
import pytest
import sde_models
from ringdowns import traces
from sde.processes import linear_paths, oscillator_paths

import mdreduce
from mdreduce.core.lines import main_line
from mdreduce.core.long_times import SpectrumAtZero, wanders

TIME = 0.1 * np.arange(4000)


def decaying(rate, integral, seed, runs=8):
    return linear_paths([[-rate]], [[2 * integral * rate**2]], TIME, runs, seed)[..., 0]


def three_modes(runs=8):
    """The first has a decay rate of 0.03."""
    return sum(oscillator_paths(TIME, 0.06 * k, 1.5 * k, runs=runs, seed=k)[0] for k in (1, 2, 3))


def holds(found, truth):
    return found["lower"] < truth < found["upper"] < 3 * found["lower"]


def test_the_spectrum_at_zero_has_a_true_error_bar():
    scores = []
    for runs in decaying(1, 0.5, seed=0, runs=240).reshape(60, 4, -1):
        level = SpectrumAtZero.suited_to(runs).measure(runs)
        scores.append((level.values[0] - np.log(2 * 0.5 / 0.1)) / level.sd[0])
    assert abs(np.mean(scores)) < 0.5
    assert 0.75 < np.std(scores) < 1.35


def test_the_main_line_is_measured_among_others_and_none_is_found_in_a_decay():
    runs = three_modes(runs=32)
    (turn, decay, *_), sd, _ = main_line(runs).measure(runs)
    assert turn == pytest.approx(0.15, abs=3 * sd[0])
    assert decay == pytest.approx(0.003, abs=min(3 * sd[1], 0.001))
    assert not any(main_line([run]) for run in decaying(1, 1, seed=1, runs=20))


@pytest.mark.parametrize("runs", [1, 3, 16])
def test_a_sum_over_time_wanders_and_its_rate_does_not(runs):
    for rates in decaying(1, 1, seed=2, runs=10 * runs).reshape(10, runs, -1):
        assert wanders(np.cumsum(rates, axis=1))
        assert not wanders(rates)


@pytest.mark.parametrize("model", ["gle", "markov"])
def test_a_position_is_not_taken_for_a_velocity(model):
    with pytest.raises(mdreduce.InputError, match="model: diffusion"):
        mdreduce.fit(traces(TIME, y=np.cumsum(decaying(1, 1, seed=3), axis=1)), model=model, observe="y")


def test_an_oscillator_answers_for_the_main_line_of_many():
    fit = mdreduce.fit(traces(TIME, velocity=three_modes()), model="oscillator", observe="velocity")
    assert fit.metrics["warnings"] == []
    assert holds(fit["decay_rate"], 0.03)
    assert holds(fit.metrics["direct"]["omega"], 1.5)
    assert fit.metrics["band_coverage"]["velocity"] == pytest.approx(0.95, abs=0.02)


def test_gle_includes_a_slow_tail_and_a_white_part():
    white = np.sqrt(2 * 0.1 / 0.1) * np.random.default_rng(4).normal(size=(8, len(TIME)))
    velocity = oscillator_paths(TIME, 2, 3, runs=8, seed=5)[1] * 9 + decaying(0.3, 2, seed=6) + white
    fit = mdreduce.fit(traces(TIME, velocity=velocity[:4]), model="gle", observe="velocity")
    assert fit.metrics["warnings"] == []
    assert holds(fit["diffusion_coefficient"], 81 * 2 / 3**4 + 2 + 0.1)


def test_a_random_walk_gives_its_diffusion_coefficient_and_no_friction():
    position = np.cumsum(np.random.default_rng(7).normal(size=(4, 1000)), axis=1) * np.sqrt(2 * 3 * 0.1)
    fit = mdreduce.fit(
        traces(TIME[:1000], position=position), model="langevin", observe="position", options={"degree": 1}
    )
    assert (fit.metrics["problems"], list(fit.metrics["withheld"])) == ([], ["friction"])
    assert holds(fit["diffusion_coefficient"], 3)


def test_a_users_model_of_one_rate_is_no_result_on_data_with_two():
    ensemble = traces(TIME, x=decaying(3, 0.3, seed=8) + decaying(0.2, 4, seed=9))
    fit = mdreduce.fit(
        ensemble, model="sde_models.py:Spring", observe="x", root=Path(sde_models.__file__).parent
    )
    assert np.isnan(fit["rate"]["estimate"])
    assert any("runs simulated from the fit" in problem for problem in fit.metrics["problems"])
