"""Draw a periodic variable within one period."""

import numpy as np

from mdreduce.report.thinning import BINS, drawable, evenly


def window_start(values: np.ndarray, period: float) -> float:
    """Where the period that is drawn begins: where the files wrap, as far as the values show it."""
    low, high = np.nanmin(values), np.nanmax(values)
    # Printed values may be rounded just past the end of their period.
    slack = 1e-3 * period
    fitting = (
        start for start in (-period / 2, 0, low) if start - slack <= low and high <= start + period + slack
    )
    return float(next(fitting, -period / 2))


def wrapped(values: np.ndarray, start: float, period: float) -> np.ndarray:
    return start + (values - start) % period


def wrapped_band(
    x: np.ndarray, mean: np.ndarray, lower: np.ndarray, upper: np.ndarray, start: float, period: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """A band that leaves the period at one edge and comes back at the other, in pieces parted by NaN."""
    rows = np.flatnonzero(drawable(x, mean) & ~np.isnan(lower) & ~np.isnan(upper))
    rows = rows[evenly(len(rows), 2 * BINS)]
    centre = wrapped(mean[rows], start, period)
    # A band as wide as the period covers all of it, and no part twice.
    below, above = (np.minimum(np.abs(edge[rows] - mean[rows]), period / 2) for edge in (lower, upper))
    points = np.column_stack([x[rows], centre - below, centre + above])
    # Where the mean wraps, the band goes on to the next row beyond the edge, and is then broken.
    turns = np.rint(np.diff(centre) / period)
    wraps = 1 + np.flatnonzero(turns)
    beyond = points[wraps] - np.outer(turns[wraps - 1], [0, period, period])
    breaks = np.column_stack([beyond, np.full_like(beyond, np.nan)]).reshape(-1, 3)
    points = np.vstack([np.insert(points, np.repeat(wraps, 2), breaks, axis=0), np.full(3, np.nan)])
    x, lower, upper = np.vstack([points + np.array([0, shift, shift]) for shift in (-period, 0, period)]).T
    return x, lower, upper
