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
from dataclasses import replace

import pytest
import xarray as xr
from small_study import CHECKOUT, CONFIG, RATE, mdreduce, results, write_run, write_study

from mdreduce.core.results import FILES, load_fit
from mdreduce.workflow.locks import acquire_lock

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


def test_new_dates_run_no_fit(study):
    for path in (*study.glob("runs/*/*"), *study.glob("results/decay/*.*")):
        path.touch()
    assert not planned(study)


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
        ("errors: gaussian", "draws: 1e9", "fits.first.draws: the limit is 100,000"),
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


def test_when_the_only_ensemble_fails_the_report_says_so_and_no_number_stays(study):
    (study / FIRST / "figures/notes.txt").write_text("mine")
    (study / "config.yaml").write_text(CONFIG.replace("    files", "    screen: {drop: absent}\n    files"))
    run = mdreduce(study, "run")
    assert run.returncode == 1
    assert set(results(study)) == {"report.html", "figures/captions.json", "fits/first/figures/notes.txt"}
    assert "absent" in (study / "results/report.html").read_text()


def test_when_reading_fails_nothing_that_came_from_the_old_data_stays(study):
    write_run(study / "runs/run_5/energy.csv", 5)
    # A folder where the batch is to be written.
    (study / "results/.batches/decay/.mdreduce-partial-0.nc").mkdir()
    run = mdreduce(study, "run")
    assert "Failed: ensemble decay" in run.stdout
    assert set(results(study)) == {"report.html", "figures/captions.json"}


def test_a_second_call_is_refused_while_one_is_at_work(study, monkeypatch):
    monkeypatch.chdir(study)
    assert acquire_lock("workflow results", wait=False)
    run = mdreduce(study, "run", "--forceall")
    assert run.returncode == 1
    assert "another call is writing to results" in run.stdout


def test_a_renamed_fit_is_set_aside_and_comes_back_without_running(study, finished):
    (study / FIRST / "notes.txt").write_text("mine")
    (study / FIRST / "figures/mine.png").write_text("mine")
    shutil.copytree(study / FIRST, study / "results/fits/backup")
    before = results(study)
    (study / "config.yaml").write_text(CONFIG.replace("first", "second"))
    assert planned(study) == {"fit", "draw_fit", "report"}
    assert results(study) == before
    assert mdreduce(study, "run").returncode == 0
    assert {name for name in results(study) if "first" in name} == {
        "fits/first/notes.txt",
        "fits/first/figures/mine.png",
    }
    assert (study / "results/fits/backup/parameters.csv").exists()
    assert load_fit(study / "results/.outdated/fits/first")["rate_1"].estimate == pytest.approx(
        RATE, rel=0.03
    )

    (study / "config.yaml").write_text(CONFIG)
    assert planned(study) == {"report"}
    assert mdreduce(study, "run").returncode == 0
    assert results(study) == before


def test_forcing_or_deleting_every_output_keeps_the_user_s_files(study):
    mine = [
        study / "results" / folder / "mine.png"
        for folder in ("decay/figures", "fits/first/figures", "figures")
    ]
    for path in mine:
        path.write_text("mine")
    before = results(study)
    (study / FIRST / "figures/runs.pdf").unlink()
    assert planned(study) == {"draw_fit", "report"}
    shutil.rmtree(study / ".snakemake")
    assert mdreduce(study, "run", "--forceall").returncode == 0
    assert results(study) == before
    assert mdreduce(study, "run", "--delete-all-output").returncode == 0
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert not (study / FIRST / "fit.nc").exists()


@pytest.mark.parametrize("options", [[], ["--delete-all-output"]])
def test_an_edited_result_stops_the_workflow_before_any_job(study, options):
    with (study / FIRST / "parameters.csv").open("a") as file:
        file.write("my note\n")
    before = results(study)
    run = mdreduce(study, "run", *options)
    assert run.returncode == 1
    assert f"{FIRST}/parameters.csv would be replaced" in run.stdout
    assert results(study) == before


def test_a_fit_saved_over_the_workflow_s_own_is_made_again(study):
    fit = load_fit(study / FIRST)
    replace(fit, parameters=fit.parameters.assign(estimate=0.0)).save(study / FIRST)
    assert planned(study) == {"fit", "draw_fit", "report"}


def test_odd_names_another_folder_and_a_model_with_helpers(tmp_path):
    names = ["NA", "null", "nan", "None", "007", "1e3"]
    for seed, name in enumerate(names):
        write_run(tmp_path / "results/007" / name / "energy.csv", seed)
    (tmp_path / "results/comparison.csv").write_text("mine")
    (tmp_path / "config.yaml").write_text(
        "ensembles: {007: {files: 'results/007/{run}/energy.csv', variables: {energy: E},\n"
        "  screen: {drop: NA}}}\n"
        "fits: {null: {ensemble: 007, model: 'mine.py:Mine', observe: energy, holdout: 1e3}}"
    )
    (tmp_path / "lab").mkdir()
    code = {
        "mine.py": "from helper import Mine",
        "helper.py": "from lab.base import Base\nopen('table.txt').close()\nclass Mine(Base): pass",
        "lab/base.py": "from mdreduce.models.builtin.relaxation import Relaxation as Base",
        "table.txt": "1",
    }
    for name, text in code.items():
        (tmp_path / name).write_text(text)
    elsewhere = ["--config", "results=my out/put"]
    before = results(tmp_path)
    run = mdreduce(tmp_path, "run", *elsewhere)
    assert run.returncode == 0, run.stdout
    assert results(tmp_path) == before
    about = load_fit(tmp_path / "my out/put/fits/null").description
    assert (set(about["runs"]), about["holdout"]) == ({"null", "nan", "None", "007"}, ["1e3"])
    assert "\nNA,drop," in (tmp_path / "my out/put/007/screening.csv").read_text()

    assert not planned(tmp_path, *elsewhere)
    for name in ("lab/base.py", "table.txt"):
        (tmp_path / name).write_text(code[name] + "\n")
        assert planned(tmp_path, *elsewhere) == {"fit", "draw_fit", "report"}
        (tmp_path / name).write_text(code[name])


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
    assert all(
        name in (study / "provenance.html").read_text() for name in ("parameters.csv", "residuals.png")
    )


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
