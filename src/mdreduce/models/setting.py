"""What a model is told about the data that it will be fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mdreduce.core import units
from mdreduce.core.periods import Period

ROWS_FOR_TIMESCALE = 100_000


def where_true(mask: np.ndarray) -> np.ndarray | slice:
    """An index for these rows, which copies nothing if they are all of them."""
    return slice(None) if mask.all() else mask


class Trace(NamedTuple):
    """One run, in the data's units."""

    name: str
    time: np.ndarray
    """(rows,), rising from zero or later."""
    values: Mapping[str, np.ndarray]
    """Each variable as (rows,), NaN where the run has no value. A periodic variable is unwrapped."""
    kT: float = np.nan
    condition: str = ""
    """Runs of one condition are replicas."""
    source: str = ""
    """The simulation that it came from. Series of one box are no replicas."""
    volume: float = np.nan

    def series(self, variable: str) -> tuple[np.ndarray, np.ndarray]:
        """The times at which the variable is known, and its values there."""
        known = where_true(np.isfinite(self.values[variable]))
        return self.time[known], self.values[variable][known]

    def take(self, rows: np.ndarray | slice) -> "Trace":
        return self._replace(time=self.time[rows], values={name: v[rows] for name, v in self.values.items()})

    def observed(self, variables: Sequence[str]) -> "Trace":
        """Only the rows at which one of the variables is known."""
        return self.take(where_true(np.any([np.isfinite(self.values[name]) for name in variables], axis=0)))

    def with_alias(self, variable: str, alias: str) -> "Trace":
        return self._replace(values={**self.values, alias: self.values[variable]})


def unwrapped(runs: Sequence[Trace], periods: Mapping[str, Period]) -> list[Trace]:
    for name, period in periods.items():
        columns = period.unwrap([run.values[name] for run in runs])
        runs = [
            run._replace(values={**run.values, name: own}) for run, own in zip(runs, columns, strict=True)
        ]
    return list(runs)


@dataclass(frozen=True)
class Setting:
    runs: Sequence[Trace]
    observed: Sequence[str]
    validated: Sequence[str] = ()
    units: Mapping[str, str] = field(default_factory=dict)
    """The unit of `time` and of each variable; "" if unknown."""
    constants: Mapping[str, float | str] = field(default_factory=dict)
    start: Mapping[str, float | str] = field(default_factory=dict)
    options: Mapping[str, Any] = field(default_factory=dict)
    stochastic: bool = False
    """Whether the model is fitted as an SDE."""
    periods: Mapping[str, Period] = field(default_factory=dict)
    """Of each periodic variable, in its unit."""
    origin: float = 0.0
    """When the experiment begins, if screening has trimmed a preparation from the start of every run."""

    def with_alias(self, alias: str) -> "Setting":
        """With the first observed variable under this name too."""
        variable = self.observed[0]
        return replace(
            self,
            runs=[run.with_alias(variable, alias) for run in self.runs],
            units={**self.units, alias: self.units.get(variable, "")},
            periods={**self.periods, alias: self.periods[variable]}
            if variable in self.periods
            else self.periods,
        )

    @property
    def variables(self) -> list[str]:
        return [*self.observed, *self.validated]

    @property
    def conditions(self) -> list[str]:
        return list(dict.fromkeys(run.condition for run in self.runs))

    def period_lengths(self, variables: Sequence[str]) -> np.ndarray:
        """Zero for a variable that is not periodic."""
        return np.array([self.periods[name].length if name in self.periods else 0.0 for name in variables])

    def attributes(self, name: str) -> dict[str, Any]:
        """Of a variable, or of time, in a Dataset of traces."""
        period = {"period": self.periods[name].length} if name in self.periods else {}
        return {"units": self.units.get(name, ""), **period}

    def largest_sd(self, variable: str) -> float:
        return self.periods[variable].uniform_sd if variable in self.periods else np.inf

    @property
    def sample(self) -> Sequence[Trace]:
        return self.runs[:: max(1, len(self.runs) // 16)]

    @cached_property
    def spacing(self) -> float:
        """The usual time between observed rows."""
        return float(np.median([np.median(np.diff(run.observed(self.observed).time)) for run in self.sample]))

    @cached_property
    def timescale(self) -> float:
        """The time in which the quickest observed variable moves by about its standard deviation."""
        return min(
            float(np.median([_timescale(*run.series(name), self.largest_sd(name)) for run in self.sample]))
            for name in self.observed
        )

    @cached_property
    def sizes(self) -> dict[str, float]:
        """The duration of a run or an SDE's `timescale`, and each variable's standard deviation in a run."""
        sample = self.sample
        sizes = {
            "time": self.timescale if self.stochastic else float(np.median([run.time[-1] for run in sample]))
        }
        for name in self.runs[0].values:
            columns = [values for run in sample if len(values := run.series(name)[1])]
            if columns:
                sd = min(np.median([values.std() for values in columns]), self.largest_sd(name))
                sizes[name] = float(sd or np.abs(columns[0]).max())
        return {name: size or 1.0 for name, size in sizes.items()}

    def size_of(self, dimension: str) -> float:
        """The size that the data suggest for a quantity of this dimension, such as "energy/time"."""
        powers = units.powers_of(dimension, list(self.sizes))
        return float(np.prod([self.sizes.get(name, 1.0) ** power for name, power in powers.items()]))


def _timescale(time: np.ndarray, values: np.ndarray, largest_sd: float) -> float:
    """The lag at which the mean square change reaches the variance, or would by diffusion if sooner."""
    time, values = time[:ROWS_FOR_TIMESCALE], values[:ROWS_FOR_TIMESCALE]
    lags = np.unique(np.geomspace(1, max(1, len(values) // 2), 40).astype(int))
    variance, soonest = min(values.var(), largest_sd**2), float(lags[-1])
    for lag in lags:
        if lag >= soonest:
            break
        soonest = min(
            soonest, lag * max(1, variance / (np.mean((values[lag:] - values[:-lag]) ** 2) or np.nan))
        )
    return float(soonest * np.median(np.diff(time)))
