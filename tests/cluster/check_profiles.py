"""Both profiles against a local run. `make test-cluster` runs this beside a one-node Slurm."""

import re
import subprocess

import pytest
from small_study import mdreduce, results, write_study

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

from mdreduce.models.relaxation import Relaxation

if Path("die").exists():
    Path("die").unlink()
    os.kill(os.getpid(), 9)


class Decay(Relaxation):
    pass
"""
OPTIONS = {
    "slurm": ["--slurm-init-seconds-before-status-checks", "2", "--slurm-no-account"],
    "generic": ["--seconds-between-status-checks", "2"],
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
    # Ten rules' jobs go in five: the batches, each ensemble, the fit and the report. One is tried twice.
    assert len(jobs) == 6, listed
    (first_try,) = [mb for state, mb in jobs if state == "FAILED"]
    assert ("COMPLETED", 2 * first_try) in jobs
