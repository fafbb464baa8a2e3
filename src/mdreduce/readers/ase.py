"""The log of ASE's `MDLogger`."""

import re
from collections.abc import Iterator

from mdreduce.readers.headings import columns_from
from mdreduce.readers.numbers import read_rows
from mdreduce.readers.segment import Segment
from mdreduce.readers.source import Source

HEADER = re.compile(rb"^(Time\[ps\] +)?Etot(/N)?\[eV\] +Epot", re.MULTILINE)
OPTIMISER_HEADER = re.compile(rb"^ +Step(\[ *FC\])? +Time +Energy +fmax", re.MULTILINE)
STRESS_BANNER = re.compile(r"-+ stress \[GPa\] -+")
STRESSES = " ".join(f"stress_{part}[GPa]" for part in ("xx", "yy", "zz", "yz", "xz", "xy"))


def recognises(head: bytes) -> bool:
    return bool(HEADER.search(head) or OPTIMISER_HEADER.search(head))


def segments(source: Source) -> Iterator[Segment]:
    found = False
    for header, body in source.sections(("Time[ps]", "Etot")):
        if header:
            found = True
            columns = columns_from(STRESS_BANNER.sub(STRESSES, header[-1]).split())
            yield read_rows(source, columns, body, attrs={"unit_style": "ase"}, rows_never_repeat=True)
    if not found and OPTIMISER_HEADER.search(source.head):
        raise source.minimisation_only()
