"""PLUMED's COLVAR files.

They record no units. PLUMED's are ps, nm and kJ/mol whatever the engine's are, unless its input has a UNITS
line or the engine runs in reduced units.
"""

import math
import re
from collections.abc import Iterator

from mdreduce.readers.numbers import read_rows
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source

FIELDS = "#! FIELDS"
BOUND = re.compile(r"#! SET (min|max)_(\S+) +([-+]?)(\d+\.?\d*(?:e[-+]?\d+)?|\.\d+)?\*?(pi)?$", re.IGNORECASE)


def recognises(head: bytes) -> bool:
    return b"!" in head and f"\n{FIELDS}".encode() in b"\n" + head


def segments(source: Source) -> Iterator[Segment]:
    names: list[str] = []
    periods: dict[str, float] = {}
    for header, body in source.sections():
        names = next((line.split()[2:] for line in reversed(header) if line.startswith(FIELDS)), names)
        if names and "time" not in names:
            raise source.error(f"is no time series: its FIELDS are {' '.join(names[:10])}, with no time.")
        periods |= _periods(header)
        if names:
            columns = [_column(name, periods.get(name, 0.0)) for name in names]
            yield read_rows(source, columns, body, attrs={"units_set_by": "PLUMED"})


def _column(name: str, period: float) -> Column:
    # No UNITS line changes angles, and only they have this period.
    unit = "rad" if math.isclose(period, 2 * math.pi, rel_tol=1e-9) else ""
    return Column(name, unit, "time" if name == "time" else "", period=period)


def _periods(header: list[str]) -> dict[str, float]:
    """The width of each domain that a pair of lines such as "#! SET min_phi -pi" gives."""
    bounds: dict[str, dict[str, float]] = {}
    for found in filter(None, map(BOUND.match, header)):
        end, name, sign, number, pi = found.groups()
        bounds.setdefault(name, {})[end.lower()] = float(sign + (number or "1")) * (math.pi if pi else 1)
    widths = {name: ends["max"] - ends["min"] for name, ends in bounds.items() if len(ends) == 2}
    return {name: width for name, width in widths.items() if 0 < width < math.inf}
