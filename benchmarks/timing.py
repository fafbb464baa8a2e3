"""What the benchmarks share: one core, the best of several calls, and a table."""

import os
import time
from collections.abc import Callable, Mapping


def use_one_core() -> None:
    """Pin this process and its children. Call it before any thread pool starts. Linux only."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def best_seconds(function: Callable[[], object], calls: int = 20) -> float:
    """The shortest of `calls` calls, by the clock, after one that may compile."""
    function()
    durations = []
    for _ in range(calls):
        start = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start)
    return min(durations)


def print_table(title: str, seconds: Mapping[str, float]) -> None:
    """A Markdown table of times, and their ratios to the first."""
    first = next(iter(seconds.values()))
    print(f"\n| {title} | ms | ratio |\n|---|---|---|")
    for name, duration in seconds.items():
        print(f"| {name} | {1e3 * duration:.3g} | {duration / first:.3g} |", flush=True)
