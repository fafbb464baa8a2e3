"""Every model, likelihood, error model and method, from files, on a small and a large input.

    python benchmarks/every_fit.py [--only script|workflow] [WORD ...]

Words choose among the fits. A user's script ends with the saved fit, and `mdreduce run` with the report. Both
start cold. The runs of the large input are of unequal lengths.
"""

import argparse
import tempfile
from collections.abc import Iterator
from pathlib import Path
from shutil import copy

import numpy as np
from inputs import KT, MASS, OMEGA, damped, linear_motion, ringdowns, write_table
from timing import print_rows, whole_script, whole_workflow

import mdreduce

SIZES = (2, 500), (16, 5000)
WAYS = {"script": whole_script, "workflow": whole_workflow}
GAP = 0.1
BAR = {"constants": {"mass": MASS, "kT": KT}}
# Each fit's input and keys. Its name starts with the model's.
FITS = {
    "oscillator, thermal": ("bar", BAR),
    "oscillator, thermal, nuts": ("bar", {**BAR, "method": "nuts"}),
    "oscillator, amplitude damping": ("bar", {**BAR, "options": {"amplitude_damping": "current"}}),
    "oscillator, cubic, gaussian": ("bar", {"options": {"cubic_stiffness": True}, "errors": "gaussian"}),
    "oscillator, matern52 + sho": ("bar", {"errors": "gp", "kernel": ["matern52", "sho"]}),
    "oscillator, filter": ("mode", {"likelihood": "filter"}),
    "thermal_oscillator": ("bar", {"constants": {**BAR["constants"], "heat_capacity": 500}}),
    "chain, copula, shared": ("bar", {"options": {"length": 38}, "errors": "copula", "pooling": "shared"}),
    "relaxation, gp, mle": ("decay", {"method": "mle"}),
    "relaxation, student_t, nuts": ("decay", {"errors": "student_t", "method": "nuts"}),
    "duffing.py:Duffing, gp": ("swing", {}),
    "markov": ("liquid", {}),
    "gle": ("liquid", {}),
    "langevin, transition": ("trap", {}),
    "langevin, filter": ("track", {}),
    "langevin, euler, student_t": ("liquid", {"likelihood": "euler", "errors": "student_t"}),
    "neural_sde": ("trap", {}),
    "neural_metriplectic": ("trap and bath", {}),
}
# What even the small input pins down. This catches a wrong optimum; intervals.py judges error bars.
TRUTHS = {"bar": {"omega": OMEGA}, "mode": {"omega": 1}, "track": {"force_1": -1}, "trap": {"force_1": -1}}


def simulate(kind: str, runs: int, rows: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """The times, and each variable to fit as (runs, rows)."""
    time = GAP * np.arange(rows)
    v, x = linear_motion(damped(1, 0.1), runs, rows, GAP, kick=3)
    errors = 0.02 * linear_motion([[-5]], runs, rows, GAP)[0]
    if kind == "bar":
        time, variables = ringdowns(runs, rows)
        return time, {"energy": variables["energy"]}
    if kind == "swing":
        time *= 40 / time[-1]
    return time, {
        "mode": {"velocity": v},
        "track": {"position": x},
        "trap": {"position": x, "velocity": v},
        "trap and bath": {"position": x, "velocity": v, "heat": 100 - (x**2 + v**2) / 2},
        "liquid": {"velocity": linear_motion([[0, 2], [-2, -3]], runs, rows, GAP)[0]},
        "decay": {"energy": np.exp(-5 * time / time[-1]) + errors},
        "swing": {"position": np.exp(-0.05 * time) * np.cos(1.2 * time - 2 * np.expm1(-0.1 * time)) + errors},
    }[kind]


def write_study(folder: Path, name: str, runs: int, rows: int) -> tuple[dict, dict]:
    """The keys of the ensemble that is now in the folder, and of its fit."""
    kind, keys = FITS[name]
    time, variables = simulate(kind, runs, rows)
    for run in range(runs):
        kept = slice(rows - rows // 200 * run)
        columns = {variable: values[run, kept] for variable, values in variables.items()}
        write_table(folder / f"run_{run}.csv", time=time[kept], **columns)
    copy(Path(__file__).with_name("duffing.py"), folder)
    ensemble = {"files": ["{run}.csv"], "variables": {variable: variable for variable in variables}}
    return ensemble, {"model": name.split(",")[0], "observe": list(variables), **keys}


def fault_in(fit: mdreduce.Fit, kind: str) -> str:
    if fit.metrics["problems"]:
        return " (no result)"
    found = fit.parameters.set_index("parameter")["estimate"]
    wrong = [
        name for name, truth in TRUTHS.get(kind, {}).items() if abs(found.get(name, truth) / truth - 1) > 0.2
    ]
    return f" (wrong {', '.join(wrong)})" * bool(wrong)


def timings(name: str, ways: list[str]) -> Iterator[str]:
    for way in ways:
        for size in SIZES:
            with tempfile.TemporaryDirectory() as place:
                folder = Path(place)
                seconds = WAYS[way](folder, *write_study(folder, name, *size)).seconds
                fault = fault_in(mdreduce.load_fit(folder / "results/fits/fit"), FITS[name][0])
            yield f"{seconds:.1f}{fault}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("words", nargs="*", default=[""])
    parser.add_argument("--only", choices=WAYS)
    options = parser.parse_args()
    ways = [options.only] if options.only else list(WAYS)
    chosen = [name for name in FITS if any(word in name for word in options.words)]
    headings = [f"{way}, {runs} × {rows:,} rows, s" for way in ways for runs, rows in SIZES]
    print_rows(["Fit", *headings], ([name, *timings(name, ways)] for name in chosen))


if __name__ == "__main__":
    main()
