"""The spectrum at zero frequency of many series, with an interval that their scatter bears out."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from scipy.special import gammaincinv

from mdreduce.core.errors import InputError
from mdreduce.inference.pool import UPPER
from mdreduce.inference.spectral.intervals import Interval, scatter, widening
from mdreduce.inference.spectral.plateau import find_plateau
from mdreduce.models.setting import Trace
from mdreduce.numerics.periodogram import FEWEST_ROWS, Periodogram, Stack, even_stacks

Series = Sequence[tuple[np.ndarray, np.ndarray]]

BLOCKS = 16
# The share of each series that is tapered. More is, where a peak could leak into a low plateau.
LIGHT_TAPER, HEAVY_TAPER, HIGH_PEAK = 0.05, 0.3, 8
FLAT = 0.1
FEWEST_IN_A_DIRECT_ESTIMATE = 12


def stacks_of(series: Series, variable: str) -> list[Stack]:
    stacks = even_stacks(series)
    if 2 * sum(stack.values.size for stack in stacks) < sum(len(time) for time, _ in series):
        raise InputError(
            f"observe: a spectrum needs stretches of {FEWEST_ROWS} or more evenly spaced rows, and most of "
            f"{variable} lies in none. Write more rows, at one interval."
        )
    if not any(np.ptp(stack.values, axis=1).any() for stack in stacks):
        raise InputError(f"observe: {variable} never changes, so it has no spectrum. Check its column.")
    return stacks


def sources_of(runs: Sequence[Trace]) -> tuple[list[str], np.ndarray]:
    """The simulations that these series came from, and the index of each one's."""
    each = [run.source or run.name for run in runs]
    places = {name: index for index, name in enumerate(dict.fromkeys(each))}
    return list(places), np.array([places[name] for name in each])


class Level:
    def __init__(self, stacks: Sequence[Stack], sources: np.ndarray, replicas: bool) -> None:
        """`sources` numbers each run's simulation. With `replicas`, their scatter may widen the interval."""
        self.stacks, self.sources, self.replicas = stacks, sources, replicas
        for tapered in (LIGHT_TAPER, HEAVY_TAPER):
            self.periodogram = Periodogram(stacks, tapered)
            self.bands = self.periodogram.bands
            self.plateau = find_plateau(self.bands, self.periodogram.spacing)
            if self.plateau.spectrum.max() < HIGH_PEAK * self.plateau.interval.estimate:
                break
        # What the estimate's logarithm would vary by, if the signal were Gaussian and the runs alike.
        self.variance = float(np.sum((self.plateau.influence * self.bands.power) ** 2 / self.bands.counts))

    @cached_property
    def _parts(self) -> tuple[np.ndarray, np.ndarray]:
        """What each block of each simulation adds to the estimate's logarithm, and their shares of time."""
        parts, times = np.zeros((self.sources.max() + 1, BLOCKS)), np.zeros(self.sources.max() + 1)
        for stack, own, worth in zip(
            self.stacks,
            self.periodogram.by_block(self.plateau.influence, BLOCKS),
            self.periodogram.worth,
            strict=True,
        ):
            np.add.at(parts, self.sources[stack.owners], own)
            np.add.at(times, self.sources[stack.owners], stack.duration * worth)
        return parts, times / times.sum()

    @cached_property
    def widening(self) -> float:
        """Blocks of time show rare events, and atoms that speed up alike. Simulations may differ besides."""
        parts, shares = self._parts
        by_block = scatter(parts.ravel(), np.repeat(shares / BLOCKS, BLOCKS))
        factor = widening(by_block, self.variance, parts.size)
        if not self.replicas:
            return factor
        return factor * widening(scatter(parts.sum(axis=1), shares), self.variance * factor**2, len(parts))

    @cached_property
    def interval(self) -> Interval:
        return self.plateau.interval.with_variance((self.widening**2 - 1) * self.variance)

    def each_source(self) -> list[Interval | None]:
        """By one step from the fit to all. None for a simulation that had no even stretch."""
        parts, shares = self._parts
        whole = self.interval
        return [
            whole.widened(share**-0.5).scaled(np.exp(part / share - parts.sum())) if share else None
            for part, share in zip(parts.sum(axis=1), shares, strict=True)
        ]

    @property
    def duration(self) -> float:
        """Of the run that a typical row is in."""
        weights = [stack.values.size for stack in self.stacks]
        return float(np.average([stack.duration for stack in self.stacks], weights=weights))

    def first_departure(self, share: float) -> int:
        """The first band in which the fitted spectrum is off its value at zero by this share, or the last."""
        off = np.abs(np.log(self.plateau.spectrum / self.plateau.interval.estimate)) > np.log1p(share)
        return int(off.argmax() if off.any() else len(off) - 1)

    @property
    def knee(self) -> float:
        """The frequency at which the spectrum has halved or doubled."""
        return float(self.bands.frequency[self.first_departure(1)])

    def direct(self) -> tuple[Interval, str]:
        """The plain mean of the periodogram where it is flat, and that in words."""
        enough = int(np.searchsorted(np.cumsum(self.bands.counts), FEWEST_IN_A_DIRECT_ESTIMATE)) + 1
        low = self.bands.take(slice(max(enough, self.first_departure(FLAT))))
        count, mean = low.counts.sum(), np.average(low.power, weights=low.counts)
        lower, upper = mean * count / gammaincinv(count, [UPPER, 1 - UPPER])
        return (
            Interval(mean, lower, upper, positive=True).with_variance((self.widening**2 - 1) * self.variance),
            f"the mean of the periodogram up to a frequency of {low.frequency[-1]:.3g}",
        )

    def methods(self) -> str:
        plateau = self.plateau
        widened = f" The scatter between parts of the data is {self.widening:.1f} times a Gaussian's."
        return (
            "The spectrum at zero is an average over families of shapes and over cut-offs, each fitted by "
            f"Whittle's likelihood. Most weight went to {' + '.join(plateau.family)} up to a frequency of "
            f"{plateau.cutoff:.3g}. The series are worth {self.periodogram.independent:.3g} independent ones."
            + widened
            * (self.widening > 1)
        )
