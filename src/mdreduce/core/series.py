"""Statistics of one evenly spaced series, in NumPy."""

import numpy as np
from scipy import fft

FIRST_OCTAVE = 4


def autocorrelation(values: np.ndarray, lags: int | None = None) -> np.ndarray:
    """The normalised autocorrelation about zero along the last axis, at the first `lags` or at all."""
    rows = values.shape[-1]
    lags = min(lags or rows, rows)
    length = fft.next_fast_len(rows + lags, real=True)
    spectrum = fft.rfft(values, length)
    sums = fft.irfft(spectrum.real**2 + spectrum.imag**2, length)[..., :lags]
    return sums / np.where(sums[..., :1] > 0, sums[..., :1], 1)


def correlated_rows(values: np.ndarray) -> float:
    """How many rows are worth one independent value: the autocorrelation's sum up to its first zero."""
    correlation = autocorrelation(values - values.mean())
    return max(1.0, 2 * correlation[: np.argmax(correlation <= 0)].sum() - 1)


def cost_by_octave(residual: np.ndarray) -> np.ndarray:
    """Whittle's negative log-likelihood in each octave, which has a noise level of its own.

    Least squares rewards a fit for following slow wander. This does not.
    """
    power = np.abs(fft.rfft(residual)[1:]) ** 2
    octaves = np.split(power, FIRST_OCTAVE * 2 ** np.arange(int(np.log2(max(len(power) / FIRST_OCTAVE, 1)))))
    return np.array([len(octave) * np.log(octave.mean() + 1e-300) for octave in octaves if len(octave)])


def evenly_chosen(count: int, most: int) -> np.ndarray:
    """Up to `most` of the indices below `count`, from the first to the last."""
    return np.linspace(0, count - 1, min(count, most)).astype(int)
