"""Every reader, model, likelihood, error model and method, on a small and a large input.

    python benchmarks/breadth.py [--limit SECONDS] [WORD ...]

Words choose among the fits and "readers". Each fit runs on one core, beside others, and its CPU time includes
compilation. The runs of the large input are of unequal lengths.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import process_time

import numpy as np
import xarray as xr
from inputs import KT, MASS, damped, linear_motion, ringdowns
from timing import CORES, best_seconds, print_rows

import mdreduce

READ_ROWS = 1000, 50_000
SIZES = (2, 500), (16, 5000)
CONSTANTS = {"mass": MASS, "kT": KT}
# What is fitted, for each kind of input.
OBSERVED = {
    "bar": ["energy"],
    "decay": ["energy"],
    "liquid": ["velocity"],
    "mode": ["velocity"],
    "trap": ["position", "velocity"],
    "trap and bath": ["position", "velocity", "heat"],
}
# Each fit's input and keys. Its name starts with the model's. The slowest come first, to keep the cores busy.
FITS = {
    "neural_metriplectic": ("trap and bath", {}),
    "neural_sde": ("trap", {}),
    "thermal_oscillator": ("bar", {"constants": {**CONSTANTS, "heat_capacity": 500}}),
    "oscillator, thermal": ("bar", {"constants": CONSTANTS}),
    "oscillator, cubic, gaussian": ("bar", {"options": {"cubic_stiffness": True}, "errors": "gaussian"}),
    "oscillator, filter": ("mode", {"likelihood": "filter"}),
    "chain, copula, shared": ("bar", {"options": {"length": 38}, "errors": "copula", "pooling": "shared"}),
    "relaxation, gp, mle": ("decay", {"method": "mle"}),
    "relaxation, student_t, nuts": ("decay", {"errors": "student_t", "method": "nuts"}),
    "gle": ("liquid", {}),
    "markov": ("liquid", {}),
    "langevin, transition": ("trap", {}),
    "langevin, euler": ("liquid", {"likelihood": "euler"}),
}


def simulate(kind: str, runs: int, rows: int) -> xr.Dataset:
    time = 0.1 * np.arange(rows)
    if kind == "bar":
        time, variables = ringdowns(runs, rows)
    elif kind in ("mode", "trap", "trap and bath"):
        v, x = linear_motion(damped(1, 0.1), runs, rows, 0.1, kick=3)
        variables = {"position": x, "velocity": v, "heat": 100 - (x**2 + v**2) / 2}
    elif kind == "liquid":
        variables = {"velocity": linear_motion([[0, 2], [-2, -3]], runs, rows, 0.1)[0]}
    else:
        variables = {
            "energy": np.exp(-5 * time / time[-1]) + 0.02 * linear_motion([[-5]], runs, rows, 0.1)[0]
        }
    present = np.arange(rows) < rows - rows // 200 * np.arange(runs)[:, None]
    return xr.Dataset(
        {name: (("run", "time"), np.where(present, values, np.nan)) for name, values in variables.items()},
        {"run": [f"run_{run}" for run in range(runs)], "time": time},
    )


def time_fit(name: str) -> None:
    """Print the seconds at each size, marked if the fit is no result."""
    fit, (kind, keys) = mdreduce.fit, FITS[name]
    for size in SIZES:
        traces, began = simulate(kind, *size), process_time()
        problems = fit(traces, model=name.split(",")[0], observe=OBSERVED[kind], **keys).metrics["problems"]
        print(f"{process_time() - began:.1f}{' (no result)' * bool(problems)}", flush=True)


def fit_row(limit: float, name: str) -> list[str]:
    command = [sys.executable, "-c", f"import breadth; breadth.time_fit({name!r})"]
    environment = os.environ | {"PJRT_NPROC": "1", "OPENBLAS_NUM_THREADS": "1"}
    try:
        done = subprocess.run(
            command, cwd=Path(__file__).parent, env=environment, capture_output=True, timeout=limit
        )
        output, rest = done.stdout, "FAILED: " + done.stderr.decode().strip().rpartition("\n")[2]
    except subprocess.TimeoutExpired as stopped:
        output, rest = stopped.stdout or b"", f"stopped at {limit:g} s in all"
    return [name, *[*output.decode().splitlines(), rest, ""][: len(SIZES)]]


def engine_files(rows: int) -> dict[str, bytes]:
    """The tests' file of each format, with this many rows."""
    source, found = (Path(__file__).parents[1] / "tests/readers/engine_files.py").read_text(), {}
    exec(source.replace("ROWS = 6", f"ROWS = {rows}"), found)
    netcdf = xr.Dataset({"energy": ("time", found["KINETIC"])}, {"time": found["TIME"]}).to_netcdf(
        engine="scipy"
    )
    return {name: sample.content for name, sample in found["SAMPLES"].items()} | {"netcdf": bytes(netcdf)}


def reader_rows() -> Iterator[list]:
    files = {rows: engine_files(rows) for rows in READ_ROWS}
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "output")
        for name in files[READ_ROWS[0]]:
            seconds = []
            for rows in READ_ROWS:
                size = path.write_bytes(files[rows][name])
                assert mdreduce.read(path).sizes["time"] == rows, name
                seconds.append(best_seconds(partial(mdreduce.read, path), calls=1))
            yield [name, *(1e3 * taken for taken in seconds), size / 1e6 / seconds[-1]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--limit", type=float, default=90, help="seconds for both sizes of one fit")
    options = parser.parse_args()
    chosen = [name for name in ("readers", *FITS) if any(word in name for word in options.words)]
    if "readers" in chosen:
        print_rows(["Reader", *(f"{rows:,} rows, ms" for rows in READ_ROWS), "MB/s"], reader_rows())
    with ThreadPoolExecutor(CORES) as pool:
        rows = pool.map(partial(fit_row, options.limit), [name for name in chosen if name in FITS])
        print_rows(["Fit", *("{} × {:,} rows, CPU s".format(*size) for size in SIZES)], rows)


if __name__ == "__main__":
    main()
