"""A study small enough to run many times, and ways to run it as a user does."""

import hashlib
import subprocess
import sys
from pathlib import Path

import numpy as np

CHECKOUT = Path(__file__).resolve().parents[1]
RATE = 0.5
CONFIG = """\
ensembles:
  decay:
    files: "runs/{run}/energy.csv"
    variables: {energy: E}
fits:
  first: {ensemble: decay, model: relaxation, observe: energy, errors: gaussian}
"""


def write_run(path, seed, rows=120):
    time = np.linspace(0, 12, rows)
    energy = 1 + 4 * np.exp(-RATE * time) + np.random.default_rng(seed).normal(0, 0.05, rows)
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, np.c_[time, energy], "%.6f", ",", header="time (ps),E (eV)", comments="")


def write_study(folder, config=CONFIG, runs=4):
    for index in range(1, runs + 1):
        write_run(folder / "runs" / f"run_{index}" / "energy.csv", index)
    (folder / "config.yaml").write_text(config)
    return folder


def mdreduce(folder, *arguments, **options):
    """The finished process, with stdout and stderr together in `stdout`."""
    command = [sys.executable, "-m", "mdreduce", *arguments]
    return subprocess.run(
        command, cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, **options
    )


def results(folder):
    """The digest of each file that a user sees under results/."""
    files = {path.relative_to(folder / "results"): path for path in (folder / "results").rglob("*")}
    return {
        str(name): hashlib.sha256(path.read_bytes()).hexdigest()
        for name, path in files.items()
        if path.is_file() and not any(part.startswith(".") and "partial" not in part for part in name.parts)
    }
