"""PLUMED's COLVAR files. They record no units, and the input may have set any."""

from collections.abc import Iterator

from mdreduce.readers.numbers import read_rows
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source

FIELDS = "#! FIELDS"


def recognises(head: bytes) -> bool:
    return b"!" in head and f"\n{FIELDS}".encode() in b"\n" + head


def segments(source: Source) -> Iterator[Segment]:
    names: list[str] = []
    for header, body in source.sections():
        names = next((line.split()[2:] for line in reversed(header) if line.startswith(FIELDS)), names)
        if names and "time" not in names:
            raise source.error(f"is no time series: its FIELDS are {' '.join(names[:10])}, with no time.")
        if names:
            columns = [Column(name, role="time" if name == "time" else "") for name in names]
            yield read_rows(source, columns, body)
