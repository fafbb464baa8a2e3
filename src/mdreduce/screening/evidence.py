"""What the screening checks look at, and what they report."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mdreduce.config.ensemble import ROLES
from mdreduce.ensemble.traces import Run
from mdreduce.screening import thresholds
from mdreduce.screening.statistics import in_blocks, median
from mdreduce.screening.thresholds import FEWEST_ROWS

HEAT = ("temperature", "kinetic_energy")


class Fault(NamedTuple):
    """Something wrong with a run. It is sound before `onset` less `margin`; -inf means nowhere."""

    check: str
    variable: str
    reason: str
    onset: float = -np.inf
    margin: float = 0.0
    # An experiment could do this on purpose, so it is excused if nearly all runs do it at the same time.
    could_be_intended: bool = False


class Verdict(NamedTuple):
    """One row of screening.csv."""

    run: str
    status: str
    reason: str
    start: float = np.nan
    end: float = np.nan
    variable: str = ""


# Faults, each with the index of its run.
Found = Iterator[tuple[int, Fault]]


@dataclass(frozen=True)
class Series:
    """The finite values of one variable in one run. A periodic one is unwrapped, so a wrap is no jump."""

    name: str
    role: str
    unit: str
    time: np.ndarray
    values: np.ndarray
    periodic: bool = False

    @classmethod
    def of(cls, run: Run, name: str) -> "Series":
        finite, attrs, period = np.isfinite(run.values[name]), run.attrs[name], run.periods.get(name)
        values = np.unwrap(run.values[name][finite], period=period) if period else run.values[name][finite]
        role = name if name in ROLES else attrs.get("role", "")
        return cls(name, role, attrs.get("units", ""), run.time[finite], values, bool(period))

    def until(self, end: float) -> "Series":
        rows = np.searchsorted(self.time, end, side="right")
        if rows == len(self.time):
            return self
        return replace(self, time=self.time[:rows], values=self.values[:rows])

    def show(self, value: float, digits: int = 3) -> str:
        return f"{value:.{digits}g} {self.unit}".strip()

    @cached_property
    def level(self) -> float:
        return median(self.values)

    @cached_property
    def noise(self) -> float:
        """The standard deviation of the fluctuations, with slow trends and outliers left out."""
        blocks = in_blocks(self.values, min(8, max(len(self.values) // 8, 1)))
        return median(blocks.std(axis=1))


@dataclass(frozen=True)
class Evidence:
    """The variables of one run that have enough rows to judge."""

    series: list[Series]
    time_unit: str
    # As the files say: False if nothing in the input can add or remove energy, None if they do not tell.
    thermostatted: bool | None = None

    @classmethod
    def of(cls, run: Run) -> "Evidence":
        series = [Series.of(run, name) for name in run.values]
        thermostatted = {1: True, 0: False}.get(run.records.get("thermostatted", -1))
        return cls(series, run.attrs["time"]["units"], thermostatted).until(np.inf)

    def until(self, end: float) -> "Evidence":
        cut = [series.until(end) for series in self.series]
        return replace(self, series=[series for series in cut if len(series.time) >= FEWEST_ROWS])

    def first(self, *roles: str) -> Series | None:
        return next((series for role in roles for series in self.series if series.role == role), None)

    def named(self, name: str) -> Series | None:
        return next((series for series in self.series if series.name == name), None)

    @property
    def heat(self) -> Series | None:
        """The temperature, or the kinetic energy, which is proportional to it."""
        found = self.first(*HEAT)
        return found if found and found.level > 0 else None

    @property
    def studied(self) -> Series | None:
        """The user's `energy`, unless it is one of the whole system's."""
        found = self.named("energy")
        return found if found and not found.role else None

    @cached_property
    def kinetic(self) -> Series | None:
        """The kinetic energy, which is the yardstick for changes in the other energies."""
        total, potential = self.first("total_energy"), self.first("potential_energy")
        found = self.first("kinetic_energy")
        if not found and total and potential and np.array_equal(total.time, potential.time):
            found = replace(total, role="kinetic_energy", values=total.values - potential.values)
        return found if found and found.level > 0 else None

    @cached_property
    def exchanged(self) -> float | None:
        """The fluctuation of the energy that passes between kinetic and potential."""
        found = self.kinetic or self.first("potential_energy")
        return found.noise if found else None

    @cached_property
    def isolated(self) -> bool | None:
        """Whether the run has no thermostat, or None if its columns cannot tell."""
        total = self.first("total_energy")
        if self.thermostatted or not total:
            return False if self.thermostatted else None
        if self.exchanged is not None:
            return total.noise < thresholds.ISOLATED * self.exchanged
        if not (heat := self.heat):
            return None
        # The kinetic energy fluctuates by the same share as the temperature.
        return total.noise < thresholds.KINETIC_SHARE * abs(total.level) * heat.noise / heat.level

    @property
    def few_particles(self) -> bool:
        """Whether the kinetic energy is that of a few degrees of freedom, which have no phases."""
        heat = self.heat or self.kinetic
        return heat is not None and heat.noise > thresholds.FEW_PARTICLES * heat.level

    def at(self, time: float) -> str:
        return moment(time, self.time_unit)


def own_variables(run: Run) -> list[str]:
    """The variables that the user asked for, without the temperature and energies that came with them."""
    return [name for name in run.values if name not in ROLES] or list(run.values)


def having(
    runs: dict[int, Evidence], pick: Callable[[Evidence], Series | None], rows: int = 0
) -> dict[int, Series]:
    """One series of each run that has it with so many rows, or nothing if too few runs do to compare."""
    found = {run: series for run, one in runs.items() if (series := pick(one)) and len(series.values) >= rows}
    return found if len(found) >= thresholds.FEWEST_RUNS else {}


def moment(time: float, unit: str) -> str:
    return f"t = {time:.6g} {unit}".strip()


def digits_to_tell_apart(one: float, other: float) -> int:
    """Significant digits that show how two unequal numbers differ, with no exponent below a million."""
    size = max(abs(one), abs(other))
    return max(3 + int(np.log10(size / abs(one - other))), int(np.log10(size)) + 1 if size < 1e6 else 0, 3)


def departure(series: Series, calm_until: int) -> tuple[float, float]:
    """When a series leaves the range that it had before a row, and how long it takes to get far from it.

    Growth is under way before it shows above the noise, for about as long again, so that is the margin.
    """
    values, history = series.values, series.values[calm_until // 2 : calm_until]
    offset, band = values - median(history), np.ptp(history)
    away = np.abs(offset[calm_until:])
    outside = calm_until + np.flatnonzero(away >= min(band, away.max() / 2))
    far = calm_until + int(np.argmax(away >= min(thresholds.FAR_OUT * band, away.max() / 2)))
    # Outlying rows that came well before the departure are not part of it.
    gaps = np.flatnonzero(np.diff(outside[outside <= far]) > thresholds.STRAY_GAP * len(history))
    left = int(outside[gaps[-1] + 1 if gaps.size else 0])
    # The onset is the last crossing of the median, but no earlier than the growth could have begun.
    crossings = np.flatnonzero(offset[calm_until // 2 : left] * np.sign(offset[left]) <= 0)
    onset = calm_until // 2 + int(crossings[-1]) if crossings.size else left - 1
    onset = max(onset, left - 2 * (far - left) - 2)
    return float(series.time[onset]), float(series.time[far] - series.time[onset])
