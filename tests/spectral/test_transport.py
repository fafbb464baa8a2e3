"""Against processes whose integrals are known in closed form."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from ringdowns import traces
from scipy.signal import lfilter

import mdreduce
from mdreduce.api.fitting import check_fit
from mdreduce.inference.spectral.families import TERMS
from mdreduce.numerics.periodogram import Periodogram, Stack, independent_series

KB, D = 1.380649e-23, "diffusion_coefficient"


def relaxing(series, rows, lifetime, seed=0):
    """Of variance 1, so that the autocorrelation's integral is `lifetime` rows."""
    keep, start = np.exp(-1 / lifetime), int(10 * lifetime)
    noise = np.random.default_rng(seed).normal(size=(series, rows + start))
    return lfilter([np.sqrt(1 - keep**2)], [1, -keep], noise)[:, start:]


def fit(model, name, values, spacing=1.0, known=None, **keys):
    data = traces(spacing * np.arange(values.shape[1]), known, **{name: values})
    return mdreduce.fit(data, model=model, observe=name, **keys)


def covers(found, name, truth, within):
    row = found[name]
    return row["lower"] < truth < row["upper"] and row["estimate"] == pytest.approx(truth, rel=within)


def test_intervals_of_a_diffusion_coefficient_hold():
    fits = [fit("diffusion", "velocity", relaxing(4, 2048, 5, seed)) for seed in range(20)]
    assert sum(covers(each, D, 5, 0.3) for each in fits) >= 17
    assert np.mean([each[D]["estimate"] for each in fits]) == pytest.approx(5, rel=0.05)


def test_positions_with_a_cage_and_a_gap_give_the_walk_in_customary_units():
    steps = np.random.default_rng(2).normal(size=(60, 2000))
    positions = steps.cumsum(axis=1) + 3 * relaxing(60, 2000, 2)
    positions[:, 900:950] = np.nan
    found = fit("diffusion", "x", positions, 0.5, {"time": "ps", "x": "nm"})
    assert found[D]["unit"] == "m^2/s"
    assert covers(found, D, 1e-6, 0.08)
    assert found.metrics["direct"][D]["estimate"] == pytest.approx(1e-6, rel=0.2)


def test_viscosity_is_in_si_with_the_volume_and_temperature_by_name():
    stress, known = 500 * relaxing(3, 20_000, 10), {"time": "ps", "stress": "bar"}
    constants = {"volume": "27 nm^3", "temperature": "300 K"}
    found = fit("viscosity", "stress", stress, 0.01, known, constants=constants)
    assert covers(found, "viscosity", 1e3 * 27e-27 / (KB * 300) * 500e5**2 * 0.1e-12, 0.15)
    assert found["viscosity"]["unit"] == "mPa*s"
    drawn = mdreduce.simulate(found, runs=8)
    assert float(drawn["stress"].std()) == pytest.approx(500, rel=0.05)
    again = mdreduce.fit(drawn, model="viscosity", observe="stress", constants=constants)
    assert again["viscosity"]["estimate"] == pytest.approx(found["viscosity"]["estimate"], rel=0.12)
    with pytest.raises(mdreduce.InputError, match="needs the volume"):
        check_fit(drawn, model="viscosity", observe="stress", constants={"temperature": 300})
    diagonal = fit("viscosity", "stress", stress + 300, 0.01, known, constants=constants)
    assert "mean of stress is not zero" in diagonal.metrics["problems"][0]


@pytest.mark.parametrize(("unit", "size"), [("W/m^2", 1e10), ("W*m", 1e10 * 27e-27)])
def test_a_heat_flux_may_be_per_volume_or_the_whole_boxs(unit, size):
    flux, known = size * relaxing(3, 20_000, 10), {"time": "ps", "heat_flux": unit}
    constants = {"volume": "27 nm^3", "kT": "300 K"}
    found = fit("thermal_conductivity", "heat_flux", flux, 0.01, known, constants=constants)
    assert covers(found, "thermal_conductivity", 27e-27 / (KB * 300**2) * 1e20 * 0.1e-12, 0.15)
    if unit == "W*m":
        found = fit("thermal_conductivity", "heat_flux", flux / 800, 0.01, known, constants=constants)
        assert "too small" in found.metrics["problems"][0]


def test_the_finite_size_correction():
    known = {"time": "ps", "velocity": "nm/ps"}
    constants = {"volume": "8 nm^3", "temperature": 300, "viscosity": "1 mPa*s"}
    found = fit("diffusion", "velocity", relaxing(4, 2048, 5), 0.01, known, constants=constants)
    added = found[f"{D}_infinite"]["estimate"] - found[D]["estimate"]
    assert added == pytest.approx(2.837297 * KB * 300 / (6 * np.pi * 1e-3 * 2e-9))


