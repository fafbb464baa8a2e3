"""The mean of a signal after its equilibration. Its variance is the spectrum at zero over the duration."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import xarray as xr
from scipy.special import stdtrit

from mdreduce.core.curves import Axis, Line, curve
from mdreduce.core.findings import Direct, Evidence
from mdreduce.core.units import label
from mdreduce.inference.pool import UPPER
from mdreduce.inference.spectral import figures
from mdreduce.inference.spectral.equilibration import LATEST, MeanCurve, equilibration_time
from mdreduce.inference.spectral.estimate import SpectralEstimate
from mdreduce.inference.spectral.intervals import Interval, Z, scatter, widening
from mdreduce.inference.spectral.level import Level, Series, stacks_of
from mdreduce.models.setting import Trace
from mdreduce.numerics.periodogram import FEWEST_ROWS

DIRECT_BLOCKS = 5


class MeanEstimate(SpectralEstimate):
    @cached_property
    def series(self) -> Series:
        return [run.series(self.setting.observed[0]) for run in self.runs]

    def _level(self, series: Series) -> Level:
        return Level(stacks_of(series, self.setting.observed[0]), self.sources, self.replicas)

    def _noise(self, level: Level, spectrum: float) -> float:
        """The variance of a mean, times its number of rows."""
        dependence = sum(len(stack.owners) for stack in level.stacks) / level.periodogram.independent
        return spectrum * dependence / self.setting.spacing

    @cached_property
    def equilibration(self) -> Interval:
        """Transients are judged against the noise of each run's second half, taken on the high side."""
        halves = [(time[-(rows := max(len(time) // 2, FEWEST_ROWS)) :], x[-rows:]) for time, x in self.series]
        late = self._level(halves)
        groups: list[list] = [[] for _ in self.source_names]
        for source, series in zip(self.sources, self.series, strict=True):
            groups[source].append(series)
        # Where the second half still drifts, its lowest frequencies are no noise.
        spectrum = min(late.plateau.interval.at(np.ones(1))[0], late.plateau.spectrum[0] * 2)
        return equilibration_time(groups, self._noise(late, spectrum))

    @cached_property
    def latest_cut(self) -> float:
        """A later one leaves too little to show that the signal has settled."""
        time = max((time for time, _ in self.series), key=len)
        return float(time[max(0, min(int(LATEST * len(time)), len(time) - FEWEST_ROWS))])

    @cached_property
    def settled(self) -> Series:
        cut = min(self.equilibration.estimate, self.latest_cut)
        return [(time[time >= cut], values[time >= cut]) for time, values in self.series]

    @cached_property
    def level(self) -> Level:
        return self._level(self.settled)

    @cached_property
    def _totals(self) -> tuple[np.ndarray, np.ndarray]:
        """Each simulation's rows, and the sum of its values."""
        rows = np.bincount(self.sources, [len(values) for _, values in self.settled])
        return rows, np.bincount(self.sources, [values.sum() for _, values in self.settled])

    def _mean_of(self, total: float, rows: float) -> Interval:
        """Student's t allows for the spectrum's own error."""
        spectrum = self.level.interval
        dof = max(2 / spectrum.spread**2, 1)
        sd = np.sqrt(self._noise(self.level, spectrum.estimate) / rows)
        return Interval.about(total / rows, stdtrit(dof, UPPER) * sd)

    def from_data(self) -> dict[str, Interval]:
        rows, totals = self._totals
        mean, used = self._mean_of(totals.sum(), rows.sum()), rows > 0
        if self.replicas:
            between = scatter(totals[used] / rows.sum(), rows[used] / rows.sum())
            mean = mean.widened(widening(between, ((mean.upper - mean.estimate) / Z) ** 2, used.sum()))
        variance = np.concatenate([values for _, values in self.settled]).var()
        return {
            "mean": mean,
            "equilibration_time": self.equilibration,
            "correlation_time": self.level.interval.scaled(1 / (2 * variance)),
        }

    def each_source(self) -> Mapping[str, Sequence[Interval | None]]:
        return {
            "mean": [self._mean_of(total, n) if n else None for n, total in zip(*self._totals, strict=True)]
        }

    def table_for(self, run: Trace) -> dict[str, float]:
        level = self.level
        frequency = np.r_[0, level.bands.frequency]
        spectrum = np.r_[level.interval.estimate, level.plateau.spectrum]
        return self.likelihood.table(
            self.setting.observed[0], frequency, spectrum, self.intervals["mean"].estimate
        )

    def _direct(self) -> Direct:
        """Over simulations if there are several, or else over long blocks."""
        rows, totals = self._totals
        means, what = totals[rows > 0] / rows[rows > 0], "runs"
        if len(means) < 3:
            averaged = MeanCurve.of([series for series in self.settled if len(series[0])])
            means = np.array([part.mean() for part in np.array_split(averaged.mean, DIRECT_BLOCKS)])
            what = "blocks"
        half_width = stdtrit(len(means) - 1, UPPER) * means.std(ddof=1) / np.sqrt(len(means))
        return Direct(
            "mean", *Interval.about(means.mean(), half_width)[:3], f"the scatter of {len(means)} {what}"
        )

    def described(self) -> tuple[str, Sequence[Evidence], Mapping[str, xr.Dataset]]:
        units, (variable,) = self.setting.units, self.setting.observed
        averaged, time = MeanCurve.of(self.series), units.get("time", "")
        history = curve(
            "average",
            f"{variable}, averaged over the runs and in short blocks. The end of equilibration is marked.",
            averaged.start,
            (Axis("time", time), Axis("mean", self.unit("mean"))),
            {
                "md": Line("MD", averaged.mean),
                "model": figures.band(self.intervals["mean"], np.ones(len(averaged.mean))),
            },
            self.equilibration.estimate,
        )
        spectrum = figures.spectrum(self.level, Axis("power", label(f"{variable}^2*time", units)), time)
        methods = "The start was cut until a fitted transient left a tenth of a standard error in the mean."
        curves = {"history": history, "spectrum": spectrum.assign_attrs(figure="average")}
        return f"{methods} {self.level.methods()}", [self._direct()], curves
