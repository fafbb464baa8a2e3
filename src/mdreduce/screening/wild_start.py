"""First rows that lie far from the rest of a run, such as a row written before a minimisation."""

from collections.abc import Iterable
from math import ceil

import numpy as np

from mdreduce.ensemble.traces import Run
from mdreduce.screening import thresholds
from mdreduce.screening.evidence import Series, digits_to_tell_apart, own_variables
from mdreduce.screening.statistics import median
from mdreduce.screening.thresholds import FEWEST_ROWS


def wild_starts(runs: list[Run]) -> dict[int, tuple[float, str, str]]:
    """For each run that starts wildly, the time of its first sound row, the variable and the reason."""
    by_name: dict[str, dict[int, Series]] = {}
    for index, run in enumerate(runs):
        for name in own_variables(run):
            series = Series.of(run, name)
            # The jump of a periodic variable is a hop to another well. A conserved energy is not fitted, and
            # its range is so narrow that the first step of a thermostat often looks wild.
            if not series.periodic and series.role != "conserved_energy" and len(series.values) > FEWEST_ROWS:
                by_name.setdefault(name, {})[index] = series
    found: dict[int, tuple[float, str, str]] = {}
    for replicas in by_name.values():
        counts = {index: rows for index, series in replicas.items() if (rows := _wild_rows(series.values))}
        jumps = {index: abs(series.values[1] - series.values[0]) for index, series in replicas.items()}
        least = min((jumps[index] for index in counts), default=np.inf)
        if not counts or _relax(replicas[index] for index in replicas if jumps[index] >= least):
            continue
        for index, rows in counts.items():
            series = replicas[index]
            wild, usual = series.values[rows - 1], median(_reference(series.values, rows))
            digits = digits_to_tell_apart(wild, usual)
            reason = (
                f"has {'a wild first row' if rows == 1 else f'{rows} wild first rows'}: {series.name} jumps "
                f"from {wild:.{digits}g} to about {series.show(usual, digits)}"
            )
            start = (float(series.time[rows]), series.name, reason)
            found[index] = max(found.get(index, start), start)
    return found


def _reference(values: np.ndarray, rows: int) -> np.ndarray:
    """What follows the first rows, up to half-way, so that a late fault does not widen it."""
    return values[rows : max(len(values) // 2, rows + FEWEST_ROWS)]


def _wild_rows(values: np.ndarray) -> int:
    """How many first rows lie far outside the range of those that follow, and end in a jump."""
    most = min(thresholds.MOST_WILD_ROWS, ceil(thresholds.WILD_SHARE * len(values)))
    steps = np.abs(np.diff(values[: max(len(values) // 2, most + FEWEST_ROWS)]))
    largest_later = np.maximum.accumulate(steps[::-1])[::-1]
    for rows in 1 + np.flatnonzero(steps[:most] > thresholds.WILD_STEP * largest_later[1 : most + 1])[::-1]:
        rest = _reference(values, rows)
        centre = median(rest)
        if np.abs(values[:rows] - centre).min() > thresholds.WILD_DISTANCE * np.abs(rest - centre).max():
            return int(rows)
    return 0


def _relax(replicas: Iterable[Series]) -> bool:
    """Whether the second step is smaller than the first and larger than the rest, as in a fast decay.

    Noise can hide that step in one run, so the replicas are averaged, each signed by its first step.
    """
    steps = np.diff([series.values[:FEWEST_ROWS] for series in replicas])
    first, second, *later = np.abs(np.mean(steps * np.sign(steps[:, :1]), axis=0))
    # A decay goes on shrinking by the same ratio, where wild rows stop at once.
    stops = second**2 / first > thresholds.WILD_STEP * max(later)
    return bool(first > second > thresholds.SECOND_STEP * max(later) and not stops)
