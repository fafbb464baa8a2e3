"""Find the lines of a spectrum. Each is fitted near its own frequency, where the others matter little."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.signal import find_peaks

from mdreduce.likelihoods.whittle import maximise
from mdreduce.models.spectral import MOST_LINES, resonance
from mdreduce.numerics.periodogram import Bands, Stack

# A line is fitted out to this many half-widths on each side, and this many Fourier frequencies at least.
REACH, FEWEST_FREQUENCIES = 8, 12
# In standard errors, of a peak over the higher of its flanks.
PROMINENT = 4.5
# What a line must gain in log-likelihood, beyond the logarithm of the number of places that were searched.
LEAST_GAIN = 5
# A line's own height, over all that lies beneath it.
LEAST_CONTRAST = 2
MOST_TRIED = 4 * MOST_LINES
MOST_BANDS = 1000
STEP = 1e-5


class Peak(NamedTuple):
    omega: float
    rate: float
    height: float
    tilt: float = 1.0
    """The power of the frequency that multiplies the shape: 0 for a position, and 2 for a velocity."""

    @property
    def swings(self) -> bool:
        """Whether its quality factor is above 1. A broader hump is part of the background."""
        return 2 * self.rate < self.omega

    def reaches(self, window: tuple[float, float]) -> bool:
        """Whether it is too near for a sloping floor to stand in for it."""
        margin = 2 * self.rate + np.ptp(window) / 4
        return bool(window[0] - margin < self.omega < window[1] + margin)

    def spectrum(self, omega: np.ndarray, spacing: float) -> np.ndarray:
        shape = resonance(omega, self.omega, self.rate, spacing) / resonance(
            self.omega, self.omega, self.rate, spacing
        )
        return self.height * shape * (omega / self.omega) ** self.tilt


class Found(NamedTuple):
    peak: Peak
    seed: Peak
    """What it looked like before any fit."""
    floor: float
    gain: float


def dispersion(ratios: Bands, weights: np.ndarray) -> float:
    """How much more powers scatter about a fit than those of like, independent series would.

    It compares neighbours, so a smooth misfit adds nothing.
    """
    _, ratio, counts = ratios
    squares = np.diff(ratio) ** 2 / (1 / counts[1:] + 1 / counts[:-1]) / ratio.mean() ** 2
    return max(1.0, float(np.average(squares, weights=weights[1:])))


class Search:
    def __init__(self, stacks: Sequence[Stack], transforms: Sequence[np.ndarray]) -> None:
        each = [
            (2 * np.pi * stack.frequency, np.mean(np.abs(x) ** 2, axis=0), np.full(x.shape[1], float(len(x))))
            for stack, x in zip(stacks, transforms, strict=True)
        ]
        omega, power, counts = map(np.concatenate, zip(*each, strict=True))
        self.spacing = max(stack.spacing for stack in stacks)
        self.resolution = 2 * np.pi / max(stacks, key=lambda stack: stack.values.size).duration
        order = np.argsort(omega)[: np.sum(omega * self.spacing < np.pi)]
        self.bands = Bands(omega, np.maximum(power, 1e-24 * power.max()), counts).take(order)
        """Its frequencies are angular."""

    def window(self, *peaks: Peak) -> tuple[float, float]:
        reaches = [max(REACH * peak.rate, FEWEST_FREQUENCIES * self.resolution) for peak in peaks]
        return (
            min(max(peak.omega - reach, peak.omega / 4) for peak, reach in zip(peaks, reaches, strict=True)),
            min(max(np.add([peak.omega for peak in peaks], reaches)), np.pi / self.spacing),
        )

    def within(self, window: tuple[float, float]) -> Bands:
        """Neighbours are merged, as far as a line of the window's size allows."""
        omega, power, counts = self.bands.take(slice(*np.searchsorted(self.bands.frequency, window)))
        edges = np.arange(0, len(omega), 1 + len(omega) // MOST_BANDS)
        omega, power, counts = np.add.reduceat([omega * counts, power * counts, counts], edges, axis=1)
        return Bands(omega / counts, power / counts, counts)

    def _candidates(self) -> Iterator[Peak]:
        """Peaks that stand over both their flanks at some width, the steepest first."""
        omega, power, counts = self.bands
        # Summed from the weak end, so that a strong line does not swallow the digits of what follows it.
        totals = np.r_[np.cumsum(np.c_[counts, counts * power][::-1], axis=0)[::-1], [[0, 0]]]
        found, half = [], self.resolution / 2
        while 4 * half < omega[-1]:
            centres = np.arange(4 * half, omega[-1] - 2 * half, max(half / 2, self.resolution))
            edges = np.searchsorted(omega, centres + half * np.array([[-5], [-2], [-1], [1], [2], [5]]))
            number, total = np.moveaxis(np.maximum(totals[edges[::2]] - totals[edges[1::2]], 1e-300), -1, 0)
            mean, side = total / number, np.minimum(number[0], number[2])
            flank = np.maximum(mean[0], mean[2])
            pooled = (total[1] + side * flank) / (number[1] + side)
            squared = 2 * (number[1] * np.log(pooled / mean[1]) + side * np.log(pooled / flank))
            for at in find_peaks(np.r_[0, squared * (mean[1] > flank), 0], PROMINENT**2)[0] - 1:
                found.append((mean[1, at] / flank[at], Peak(centres[at], half, mean[1, at])))
            half *= 2**0.5
        tried: list[Peak] = []
        for _, peak in sorted(found, reverse=True):
            if all(abs(peak.omega - other.omega) > max(peak.rate, other.rate) for other in tried):
                tried.append(peak)
                yield peak
            if len(tried) == MOST_TRIED:
                break

    def _fit(
        self, peaks: Sequence[Peak], held: Sequence[Peak], window: tuple[float, float]
    ) -> tuple[list[Peak], float, float, float]:
        """The peaks on a sloping background; that background's level, the cost, and the dispersion."""
        omega, power, counts = self.within(window)
        others = sum(peak.spectrum(omega, self.spacing) for peak in held)
        across = (omega - omega.mean()) / np.ptp(omega)

        def moved(u: np.ndarray) -> list[Peak]:
            return [
                Peak(
                    peak.omega * np.exp(shift * peak.rate / peak.omega),
                    peak.rate * np.exp(wider),
                    peak.height * np.exp(higher),
                    tilt,
                )
                for peak, (shift, wider, higher, tilt) in zip(peaks, u[3:].reshape(-1, 4), strict=True)
            ]

        def at(u: np.ndarray) -> np.ndarray:
            lines = sum(peak.spectrum(omega, self.spacing) for peak in moved(u))
            return np.exp(u[0] + u[1] * across) + np.exp(u[2]) * others + lines

        def spectrum(u: np.ndarray, _: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            values, *nearby = map(at, u + STEP * np.eye(u.size + 1, u.size, -1))
            return values[None], np.log(nearby / values)[None] / STEP

        level = np.log(np.quantile(power, 0.25) if peaks else power.mean())
        centre, width = (
            np.r_[level, 0, 0, [0, 0, 0, 1] * len(peaks)],
            np.r_[5, 3, 1, [3, 3, 5, 1.5] * len(peaks)],
        )
        best = maximise(spectrum, power, counts[None], centre[None], width[None])
        scatter = dispersion(Bands(omega, power / best.spectrum[0], counts), np.sqrt(best.spectrum[0]))
        return (
            moved(best.u[0]),
            max(np.exp(best.u[0, 0]), best.spectrum.min() / 10),
            float(best.cost[0]),
            scatter,
        )

    def _stands_out(self, peak: Peak, peaks: Sequence[Peak], floor: float) -> bool:
        """A slight bump may only mend the wing of a line that is not quite a Lorentzian."""
        beneath = floor + sum(
            other.spectrum(np.array(peak.omega), self.spacing) for other in peaks if other != peak
        )
        return bool(peak.height * min(1, np.pi * peak.rate / self.resolution) > LEAST_CONTRAST * beneath)

    def _with(self, found: list[Found], near: list[Found], seeds: list[Peak], apart: float) -> list[Found]:
        """The lines, with those `near` replaced by one more from these seeds, if the data favour that.

        The new line must lie `apart` from each other one, in sums of their half-widths.
        """
        rest = [line for line in found if line not in near]
        held, before, peaks = [line.peak for line in rest], [line.peak for line in near], seeds
        for _ in range(4):
            window = self.window(*peaks, *before)
            peaks, floor, cost, scatter = self._fit(peaks, held, window)
            if not all(window[0] < peak.omega < window[1] and peak.swings for peak in peaks):
                return found
            if np.ptp(self.window(*peaks)) < 1.2 * np.ptp(window):
                break
        new = peaks[0]
        if any(
            abs(new.omega - other.omega) < apart * (new.rate + other.rate) for other in (*peaks[1:], *held)
        ):
            return found
        if not all(self._stands_out(peak, [*peaks, *held], floor) for peak in peaks):
            return found
        gain = (self._fit(before, held, window)[2] - cost) / scatter
        if gain < np.log(len(self.bands.power)) + LEAST_GAIN:
            return found
        gains = [gain, *(line.gain for line in near)]
        return [
            *rest,
            *(Found(peak, seed, floor, own) for peak, seed, own in zip(peaks, seeds, gains, strict=True)),
        ]

    def lines(self) -> list[Found]:
        """In the order of their gain."""
        found: list[Found] = []
        # A peak is tried twice, since a neighbour that is yet to be found may spoil its first fit.
        for seed in 2 * list(self._candidates()):
            if any(
                abs(line.peak.omega - seed.omega) < line.peak.rate / 2 or line.seed == seed for line in found
            ):
                continue
            nearest = sorted(found, key=lambda line: abs(line.peak.omega - seed.omega) / line.peak.rate)[:1]
            near = [line for line in nearest if abs(line.peak.omega - seed.omega) < REACH * line.peak.rate]
            found = self._with(found, near, [seed, *(line.seed for line in near)], apart=1)
        # The two lines of a close pair are each other's flanks, so they first pass for one. A line with a
        # blunt top also fits two, but those overlap more.
        for line in tuple(found):
            omega, rate, height, _ = line.peak
            halves = [Peak(omega + side * rate, rate / 3, height) for side in (-0.7, 0.7)]
            found = self._with(found, [line], halves, apart=1.5)
        return sorted(found, key=lambda line: -line.gain)
