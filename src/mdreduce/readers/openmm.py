"""The output of OpenMM's `StateDataReporter`: a delimited table whose header starts with #"."""

import re
from collections.abc import Iterator

from mdreduce.readers import table
from mdreduce.readers.segment import Segment
from mdreduce.readers.source import Source

HEADER = re.compile(rb'^#"(Progress \(%|Step"|Time \(ps|\w+ Energy \(kJ|Temperature \(K)', re.MULTILINE)


def recognises(head: bytes) -> bool:
    return bool(HEADER.search(head))


def segments(source: Source) -> Iterator[Segment]:
    for segment in table.segments(source, written_by_engine=True):
        segment.attrs["unit_style"] = "openmm"
        yield segment
