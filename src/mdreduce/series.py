"""Statistics of one evenly spaced series, in NumPy."""

import numpy as np
from scipy import fft


def autocorrelation(values: np.ndarray) -> np.ndarray:
    """The normalised autocorrelation about zero, at every lag along the last axis."""
    rows = values.shape[-1]
    length = fft.next_fast_len(2 * rows, real=True)
    sums = fft.irfft(np.abs(fft.rfft(values, length)) ** 2, length)[..., :rows]
    return sums / np.where(sums[..., :1] > 0, sums[..., :1], 1)


def correlated_rows(values: np.ndarray) -> float:
    """How many rows are worth one independent value: the autocorrelation's sum up to its first zero."""
    correlation = autocorrelation(values - values.mean())
    return max(1.0, 2 * correlation[: np.argmax(correlation <= 0)].sum() - 1)
