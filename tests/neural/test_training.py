"""Neural fits, and the choice of their likelihood, on processes that are known."""

import numpy as np
import pytest
from ringdowns import traces
from scipy.integrate import odeint
from scipy.signal import lfilter

import mdreduce
from mdreduce.api.fitting import check_fit
from mdreduce.inference.training.regime import find_regime
from mdreduce.inference.training.windows import JoinedRuns, validation_split
from mdreduce.models.setting import Setting, Trace


def kick(x):
    return 0.6 + 0.2 * np.tanh(x)


def double_well(runs, rows, gap=0.05):
    random, x, paths = np.random.default_rng(0), np.resize([-1.0, 1.0], runs), []
    for _ in range(rows):
        paths.append(x)
        for normal in random.normal(size=(10, runs)):
            x = x + gap / 10 * (x - x**3) + kick(x) * np.sqrt(gap / 10) * normal
    return gap * np.arange(rows), np.transpose(paths)


def heated_pendulum(runs):
    """Angle, momentum and the heat that friction has made."""
    time, starts = 0.05 * np.arange(120), np.random.default_rng(0).uniform(-1, 1, (runs, 3))
    paths = [
        odeint(lambda x, t: [x[1], -np.sin(x[0]) - 0.3 * x[1], 0.3 * x[1] ** 2], x, time) for x in starts
    ]
    return time, np.moveaxis(paths, -1, 0)


def regime(time, variables):
    runs = [Trace("", time, dict(enumerate(run))) for run in np.swapaxes(variables, 0, 1)]
    names = list(runs[0].values)
    return find_regime(
        JoinedRuns.of(runs, names, validation_split(runs, np.random.default_rng(0))),
        Setting(runs, names),
        "auto",
        None,
    )


def test_the_likelihood_and_stride_follow_the_noise():
    random, (time, exact) = np.random.default_rng(1), heated_pendulum(20)
    assert regime(time, exact).likelihood == "trajectory"
    assert regime(time, exact + 0.02 * random.normal(size=exact.shape)).likelihood == "filter"
    time, x = double_well(10, 500)
    assert regime(time, [x])[:2] == ("transition", 1)
    smooth = lfilter([1], np.poly([0.98, 0.7, 0.7]), random.normal(size=(10, 3000)))
    found = regime(np.arange(3000.0), [smooth])
    assert found.likelihood == "transition" and found.stride >= 8


def test_a_double_well_is_recovered_in_any_units_and_reloads(tmp_path):
    (time, x), metre, second = double_well(80, 1000), 1e-10, 1e-12
    data = traces(time * second, {"time": "s", "height": "m"}, height=(x + 500) * metre)
    mdreduce.fit(data, model="neural_sde", observe="height", options={"steps": 1500, "size": 300}).save(
        tmp_path
    )
    fit, x = mdreduce.load_fit(tmp_path), x[:, ::20].ravel()
    learned = mdreduce.evaluate(fit, (x + 500) * metre)
    drift, diffusion = (
        learned["drift"][:, 0] * second / metre,
        learned["diffusion"][:, 0, 0] * second**0.5 / metre,
    )
    assert np.linalg.norm(drift - (x - x**3)) < 0.1 * np.linalg.norm(x - x**3)
    assert np.linalg.norm(diffusion - kick(x)) < 0.1 * np.linalg.norm(kick(x))
    assert fit.metrics["warnings"] == []
    assert fit.metrics["band_coverage"]["height"] > 0.9
    assert fit.curves["height drift"].attrs["y_unit"] == "m/s"
    assert np.isfinite(fit.groups["scores"].to_dataarray()).all()


def test_noise_free_runs_are_predicted_from_their_first_row_and_keep_their_energy():
    time, paths = heated_pendulum(24)
    data, names = traces(time, **dict(zip("qph", paths, strict=True))), list("qph")
    fit = mdreduce.fit(
        data,
        model="neural_metriplectic",
        observe=names,
        holdout="run_3",
        options={"steps": 600, "size": 800},
    )
    assert min(fit.metrics["holdout_r2"].values()) > 0.9
    path = fit.prediction[names].sel(run="run_3")
    learned = mdreduce.evaluate(fit, {name: path[name].to_numpy() for name in names})
    assert np.ptp(learned["energy"].to_numpy()) < 1e-9
    assert np.diff(learned["entropy"]).min() > -1e-6


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"method": "nuts"}, "method: neural_sde trains networks"),
        ({"validate": "y"}, "predicts only what it observes"),
        ({"options": {"widht": 3}}, "widht"),
        ({"model": "neural_metriplectic"}, "one variable cannot move"),
    ],
)
def test_settings_that_networks_cannot_use_are_refused(keys, message):
    time, x = double_well(2, 50)
    with pytest.raises(mdreduce.InputError, match=message):
        check_fit(traces(time, x=x, y=x), **{"model": "neural_sde", "observe": "x", **keys})


def test_too_few_rows_are_refused():
    time, x = double_well(2, 30)
    with pytest.raises(mdreduce.InputError, match="needs at least"):
        mdreduce.fit(traces(time, x=x), model="neural_sde", observe="x")
