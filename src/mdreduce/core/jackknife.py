"""Statistics that are functions of sums, with errors from leaving out one block of rows at a time."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

BLOCKS, FEWEST_BLOCKS = 16, 3


class Measured(NamedTuple):
    values: np.ndarray
    sd: np.ndarray
    """NaN if the data are too short to tell."""
    dof: float


def block_sums(terms: np.ndarray, blocks: int) -> np.ndarray:
    """(blocks,), over equal stretches of the terms."""
    edges = np.linspace(0, len(terms), blocks + 1).astype(int)
    return np.diff(np.r_[0, np.cumsum(terms)][edges])


def jackknife(sums: np.ndarray, statistic: Callable[[np.ndarray], np.ndarray]) -> Measured:
    """`sums` is (blocks, S), and `statistic` turns totals (..., S) into values (..., F)."""
    count, total = len(sums), sums.sum(axis=0)
    with np.errstate(all="ignore"):
        values = statistic(total)
        if count < FEWEST_BLOCKS:
            return Measured(values, np.full(len(values), np.nan), np.nan)
        return Measured(values, np.sqrt(count - 1) * statistic(total - sums).std(axis=0), count - 1)
