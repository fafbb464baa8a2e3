"""The output of OpenMM's `StateDataReporter`: a delimited table whose header starts with #"."""

import re
from collections.abc import Iterator

from mdreduce.readers import table
from mdreduce.readers.segment import Segment
from mdreduce.readers.source import Source

HEADER = re.compile(rb'^#"(Progress \(%|Step"|Time \(ps|\w+ Energy \(kJ|Temperature \(K)', re.MULTILINE)


def recognises(head: bytes) -> bool:
    # A spreadsheet that saves the file again may quote the numbers too, and leave off the last newline.
    return bool(HEADER.search(head)) and b'\n"' not in head


def segments(source: Source) -> Iterator[Segment]:
    for segment in table.segments(source, written_by_engine=True):
        segment.attrs["unit_style"] = "openmm"
        yield segment
