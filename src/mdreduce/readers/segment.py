"""What an engine's reader hands to the shared core."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

UNIT_SUFFIX = re.compile(r"\s{0,9}[(\[]([^()\[\]]{0,40}[^\W\d][^()\[\]]{0,40}|%)[)\]]$")


class Column(NamedTuple):
    """A column under the file's own name. The roles "step" and "time" make it a clock."""

    name: str
    units: str = ""
    role: str = ""
    per_atom: bool | None = False
    """Whether it is divided by the number of atoms. None if it may be, and the file does not tell."""
    spans_ids: bool = True
    """False for a column that has one value a frame although its neighbours have one an atom."""
    period: float = 0.0
    """The period of an angle or other periodic quantity, in its own unit; 0 if it has none."""
    quantity: str = ""
    """Such as "velocity", for a column that is in the run's unit style where the file does not name that."""


@dataclass
class Segment:
    """Rows that were written under one header, in the file's order."""

    columns: list[Column]
    values: np.ndarray
    """(rows, columns), or (rows, ids, columns) with `dimension`."""
    step: np.ndarray | None = None
    time: np.ndarray | None = None
    time_unit: str = ""
    """Of `time` and of attrs["timestep"]."""
    attrs: dict[str, Any] = field(default_factory=dict)
    dimension: str = ""
    ids: np.ndarray | None = None
    cell: np.ndarray | None = None
    """(rows, 4, 3): the box's three edge vectors and its origin."""
    drift: np.ndarray | None = None
    """(rows, 3): the step of the centre of mass into each row, in fractions of the edges."""
    damaged: list[bytes] = field(default_factory=list)
    """Lines that were dropped."""
    notes: list[str] = field(default_factory=list)
    """Warnings that matter only if these rows are chosen."""
    clock_was_reset: bool = False
    """The file says so; a step back is then a new block and no restart."""
    was_disturbed: bool = False
    """The input script set velocities or positions just before these rows."""
    time_leads: bool = False
    """Order rows by time although there are steps."""
    rows_never_repeat: bool = False
    """The engine writes each instant once under a header, so equal times can only be rounding."""

    @classmethod
    def from_table(cls, columns: Sequence[Column], values: np.ndarray, **rest: Any) -> "Segment":
        """From (rows, columns) in which the clocks are columns too."""
        roles = [column.role for column in columns]
        clocks = {role: roles.index(role) for role in ("step", "time") if role in roles}
        kept = [index for index, role in enumerate(roles) if role not in clocks]
        if "time" in clocks:
            rest["time_unit"] = columns[clocks["time"]].units
        # The clocks usually lead, and then a slice saves a copy.
        leading = len(columns) - len(kept)
        data = (
            values[:, leading:] if kept[:1] == [leading] and kept[-1] == len(columns) - 1 else values[:, kept]
        )
        rest |= {role: np.ascontiguousarray(values[:, index]) for role, index in clocks.items()}
        return cls([columns[index] for index in kept], data, **rest)


def without_unit(name: str) -> str:
    """ "Ekin" for "Ekin[eV]", but "c_x[1]" for "c_x[1]"."""
    return UNIT_SUFFIX.sub("", name)


def components(name: str, count: int) -> list[str]:
    """Names for the parts of a vector: name_x, name_y and name_z for three, and otherwise numbered from 1."""
    parts = "xyz" if count == 3 else range(1, count + 1)
    return [name] if count == 1 else [f"{name}_{part}" for part in parts]


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    """The names that `pattern` means: itself; else any that fit its * and ?; else ignoring case and unit.

    As a last resort it may mean the end of a dotted name, as "pressure" does "md.compute.pressure".
    """
    names = list(names)
    if pattern in names:
        return [pattern]
    expression = re.sub(r"(\\\*)+", ".*", re.escape(pattern)).replace(r"\?", ".")
    exact, loose = re.compile(expression), re.compile(expression, re.IGNORECASE)
    return (
        [name for name in names if exact.fullmatch(name)]
        or [name for name in names if loose.fullmatch(name) or loose.fullmatch(without_unit(name))]
        or [name for name in names if name.endswith(f".{pattern}")]
    )


def wanted(patterns: Sequence[str] | None, names: Sequence[str]) -> list[int]:
    """The indices of the names that any pattern means; all of them without patterns."""
    chosen = set(names) if patterns is None else {name for one in patterns for name in matching(one, names)}
    return [index for index, name in enumerate(names) if name in chosen]
