"""What the benchmarks share: cores, clocks and tables. Linux only."""

import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import yaml

import mdreduce

CORES = len(os.sched_getaffinity(0))
MDREDUCE = [sys.executable, "-m", "mdreduce"]

# Every process compiles afresh, and finds its bytecode as after an installation.
for _name in ("JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE"):
    os.environ.pop(_name, None)


class Finished(NamedTuple):
    seconds: float
    cpu_seconds: float
    gigabytes: float
    """The peak of the largest process."""
    output: str


def use_one_core() -> None:
    """Pin this process and its children. Call it before any thread pool starts."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def on_each_core(function: Callable[[int], Any]) -> list[Any]:
    """`function(number)` in a fresh process for each core, all at once."""
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(CORES, context, os.putenv, ("PJRT_NPROC", "1")) as pool:
        return list(pool.map(function, range(CORES)))


def best_seconds(function: Callable[[], object], calls: int = 20) -> float:
    """The shortest of `calls` calls, by the clock, after one that may compile."""
    function()
    durations = []
    for _ in range(calls):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def whole_process(command: Sequence[str | Path], folder: Path | None = None) -> Finished:
    """Time a command and its children, from start to exit."""
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, cwd=folder, stdout=output, stderr=errors)
        _, process.returncode, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{errors.read()[-3000:]}")
        return Finished(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024e-9, output.read())


def whole_workflow(folder: Path, ensemble: dict, fit: dict | None = None) -> Finished:
    """From the files in the folder to the report. The fit lands in results/fits/fit."""
    config = {"ensembles": {"runs": ensemble}, "fits": {"fit": {"ensemble": "runs", **fit}} if fit else {}}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return whole_process([*MDREDUCE, "run"], folder)


def whole_script(folder: Path, ensemble: dict, fit: dict) -> Finished:
    """The same fit through the Python API, saved in the same place."""
    script = Path(__file__).with_name("user_script.py").absolute()
    return whole_process([sys.executable, script, json.dumps(ensemble), json.dumps(fit)], folder)


def whole_fit(table: Path, **keys: Any) -> "tuple[float, mdreduce.Fit]":
    """Seconds for a script that fits the table's column `value`; and that fit."""
    ensemble = {"files": [table.name], "variables": {keys["observe"]: "value"}}
    seconds = whole_script(table.parent, ensemble, keys).seconds
    return seconds, mdreduce.load_fit(table.parent / "results/fits/fit")


def at_least(ratio: float, target: float) -> str:
    return f"{target:g}×, {'met' if ratio >= target else 'MISSED'}"


def at_most(value: float, limit: float, unit: str) -> str:
    return f"{limit:g}{unit}, {'met' if value <= limit else 'MISSED'}"


def print_rows(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    """A Markdown table, each row as soon as it is measured."""
    print(f"\n| {' | '.join(headings)} |\n{'|---' * len(headings)}|", flush=True)
    for row in rows:
        cells = (
            f"{cell:{',.0f' if cell > 999 else '.3g'}}" if isinstance(cell, float) else str(cell)
            for cell in row
        )
        print(f"| {' | '.join(cells)} |", flush=True)


def print_table(title: str, seconds: Mapping[str, float], target: float | None = None) -> None:
    """Times, and their ratios to the first."""
    first = next(iter(seconds.values()))
    rows = [
        (name, 1e3 * taken, taken / first, at_least(taken / first, target) if target and number else "")
        for number, (name, taken) in enumerate(seconds.items())
    ]
    print_rows([title, "ms", "ratio", "target"], rows)
