"""Fewer points that draw the same picture, so that a million rows stay quick and small as vectors."""

import numpy as np

BINS = 700
# Beyond this, the width of an axis is no longer a finite number.
LARGEST = 1e150


def drawable(*columns: np.ndarray) -> np.ndarray:
    """Which rows have a number in every column."""
    return np.logical_and.reduce([np.abs(column) < LARGEST for column in columns])


def evenly(count: int, most: int) -> np.ndarray:
    """At most `most` of the indices below `count`, evenly spaced."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def thinned(
    x: np.ndarray, y: np.ndarray, bins: int = BINS, period: float | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """A line through the highest and lowest point of each stretch of rows, broken by NaN at real gaps.

    Missing values alone are no gap: a variable written less often than the others has them all along.
    A periodic variable has no highest point, so its rows are taken evenly. Its line breaks at each wrap.
    """
    present = drawable(x, y)
    x, y = x[present], y[present]
    if period:
        rows = evenly(len(x), 2 * bins)
        wraps = 1 + np.flatnonzero(np.abs(np.diff(y[rows])) > period / 2)
        return np.insert(x[rows], wraps, np.nan), np.insert(y[rows], wraps, np.nan)
    steps = np.diff(x)
    gaps = 1 + np.flatnonzero(steps[1:-1] > 10 * np.maximum(steps[:-2], steps[2:]))
    gaps = gaps[steps[gaps] > steps.sum() / BINS]
    rows = np.arange(len(x))
    if len(x) > 2 * bins:
        size = -(-len(x) // bins)
        stretches = np.pad(y, (0, -len(y) % size), mode="edge").reshape(-1, size)
        extremes = [rows[::size] + stretches.argmin(axis=1), rows[::size] + stretches.argmax(axis=1)]
        rows = np.unique(np.concatenate([*extremes, rows[[0, -1]], gaps, gaps + 1]))
    breaks = np.searchsorted(rows, gaps + 1)
    return np.insert(x[rows], breaks, np.nan), np.insert(y[rows], breaks, np.nan)


def envelope(
    x: np.ndarray, lower: np.ndarray, upper: np.ndarray, bins: int = BINS
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lowest `lower` and highest `upper` in each bin of x. The arrays share any shape and order."""
    present = drawable(x, lower, upper)
    x, lower, upper = x[present], lower[present], upper[present]
    if not x.size:
        return x, lower, upper
    index = np.minimum((x - x.min()) / (np.ptp(x) or 1) * bins, bins - 1).astype(int)
    low, high = np.full(bins, np.inf), np.full(bins, -np.inf)
    np.minimum.at(low, index, lower)
    np.maximum.at(high, index, upper)
    count = np.bincount(index, minlength=bins)
    filled = count > 0
    return np.bincount(index, x, bins)[filled] / count[filled], low[filled], high[filled]
