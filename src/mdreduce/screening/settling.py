"""Runs that respond as their replicas do, and then settle about another level: something gave way for good.

Only an ensemble with a common response, such as a ring-down or a relaxation, is judged. In equilibrium, a run
that stays at another level has hopped to another well, which may be the very thing under study.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise
from math import ceil

import numpy as np

from mdreduce.screening import thresholds
from mdreduce.screening.evidence import Evidence, Fault, Found, Series, digits_to_tell_apart, having
from mdreduce.screening.statistics import median, stands_out

# The common response is looked for in this many runs.
RUNS_FOR_RESPONSE = 30


def settles_elsewhere(runs: dict[int, Evidence]) -> Found:
    names = dict.fromkeys(series.name for evidence in runs.values() for series in evidence.series)
    variables = [found for name in names if (found := _long_enough(runs, name))]
    faults: list[tuple[int, Fault]] = []
    for share in thresholds.SETTLED_SHARES:
        for replicas in variables:
            if not any(series.role or series.periodic for series in replicas.values()):
                faults += _other_centre(replicas, share)
        faults += _stored_energy(runs, share)
    if faults and any(map(_respond_together, variables)):
        yield from faults


def _long_enough(runs: dict[int, Evidence], name: str) -> dict[int, Series]:
    return having(runs, lambda evidence: evidence.named(name), thresholds.ROWS_TO_COMPARE)


def _respond_together(replicas: dict[int, Series]) -> bool:
    """Whether one run's history is usually correlated with the next one's."""
    correlations = [
        np.corrcoef(one.values, np.interp(one.time, other.time, other.values))[0, 1]
        for one, other in pairwise(islice(replicas.values(), RUNS_FOR_RESPONSE))
    ]
    return median(np.nan_to_num(correlations)) > thresholds.COMMON_RESPONSE


def _late_levels(replicas: dict[int, Series], share: float) -> tuple[np.ndarray, np.ndarray]:
    """Each run's level over the last `share` of it, and how far that level wanders.

    They are the mean and the scatter of three overlapping Hann windows, through which a swing hardly leaks.
    """
    means = []
    for series in replicas.values():
        rows = int(share * len(series.values) / 4)
        late, window = series.values[-4 * rows :], np.hanning(2 * rows)
        means.append(
            [late[start : start + 2 * rows] @ window / window.sum() for start in (0, rows, 2 * rows)]
        )
    wander = np.std(means, axis=1)
    return np.mean(means, axis=1), np.maximum(wander, median(wander))


def _apart(
    replicas: dict[int, Series], share: float, least: np.ndarray, wanders: float
) -> Iterator[tuple[int, Series, float, float]]:
    """Each run whose level is off by `least` and by so many times its wander, that level and the usual."""
    levels, wander = _late_levels(replicas, share)
    far, usual = stands_out(levels)
    far &= np.abs(levels - usual) > np.maximum(least, wanders * wander)
    for (run, series), level, odd in zip(replicas.items(), levels, far, strict=True):
        if odd:
            yield run, series, level, usual


def _other_centre(replicas: dict[int, Series], share: float) -> Found:
    """A variable that starts as in the other runs and ends about another value, as in a bent wire."""
    starts = np.array(
        [
            series.values[: ceil(thresholds.OPENING * len(series.values))].mean()
            for series in replicas.values()
        ]
    )
    spread = np.array([series.noise for series in replicas.values()])
    # A run that started elsewhere, or with another amplitude, may well end about as far off.
    least = np.maximum(2 * np.abs(starts - median(starts)), thresholds.OTHER_CENTRE * spread)
    for run, series, level, usual in _apart(replicas, share, least, thresholds.SETTLED):
        digits = digits_to_tell_apart(level, usual)
        reason = (
            f"is changed for good: {series.name} settles about {series.show(level, digits)}, "
            f"and in the other runs about {usual:.{digits}g}"
        )
        yield run, Fault("outlier", series.name, reason)


def _stored_energy(runs: dict[int, Evidence], share: float) -> Found:
    """Replicas lie on one line of potential against kinetic energy. A defect's energy takes a run off it."""
    kinetic = having(runs, lambda evidence: evidence.kinetic, thresholds.ROWS_TO_COMPARE)
    potential = _long_enough(runs, "potential_energy")
    if not kinetic or kinetic.keys() != potential.keys() or any(runs[run].few_particles for run in kinetic):
        return
    heat, energy = _late_levels(kinetic, share)[0], _late_levels(potential, share)[0]
    # The median slope between each run of the cooler half and its counterpart in the warmer half.
    cool, warm = np.argsort(heat)[: len(heat) // 2], np.argsort(heat)[-(len(heat) // 2) :]
    slopes = np.nan_to_num((energy[warm] - energy[cool]) / (heat[warm] - heat[cool]))
    slope = np.clip(median(slopes), *thresholds.CALORIC_SLOPES)
    excess = {
        run: replace(
            own, values=own.values - slope * np.interp(own.time, kinetic[run].time, kinetic[run].values)
        )
        for run, own in potential.items()
    }
    # The line's slope is uncertain, which matters for a run that is much warmer or cooler.
    least = thresholds.STORED_ENERGY * median(heat) + np.abs(heat - median(heat)) / 2
    for run, series, level, usual in _apart(excess, share, least, thresholds.SETTLED_ENERGY):
        reason = (
            f"is changed for good: {series.name} settles {series.show(abs(level - usual), 2)} "
            f"{'above' if level > usual else 'below'} the other runs' at the same temperature"
        )
        yield run, Fault("outlier", series.name, reason)
