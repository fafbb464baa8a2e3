"""Where the first transient of a set of series stops mattering to their mean."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mdreduce.inference.spectral.intervals import Interval
from mdreduce.inference.spectral.level import Series

BLOCKS = 512
# A transient has the shape exp(−(t/τ)^power), from an exponential to nearly a step.
POWERS = (1, 2, 8)
MOST_TRANSIENTS = 6
# In standard errors: what counts as a transient in the mean of all series, and in one simulation of many.
IN_ALL, IN_ONE = 3.5, 4.5
# What a transient may leave in the mean, in its standard errors: for the estimate, and for its two bounds.
BIASES = (0.1, 1.0, 0.01)
LATEST = 0.75


class MeanCurve(NamedTuple):
    """The mean over series, in blocks of time."""

    start: np.ndarray
    mean: np.ndarray
    rows: np.ndarray

    @classmethod
    def of(cls, series: Series) -> "MeanCurve":
        time, values = (np.concatenate(part) for part in zip(*series, strict=True))
        block = np.minimum((time - time.min()) / np.ptp(time) * BLOCKS, BLOCKS - 1).astype(int)
        rows, start = np.bincount(block), np.full(BLOCKS, np.inf)
        np.minimum.at(start, block, time)
        return cls(start[rows > 0], np.bincount(block, values)[rows > 0] / rows[rows > 0], rows[rows > 0])


def equilibration_time(groups: Sequence[Series], noise: float) -> Interval:
    """The latest of that of all series, and of each simulation's, which `groups` holds.

    `noise` is the variance of a mean, times its number of rows.
    """
    whole = _settled(MeanCurve.of([series for group in groups for series in group]), noise, IN_ALL)
    own = [_settled(MeanCurve.of(group), noise, IN_ONE) for group in groups] if len(groups) > 1 else []
    return max(whole, *own) if own else whole


def _settled(curve: MeanCurve, noise: float, threshold: float) -> Interval:
    """Fit a transient, cut it off, and look again at the rest."""
    ends = [0, 0, 0]
    for _ in range(MOST_TRANSIENTS):
        first = ends[0]
        rest = MeanCurve(*(part[first:] for part in curve))
        if first > LATEST * len(curve.start) or (transient := _transient(rest, noise, threshold)) is None:
            break
        rows, sums = (np.cumsum(each[::-1])[::-1] for each in (rest.rows, rest.rows * transient))
        bias = np.abs(sums) / np.sqrt(noise * rows)
        ends = [first + int(np.sum(bias[:-1] > allowed)) for allowed in BIASES]
        if ends[0] == first:
            break
    return Interval(*curve.start[ends])


def _transient(curve: MeanCurve, noise: float, threshold: float) -> np.ndarray | None:
    elapsed = curve.start - curve.start[0]
    times = np.geomspace(elapsed[1] / 2, elapsed[-1], 48)[:, None]
    shapes = np.concatenate([np.exp(-np.minimum((elapsed / times) ** power, 100)) for power in POWERS])
    centred = shapes - np.average(shapes, axis=1, weights=curve.rows)[:, None]
    sizes = centred**2 @ curve.rows
    amplitudes = centred @ (curve.rows * (curve.mean - curve.mean[-1])) / sizes
    scores = np.abs(amplitudes) * np.sqrt(sizes / noise)
    best = scores.argmax()
    return amplitudes[best] * shapes[best] if scores[best] > threshold else None
