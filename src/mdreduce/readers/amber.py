"""The `mdout` file of AMBER's sander and pmemd."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from mdreduce.readers.numbers import to_number
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source, decode

MARK = re.compile(rb"NSTEP *= *\S+ +TIME\(PS\)|Amber +\d+ +(SANDER|PMEMD)|NSTEP +ENERGY +RMS +GMAX")
START = re.compile(rb" *NSTEP *=")
NUMBER = rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[Ee][-+]?\d+)?"
PAIR = re.compile(rb"([^\s=][^=]{0,40}?) *= *(%s(?!\S)|\*+|NaN|[-+]?Inf\w*)" % NUMBER)
SUMMARY = re.compile(rb"A V E R A G E S|F L U C T U A T I O N S|AVERAGES OVER")
SETTING = re.compile(rb"\b(NATOM|ntt|dt) *= *(%s)" % NUMBER)
FAILURE = re.compile(rb"[ |]*(ERROR|FATAL|Error:|Coordinate resetting .*cannot be accomplished)")
KNOWN = {
    "NSTEP": ("", "step"),
    "TIME(PS)": ("ps", "time"),
    "TEMP(K)": ("K", "temperature"),
    "EKtot": ("kcal/mol", "kinetic_energy"),
    "EPtot": ("kcal/mol", "potential_energy"),
    "Etot": ("kcal/mol", "total_energy"),
    "PRESS": ("bar", ""),
    "VOLUME": ("angstrom^3", ""),
    "Density": ("g/cm^3", ""),
    "TEMP0": ("K", ""),
}
ENERGY_TERM = re.compile(r"E(?!XCHANGE)|BOND|ANGLE|DIHED|1-4 |VDWAALS|RESTRAINT|VIRIAL|DV/DL|CMAP|UB$|IMP$")

Record = dict[bytes, float]


def recognises(head: bytes) -> bool:
    return bool(MARK.search(head))


def segments(source: Source) -> Iterator[Segment]:
    attrs: dict[str, Any] = {"unit_style": "amber"}
    records = list(_records(source, attrs))
    if not records:
        if re.search(rb"\bimin *= *1|NSTEP +ENERGY", source.head):
            raise source.minimisation_only()
        return
    # Some terms are printed only while they are not zero.
    names = list({name: None for record in records for name in record})
    source.reserve(len(records) * len(names))
    values = np.array([[record.get(name, np.nan) for name in names] for record in records])
    segment = Segment.from_table([_column(decode(name)) for name in names], values, attrs=attrs)
    if segment.step is not None and segment.time is not None:
        # NSTEP begins again at each restart, while TIME goes on.
        segment.time_leads = not (np.diff(segment.step) > 0).all()
        segment.step = segment.step if np.isfinite(segment.step).all() else None
    yield segment


def _column(name: str) -> Column:
    return Column(name, *KNOWN.get(name, ("kcal/mol" if ENERGY_TERM.match(name) else "", "")))


def _records(source: Source, attrs: dict[str, Any]) -> Iterator[Record]:
    """Each step's terms, without averages and second TI regions. Fills in `attrs` on the way."""
    record: Record = {}
    previous: Record = {}
    first_line, is_wanted, follows_banner = [b""], False, False
    for line in (line for chunk in source.chunks() for line in chunk.splitlines()):
        if START.match(line):
            if record and is_wanted:
                source.note("dropped a step whose output is incomplete")
            record = _pairs(line)
            # Each TI region prints the same step and time again.
            instant = line.partition(b"TEMP")[0].split()
            is_wanted = bool(record) and not follows_banner and instant != first_line
            first_line, follows_banner = instant, False
        elif record and b"=" in line.strip(b"= "):
            record |= _pairs(line)
        elif record and line.lstrip().startswith((b"---", b"===")):
            if is_wanted:
                source.reserve(len(record))
                yield (previous := record)
            record = {}
        elif SUMMARY.search(line):
            follows_banner = True
        elif FAILURE.match(line):
            attrs["engine_error"] = decode(line).strip(" |")
            source.note(f"AMBER reported {attrs['engine_error']}")
        elif b"RESULTS" in line:
            first_line = []
            attrs.pop("engine_error", None)
        elif b"=" in line:
            attrs |= dict(_setting(name, to_number(value)) for name, value in SETTING.findall(line))
    if record and is_wanted:
        if record.keys() == previous.keys():
            yield record
        else:
            source.note("dropped the last step, whose output is incomplete")


def _pairs(line: bytes) -> Record:
    return {name: to_number(value) for name, value in PAIR.findall(line[:200])}


def _setting(name: bytes, value: float) -> tuple[str, float]:
    if name == b"dt":
        return "timestep", value
    return ("atoms", int(min(value, 1e18))) if name == b"NATOM" else ("thermostatted", int(value != 0))
