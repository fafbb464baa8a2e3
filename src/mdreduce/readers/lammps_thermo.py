"""One thermo table of a LAMMPS log: its headings, its rows, and what the rows show of their own columns."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mdreduce.core.unit_styles import LAMMPS_STYLES
from mdreduce.core.units import thermal_energy_factor
from mdreduce.readers.lammps_yaml import yaml_rows
from mdreduce.readers.numbers import Rows
from mdreduce.readers.segment import Column

MULTI_START = re.compile(r"-+ Step +(\d+) -+ CPU = *(\S+)")
SUBSTITUTION = re.compile(r"\$(?:\{\w+\}|\((?:[^()]|\([^()]*\))*\)|\w)")
FIXED_POINT = re.compile(r":%[-+ ]?\d*\.(\d\d?)([fe])\)$")
# A normalised kinetic energy is at most 3 kT, for atoms that also rotate.
MOST_KT_PER_ATOM = 3.5


@dataclass
class Table:
    """The thermo output of one run."""

    headings: list[str]
    rows: Rows
    layout: str
    printed: list[re.Pattern[bytes]] = field(default_factory=list)
    """The lines that a `fix print` is known to write."""
    misaligned: re.Pattern[bytes] | None = None
    """Lines that are not laid out as the first row, and so are no thermo output."""
    ends_in_blank: bool = False

    def add(self, lines: bytes) -> None:
        if self.layout == "yaml":
            lines = yaml_rows(lines)
        unpadded = (
            [self.misaligned] if self.misaligned and _has_unpadded_line(lines, self.ends_in_blank) else []
        )
        for stray in (*self.printed, *unpadded):
            self.rows.damaged += [found[0][:-1] for found in stray.finditer(lines)]
            lines = stray.sub(b"", lines)
        self.rows.add(lines)

    @cached_property
    def record(self) -> re.Pattern[bytes]:
        """One step of the multi layout, if another follows. The last two groups match that next step."""
        start = MULTI_START.pattern.encode()
        pairs = (rb"\s++%s *+= *+(\S++)" % re.escape(name.encode()) for name in self.headings[2:])
        return re.compile(rb"%s.*+%s\s*\n(?=%s)" % (start, b"".join(pairs), start))


def name_pattern(renamed: Iterable[str], word: str = r"\S+") -> str:
    """A regular expression for one heading: a name with blanks that `colname` has set, or else a `word`."""
    spaced = sorted((name for name in renamed if " " in name), key=len, reverse=True)
    return "|".join([*(rf"{re.escape(name)}(?![^\s=])" for name in spaced), word])


def header_splits(header: str, renamed: Iterable[str]) -> Iterator[list[str]]:
    """The ways to cut a header into headings, the likeliest first. The width of the rows decides."""
    yield re.findall(name_pattern(renamed), header)
    yield re.findall(r"\S+(?: [(\[][^)\]]*[)\]])?", header)
    yield re.split(r"\s{2,}", header)


def printed_line(text: str) -> re.Pattern[bytes]:
    """The lines that `fix print` makes of `text` by substituting numbers for its variables."""
    numbers = []
    for variable in SUBSTITUTION.findall(text):
        fixed = FIXED_POINT.search(variable)
        number = rf"[-+]?\d+\.\d{{{fixed[1]}}}(?:e[-+]\d+)?" if fixed and int(fixed[1]) else r"\S+"
        padding = re.search(r":%(-?)[1-9]", variable)
        numbers.append(number if not padding else f"{number} *" if padding[1] else f" *{number}")
    literals = map(re.escape, SUBSTITUTION.split(text))
    line = "".join(literal + number for literal, number in zip(literals, [*numbers, ""], strict=True))
    return re.compile(f"^{line}\n".encode(), re.MULTILINE)


def misaligned_line(first_row: bytes, step_leads: bool) -> re.Pattern[bytes] | None:
    """Thermo output pads its fields: a leading step is right-aligned, and rows start or end in a blank."""
    patterns = []
    if step_leads and (step := re.match(rb" +\d+", first_row)):
        patterns.append(rb"\S{1,%d}(?: .*)?" % (step.end() - 1))
    if first_row.endswith(b" "):
        # A last number that fills its field leaves no blank, but the row keeps its length.
        patterns.append(rb"(?!.{%d}$).+(?<! )" % len(first_row))
    return re.compile(rb"^(?:%s)\n" % b"|".join(patterns), re.MULTILINE) if patterns else None


def with_step(columns: list[Column], values: np.ndarray, steps_run: int | None) -> list[Column]:
    """The columns with the step found by its values, for a table in which no heading names it."""
    if len(values) < 2 or any(column.role == "step" for column in columns):
        return columns
    # Without the count from the end of the run, only the first column is likely enough.
    for place, column in enumerate(columns if steps_run else columns[:1]):
        own = values[:, place]
        if column.role or column.units or column.name in ("Elapsed", "Elaplong") or own[0] != np.rint(own[0]):
            continue
        if (own == np.rint(own)).all() and (np.diff(own) > 0).all() and steps_run in (None, own[-1] - own[0]):
            return [*columns[:place], Column(column.name, role="step"), *columns[place + 1 :]]
    return columns


def kinetic_over_kT(columns: list[Column], values: np.ndarray, style: str) -> float | None:
    """The kinetic energy as printed, in units of kT. None if the table does not show one steady value.

    It is half the degrees of freedom: of one atom if the output is normalised, and otherwise of all.
    """
    if not len(values):
        return None
    rows = values[[len(values) // 2, -1]].T
    named = {column.role or column.name: own for column, own in zip(columns, rows, strict=True)}
    units, absent = LAMMPS_STYLES[style], np.full(2, np.nan)
    boltzmann = 1.0 if style == "lj" else thermal_energy_factor(units.temperature, units.energy)
    with np.errstate(all="ignore"):
        potential = named.get("potential_energy", named.get("E_pair", absent) + named.get("E_mol", absent))
        kinetic = named.get("kinetic_energy", named.get("total_energy", absent) - potential)
        middle, last = kinetic / ((boltzmann or np.nan) * named.get("temperature", absent))
        return float(last) if 0 < last < np.inf and abs(middle / last - 1) < 1e-3 else None


def _has_unpadded_line(lines: bytes, ends_in_blank: bool) -> bool:
    """Whether any line lacks a blank at its start, or at its end if rows have one. Faster than `re`."""
    codes = np.frombuffer(lines, np.uint8)
    ends = np.flatnonzero(codes == ord("\n"))
    if ends_in_blank and (codes[ends - 1] > ord(" ")).any():
        return True
    return lines[:1] > b" " or bool((codes[ends[:-1] + 1] > ord(" ")).any())
