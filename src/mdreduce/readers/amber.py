"""The `mdout` file of AMBER's sander and pmemd."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from mdreduce.readers.blocks import rises
from mdreduce.readers.numbers import to_number, to_numbers
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source, decode

MARK = re.compile(rb"NSTEP *= *\S+ +TIME\(PS\)|Amber +\d+ +(SANDER|PMEMD)|NSTEP +ENERGY +RMS +GMAX")
START = re.compile(rb" *NSTEP *=")
NUMBER = rb"[-+]?(?:\d+\.?\d*|\.\d+)(?:[Ee][-+]?\d+)?"
VALUE = rb" *= *(%s(?!\S)|\*+|NaN|[-+]?Inf\w*)" % NUMBER
PAIR = re.compile(rb"([^\s=][^=]{0,40}?)" + VALUE)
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

# A step's names, and its values as they are printed.
Record = tuple[tuple[bytes, ...], tuple[bytes, ...]]


def recognises(head: bytes) -> bool:
    return bool(MARK.search(head))


def segments(source: Source) -> Iterator[Segment]:
    attrs: dict[str, Any] = {"unit_style": "amber"}
    by_names: dict[tuple[bytes, ...], tuple[list[int], list[bytes]]] = {}
    rows = 0
    for rows, (own, printed) in enumerate(_records(source, attrs), 1):
        places, words = by_names.setdefault(own, ([], []))
        places.append(rows - 1)
        words += printed
    if not rows:
        if re.search(rb"\bimin *= *1|NSTEP +ENERGY", source.head):
            raise source.minimisation_only()
        return
    # Some terms are printed only while they are not zero.
    names = list(dict.fromkeys(name for own in by_names for name in own))
    source.reserve(rows * len(names))
    values = np.full((rows, len(names)), np.nan)
    for own, (places, words) in by_names.items():
        for at, name in enumerate(own):
            values[places, names.index(name)] = to_numbers(words[at :: len(own)])
    segment = Segment.from_table([_column(decode(name)) for name in names], values, attrs=attrs)
    if segment.step is not None and segment.time is not None:
        # NSTEP begins again at each restart, while TIME goes on.
        segment.time_leads = not rises(segment.step)
        segment.step = segment.step if np.isfinite(segment.step).all() else None
    yield segment


def _column(name: str) -> Column:
    return Column(name, *KNOWN.get(name, ("kcal/mol" if ENERGY_TERM.match(name) else "", "")))


def _records(source: Source, attrs: dict[str, Any]) -> Iterator[Record]:
    """Each step's terms, without averages and second TI regions. Fills in `attrs` on the way."""
    record: dict[bytes, bytes] = {}
    names: tuple[bytes, ...] = ()
    instant: Sequence[bytes] = ()
    is_wanted = follows_banner = False
    for chunk in source.chunks():
        at = 0
        while at < len(chunk):
            # Most steps are laid out as the one before, and then a single match reads them.
            if names and not (record or follows_banner) and (step := _whole_step(names).match(chunk, at)):
                before, instant, at = instant, (values := step.groups())[:2], step.end()
                if instant != before:
                    source.reserve(len(names))
                    yield names, values
                continue
            line, at = chunk[at : (end := chunk.index(b"\n", at))], end + 1
            if START.match(line):
                if record and is_wanted:
                    source.note("dropped a step whose output is incomplete")
                record = _pairs(line)
                # Each TI region prints the same step and time again.
                before, instant = instant, tuple(record.values())[:2]
                is_wanted, follows_banner = bool(record) and not follows_banner and instant != before, False
            elif record and b"=" in line.strip(b"= "):
                record |= _pairs(line)
            elif record and line.lstrip().startswith((b"---", b"===")):
                if is_wanted:
                    source.reserve(len(record))
                    yield (names := tuple(record)), tuple(record.values())
                record = {}
            elif SUMMARY.search(line):
                follows_banner = True
            elif FAILURE.match(line):
                attrs["engine_error"] = decode(line).strip(" |")
                source.note(f"AMBER reported {attrs['engine_error']}")
            elif b"RESULTS" in line:
                instant = ()
                attrs.pop("engine_error", None)
            elif b"=" in line:
                attrs |= dict(_setting(name, to_number(value)) for name, value in SETTING.findall(line))
    if record and is_wanted:
        if set(record) == set(names):
            yield tuple(record), tuple(record.values())
        else:
            source.note("dropped the last step, whose output is incomplete")


@lru_cache
def _whole_step(names: tuple[bytes, ...]) -> re.Pattern[bytes]:
    """A pattern for one step: these terms, the line of dashes under them and any empty lines."""
    pairs = b"".join(rb"\s*+" + re.escape(name) + VALUE for name in names)
    return re.compile(pairs + rb" *\n(?: *Ewald error[^=\n]*\n)? *---[^=\n]*\n+")


def _pairs(line: bytes) -> dict[bytes, bytes]:
    return dict(PAIR.findall(line[:200]))


def _setting(name: bytes, value: float) -> tuple[str, float]:
    if name == b"dt":
        return "timestep", value
    return ("atoms", int(min(value, 1e18))) if name == b"NATOM" else ("thermostatted", int(value != 0))
