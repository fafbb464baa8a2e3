"""The main line of a spectrum, and its place and width without a model. Runs may ring down or be steady."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import fdtri

from mdreduce.core.jackknife import BLOCKS, Measured, block_sums, jackknife

# A line stands this far above the spectrum at half and at 1.5 times its frequency, and its flanks.
LEAST_HEIGHT, CHANCE = 4.0, 1e-6
LEAST_SHARE_OF_VARIANCE = 0.02
# Under this quality factor a line is gone before two periods have shown its frequency.
LEAST_QUALITY = 5.0
FEWEST_PERIODS = 8
# In decay times: the window that isolates the line, and the span of lags over which it is followed.
WINDOW, SPAN = 0.6, 0.7


class SpectralLine(NamedTuple):
    """Per row: the angle and the e-folds of the amplitude."""

    turn: float
    decay: float
    rows: int
    """Of a typical series."""

    def measure(self, series: Sequence[np.ndarray]) -> Measured:
        """The turn, the decay, the decay at later lags, and the log of the power near this line.

        The line's complex amplitude z has E[z(t + lag) | z(t)] ∝ e^(λ·lag)·z(t) under any noise that is
        forgotten within the lag. So the ratio of its products at two lags gives λ.
        """
        period, lifetime = 2 * np.pi / self.turn, 1 / self.decay
        width = round(period * max(2, round(min(WINDOW * lifetime, self.rows / 8) / period)))
        # In steps of a quarter of the window. Three steps apart, two windows barely overlap.
        step = max(1, width // 4)
        span = max(1, round(min(SPAN * lifetime, self.rows / 4) / step))
        near, middle, far = 3, 3 + span, 3 + 2 * span
        window = np.hanning(width + 1)[:-1] / width
        sums = [np.zeros((0, 6))]
        for values in (values for values in series if len(values) > width + step * middle):
            turned = (values - values.mean()) * np.exp(-1j * self.turn * np.arange(len(values)))
            z = np.lib.stride_tricks.sliding_window_view(turned, width)[::step] @ window
            terms = [
                z[lag : lag + max(len(z) - last, 0)] * z[: max(len(z) - last, 0)].conj()
                for lag, last in ((near, middle), (middle, middle), (middle, far), (far, far), (0, 0))
            ]
            blocks = max(1, min(-(-BLOCKS // len(series)), len(z) // far))
            sums.append(np.stack([block_sums(each, blocks) for each in (*terms, np.ones(len(z)))], axis=1))

        def statistic(totals: np.ndarray) -> np.ndarray:
            early, late = (np.log(totals[..., k + 1] / totals[..., k]) / (span * step) for k in (0, 2))
            power = np.log(totals[..., 4] / totals[..., 5]).real
            return np.stack([self.turn + early.imag, -early.real, -late.real, power], axis=-1)

        return jackknife(np.concatenate(sums), statistic)


def main_line(series: Sequence[np.ndarray]) -> SpectralLine | None:
    """The strongest sharp line of these evenly spaced series, if they have one."""
    rows = int(np.median([len(values) for values in series]))
    line = _strongest_peak([values[:rows] for values in series if len(values) >= rows], rows)
    for _ in range(3):
        if line is None or not 2 * np.pi * FEWEST_PERIODS / rows < line.turn < np.pi:
            return None
        turn, decay, *_ = line.measure(series).values
        # Noise may move one estimate far, so the window follows it by no more than a factor of two.
        line = SpectralLine(turn, float(np.clip(decay, line.decay / 2, 2 * line.decay)), rows)
    return line if line and line.turn > 2 * LEAST_QUALITY * line.decay else None


def _strongest_peak(series: Sequence[np.ndarray], rows: int) -> SpectralLine | None:
    """By a matched filter: the mean periodogram is averaged over 1, 3, 9, ... frequencies."""
    power = np.mean([np.abs(fft.rfft(values - values.mean())) ** 2 for values in series], axis=0)
    below, index = np.r_[0, np.cumsum(power)], np.arange(FEWEST_PERIODS, len(power))

    def mean_between(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        first = np.clip(low.astype(int), 0, len(power) - 1)
        end = np.clip(high.astype(int) + 1, first + 1, len(power))
        return (below[end] - below[first]) / (end - first)

    # Past the Nyquist frequency there is no upper side to stand above.
    upper = np.where(1.4 * index < len(power), mean_between(1.4 * index, 1.6 * index), 0)
    sides = np.maximum(mean_between(0.4 * index, 0.6 * index), upper)
    best, found, width = 0.0, None, 1
    while width < len(power) / 4 and len(index):
        height = mean_between(index - width // 2, index + width // 2)
        # A spike on a broad hump is no line, so it must stand above its own flanks too.
        near, far = np.minimum(3 * width, 0.4 * index), np.minimum(8 * width + 16, 0.6 * index)
        flanks = (mean_between(index - far, index - near) + mean_between(index + near, index + far)) / 2
        counts, which = np.unique(2 ** np.floor(np.log2(2 * (far - near) + 2)), return_inverse=True)
        least = fdtri(2 * width * len(series), 2 * counts * len(series), 1 - CHANCE)[which]
        stands = (height > LEAST_HEIGHT * sides) & (height > np.maximum(least, LEAST_HEIGHT) * flanks)
        strong = (height * width > LEAST_SHARE_OF_VARIANCE * below[-1]) & (index > 2 * width)
        score = np.where(stands & strong, height * np.sqrt(width), 0)
        if score.max() > best:
            unit = 2 * np.pi / rows
            best, found = score.max(), SpectralLine(unit * index[score.argmax()], unit * width / 3, rows)
        width *= 3
    return found