def subdiffusive(series, rows):
    noise = np.fft.rfft(np.random.default_rng(0).normal(size=(series, 4 * rows)))
    return np.fft.irfft(noise * np.arange(noise.shape[1]) ** 0.25)[:, :rows].cumsum(axis=1)


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("position", relaxing(30, 1000, 3), "not yet diffusive"),
        ("position", relaxing(30, 300, 400).cumsum(axis=1), "not yet diffusive"),
        ("position", subdiffusive(30, 1000), "not yet diffusive"),
        ("velocity", relaxing(8, 4000, 0.4), "too far apart"),
        ("velocity", relaxing(4, 500, 100), "each run needs"),
        ("velocity", relaxing(8, 4000, 3) + np.linspace(-1, 1, 8)[:, None], "mean of its own"),
    ],
)
def test_what_the_data_cannot_support_is_withheld(name, values, reason):
    found = fit("diffusion", name, values)
    assert np.isnan(found[D]["estimate"])
    assert reason in found.metrics["problems"][0]


def test_wrapped_positions_need_their_box():
    wrapped = np.random.default_rng(0).normal(size=(6, 2000)).cumsum(axis=1) % 30
    with pytest.raises(mdreduce.InputError, match="`period`"):
        fit("diffusion", "position", wrapped)


def test_atoms_that_move_together_count_for_less():
    own, shared = relaxing(40, 4000, 3), relaxing(1, 4000, 3, seed=1)
    assert independent_series(Stack(own, 1.0, np.arange(40))) == pytest.approx(40, rel=0.15)
    # With a correlation ρ between any two of n, they are worth n/(1 + (n − 1)·ρ²).
    assert independent_series(Stack(own + shared, 1.0, np.arange(40))) == pytest.approx(3.7, rel=0.4)


def test_replicas_that_differ_widen_the_interval_unless_pooling_is_shared():
    velocity = relaxing(5, 8000, 3) * np.sqrt([0.6, 0.8, 1, 1.2, 1.4])[:, None]
    replicas, shared = (fit("diffusion", "velocity", velocity, pooling=how) for how in ("replicas", "shared"))
    assert replicas[D]["sd"] > 2 * shared[D]["sd"]
    assert replicas.runs["estimate"].to_numpy() == pytest.approx([1.8, 2.4, 3, 3.6, 4.2], rel=0.25)


def test_a_prior_and_a_held_out_run():
    velocity = relaxing(4, 2048, 5) * np.array([1, 1, 1, 1.6])[:, None]
    prior = {D: {"lognormal": {"median": 5.5, "sigma": 0.005}}}
    found = fit("diffusion", "velocity", velocity, priors=prior, holdout=["run_3"])
    assert found[D][["lower", "upper"]].tolist() == pytest.approx(5.5 * np.exp([-0.0098, 0.0098]), rel=0.002)
    assert any("held-out runs have" in warning for warning in found.metrics["warnings"])


def test_an_average_cuts_its_transient_and_covers_the_mean():
    time = np.arange(4000.0)
    fits = [fit("average", "x", 7 + relaxing(2, 4000, 5, n) - 8 * np.exp(-time / 80)) for n in range(12)]
    assert sum(covers(each, "mean", 7, 0.03) for each in fits) >= 10
    assert all(200 < each["equilibration_time"]["estimate"] < 900 for each in fits)
    assert np.mean([each["correlation_time"]["estimate"] for each in fits]) == pytest.approx(5, rel=0.15)
    assert np.median([each["mean"]["sd"] for each in fits]) == pytest.approx(np.sqrt(10 / 7000), rel=0.2)


def test_a_steady_signal_is_not_cut_and_a_drifting_one_has_no_mean():
    steady = relaxing(2, 4000, 5)
    assert fit("average", "x", steady)["equilibration_time"]["estimate"] == 0
    assert fit("average", "x", steady + np.linspace(0, 2, 4000)).metrics["problems"]
    assert fit("average", "x", steady.cumsum(axis=1)).metrics["problems"]


@settings(max_examples=20, deadline=None)
@given(st.integers(16, 300), st.integers(0, 100))
def test_blocks_of_time_add_up_to_the_weighted_periodogram(rows, seed):
    periodogram = Periodogram([Stack(relaxing(3, rows, 2, seed), 0.1, np.arange(3))], 0.3)
    weights = np.random.default_rng(seed).uniform(size=len(periodogram.bands.power))
    assert periodogram.by_block(weights, 8)[0].sum() == pytest.approx(weights @ periodogram.bands.power)


@pytest.mark.parametrize("term", TERMS.values(), ids=TERMS)
def test_the_slopes_of_each_shape(term):
    s, at = np.linspace(-6, -0.1, 30), np.array([-2.5, 0.3])[: term.size - 1]
    for slope, step in zip(term.shape(s, *at)[1], 0.02 * np.eye(len(at)), strict=True):
        change = np.log(term.shape(s, *(at + step))[0] / term.shape(s, *(at - step))[0]) / 0.04
        assert slope == pytest.approx(change, abs=0.03)
