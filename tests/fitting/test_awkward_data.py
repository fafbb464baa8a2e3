"""Data as they come: late, short, drifting, noise-free, per atom or too sparse."""

import numpy as np
import pandas as pd
import pytest
from ringdowns import DECAY_RATE, KT, MASS, OMEGA, ringdowns, traces

import mdreduce
from mdreduce.inference.diagnosis import overconfidence

TIME = np.linspace(0, 10, 300)
NOISE = np.random.default_rng(0).normal(size=(24, len(TIME)))


def covers(fit, name, truth):
    return fit[name]["lower"] < truth < fit[name]["upper"]


def test_a_late_ringdown_of_an_energy_per_atom():
    data = ringdowns(4, rows=601)
    data = data.assign(energy=data["energy"].copy(data=data["energy"].values / 1536))
    data = data.assign_coords(time=data["time"].copy(data=data["time"].values + 1000))
    fit = mdreduce.fit(data, model="oscillator", observe="energy")
    assert fit.metrics["problems"] == []
    assert fit["decay_rate"]["estimate"] == pytest.approx(DECAY_RATE, rel=0.25)
    assert "t = 1000" in fit.description["convention"]
    assert any("kT was fitted" in warning for warning in fit.metrics["warnings"])


def test_slow_thermal_wander_is_not_taken_for_a_weak_wave():
    data = ringdowns(40, seed=3, amplitude=np.sqrt(2 * 15 * KT / MASS))
    fit = mdreduce.fit(data, model="oscillator", observe="energy", constants={"mass": MASS})
    np.testing.assert_allclose(fit.runs.query("parameter == 'omega'")["estimate"], OMEGA, rtol=0.05)
    assert covers(fit, "omega", OMEGA)
    assert covers(fit, "decay_rate", DECAY_RATE)


def test_a_run_that_rings_at_another_frequency_keeps_it_even_when_weak():
    omegas = np.r_[np.full(7, 9.0), 23.0]
    data = traces(TIME, velocity=np.exp(-0.1 * TIME) * np.cos(omegas[:, None] * TIME) + 0.8 * NOISE[:8])
    fit = mdreduce.fit(data, model="oscillator", observe="velocity", errors="gaussian")
    np.testing.assert_allclose(fit.runs.query("parameter == 'omega'")["estimate"], omegas, rtol=0.03)
    assert any("omega scatters" in warning for warning in fit.metrics["warnings"])


def test_a_steady_ripple_does_not_displace_a_brief_ringdown():
    time, random = np.arange(2001) / 10, np.random.default_rng(0)
    ripple = 0.145 * np.cos(4.5 * time + random.uniform(0, 6, (5, 1))) ** 2
    energy = np.exp(-0.3 * time) * np.cos(time) ** 2 + ripple + random.normal(0.1, 0.02, ripple.shape)
    fit = mdreduce.fit(traces(time, energy=energy), model="oscillator", observe="energy", errors="gaussian")
    assert fit["omega"]["estimate"] == pytest.approx(1, rel=0.03)


def test_a_noise_free_velocity_with_a_drift():
    velocity = 0.3 + np.exp(-0.2 * TIME) * np.cos(OMEGA * TIME)
    data = traces(TIME, velocity=velocity[None])
    fit = mdreduce.fit(data, model="oscillator", observe="velocity", likelihood="trajectory")
    assert fit.metrics["problems"] == []
    for name, truth in {"decay_rate": 0.2, "omega": OMEGA, "velocity_offset": 0.3}.items():
        assert fit[name]["estimate"] == pytest.approx(truth, rel=1e-6)


def test_a_late_relaxation_has_its_amplitude_at_the_first_row():
    data = traces(TIME + 100, y=50 * np.exp(-0.7 * TIME) + NOISE[:1] / 10)
    fit = mdreduce.fit(data, model="relaxation", observe="y", errors="gaussian")
    assert fit.metrics["problems"] == []
    assert covers(fit, "rate_1", 0.7)
    assert covers(fit, "amplitude_1", 50)


def test_a_term_that_only_fits_noise_is_no_result():
    data = traces(TIME, y=300 + 50 * np.exp(-0.7 * TIME) + NOISE[:1])
    fit = mdreduce.fit(data, model="relaxation", observe="y", errors="gaussian", options={"terms": 2})
    assert any("Use fewer terms" in problem for problem in fit.metrics["problems"])


def test_uncorrelated_rows_give_no_diffusion_coefficient():
    fit = mdreduce.fit(traces(TIME, velocity=NOISE[:4]), model="markov", observe="velocity")
    assert any("uncorrelated" in problem for problem in fit.metrics["problems"])


def test_short_runs_with_honest_errors_are_not_overconfident():
    sd = np.r_[np.ones(200), np.full(40, 30.0)]
    runs = pd.DataFrame({"parameter": "rate", "estimate": 1000 + sd * NOISE[0, :240], "sd": sd})
    assert overconfidence(runs)["rate"] == pytest.approx(1, abs=0.15)
    assert overconfidence(runs.assign(sd=sd / 4))["rate"] == pytest.approx(4, abs=0.6)
