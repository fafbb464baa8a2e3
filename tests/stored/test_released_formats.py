"""A fit as each released format stored it: `relaxation` by NUTS, on three runs of exp(−t) with noise."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mdreduce
from mdreduce.storage import FORMAT_VERSION


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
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
