"""A transport coefficient, from the spectrum at zero of a signal that is scaled by its run's prefactor."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import cast

import numpy as np
import xarray as xr

from mdreduce.core.curves import Axis
from mdreduce.core.findings import Direct, Evidence
from mdreduce.inference.spectral import figures
from mdreduce.inference.spectral.estimate import SpectralEstimate
from mdreduce.inference.spectral.intervals import Interval
from mdreduce.inference.spectral.level import Level, stacks_of
from mdreduce.models.setting import Trace
from mdreduce.models.spectral import Integral
from mdreduce.numerics.periodogram import Stack


class IntegralEstimate(SpectralEstimate):
    @property
    def equations(self) -> Integral:
        return cast(Integral, self.model.equations)

    @property
    def name(self) -> str:
        return self.equations.headline[0]

    def _scale(self, run: Trace) -> float:
        """From the spectrum to the coefficient. The integral is one-sided, and the spectrum two-sided."""
        return self.equations.prefactor(self.setting, run) / 2

    def scaled_stacks(self, runs: Sequence[Trace]) -> list[Stack]:
        """Their spectrum at zero is the coefficient."""
        (variable,) = self.equations.variables
        series = [(self.equations.signal(run, variable), np.sqrt(self._scale(run))) for run in runs]
        return stacks_of([(time, values * scale) for (time, values), scale in series], variable)

    @cached_property
    def level(self) -> Level:
        return Level(self.scaled_stacks(self.runs), self.sources, self.replicas)

    def from_data(self) -> dict[str, Interval]:
        return {self.name: self.level.interval}

    def each_source(self) -> Mapping[str, Sequence[Interval | None]]:
        return {self.name: self.level.each_source()}

    @cached_property
    def _table(self) -> dict[str, float]:
        """For a coefficient and a scale of one."""
        level, (variable,) = self.level, self.equations.variables
        shape = np.r_[1, level.plateau.spectrum / level.interval.estimate]
        return self.likelihood.table(variable, np.r_[0, level.bands.frequency], shape, 0.0)

    def table_for(self, run: Trace) -> dict[str, float]:
        scale = self._scale(run)
        return {key: value / scale for key, value in self._table.items()}

    def described(self) -> tuple[str, Sequence[Evidence], Mapping[str, xr.Dataset]]:
        level, found, time = self.level, self.intervals[self.name], self.setting.units.get("time", "")
        axis, (variable,) = Axis(self.name, self.unit(self.name)), self.equations.variables
        curves = {
            "running integral": figures.running_integral(level, found, axis, time),
            "spectrum": figures.spectrum(level, axis, time),
        }
        if self.equations.summed:
            curves = {
                "displacement": figures.displacement(level, found, variable, self.setting.units)
            } | curves
        direct, method = level.direct()
        return level.methods(), [Direct(self.name, *direct[:3], method)], curves
