"""Robust statistics of one series, or of one number from each run."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mdreduce.screening import thresholds

# The median absolute deviation of a normal distribution, in standard deviations.
NORMAL_MAD = 0.6745
# The order of the autoregression that measures noise, enough for two damped modes, and the rows that it uses.
ORDER, MOST_NOISE_ROWS = 4, 2000


def median(values: np.ndarray) -> float:
    """np.median, without its overhead, which dominates on short arrays."""
    ordered = np.sort(values)
    return float(ordered[(len(ordered) - 1) // 2] / 2 + ordered[len(ordered) // 2] / 2)


def robust_sd(values: np.ndarray) -> float:
    return median(np.abs(values - median(values))) / NORMAL_MAD


def in_blocks(values: np.ndarray, count: int) -> np.ndarray:
    """Shape (count, rows // count). Rows left over are taken off the start."""
    return values[len(values) % count :].reshape(count, -1)


def block_medians(values: np.ndarray, count: int) -> np.ndarray:
    blocks = np.sort(in_blocks(values, count), axis=1)
    return blocks[:, blocks.shape[1] // 2]


def without_spikes(values: np.ndarray) -> np.ndarray:
    """The median of each three rows. The two ends stay as they are."""
    before, here, after = values[:-2], values[1:-1], values[2:]
    middle = np.maximum(np.minimum(before, here), np.minimum(np.maximum(before, here), after))
    return np.concatenate([values[:1], middle, values[-1:]])


def stands_out(values: np.ndarray, least_sd: float = 0) -> tuple[np.ndarray, float]:
    """Which values are outliers among the rest, and the median."""
    centre = median(values)
    sd = max(1, (thresholds.ENOUGH_RUNS / len(values)) ** 1.5) * robust_sd(values)
    return np.abs(values - centre) > thresholds.OUTLIER_SIGMAS * max(sd, least_sd), centre


def innovation_sd(values: np.ndarray) -> float:
    """The scatter about a linear prediction from the last few rows."""
    values = values[-MOST_NOISE_ROWS:]
    if not np.ptp(values):
        return 0.0
    windows = sliding_window_view((values - values.mean()) / np.ptp(values), ORDER + 1)
    moments = windows.T @ windows
    weights = np.linalg.solve(moments[:-1, :-1] + 1e-12 * np.eye(ORDER), moments[:-1, -1])
    return robust_sd(windows[:, -1] - windows[:, :-1] @ weights) * float(np.ptp(values))
