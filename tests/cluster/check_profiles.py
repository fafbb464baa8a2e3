"""Both profiles against a local run. `make test-cluster` runs this beside a one-node Slurm."""

import re
import subprocess

import pytest
from small_study import CONFIG, mdreduce, results, write_study

from mdreduce.workflow.plan import RUNS_PER_BATCH

# One ensemble has enough runs for two batches. The model dies once, as one out of memory does.
STUDY = """\
ensembles:
  decay: {files: "runs/{run}/energy.csv", variables: {energy: E}, screen: {drop: ["run_??", "run_???"]}}
  T=300 K: {files: "runs/run_1/energy.csv", variables: {energy: E}}
fits:
  my fit: {ensemble: decay, model: "flaky.py:Decay", observe: energy, errors: gaussian}
"""
MODEL = """\
import os
from pathlib import Path

from mdreduce.models.builtin.relaxation import Relaxation

if Path("die").exists():
    Path("die").unlink()
    os.kill(os.getpid(), 9)


class Decay(Relaxation):
    pass
"""
OPTIONS = {
    "slurm": ["--slurm-init-seconds-before-status-checks", "2"],
    "generic": ["--seconds-between-status-checks", "2", "--default-resources", "disk_mb=100"],
}


def new_study(folder):
    (write_study(folder, STUDY, runs=RUNS_PER_BATCH + 1) / "flaky.py").write_text(MODEL)
    return folder


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    folder = new_study(tmp_path_factory.mktemp("local"))
    run = mdreduce(folder, "run", "--cores", "1")
    assert run.returncode == 0, run.stdout
    return results(folder)


@pytest.mark.parametrize("profile", OPTIONS)
def test_a_cluster_gives_the_local_results_after_a_retry(local, tmp_path, profile):
    (new_study(tmp_path) / "die").touch()
    run = mdreduce(tmp_path, "run", "--profile", profile, *OPTIONS[profile], timeout=600)
    assert run.returncode == 0, run.stdout
    assert results(tmp_path) == local

    queue = ["squeue", "--states=all", "--sort=i", "--noheader", "--format=%Z %T %m"]
    listed = subprocess.run(queue, capture_output=True, text=True, check=True).stdout
    jobs = [(state, int(mb)) for state, mb in re.findall(rf"{re.escape(str(tmp_path))} (\w+) (\d+)M", listed)]
    # Ten jobs go in six: the batches, each ensemble, the fit, its figures and the report. One is retried.
    assert len(jobs) == 7, listed
    (first_try,) = [mb for state, mb in jobs if state == "FAILED"]
    assert ("COMPLETED", 2 * first_try) in jobs


def test_the_manual_s_gpu_command_works_beside_a_fit_on_the_cpu_and_one_that_fails(tmp_path):
    more = "  fast: {ensemble: decay, model: relaxation, observe: energy, errors: gaussian, gpu: true}\n"
    more += '  null: {ensemble: decay, model: "broken.py:Model", observe: energy}\n'
    (write_study(tmp_path, CONFIG + more) / "broken.py").write_text("raise RuntimeError('no such physics')")
    options = ["--default-resources", "slurm_partition=debug", "--retries", "0", *OPTIONS["slurm"]]
    options += ["--set-resources", "fit:slurm_partition=gpu", "fit:gpu_model=a100"]
    run = mdreduce(tmp_path, "run", "--profile", "slurm", *options, timeout=600)
    assert re.findall(r"^Failed: (.*?):", run.stdout, re.MULTILINE) == ["fit null"], run.stdout
    assert {"fits/first/figures/runs.png", "fits/fast/figures/runs.png"} <= set(results(tmp_path)), run.stdout
    assert "no such physics" in (tmp_path / "results/report.html").read_text()

    queue = ["squeue", "--states=all", "--noheader", "--Format=WorkDir:300,Partition,tres-per-job:40"]
    listed = subprocess.run(queue, capture_output=True, text=True, check=True).stdout
    assert len(re.findall(rf"{re.escape(str(tmp_path))} +gpu +\S*a100:1", listed)) == 1, listed
