"""A decay whose rate follows Arrhenius's law, from Python and through the workflow's plan and jobs."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from small_study import mdreduce as run_command

import mdreduce
from mdreduce import InputError
from mdreduce.config.ensemble import EnsembleConfig
from mdreduce.config.study import load_study
from mdreduce.ensemble.conditions import split_ensemble
from mdreduce.report import draw_conditions
from mdreduce.workflow import digests, jobs, plan

BARRIER, EV_PER_K = 0.05, 8.617333262e-5
FILES = "at_{T}K/{run}.csv"
FIT = {"model": "relaxation", "observe": "energy", "errors": "gaussian"}
CONFIG = f"""\
ensembles:
  decay: {{files: "{FILES}", variables: {{energy: E}}}}
fits:
  rate:
    ensemble: decay
    model: relaxation
    observe: energy
    errors: gaussian
    laws: {{rate_1: {{arrhenius: T}}}}
"""


def rate(temperature):
    return 3 * np.exp(-BARRIER / (EV_PER_K * temperature))


def write_condition(folder, temperature):
    time = np.linspace(0, 12, 120)
    (folder / f"at_{temperature}K").mkdir()
    for run in range(4):
        noise = np.random.default_rng([temperature, run]).normal(0, 0.05, len(time))
        rows = np.c_[time, 1 + 4 * np.exp(-rate(temperature) * time) + noise]
        path = folder / f"at_{temperature}K/run_{run}.csv"
        np.savetxt(path, rows, "%.6f", ",", header="time (ps),E (eV)", comments="")


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for temperature in (300, 400, 1000):
        write_condition(tmp_path, temperature)
    Path("config.yaml").write_text(CONFIG)
    return tmp_path


def break_condition(folder):
    (folder / "at_500K").mkdir()
    (folder / "at_500K/run_0.csv").touch()


def planned():
    return plan.Plan(load_study(["config.yaml"]), digests.Digests())


def test_patterns_give_numbers_words_and_units(tmp_path):
    for name in ("Cu_1e2K/8_run_1", "Cu_50K/8_run_1", "Cu_50K/8_run_2", "fcc Al_50K/10_run_1"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    keys = {"files": "{metal}_{T}K/{L}_{run}", "variables": {"y": "y"}, "units": {"L": "nm"}}
    parts = split_ensemble(EnsembleConfig.parse(keys | {"screen": {"drop": "T=50+L=8/run_2"}}), tmp_path)
    assert {where: part.screen.drop for where, part in parts.items()} == {
        "metal=Cu+T=100+L=8": [],
        "metal=Cu+T=50+L=8": ["run_2"],
        "metal=fcc_20Al+T=50+L=10": [],
    }
    part = parts["metal=Cu+T=50+L=8"]
    assert (part.files, part.conditions) == (["Cu_50K/8_{run}"], {"metal": "Cu", "T": "50 K", "L": "8 nm"})


def test_from_python_with_a_gap(study):
    break_condition(study)
    with pytest.warns(UserWarning, match="T=500 is left out"):
        traces = mdreduce.load_conditions(FILES, {"energy": "E"})
    derive = {"lifetime": {"expression": "1 / rate_1", "unit": "fs"}, "per_kelvin": "rate_1 / T"}
    laws = {"rate_1": {"arrhenius": "T", "at": 600}, "lifetime": {"linear": "T"}}
    series = mdreduce.fit_conditions(traces, **FIT, derive=derive, laws=laws)
    table = series.conditions.set_index(["parameter", "T"])
    assert list(table.loc["rate_1"].index) == [300, 400, 500, 1000]
    assert_allclose(table.estimate["rate_1"], rate(np.array([300, 400, np.nan, 1000])), rtol=0.03)
    assert_allclose(table.estimate["per_kelvin"], table.estimate["rate_1"] / [300, 400, 500, 1000])
    assert "is empty" in series.metrics["gaps"]["T=500"]
    for name, truth in (("rate_1.activation_energy", BARRIER), ("rate_1.at(T=600)", rate(600))):
        assert series[name].lower < truth < series[name].upper
    assert np.isnan(series["lifetime.slope"].estimate)
    assert "does not fit" in series.metrics["withheld"]["lifetime.slope"]
    draw_conditions(series, "figures")
    assert {"rate_1.pdf", "lifetime.png"} <= {path.name for path in Path("figures").iterdir()}


def test_conditions_in_one_likelihood(study):
    traces = mdreduce.load_conditions(FILES, {"energy": "E"})
    laws = {"lifetime": {"arrhenius": "T"}, "floor": {"linear": "T"}}
    series = mdreduce.fit_conditions(
        traces, **FIT, per_condition="rate_1", per_run=[], derive={"lifetime": "1 / rate_1"}, laws=laws
    )
    assert list(series.fits) == ["together"]
    assert series["lifetime.activation_energy"].estimate == pytest.approx(-BARRIER, rel=0.03)
    assert "per_condition" in series.metrics["withheld"]["floor.slope"]


def test_derived_intervals(study):
    traces = mdreduce.load_ensemble("at_300K/run_0.csv", {"energy": "E"}, conditions={"T": "300 K"})
    derive = {
        "lifetime": "1 / rate_1",
        "a_speed": {"expression": "length / lifetime", "unit": "m/s"},
        "start": "floor + amplitude_1",
        "thermal": {"expression": "kB * T + `1 eV`", "unit": "eV"},
        "undefined": "sqrt(-rate_1)",
        "after": "2 * undefined",
    }
    keys = FIT | {"derive": derive, "constants": {"length": "2 nm"}, "units": {"lifetime": "fs"}}
    fit = mdreduce.fit(traces, **keys)
    edges = fit["rate_1"][["estimate", "lower", "upper"]].to_numpy(float)
    assert_allclose(fit["lifetime"][["estimate", "upper", "lower"]].to_numpy(float), 1000 / edges)
    assert_allclose(fit["a_speed"][["estimate", "lower", "upper"]].to_numpy(float), 2000 * edges)
    assert fit["thermal"].estimate == fit["thermal"].upper == pytest.approx(1 + 300 * EV_PER_K)
    # The two terms are correlated, as linearised least squares shows.
    time, k = np.linspace(0, 12, 120), rate(300)
    design = np.c_[np.ones(120), np.exp(-k * time), -4 * time * np.exp(-k * time)]
    sd = np.sqrt(np.diag(covariance := np.linalg.inv(design.T @ design)))
    expected = np.sqrt(covariance[:2, :2].sum()) * fit["floor"].sd / sd[0]
    assert fit["start"].sd == pytest.approx(expected, rel=0.05)
    assert np.isnan(fit["after"].estimate) and "undefined" in fit.metrics["withheld"]["after"]
    fit.save("saved")
    assert mdreduce.load_fit("saved").parameters.equals(mdreduce.fit(traces, **keys).parameters)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("laws:", "derive: {f: {expression: rate_1, unit: eV}}\n    laws:", "derive.f.unit: cannot convert"),
        ("laws:", "derive: {f: rate_1 + floor}\n    laws:", "where it needs 1/ps"),
        ("laws:", "derive: {f: rate1}\n    laws:", "Did you mean 'rate_1'"),
        ("laws:", "derive: {f: g, g: f}\n    laws:", "use each other"),
        ("rate_1", "rate_2", "laws: the fit reports no 'rate_2'"),
        ("arrhenius: T", "power: t", "there is no condition 't'"),
        ("{T}", "300", "there are no conditions"),
        ("energy: E", "energy: F", "no column 'F'"),
    ],
)
def test_mistakes_are_refused_before_any_job(study, old, new, message):
    break_condition(study)
    Path("config.yaml").write_text(CONFIG.replace(old, new))
    with pytest.raises(InputError, match=message):
        task = planned().check()
        jobs.check(task.layout, **json.loads(task.text)["arguments"])


def test_a_new_condition_or_law_leaves_the_other_fits_alone(study):
    before = {task.path for task in planned().tasks.values()}

    def new():
        return {" ".join(key[:2]) for key, task in planned().tasks.items() if task.path not in before}

    Path("config.yaml").write_text(CONFIG.replace("arrhenius", "power"))
    assert new() == {"gather_conditions rate"}
    write_condition(study, 350)
    assert {name for name in new() if "T=350" not in name} == {"gather_conditions rate", "report"}


def test_a_list_of_ensembles_is_one_fit_unless_it_has_a_law(study):
    entry = '  e{0}: {{files: "at_{0}K/{{run}}.csv", variables: {{energy: E}}, conditions: {{T: {0} K}}}}\n'
    config = "ensembles:\n" + "".join(map(entry.format, (300, 400)))
    config += CONFIG[CONFIG.index("fits:") :].replace("decay", "[e300, e400]")
    for text, fits in ((config, ["rate/T=300", "rate/T=400"]), (config.partition("    laws")[0], ["rate"])):
        Path("config.yaml").write_text(text)
        assert list(planned().study.fits) == fits


def test_the_workflow_reports_a_failed_condition_as_a_gap(study):
    break_condition(study)
    for temperature in (400, 1000):
        shutil.rmtree(f"at_{temperature}K")
    run = run_command(study, "run", "--cores", "2")
    assert run.returncode == 1, run.stdout
    table = pd.read_csv("results/fits/rate/conditions.csv")
    assert list(table) == ["T", "parameter", "estimate", "sd", "lower", "upper", "unit"]
    assert_allclose(table.query("parameter == 'rate_1'").estimate, [rate(300), np.nan], rtol=0.03)
    assert pd.read_csv("results/fits/rate/laws.csv").estimate.isna().all()
    page = Path("results/report.html").read_text()
    assert re.search(r"500</td>\s*<td[^>]*>no result", page) and "3 or more conditions" in page
