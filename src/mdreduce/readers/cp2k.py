"""CP2K's `.ener` file."""

import re
from collections.abc import Iterator

from mdreduce.readers.headings import columns_from
from mdreduce.readers.numbers import read_rows
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source

HEADING = re.compile(r"Step Nr\.|Cons Qty\S*|[^\s#]+")


def recognises(head: bytes) -> bool:
    return bool(re.match(rb"\s*# +Step Nr\. +Time", head))


def segments(source: Source) -> Iterator[Segment]:
    columns: list[Column] = []
    for header, body in source.sections():
        for line in header:
            if "Step Nr." in line:
                columns = [
                    column._replace(units="hartree") if column.name.endswith("[a.u.]") else column
                    for column in columns_from(HEADING.findall(line))
                ]
        if columns:
            yield read_rows(source, columns, body, attrs={"unit_style": "cp2k"})
