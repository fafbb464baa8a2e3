"""The built-in ODE models recover what simulated their data, from no starting values."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ringdowns import traces
from scipy import integrate, linalg, signal

import mdreduce
from mdreduce.models.builtin.ringing import find_ringing


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    periods=st.floats(4, 60),
    e_folds=st.floats(0.5, 5),
    phase=st.floats(-3, 3),
    decades=st.floats(-20, 10),
    squared=st.booleans(),
)
def test_ringing_is_found_in_any_units(periods, e_folds, phase, decades, squared):
    random, unit = np.random.default_rng(0), 10**decades
    time = np.sort(random.uniform(0, 1, 1500))
    wave = np.exp(-e_folds * time) * np.cos(2 * np.pi * periods * time + phase)
    values = wave ** (1 + squared) + 0.1 + 0.03 * random.normal(size=len(time))
    found = find_ringing(time * unit, values / unit, squared)[0]
    assert abs(found.omega * unit - 2 * np.pi * periods) < 0.5 + e_folds / 2
    assert 0.5 < found.decay_rate * unit / e_folds < 2


def test_noise_free_exponentials_of_either_sign():
    time = np.linspace(0, 3, 60)
    values = 0.4 + 0.3 * np.exp(-time) - 0.9 * np.exp(-3 * time) + 1.5 * np.exp(-8 * time)
    fit = mdreduce.fit(
        traces(time, heat=values[None]),
        model="relaxation",
        observe="heat",
        options={"terms": 3},
        errors="gaussian",
    )
    np.testing.assert_allclose(fit.parameters["estimate"][:7], [1, 3, 8, 0.3, -0.9, 1.5, 0.4], rtol=1e-5)
    assert fit.metrics["problems"] == []


def test_stretched_relaxation_chooses_a_kernel_for_correlated_noise():
    time = np.linspace(0, 10, 500)
    noise = signal.lfilter([0.004], [1, -0.9], np.random.default_rng(0).normal(size=(16, len(time))))
    data = traces(time, heat=2 * np.exp(-((0.8 * time) ** 0.6)) + noise)
    fit = mdreduce.fit(data, model="relaxation", observe="heat", options={"stretched": True})
    assert (fit.description["errors"], fit.description["kernel"]) == ("gp", ["exponential"])
    for name, truth in {"rate_1": 0.8, "stretch": 0.6}.items():
        assert fit[name]["lower"] < truth < fit[name]["upper"]
        assert 0.5 < fit.metrics["overconfidence"][name] < 1.7


def test_chain_recovers_a_bar_simulated_element_by_element():
    elements, length, mass, kT, speed, dispersion, viscosity = 16, 32.0, 1600.0, 0.05, 8.0, -0.15, 0.8
    random, time, one = np.random.default_rng(0), np.linspace(0, 80, 1201), np.eye(elements)
    second = (np.roll(one, 1, 0) - 2 * one + np.roll(one, -1, 0)) * (elements / length) ** 2
    rates = np.block(
        [[0 * one, one], [speed**2 * (second - dispersion * second @ second), viscosity * second]]
    )
    spread = linalg.block_diag(0 * one, -2 * viscosity * second * kT * elements / mass)
    van_loan = linalg.expm(np.block([[-rates, spread], [0 * rates, rates.T]]) * time[1])
    step = van_loan[2 * elements :, 2 * elements :].T
    gained = step @ van_loan[: 2 * elements, 2 * elements :]
    place = 2 * np.pi * (np.arange(elements) + 0.5) / elements
    wave = 0.2 * np.sin(place) - 0.15 * np.sin(2 * place) + 0.15 * np.sin(3 * place)
    states = [np.tile(np.r_[np.zeros(elements), wave], (6, 1))]
    for kick in random.multivariate_normal(np.zeros(2 * elements), gained, (len(time) - 1, 6), "ignore"):
        states.append(states[-1] @ step.T + kick)
    velocity = np.stack(states, axis=1)[..., elements:]
    energy = mass / elements * np.sum(velocity**2, axis=2) / 2
    fit = mdreduce.fit(
        traces(time, energy=energy, velocity=velocity[..., 1]),
        model="chain",
        observe="energy",
        validate="velocity",
        constants={"length": length, "mass": mass, "kT": kT},
        options={"elements": elements, "probe": 2},
    )
    assert fit["sound_speed"]["estimate"] == pytest.approx(speed, rel=0.003)
    assert fit["dispersion"]["estimate"] == pytest.approx(dispersion, rel=0.3)
    assert fit["viscosity"]["estimate"] == pytest.approx(viscosity, rel=0.12)
    assert fit.metrics["velocity_r2"] > 0.8
    assert fit.metrics["problems"] == []


@pytest.mark.parametrize(
    "options", [{"amplitude_damping": "starting"}, {"amplitude_damping": "current", "cubic_stiffness": True}]
)
def test_nonlinear_oscillator_across_amplitudes(options):
    time, random = np.linspace(0, 40, 300), np.random.default_rng(0)
    cubic = 0.1 * options.get("cubic_stiffness", 0)

    def ensemble(start):
        def drift(t, x):
            rate = 0.03 + 0.05 * (start if options["amplitude_damping"] == "starting" else np.hypot(*x))
            return [-2 * rate * x[0] - x[1] * (1 + cubic * x[1] ** 2), x[0]]

        v = integrate.solve_ivp(drift, (0, 40), [start, 0], t_eval=time, rtol=1e-9, atol=1e-9).y[0]
        return traces(time, energy=v**2 + 0.002 * random.normal(size=(2, len(time))))

    keys = {"observe": "energy", "errors": "gaussian", "constants": {"mass": 2}, "options": options}
    fit = mdreduce.fit([ensemble(start) for start in (0.3, 0.6, 1.0)], model="oscillator", **keys)
    assert fit["decay_rate"]["estimate"] == pytest.approx(0.03, rel=0.04)
    assert fit["damping_slope"]["estimate"] == pytest.approx(0.05, rel=0.04)
    if cubic:
        assert fit["cubic_stiffness"]["estimate"] == pytest.approx(cubic, rel=0.05)
