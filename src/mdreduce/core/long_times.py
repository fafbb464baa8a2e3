"""What evenly spaced series do over long times, without a model."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy import fft

from mdreduce.core.jackknife import Measured
from mdreduce.core.series import autocorrelation, correlated_rows

FEWEST_FREQUENCIES, MOST_FREQUENCIES = 16, 2**15
FEWEST_IN_A_BAND, MOST_BANDS = 64, 6
# Estimates from more and fewer frequencies agree if they are within this many standard deviations.
# Those from very few have heavy tails, and are allowed twice as many.
AGREEMENT = 2.5
FEWEST_INDEPENDENT_VALUES, LASTING_CORRELATION = 25, 0.3
# Eight times the lag multiplies a random walk's mean square change by 8, and a steady state's by 1.
SPREADING = 3.0


def wanders(series: Sequence[np.ndarray]) -> bool:
    """Whether the runs never forget where they were, like a position or any other integral over time."""
    mean, count = np.concatenate(series).mean(), sum(map(len, series))
    halves = [(values[: len(values) // 2] - mean, values[-(len(values) // 2) :] - mean) for values in series]
    earlier, later = (np.concatenate(half) for half in zip(*halves, strict=True))
    # A sharp line keeps its phase for long too, but its correlation soon turns negative.
    slow = np.mean([autocorrelation(values - mean, 2 + len(values) // 32).min() for values in series]) > 0.2
    independent = count / np.mean([correlated_rows(values) for values in series])
    lasting = earlier @ later > LASTING_CORRELATION * np.linalg.norm(earlier) * np.linalg.norm(later)

    def change(parts: int) -> float:
        lags = [max(1, len(values) // parts) for values in series]
        return sum(np.mean((v[lag:] - v[:-lag]) ** 2) for v, lag in zip(series, lags, strict=True))

    spreads = change(4) > SPREADING * change(32)
    return bool(slow and (lasting or spreads or independent < FEWEST_INDEPENDENT_VALUES))


class SpectrumAtZero(NamedTuple):
    """The sum of the autocovariance over all lags, from log S = a + b·f² fitted to the lowest frequencies."""

    frequencies: int
    """How many, of all series together."""

    @classmethod
    def suited_to(cls, series: Sequence[np.ndarray]) -> Self | None:
        """By Lepski's method: half as many frequencies as still agree with every smaller number."""
        frequency, power = _periodogram(series)
        tried: list[tuple[float, float]] = []
        while FEWEST_FREQUENCIES * 2 ** len(tried) <= min(len(power) // 2, MOST_FREQUENCIES):
            count = FEWEST_FREQUENCIES * 2 ** len(tried)
            level, sd = _intercept(frequency[:count], power[:count])
            if any(not abs(level - other) < allowed for other, allowed in tried):
                break
            tried.append((level, sd * AGREEMENT * (1 if count >= FEWEST_IN_A_BAND else 2)))
        return cls(FEWEST_FREQUENCIES * 2 ** max(len(tried) - 2, 0)) if tried else None

    @property
    def bands(self) -> list[int]:
        """Ever fewer of the lowest frequencies, down to as few as still measure a level to about a tenth."""
        return [count for k in range(12) if (count := self.frequencies // 2**k) >= FEWEST_IN_A_BAND][
            -MOST_BANDS:
        ]

    def measure(self, series: Sequence[np.ndarray]) -> Measured:
        """Its logarithm. Then that of the mean in each of the `bands`, which shows a slower tail."""
        frequency, power = (part[: self.frequencies] for part in _periodogram(series))
        means = [(np.log(power[:count].mean()), count**-0.5) for count in self.bands]
        levels, sd = np.array([_intercept(frequency, power), *means]).T
        return Measured(levels, sd, self.frequencies)


def _periodogram(series: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Of all series, by rising frequency. Zero is left out, since it holds the mean."""
    frequency = np.concatenate([fft.rfftfreq(len(values))[1:] for values in series])
    power = np.concatenate([np.abs(fft.rfft(values)[1:]) ** 2 / len(values) for values in series])
    order = np.argsort(frequency, kind="stable")
    return frequency[order], power[order] + 1e-300


def _intercept(frequency: np.ndarray, power: np.ndarray) -> tuple[float, float]:
    """a and its error, by Fisher scoring of Whittle's likelihood."""
    design = np.c_[np.ones(len(power)), (frequency / frequency[-1]) ** 2]
    # With many short runs the lowest frequencies are all one, and show no slope.
    design = design[:, : 1 + (frequency[0] < frequency[-1])]
    inverse = np.linalg.pinv(design)
    weights = inverse @ (np.log(power) + np.euler_gamma)
    for _ in range(8):
        weights += np.clip(inverse @ (power * np.exp(-design @ weights) - 1), -1, 1)
    return float(weights[0]), float(np.linalg.norm(inverse[0]))
