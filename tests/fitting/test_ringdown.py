"""The main job on simulated thermal ring-downs, whose truth is known."""

import json

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from ringdowns import DECAY_RATE, MASS, OMEGA, SHAPE, ringdowns

import mdreduce
from mdreduce.core.comparison import compare

CONSTANTS = {"mass": MASS, "shape": SHAPE}
KEYS = {"model": "oscillator", "observe": "energy", "validate": "velocity"}


@pytest.fixture(scope="module")
def runs():
    traces = ringdowns(62, rows=601)
    # Half start the other way, which the energy cannot show.
    traces["velocity"][::2] *= -1
    for name in traces.data_vars:
        traces[name][3, 300:] = np.nan
    return traces


@pytest.fixture(scope="module")
def default(runs):
    return mdreduce.fit(runs, constants=CONSTANTS, holdout=["run_60", "run_61"], **KEYS)


@pytest.mark.parametrize(("name", "truth"), [("decay_rate", DECAY_RATE), ("omega", OMEGA)])
def test_intervals_cover_the_truth(default, name, truth):
    alone = default.runs.query("parameter == @name")
    assert ((alone["lower"] < truth) & (truth < alone["upper"])).mean() >= 0.88
    assert default[name]["lower"] < truth < default[name]["upper"]
    assert 0.7 < default.metrics["overconfidence"][name] < 1.35
    assert default.metrics["warnings"] == []


def test_results_have_units_and_the_derived_quality_factor(default):
    assert default["decay_rate"]["unit"] == "1/tau"
    expected = default["omega"]["estimate"] / (2 * default["decay_rate"]["estimate"])
    assert default["quality_factor"]["estimate"] == pytest.approx(expected)
    draws = default.groups["posterior"]["quality_factor"]
    interval = default["quality_factor"][["lower", "upper"]].astype(float)
    np.testing.assert_allclose(draws.quantile([0.025, 0.975]), interval, rtol=0.01)


def test_velocity_is_predicted_with_either_sign_and_a_true_band(default):
    assert default.metrics["velocity_r2"] > 0.55
    assert default.metrics["holdout_r2"]["velocity"] > 0.45
    assert 0.93 < default.metrics["band_coverage"]["velocity"] < 0.97
    assert "sign comes from the first period" in default.description["notes"]["velocity"]
    assert np.isnan(default.prediction["velocity"][3, 300:]).all()


def test_a_stored_fit_reopens_whole(default, tmp_path):
    default.save(tmp_path)
    again = mdreduce.load_fit(tmp_path)
    assert repr(again) == repr(default)
    pd.testing.assert_frame_equal(again.runs, default.runs)
    xr.testing.assert_allclose(again.prediction, default.prediction)
    assert list(again.curves) == list(default.curves)
    assert json.loads((tmp_path / "metrics.json").read_text()) == default.metrics == again.metrics
    with pytest.raises(mdreduce.InputError, match="holds no whole fit"):
        mdreduce.load_fit(tmp_path / "absent")


def test_units_change_nothing_and_held_out_rows_are_never_seen(runs, default):
    joule, second, speed = 1.65e-21, 2.16e-12, 158.0
    scaled = xr.Dataset(
        {
            "energy": (runs["energy"] * joule).assign_attrs(units="J"),
            "velocity": (runs["velocity"] * speed).assign_attrs(units="m/s"),
            "temperature": (runs["temperature"] * joule / 1.380649e-23).assign_attrs(units="K"),
        }
    ).assign_coords(time=("time", runs["time"].values * second, {"units": "s"}))
    scaled["energy"][60:, 70:] *= 1.3
    constants = {"mass": f"{MASS * joule / speed**2 * 1e3} g", "shape": SHAPE}
    fit = mdreduce.fit(scaled, constants=constants, holdout=["run_60", "run_61"], **KEYS)
    for column in ("estimate", "lower", "upper"):
        assert fit["decay_rate"][column] * second == pytest.approx(default["decay_rate"][column], rel=1e-3)
    np.testing.assert_allclose(fit.prediction["energy"][60:] / joule, default.prediction["energy"][60:], 0.02)


def test_error_bars_hold_with_no_temperature_mass_or_shape(runs):
    fit = mdreduce.fit(runs.drop_vars("temperature").isel(run=slice(24)), **KEYS)
    assert 0.6 < fit.metrics["overconfidence"]["decay_rate"] < 1.6
    assert fit["kT"]["estimate"] == pytest.approx(0.3, rel=0.5)
    assert fit.metrics["velocity_r2"] > 0.55
    assert "sign and scale" in fit.description["notes"]["velocity"]


def test_least_squares_is_exposed_and_a_wrong_model_is_not_ranked(runs, default):
    keys = {"errors": "gaussian", "observe": "energy", "holdout": ["run_60", "run_61"]}
    squares = mdreduce.fit(runs, model="oscillator", pooling="shared", **keys)
    assert squares.metrics["overconfidence"]["decay_rate"] > 5
    # The runs refute the one likelihood's error bar, so their scatter gives the interval.
    assert squares["decay_rate"]["sd"] == pytest.approx(default["decay_rate"]["sd"], rel=0.5)
    smooth = mdreduce.fit(runs, model="relaxation", **keys)
    table = compare({"smooth": smooth, "squares": squares, "default": default}).set_index("fit")
    assert table["rank"].isna()["smooth"]
    assert "another shape" in smooth.metrics["problems"][0]
    assert "too small" in table.loc["squares", "verdict"]


def test_noise_is_no_result(runs):
    quiet = ringdowns(1, rows=601, amplitude=0)
    quiet["energy"][:] = 1 + np.random.default_rng(0).normal(size=601) / 10
    fit = mdreduce.fit(quiet, model="oscillator", observe="energy", errors="gaussian")
    assert "not identified" in fit.metrics["problems"][0]
    assert "NOT A RESULT" in repr(fit)
