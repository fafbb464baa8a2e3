"""NUTS on data drawn from the copula model."""

import numpy as np
import pytest
from ringdowns import traces
from scipy import signal, stats

import mdreduce

TRUTH = {"decay_rate": 0.02, "omega": 1.0, "floor": 0.05, "error_scale": 0.02, "error_nu": 4.0}
TRUTH |= {"error_length": 0.7}
KEYS = {"model": "oscillator", "observe": "energy", "errors": "copula", "method": "nuts"}


def copula_runs(runs):
    time = 0.1 * np.arange(800)
    rho = np.exp(-time[1] / TRUTH["error_length"])
    kicks = np.random.default_rng(2).normal(size=(runs, len(time)))
    kicks[:, 1:] *= np.sqrt(1 - rho**2)
    errors = stats.t.ppf(stats.norm.cdf(signal.lfilter([1], [1, -rho], kicks)), TRUTH["error_nu"])
    wave = np.exp(-2 * TRUTH["decay_rate"] * time) * np.cos(TRUTH["omega"] * time + 0.3) ** 2
    return traces(time, energy=TRUTH["floor"] + wave + TRUTH["error_scale"] * errors)


@pytest.mark.parametrize("pooling", ["shared", "replicas"])
def test_nuts_recovers_every_parameter_at_default_settings(pooling):
    fit = mdreduce.fit(copula_runs(6), pooling=pooling, **KEYS)
    for name, truth in TRUTH.items():
        assert abs(fit[name]["estimate"] - truth) < 3 * fit[name]["sd"], name
    assert fit["decay_rate"]["sd"] < 0.02 * TRUTH["decay_rate"]
    assert fit.metrics["rhat_max"] < 1.02
    assert fit.metrics["ess_min"] > 400
    assert fit.metrics["problems"] == []
    assert fit.groups["posterior"]["omega"].shape == (4, 500)
    assert fit.groups["sample_stats"]["diverging"].shape[:2] == (4, 500)
