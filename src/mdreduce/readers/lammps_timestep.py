"""The timestep of a LAMMPS run, checked against the speed that the log reports after it."""

import re
from dataclasses import dataclass

from mdreduce.readers.rounding import roundest

PERFORMANCE = re.compile(
    r"Performance: (\d+\.\d+) (tau|ns|fs)/day, (?:(\d+\.\d+) hours/\w+, )?(\d+\.\d+) timesteps/s"
)
# The line has three decimals. The second term allows for a timestep that was printed to six digits.
PRINTED_ERROR, RELATIVE_ERROR = 0.0005, 1e-5
# A measurement with a wider relative range can contradict a timestep, but cannot give one.
WIDEST_RANGE = 0.02
PICOSECONDS = {"tau": 1.0, "fs": 1e-3, "ps": 1.0, "ns": 1e3, "us": 1e6, "s": 1e12}


def timestep_range(line: str) -> tuple[float, float, str] | None:
    """The least and greatest timestep that a Performance line allows, and their unit."""
    if not (found := PERFORMANCE.match(line)) or not float(found[4]):
        return None
    per_day, unit, steps = float(found[1]), found[2], float(found[4])
    least, most = per_day - PRINTED_ERROR, per_day + PRINTED_ERROR
    if hours := float(found[3] or 0):  # the more precise figure for a slow run
        least, most = max(least, 24 / (hours + PRINTED_ERROR)), min(most, 24 / (hours - PRINTED_ERROR))
    least *= (1 - RELATIVE_ERROR) / (86400 * (steps + PRINTED_ERROR))
    most *= (1 + RELATIVE_ERROR) / (86400 * (steps - PRINTED_ERROR))
    return (least, most, unit) if least < most else None


@dataclass
class Timestep:
    """What the log tells of the timestep, in the unit style's time. None means that it does not."""

    value: float | None = None
    doubted: float | None = None
    """The last known value, where something that the log does not show may have changed it."""
    measured: bool = False
    """Whether the Performance line after the current run has given `value`."""

    def doubt(self) -> None:
        self.value, self.doubted = None, self.value or self.doubted

    def check(self, least: float, most: float) -> bool:
        """Bring the value within a measured range. False if it was known and lay outside."""
        if self.value and least <= self.value <= most:
            return True
        was_unknown, self.value = self.value is None, None
        if most - least < WIDEST_RANGE * least:
            fits = self.doubted and least <= self.doubted <= most
            self.value = (
                self.doubted if fits else roundest((least + most) / 2, lambda dt: least <= dt <= most)
            )
            self.measured = True
        return was_unknown
