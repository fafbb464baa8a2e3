"""Fits as each released format stored them.

One is `relaxation` by NUTS, on three runs of exp(−t) with noise. The other is `neural_metriplectic`.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ringdowns import traces

import mdreduce
from mdreduce.core.storage import FORMAT_VERSION
from mdreduce.ensemble.traces import open_traces

every_version = pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))


@every_version
def test_it_opens_whole_and_simulates(version):
    folder = Path(__file__).with_name(f"format_{version}")
    fit = mdreduce.load_fit(folder)
    for table, name in ((fit.parameters, "parameters.csv"), (fit.runs, "runs.csv")):
        stored = pd.read_csv(folder / name)
        assert table["parameter"].tolist() == stored["parameter"].tolist()
        np.testing.assert_allclose(
            table[["estimate", "sd", "lower", "upper"]], stored[["estimate", "sd", "lower", "upper"]]
        )
    assert fit.metrics == json.loads((folder / "metrics.json").read_text())
    assert fit.groups["posterior"]["rate_1"].shape == (2, 150)
    assert fit.curves
    for energy in (fit.prediction["energy"], mdreduce.simulate(fit, runs=20)["energy"]):
        np.testing.assert_allclose(energy.mean("run"), np.exp(-energy["time"]), atol=0.03)


@every_version
def test_stored_networks_predict_what_they_did(version):
    fit = mdreduce.load_fit(Path(__file__).with_name(f"format_{version}_neural"))
    np.testing.assert_allclose(mdreduce.simulate(fit)["x"], fit.prediction["x"], atol=1e-4)


def test_traces_of_the_first_format_open(tmp_path):
    first = traces(np.arange(3.0), energy=np.eye(3)).assign_attrs(format_version=1)
    first.to_netcdf(tmp_path / "traces.nc")
    assert open_traces(tmp_path / "traces.nc").identical(first)
