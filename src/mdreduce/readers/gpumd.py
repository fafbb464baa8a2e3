"""GPUMD's `thermo.out`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from mdreduce.readers.numbers import commonest_width, read_rows
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source

STRESS, CELL = "Pxx Pyy Pzz Pyz Pxz Pxy", "ax ay az bx by bz cx cy cz"
NAMES_BY_WIDTH = {
    9: "T K U Px Py Pz Lx Ly Lz",
    12: f"T K U {STRESS} Lx Ly Lz",
    15: f"T K U Px Py Pz {CELL}",
    18: f"T K U {STRESS} {CELL}",
}
LEADING = [("K", "temperature"), ("eV", "kinetic_energy"), ("eV", "potential_energy")]
HEADER = re.compile(rb"# (dump_thermo \d|col 1: T K)")
BARE_ROW = re.compile(rb"(?: {3}[ -]\d\.\d{10}e[-+]\d\d)++(?=\r?\n)")
FIELD_BYTES = 20


def recognises(head: bytes) -> bool:
    row = BARE_ROW.match(head)
    return bool(HEADER.match(head) or (row and row.end() // FIELD_BYTES in NAMES_BY_WIDTH))


def segments(source: Source) -> Iterator[Segment]:
    elapsed = 0.0
    for header, body in source.sections():
        text = "\n".join(header)
        width, body = commonest_width(body)
        listed = re.search(r"# columns (.+)", text)
        names = listed[1].split() if listed else re.findall(r"# col \d+: (\S+)", text)
        if not (names := names or NAMES_BY_WIDTH.get(width, "").split()):
            raise source.error(f"has {width} columns, but GPUMD writes 9, 12, 15 or 18. Try `format: table`.")
        attrs: dict[str, Any] = {"unit_style": "gpumd"}
        if atoms := re.search(r"# num_atoms (\d+)", text):
            attrs["atoms"] = int(atoms[1])
        segment = read_rows(source, [_column(*place) for place in enumerate(names)], body, attrs=attrs)
        if interval := re.search(r"# dt_output (\d+\.?\d*(?:e[-+]?\d+)?) fs", text):
            # A run's first row comes one interval after its start.
            time = elapsed + float(interval[1]) * np.arange(1, len(segment.values) + 1)
            segment, elapsed = replace(segment, time=time, time_unit="fs"), time.max(initial=elapsed)
        yield segment


def _column(index: int, name: str) -> Column:
    if index < len(LEADING):
        return Column(name, *LEADING[index])
    return Column(name, {"P": "GPa", "s": "GPa"}.get(name[0], "angstrom" if name[0] in "Labc" else ""))
