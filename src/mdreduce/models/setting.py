"""What a model is told about the data that it will be fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mdreduce.core import units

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
    """Each variable as (rows,), NaN where the run has no value."""
    kT: float = np.nan

    def series(self, variable: str) -> tuple[np.ndarray, np.ndarray]:
        """The times at which the variable is known, and its values there."""
        known = where_true(np.isfinite(self.values[variable]))
        return self.time[known], self.values[variable][known]

    def take(self, rows: np.ndarray | slice) -> "Trace":
        return self._replace(time=self.time[rows], values={name: v[rows] for name, v in self.values.items()})

    def observed(self, variables: Sequence[str]) -> "Trace":
        """Only the rows at which one of the variables is known."""
        return self.take(where_true(np.any([np.isfinite(self.values[name]) for name in variables], axis=0)))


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
    periods: Mapping[str, float] = field(default_factory=dict)
    """The period of each periodic variable, in its unit."""

    @property
    def sample(self) -> Sequence[Trace]:
        return self.runs[:: max(1, len(self.runs) // 16)]

    @cached_property
    def spacing(self) -> float:
        """The usual time between observed rows."""
        return float(np.median([np.median(np.diff(run.observed(self.observed).time)) for run in self.sample]))

    @cached_property
    def timescale(self) -> float:
        """The time in which the quickest observed variable moves by about its own spread."""
        return min(
            float(np.median([_timescale(*run.series(name)) for run in self.sample])) for name in self.observed
        )

    @cached_property
    def sizes(self) -> dict[str, float]:
        """The duration of a run or an SDE's `timescale`, and the spread of each variable within a run."""
        sample = self.sample
        sizes = {
            "time": self.timescale if self.stochastic else float(np.median([run.time[-1] for run in sample]))
        }
        for name in self.runs[0].values:
            columns = [values for run in sample if len(values := run.series(name)[1])]
            if columns:
                spread = np.median([values.std() for values in columns])
                sizes[name] = float(spread or np.abs(columns[0]).max())
        return {name: size or 1.0 for name, size in sizes.items()}

    def size_of(self, dimension: str) -> float:
        """The size that the data suggest for a quantity of this dimension, such as "energy/time"."""
        powers = units.powers_of(dimension, list(self.sizes))
        return float(np.prod([self.sizes.get(name, 1.0) ** power for name, power in powers.items()]))


def _timescale(time: np.ndarray, values: np.ndarray) -> float:
    """The lag at which the mean square change reaches the variance, or would by diffusion if sooner."""
    time, values = time[:ROWS_FOR_TIMESCALE], values[:ROWS_FOR_TIMESCALE]
    lags = np.unique(np.geomspace(1, max(1, len(values) // 2), 40).astype(int))
    spread, soonest = values.var(), float(lags[-1])
    for lag in lags:
        if lag >= soonest:
            break
        soonest = min(
            soonest, lag * max(1, spread / (np.mean((values[lag:] - values[:-lag]) ** 2) or np.nan))
        )
    return float(soonest * np.median(np.diff(time)))
