from functools import cache

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from metriplectic.own_models import setting
from ringdowns import DECAY_RATE, MASS, OMEGA, SHAPE, traces

import mdreduce
from mdreduce import InputError, Metriplectic
from mdreduce.models.builtin.thermal_oscillator import ThermalOscillator

BATH = "bath_temperature"
KINDS = {
    "infinite": (["energy"], {}),
    "given": (["velocity"], {"constants": {"heat_capacity": 4, "mass": 2}}),
    "nonlinear": (["energy", BATH], {"options": {"cubic_stiffness": True, "amplitude_damping": "current"}}),
}


@cache
def structure(kind):
    observed, keys = KINDS[kind]
    model = ThermalOscillator.for_data(setting(observed, **keys))

    def at(x, p):
        by_energy, by_entropy = jax.grad(model.energy)(x, p), jax.grad(model.entropy)(x, p)
        return (
            model.poisson(x, p),
            model.friction_times(x, p, by_energy),
            by_energy,
            by_entropy,
            model.noise_free_drift(0.0, x, p),
            Metriplectic.noise_free_drift(model, 0.0, x, p),
            model.divergence(x, p) - Metriplectic.divergence(model, x, p),
        )

    return list({**model.parameters, "kT": None}), jax.jit(at)


@pytest.mark.parametrize("kind", KINDS)
@settings(derandomize=True, deadline=None, max_examples=40)
@given(seed=st.integers(0, 2**32))
def test_the_conditions_hold_for_any_parameters_and_state(kind, seed):
    names, at = structure(kind)
    random = np.random.default_rng(seed)
    p = dict(zip(names, random.uniform(0.5, 2, len(names)), strict=True))
    found = jax.device_get(at(random.uniform(-0.2, 0.2, 3), p))
    poisson, dissipated, by_energy, by_entropy, flow, from_structure, divergence_error = found
    for zero in (poisson + poisson.T, poisson @ by_entropy, dissipated, by_energy @ flow, divergence_error):
        np.testing.assert_allclose(zero, 0, atol=1e-12)
    np.testing.assert_allclose(flow, from_structure, atol=1e-12)
    assert by_entropy @ flow >= 0


def warming_runs(runs, capacity, boltzmann):
    """Langevin dynamics of one mode in small steps, in eV and K, with the bath as the rest of the energy."""
    random, step, every = np.random.default_rng(1), 0.01, 20
    start = random.normal(300, 10, runs)
    v, w, rows = np.full(runs, 0.1), np.zeros(runs), []
    for _ in range(400 * every):
        temperature = start + MASS * (0.1**2 - v**2 - w**2) / 2 / capacity
        rows.append((v, temperature))
        kick = np.sqrt(4 * DECAY_RATE * boltzmann * temperature / MASS * step) * random.normal(size=runs)
        w = w + OMEGA * v * step / 2
        v = v - (2 * DECAY_RATE * v + OMEGA * w) * step + kick
        w = w + OMEGA * v * step / 2
    v, temperature = np.transpose(rows[::every], (1, 2, 0))
    return start, traces(
        np.arange(400) * step * every,
        {"time": "ps", "energy": "eV", "velocity": "angstrom/ps", BATH: "K", "temperature": "K"},
        energy=MASS * v**2 / 2 + random.normal(0.1, 0.02, v.shape),
        velocity=SHAPE * v + random.normal(0, 0.003, v.shape),
        temperature=temperature,
        **{BATH: temperature + random.normal(0, 1, v.shape)},
    )


def test_a_fit_in_metal_units_finds_the_bath_and_each_runs_start():
    start, data = warming_runs(6, capacity=0.4, boltzmann=8.617333e-5)
    fit = mdreduce.fit(
        data,
        model="thermal_oscillator",
        observe=["energy", BATH],
        validate="velocity",
        constants={"mass": MASS, "shape": SHAPE},
    )
    assert not fit.metrics["problems"]
    truth = {"decay_rate": DECAY_RATE, "heat_capacity": 0.4, "temperature_rise": MASS * 0.1**2 / 2 / 0.4}
    for name, value in truth.items():
        assert abs(fit[name]["estimate"] - value) < 3 * fit[name]["sd"] < 0.2 * value
    assert fit["heat_capacity"]["unit"] == "eV/K"
    found = fit.runs.query("parameter == 'starting_temperature'")["estimate"]
    np.testing.assert_allclose(found, start, atol=0.8)
    assert fit.metrics["velocity_r2"] > 0.9

    energy, entropy, share = (fit.curves[f"thermodynamics_{name}"] for name in ("energy", "entropy", "share"))
    assert np.nanmax(np.abs(energy["md"] / energy["model"] - 1)) < 0.1
    assert np.nanmax(np.abs(share["md"] - share["model"])) < 0.05
    assert entropy["model"][-1] == pytest.approx(0.4 / 8.617333e-5 * np.log1p(0.98 * 9.6 / 300), rel=0.06)


@pytest.mark.parametrize(
    ("observed", "constants", "reported"),
    [
        (["energy"], {}, set()),
        (["energy"], {"heat_capacity": 9}, {"temperature_rise"}),
        (["velocity", BATH], {}, {"temperature_rise"}),
        (["velocity", BATH], {"mass": 2}, {"temperature_rise", "heat_capacity"}),
    ],
)
def test_it_reports_only_what_the_data_determine(observed, constants, reported):
    model = ThermalOscillator.for_data(setting(observed, constants=constants))
    assert set(model.derived) == {"quality_factor", *reported}


def test_what_cannot_be_fitted_or_predicted_is_refused():
    with pytest.raises(InputError, match="Add energy or velocity"):
        ThermalOscillator.for_data(setting([BATH]))
    with pytest.raises(InputError, match="Give mass too"):
        ThermalOscillator.for_data(setting(["velocity"], constants={"heat_capacity": 9}))
    with pytest.raises(InputError, match="needs heat_capacity"):
        ThermalOscillator.for_data(setting(["energy"], validated=[BATH]))
