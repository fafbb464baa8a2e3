"""The workflow from LAMMPS logs to the report with default settings, as the runs grow in number and length.

python benchmarks/scale.py [example] [runs] [rows]
"""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from inputs import DECAY_RATE, MASS, ringdowns, write_log
from timing import MDREDUCE, Finished, at_most, print_rows, whole_process, whole_workflow

import mdreduce

COLUMNS = {"temperature": "Temp", "energy": "v_ke_wave", "velocity": "v_vslab"}
ENSEMBLE = {"files": ["{run}.log"], "variables": {name: COLUMNS[name] for name in ("energy", "velocity")}}
FIT = {"model": "oscillator", "observe": "energy", "validate": "velocity", "constants": {"mass": MASS}}


def row(job: str, finished: Finished, seconds: float = 0, gigabytes: float = 0) -> tuple:
    time_target = at_most(finished.seconds, seconds, " s") if seconds else ""
    memory_target = at_most(finished.gigabytes, gigabytes, " GB") if gigabytes else ""
    return job, finished.seconds, time_target, finished.gigabytes, memory_target, finished.cpu_seconds


def example() -> Iterator[tuple]:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        whole_process([*MDREDUCE, "init", "--example"], folder)
        yield row("The example, from cold", whole_process([*MDREDUCE, "run"], folder), 60)
        yield row("Nothing to do", min(whole_process([*MDREDUCE, "run"], folder) for _ in range(2)), 2)
        inspect = [*MDREDUCE, "inspect", min(folder.glob("example/runs/*/log.*"))]
        yield row("mdreduce inspect", min(whole_process(inspect) for _ in range(3)), 1)


def files_to_report(runs: int, rows: int) -> Finished:
    with tempfile.TemporaryDirectory() as name:
        folder, (time, variables) = Path(name), ringdowns(runs, rows)
        for run in range(runs):
            write_log(folder / f"run_{run}.log", time, {COLUMNS[key]: variables[key][run] for key in COLUMNS})
        finished = whole_workflow(folder, ENSEMBLE, FIT)
        fit = mdreduce.load_fit(folder / "results/fits/fit")
    rate = fit["decay_rate"]
    assert not fit.metrics["problems"], fit.metrics["problems"]
    assert abs(rate["estimate"] - DECAY_RATE) < 3 * rate["sd"] + 0.05 * DECAY_RATE, rate
    return finished


def tenfold(sizes: list[tuple[int, int]], seconds: float, gigabytes: float = 0) -> Iterator[tuple]:
    """Two sizes, as (runs, rows). The targets are the larger one's."""
    small_name, large_name = (f"{runs:,} × {rows:,} rows" for runs, rows in sizes)
    yield row(small_name, small := files_to_report(*sizes[0]))
    yield row(large_name, large := files_to_report(*sizes[1]), seconds, gigabytes)
    slower, larger = large.seconds / small.seconds, large.gigabytes / small.gigabytes
    yield "Their ratio", slower, at_most(slower, 10, "×"), larger, at_most(larger, 10, "×"), ""


def main() -> None:
    parts = {
        "example": example(),
        "runs": tenfold([(100, 2000), (1000, 2000)], seconds=300, gigabytes=2),
        "rows": tenfold([(1, 100_000), (1, 1_000_000)], seconds=60),
    }
    rows = (row for name in sys.argv[1:] or parts for row in parts[name])
    print_rows(["Files to report", "s", "target", "largest process, GB", "target", "CPU s"], rows)


if __name__ == "__main__":
    main()
