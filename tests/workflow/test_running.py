"""The whole workflow, run as a user runs it, on one small study that the tests share."""

import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import zipfile

import pytest
import xarray as xr
from small_study import CHECKOUT, CONFIG, RATE, mdreduce, results, write_run, write_study

from mdreduce.core.results import FILES, load_fit

FIRST = "results/fits/first"


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = write_study(tmp_path_factory.mktemp("a study"))
    (folder / "runs/run_5").mkdir()
    (folder / "runs/run_5/energy.csv").touch()
    run = mdreduce(folder, "run", "--cores", "2")
    assert run.returncode == 0, run.stdout
    return folder


@pytest.fixture
def study(finished, tmp_path):
    """A copy to change. Its files keep their dates, so it is up to date."""
    return shutil.copytree(finished, tmp_path / "copy")


def planned(folder, *options):
    run = mdreduce(folder, "run", "-n", *options)
    assert run.returncode == 0, run.stdout
    return set(re.findall(r"^(\w+) +\d+$", run.stdout, re.MULTILINE)) - {"all", "total"}


def test_the_results_hold_the_answer_and_where_it_came_from(finished):
    expected = {
        "report.html",
        "decay/traces.nc",
        "decay/screening.csv",
        *(f"fits/first/{name}" for name in FILES),
    }
    assert expected <= set(results(finished))
    fit = load_fit(finished / FIRST)
    assert fit["rate_1"].estimate == pytest.approx(RATE, rel=0.03)
    assert fit.description["runs"] == ["run_1", "run_2", "run_3", "run_4"]
    assert "run_5,drop" in (finished / "results/decay/screening.csv").read_text()
    traces = xr.load_dataset(finished / "results/decay/traces.nc")
    assert json.loads(traces.attrs["config"])["files"] == ["runs/{run}/energy.csv"]


def test_a_second_call_does_nothing_even_from_the_checkout(study):
    command = [sys.executable, "-m", "snakemake", "--cores", "1", "-d", study]
    run = subprocess.run(command, cwd=CHECKOUT, capture_output=True, text=True, check=True)
    assert "Nothing to be done" in run.stderr


def test_a_style_runs_no_fit_and_new_data_run_everything(study):
    (study / "other.yaml").write_text(CONFIG + "style: ggplot\n")
    assert planned(study, "--configfile", "other.yaml") == {"draw_screening", "draw_fit", "report"}
    write_run(study / "runs/run_5/energy.csv", 5)
    assert planned(study) == {"read", "screen", "draw_screening", "fit", "draw_fit", "report"}


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("fits", "fit", "config.yaml: unknown key 'fit'. Did you mean 'fits'?"),
        ("energy: E", "energy: Ex", "no column 'Ex'"),
        ("errors: gaussian", "constants: {flor: 1}", "Did you mean 'floor'?"),
        ("fits:", "style: gplot\nfits:", "Did you mean 'ggplot'?"),
    ],
)
def test_a_bad_config_gets_one_message_and_costs_no_result(study, right, wrong, message):
    before = results(study)
    (study / "config.yaml").write_text(CONFIG.replace(right, wrong))
    run = mdreduce(study, "run")
    (said,) = [line for line in run.stdout.splitlines() if not line.startswith("Using")]
    assert message in said
    assert run.returncode == 1
    assert results(study) == before


def test_failed_fits_cost_neither_the_others_nor_the_report(study, finished):
    # The second fit has results from before it was broken, and the third dies as one out of memory does.
    shutil.copytree(study / FIRST, study / "results/fits/my second")
    (study / "broken.py").write_text("raise RuntimeError('no such physics')")
    (study / "killed.py").write_text("import os; os.kill(os.getpid(), 9)")
    more = '  {}: {{ensemble: decay, model: "{}.py:Model", observe: energy}}\n'
    (study / "config.yaml").write_text(
        CONFIG + more.format("my second", "broken") + more.format("third", "killed")
    )
    fitted_at = (study / FIRST / "fit.nc").stat().st_mtime_ns

    run = mdreduce(study, "run", "--cores", "2")
    assert run.returncode == 1
    assert "Traceback" not in run.stdout
    page = (study / "results/report.html").read_text()
    assert all(text in page for text in ("rate_1", "no such physics", "its job was stopped"))
    assert not [name for name in results(study) if "my second" in name]
    assert (study / FIRST / "fit.nc").stat().st_mtime_ns == fitted_at
    assert planned(study) == {"fit", "draw_fit", "report"}

    (study / "config.yaml").write_text(CONFIG)
    assert mdreduce(study, "run").returncode == 0
    assert results(study) == results(finished)


def test_a_full_disk_and_a_kill_later_one_core_gives_the_same_bytes(study, finished):
    shutil.rmtree(study / "results")
    command = [sys.executable, "-m", "mdreduce", "run", "--cores", "1"]
    full = subprocess.run(["bash", "-c", 'ulimit -f 6; "$@"', "-", *command], cwd=study, capture_output=True)
    assert full.returncode == 1

    with subprocess.Popen(
        command, cwd=study, stderr=subprocess.PIPE, text=True, start_new_session=True
    ) as run:
        try:
            # The job has written its files, and Snakemake has yet to mark them as complete.
            assert any("runs are kept whole" in line for line in run.stderr)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(run.pid, signal.SIGKILL)

    again = mdreduce(study, "run", "--cores", "1")
    assert again.returncode == 0, again.stdout
    assert results(study) == results(finished)


def test_snakemake_lints_it_and_reports_on_it(study):
    assert mdreduce(study, "run", "--lint").returncode == 0
    run = mdreduce(study, "run", "--report", "provenance.html")
    assert run.returncode == 0, run.stdout
    assert "parameters.csv" in (study / "provenance.html").read_text()


def test_a_wheel_carries_the_workflow_and_the_example(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "--target", "wheel", "--directory", tmp_path]
    subprocess.run(build, cwd=CHECKOUT, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    installed = {"env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert mdreduce(tmp_path, "init", "--example", **installed).returncode == 0
    run = mdreduce(tmp_path, "run", "-n", **installed)
    assert run.returncode == 0, run.stdout
    assert f"{tmp_path}/site/mdreduce/bundled/profiles/default" in run.stdout
    assert "Fitting ringdown" in run.stdout
