"""Put a run's rows on the grid that they came from."""

import numpy as np

# Clocks are printed with few digits, so a row may miss its place by this share of the spacing.
JITTER = 0.02
EMPTIEST_GRID = 0.1
LONGEST_GAP, MOST_ROWS_IN_A_GAP = 3, 1000


def with_missing_rows(time: np.ndarray, bridge: bool) -> tuple[np.ndarray, np.ndarray]:
    """An even grid that holds these times, and where each is in it. On an even grid one step serves all rows.

    Times that lie on no such grid are kept. With `bridge`, rows are then added in gaps too long to integrate.
    """
    gaps = np.diff(time)
    if not len(gaps):
        return time, np.arange(len(time))
    if np.ptp(gaps) <= JITTER * gaps[0]:
        typical, index = gaps[0], np.arange(len(time))
    else:
        typical = np.median(gaps[gaps < 1.5 * np.quantile(gaps, 0.1)])
        index = np.r_[0, np.cumsum(np.rint(gaps / typical))].astype(int)
    if np.diff(index).all() and index[-1] * EMPTIEST_GRID < len(time):
        even = np.linspace(time[0], time[-1], index[-1] + 1)
        if np.abs(even[index] - time).max() < JITTER * typical:
            return even, index
    steps = np.clip(np.ceil(gaps / (LONGEST_GAP * np.median(gaps))), 1, MOST_ROWS_IN_A_GAP if bridge else 1)
    index = np.r_[0, np.cumsum(steps)].astype(int)
    return np.interp(np.arange(index[-1] + 1), index, time), index
