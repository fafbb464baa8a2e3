"""What the screening checks look at, and what they report."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from mdreduce.config.ensemble import ROLES
from mdreduce.ensemble.traces import Run

# The median absolute deviation of a normal distribution, in standard deviations.
NORMAL_MAD = 0.6745
FEWEST_ROWS = 16
# A run is cut into this many blocks to follow its level.
BLOCKS = 16
HEAT = ("temperature", "kinetic_energy")


class Fault(NamedTuple):
    """Something wrong with a run. It is sound before `onset` less `margin`; -inf means nowhere."""

    check: str
    variable: str
    reason: str
    onset: float = -np.inf
    margin: float = 0.0
    # Whether an experiment could do this on purpose, as it is taken to if all its runs do it together.
    could_be_meant: bool = False


@dataclass(frozen=True)
class Series:
    """The finite values of one variable in one run."""

    name: str
    role: str
    unit: str
    time: np.ndarray
    values: np.ndarray

    def until(self, end: float) -> "Series":
        rows = np.searchsorted(self.time, end, side="right")
        if rows == len(self.time):
            return self
        return Series(self.name, self.role, self.unit, self.time[:rows], self.values[:rows])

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
        series = []
        for name, values in run.values.items():
            finite, attrs = np.isfinite(values), run.attrs[name]
            role = name if name in ROLES else attrs.get("role", "")
            series.append(Series(name, role, attrs.get("units", ""), run.time[finite], values[finite]))
        thermostatted = {1: True, 0: False}.get(run.records.get("thermostatted", -1))
        return cls(series, run.attrs["time"]["units"], thermostatted).until(np.inf)

    def until(self, end: float) -> "Evidence":
        cut = [series.until(end) for series in self.series]
        return replace(self, series=[series for series in cut if len(series.time) >= FEWEST_ROWS])

    def first(self, *roles: str) -> Series | None:
        return next((series for role in roles for series in self.series if series.role == role), None)

    @property
    def heat(self) -> Series | None:
        """The temperature, or the kinetic energy, which is proportional to it."""
        found = self.first(*HEAT)
        return found if found and found.level > 0 else None

    @property
    def studied(self) -> Series | None:
        """The user's `energy`, unless it is one of the whole system's."""
        return next((series for series in self.series if series.name == "energy" and not series.role), None)

    @cached_property
    def kinetic(self) -> Series | None:
        """The kinetic energy, which is the yardstick for changes in the other energies."""
        total, potential = self.first("total_energy"), self.first("potential_energy")
        found = self.first("kinetic_energy")
        if not found and total and potential and np.array_equal(total.time, potential.time):
            found = Series(
                total.name, "kinetic_energy", total.unit, total.time, total.values - potential.values
            )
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
            return total.noise < 0.3 * self.exchanged
        # The kinetic energy is seldom under a hundredth of the total, and fluctuates as the temperature does.
        heat = self.heat
        return total.noise < 0.01 * abs(total.level) * heat.noise / heat.level if heat else None

    @property
    def few_particles(self) -> bool:
        """Whether the kinetic energy is that of a few degrees of freedom, which have no phases."""
        heat = self.heat or self.kinetic
        return heat is not None and heat.noise > 0.3 * heat.level

    def at(self, time: float) -> str:
        return moment(time, self.time_unit)


def moment(time: float, unit: str) -> str:
    return f"t = {time:.6g} {unit}".strip()


def digits_to_part(one: float, other: float) -> int:
    """Significant digits that show how two unequal numbers differ, with no exponent below a million."""
    size = max(abs(one), abs(other))
    return max(3 + int(np.log10(size / abs(one - other))), int(np.log10(size)) + 1 if size < 1e6 else 0, 3)


def median(values: np.ndarray) -> float:
    """np.median, without its overhead, which dominates on short arrays."""
    ordered = np.sort(values)
    return float(ordered[(len(ordered) - 1) // 2] / 2 + ordered[len(ordered) // 2] / 2)


def robust_sd(values: np.ndarray) -> float:
    return median(np.abs(values - median(values))) / NORMAL_MAD


def in_blocks(values: np.ndarray, count: int) -> np.ndarray:
    """Shape (count, rows // count). Rows left over are taken off the start."""
    return values[len(values) % count :].reshape(count, -1)


def block_medians(values: np.ndarray, count: int) -> np.ndarray:
    blocks = np.sort(in_blocks(values, count), axis=1)
    return blocks[:, blocks.shape[1] // 2]


def without_spikes(values: np.ndarray) -> np.ndarray:
    """The median of each three rows. The two ends stay as they are."""
    before, here, after = values[:-2], values[1:-1], values[2:]
    middle = np.maximum(np.minimum(before, here), np.minimum(np.maximum(before, here), after))
    return np.concatenate([values[:1], middle, values[-1:]])


def departure(series: Series, calm_until: int) -> tuple[float, float]:
    """When a series leaves the range that it had before a row, and how long it takes to get far from it.

    Growth is under way before it shows above the noise, for about as long again, so that is the margin.
    """
    values, history = series.values, series.values[calm_until // 2 : calm_until]
    offset, band = values - median(history), np.ptp(history)
    away = np.abs(offset[calm_until:])
    outside = calm_until + np.flatnonzero(away >= min(band, away.max() / 2))
    far = calm_until + int(np.argmax(away >= min(5 * band, away.max() / 2)))
    # Strays that came well before are not part of it.
    gaps = np.flatnonzero(np.diff(outside[outside <= far]) > len(history) / 10)
    left = int(outside[gaps[-1] + 1 if gaps.size else 0])
    crossings = np.flatnonzero(offset[calm_until // 2 : left] * np.sign(offset[left]) <= 0)
    onset = calm_until // 2 + int(crossings[-1]) if crossings.size else left - 1
    onset = max(onset, left - 2 * (far - left) - 2)
    return float(series.time[onset]), float(series.time[far] - series.time[onset])
