"""The ENERGY lines of a NAMD log."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from mdreduce.readers.blocks import take
from mdreduce.readers.numbers import commonest_width, read_rows
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source

STANDARD_TITLES = (
    "TS BOND ANGLE DIHED IMPRP ELECT VDW BOUNDARY MISC KINETIC TOTAL TEMP POTENTIAL TOTAL3 TEMPAVG",
    "PRESSURE GPRESSURE VOLUME PRESSAVG GPRESSAVG",
)
ROLES = {
    "TS": "step",
    "TEMP": "temperature",
    "KINETIC": "kinetic_energy",
    "POTENTIAL": "potential_energy",
    "TOTAL": "total_energy",
}
UNITS = {"TEMP|DRUDE": "K", "G?PRESS": "bar", "VOLUME": "angstrom^3"}
TIMESTEP = re.compile(r"(?:Info: TIMESTEP|TCL: Setting parameter timestep to) +(\d+\.?\d*)$")
ATOMS = re.compile(r"Info: (\d+) ATOMS$")
THERMOSTAT = re.compile(
    r"Info: ((LANGEVIN|LOWE-ANDERSEN) DYNAMICS ACTIVE|(STOCHASTIC RESCALING|TEMPERATURE COUPLING) ACTIVE"
    r"|VELOCITY (RESCALE|REASSIGNMENT) FREQ)"
)
STAGE_STARTS = ("Info: NAMD ", "TCL: Minimizing for", "TCL: Running for")


def recognises(head: bytes) -> bool:
    return bool(re.search(rb"\n(Info: NAMD |ETITLE: +TS |ENERGY: +\d+ |Charm\+\+)", b"\n" + head))


def segments(source: Source) -> Iterator[Segment]:
    titles = [STANDARD_TITLES[0].split(), " ".join(STANDARD_TITLES).split()]
    settings: dict[str, Any] = {"unit_style": "namd"}
    stages: list[tuple[str, dict[str, Any], list[bytes]]] = [("", {}, [])]
    for line in source.parts():
        if not isinstance(line, str):
            continue
        _, attrs, rows = stages[-1]
        if line.startswith("ENERGY:"):
            if not rows:
                attrs |= settings
            rows.append(line.removeprefix("ENERGY:").encode() + b"\n")
        elif line.startswith("ETITLE:"):
            titles += [] if (title := line.split()[1:]) in titles[2:] else [title]
        elif line.startswith(STAGE_STARTS):
            stages.append((line, {}, []))
        elif line.startswith(("FATAL ERROR", "ERROR:")):
            attrs.setdefault("engine_error", line)
            source.note(f"NAMD reported {attrs['engine_error']}")
        elif found := TIMESTEP.match(line):
            settings["timestep"] = float(found[1])
        elif found := ATOMS.match(line):
            settings["atoms"] = int(found[1])
        elif THERMOSTAT.match(line):
            settings["thermostatted"] = 1

    # A title may come long after the first row, or never, so titles are matched to rows by their width.
    by_width = {len(title): title for title in titles if title}
    minimised = moved = False
    for start, attrs, rows in stages:
        width, body = commonest_width(iter(rows))
        if width not in by_width:
            if rows:
                source.note(f"skipped ENERGY lines of {width} columns, which no ETITLE line names")
            continue
        segment = read_rows(
            source, [_column(name) for name in by_width[width]], body, attrs=attrs, time_unit="fs"
        )
        still = 0 if "Running" in start else _rows_at_rest(segment)
        # Dynamics that start from rest also have one row without kinetic energy.
        if still > 1 or "Minimizing" in start:
            minimised = True
            segment = take(segment, np.arange(len(segment.values)) >= still)
        if len(segment.values):
            moved = True
            yield segment
    if minimised and not moved:
        raise source.minimisation_only()


def _column(name: str) -> Column:
    unit = next((unit for start, unit in UNITS.items() if re.match(start, name)), "kcal/mol")
    return Column(name, unit, ROLES.get(name, ""))


def _rows_at_rest(segment: Segment) -> int:
    """How many of the first rows have no kinetic energy. Nothing else marks a minimiser's rows."""
    kinetic = [column.role == "kinetic_energy" for column in segment.columns]
    moving = segment.values[:, kinetic].any(axis=1) | (not any(kinetic))
    return int(np.argmax(np.append(moving, True)))
