"""What a model is told about the data that it will be fitted to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from mdreduce import units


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
        known = np.isfinite(self.values[variable])
        return self.time[known], self.values[variable][known]

    def take(self, rows: np.ndarray | slice) -> "Trace":
        return self._replace(time=self.time[rows], values={name: v[rows] for name, v in self.values.items()})

    def observed(self, variables: Sequence[str]) -> "Trace":
        """Only the rows at which one of the variables is known."""
        return self.take(np.any([np.isfinite(self.values[name]) for name in variables], axis=0))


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

    @cached_property
    def sizes(self) -> dict[str, float]:
        """The duration of a run, and the spread of each variable within one."""
        sample = self.runs[:: max(1, len(self.runs) // 16)]
        sizes = {"time": float(np.median([run.time[-1] for run in sample]))}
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
