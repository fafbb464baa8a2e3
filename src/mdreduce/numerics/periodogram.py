"""The periodogram of many series, averaged in bands of frequency, in NumPy. Frequencies count cycles."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import fft

FEWEST_ROWS = 16
BANDS_IN_AN_OCTAVE = 8
BLOCKS_FOR_CORRELATION = 128


class Stack(NamedTuple):
    """Evenly spaced series of one length."""

    values: np.ndarray
    """(series, rows)"""
    spacing: float
    owners: np.ndarray
    """(series,), the index of the run that each is a piece of."""

    @property
    def duration(self) -> float:
        return self.values.shape[1] * self.spacing

    @property
    def frequency(self) -> np.ndarray:
        """Those of the Fourier transform that lie between zero and the Nyquist frequency."""
        return np.arange(1, (self.values.shape[1] + 1) // 2) / self.duration


def even_stacks(series: Sequence[tuple[np.ndarray, np.ndarray]]) -> list[Stack]:
    """From each run's times and values. A run is cut where its spacing changes, and scraps are left out."""
    pieces: dict[tuple[int, str], list] = {}
    for owner, (time, values) in enumerate(series):
        gaps = np.diff(time)
        # Times that were printed with few digits are uneven by less than this.
        cuts = (
            np.flatnonzero(np.abs(gaps / np.median(gaps) - 1) > 0.25) + 1 if len(gaps) else np.zeros(0, int)
        )
        for times, piece in zip(np.split(time, cuts), np.split(values, cuts), strict=True):
            if len(piece) >= FEWEST_ROWS:
                spacing = (times[-1] - times[0]) / (len(piece) - 1)
                pieces.setdefault((len(piece), f"{spacing:.4g}"), []).append((piece, spacing, owner))
    return [
        Stack(np.array([piece[0] for piece in alike]), alike[0][1], np.array([piece[2] for piece in alike]))
        for alike in pieces.values()
    ]


def taper(rows: int, share: float) -> np.ndarray:
    """Tukey's window, with a mean square of one. It keeps strong frequencies from leaking into weak ones."""
    from_end = np.minimum(np.arange(rows), np.arange(rows)[::-1]) + 0.5
    window = np.sin(np.pi / 2 * np.minimum(from_end / max(share / 2 * rows, 0.5), 1)) ** 2
    return window / np.sqrt(np.mean(window**2))


def transform(stack: Stack, tapered: float) -> np.ndarray:
    """(series, frequencies) of each series about its mean. Its square estimates the two-sided spectrum."""
    rows = stack.values.shape[1]
    window = taper(rows, tapered)
    centred = stack.values - (stack.values @ window / window.sum())[:, None]
    return fft.rfft(centred * window)[:, 1 : (rows + 1) // 2] * np.sqrt(stack.spacing / rows)


def independent_series(stack: Stack) -> float:
    """How many independent series these are worth: (tr C)²/tr C², for the covariance C of their slow parts.

    tr C² comes from products between the two halves of the runs, whose noises are independent.
    """
    count, rows = stack.values.shape
    blocks = min(BLOCKS_FOR_CORRELATION, rows // 2 * 2)
    sums = stack.values[:, : rows // blocks * blocks].reshape(count, 2, blocks // 2, -1).sum(axis=3)
    early, late = np.moveaxis(sums - sums.mean(axis=2, keepdims=True), 1, 0)
    # Against the same measure of each series with itself, so that unequal variances do not count.
    alone = np.sum(early**2, axis=1) @ np.sum(late**2, axis=1)
    return float(count / np.clip(np.sum((early.T @ late) ** 2) / (alone or 1), 1, count))


class Bands(NamedTuple):
    """A periodogram. Each band's power is gamma distributed about the spectrum, with the shape `counts`."""

    frequency: np.ndarray
    power: np.ndarray
    counts: np.ndarray

    def take(self, chosen: np.ndarray | slice) -> "Bands":
        return Bands(*(part[chosen] for part in self))


class Periodogram:
    def __init__(self, stacks: Sequence[Stack], tapered: float) -> None:
        """`tapered` is the share of each series that is."""
        self.stacks, self.tapered = stacks, tapered
        self.transforms = [transform(stack, tapered) for stack in stacks]
        self.spacing = max(stack.spacing for stack in stacks)
        self.duration = max(stack.duration for stack in stacks)
        independent = [independent_series(stack) for stack in stacks]
        self.independent = sum(independent)
        self.worth = [
            count / len(stack.owners) / np.mean(taper(stack.values.shape[1], tapered) ** 4)
            for stack, count in zip(stacks, independent, strict=True)
        ]
        """For each stack, what one of its Fourier coefficients counts for."""
        places = [self._place(stack.frequency) for stack in stacks]
        used = np.unique(np.concatenate(places))
        used = used[used >= 0]
        self.band_of = [np.searchsorted(used, np.where(place < 0, used[-1] + 1, place)) for place in places]
        """For each stack, the band of each frequency. Those above the Nyquist frequency get a spare one."""
        sums = np.zeros((3, len(used) + 1))
        for stack, values, worth, band in zip(stacks, self.transforms, self.worth, self.band_of, strict=True):
            power = np.mean(values.real**2 + values.imag**2, axis=0)
            for total, each in zip(sums, (stack.frequency, power, None), strict=True):
                total += worth * len(values) * np.bincount(band, each, len(total))
        frequency, power, count = sums[:, :-1]
        # A signal that repeats exactly has bands with no power, which would have no logarithm.
        self.bands = Bands(frequency / count, np.maximum(power / count, 1e-30 * np.max(power / count)), count)

    def _place(self, frequency: np.ndarray) -> np.ndarray:
        place = np.rint(BANDS_IN_AN_OCTAVE * np.log2(frequency * self.duration)).astype(int)
        return np.where(frequency * self.spacing < 0.5, place, -1)

    def by_block(self, weights: np.ndarray, blocks: int) -> list[np.ndarray]:
        """Σ weights·bands.power, split into what each block of time adds: (series, blocks) a stack."""
        parts = []
        for stack, values, worth, band in zip(
            self.stacks, self.transforms, self.worth, self.band_of, strict=True
        ):
            rows = stack.values.shape[1]
            gain = np.r_[weights / self.bands.counts, 0][band] * worth
            padded = np.pad(values, ((0, 0), (1, 0)))
            products = fft.irfft(padded, rows) * fft.irfft(padded * np.r_[0, gain], rows) * rows / 2
            # Blocks hold equal shares of the taper's weight.
            edges = np.searchsorted(
                np.cumsum(taper(rows, self.tapered) ** 2), np.arange(blocks) * rows / blocks
            )
            parts.append(np.add.reduceat(products, edges, axis=1))
        return parts
