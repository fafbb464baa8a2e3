"""Build and call ringdown.stan with the CmdStan that $CMDSTAN points to, such as conda-forge's:

micromamba create -n stan -c conda-forge cmdstan
micromamba run -n stan make benchmark
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

SOURCE = Path(__file__).with_name("ringdown.stan").absolute()
CACHE = SOURCE.parent / ".venv" / "stan"
OPTIONS = [
    "STAN_CPP_OPTIMS=true",
    "STAN_NO_RANGE_CHECKS=true",
    "STANCFLAGS=--O1",
    "CXXFLAGS_OPTIM=-march=native",
]


def is_installed() -> bool:
    if "CMDSTAN" not in os.environ:
        print("Stan is left out, since CMDSTAN is not set.", file=sys.stderr)
    return "CMDSTAN" in os.environ


def build() -> Path:
    CACHE.mkdir(parents=True, exist_ok=True)
    program = Path(shutil.copy2(SOURCE, CACHE)).with_suffix("")
    # conda's compiler flags would take Stan from -O3 back to -O2.
    environment = {name: value for name, value in os.environ.items() if name not in ("CXXFLAGS", "CPPFLAGS")}
    command = ["make", "-s", "-C", os.environ["CMDSTAN"], *OPTIONS, str(program)]
    subprocess.run(command, check=True, env=environment, stdout=sys.stderr)
    return program


def write_data(folder: Path, time: np.ndarray, energy: np.ndarray) -> None:
    data = {"R": len(energy), "N": len(time), "t": time.tolist(), "y": energy.tolist()}
    (folder / "data.json").write_text(json.dumps(data))


def call(program: Path, folder: Path, *arguments: str) -> tuple[np.ndarray, str]:
    """The rows of Stan's output, and its whole text."""
    output = folder / f"output_{os.getpid()}.csv"
    files = ["data", f"file={folder / 'data.json'}", "output", f"file={output}", "sig_figs=17"]
    subprocess.run([program, *arguments, *files], check=True, capture_output=True)
    text = output.read_text()
    return np.loadtxt([line for line in text.splitlines() if line[0] != "#"][1:], delimiter=","), text
