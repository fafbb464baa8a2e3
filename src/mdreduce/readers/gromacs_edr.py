"""GROMACS's binary energy file, versions 1 to 5, in single or double precision.

It is big-endian XDR: the terms' names, then frames. Counts are checked against the bytes left before use.
"""

import re
import struct
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from mdreduce.readers.gromacs_xvg import term_unit
from mdreduce.readers.headings import column_from, unit_from
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source, decode

NAMES_MAGIC = struct.pack(">i", -55555)
FRAME_MAGIC = struct.pack(">i", -7777777)
# Version 1 has no magic number: a small count of terms, then the length and letters of the first name.
# A .tpr file starts alike, with the word VERSION.
VERSION_1 = re.compile(rb"\0\0..\0\0\0[\x01-\x40](?!VERSION)[!-~]", re.DOTALL)
NEWEST_VERSION = 5
ITEM_BYTES = {0: 4, 1: 4, 2: 8, 3: 8, 4: 4}  # int, float, double, int64, char
STRING_TYPE = 5
LAYOUTS_KEPT = 4


class Unreadable(Exception):
    """The bytes end early or make no sense."""


@dataclass
class Stream:
    data: bytes
    at: int = 0
    taken: list[slice] = field(default_factory=list)
    """The bytes that `take` has read. They hold the counts that fix a frame's layout."""

    def skip(self, size: int) -> int:
        """Advance by `size` bytes, and return the old position."""
        if not 0 <= size <= len(self.data) - self.at:
            raise Unreadable
        self.at += size
        return self.at - size

    def take(self, codes: str) -> tuple:
        start = self.skip(struct.calcsize(f">{codes}"))
        self.taken.append(slice(start, self.at))
        return struct.unpack_from(f">{codes}", self.data, start)

    def taken_since(self, start: int) -> struct.Struct:
        """A struct that extracts the bytes in `taken` from any frame laid out as the one at `start`."""
        codes = ""
        for part in self.taken:
            codes, start = f"{codes}{part.start - start}x{part.stop - part.start}s", part.stop
        return struct.Struct(f"{codes}{self.at - start}x")

    def repeats(self, count: int) -> range:
        if not 0 <= 4 * count <= len(self.data) - self.at:
            raise Unreadable
        return range(count)

    def string(self) -> str:
        (length,) = self.take("I")
        start = self.skip(length + -length % 4)
        return decode(self.data[start : start + length])

    def has(self, expected: bytes, ahead: int = 0) -> bool:
        return self.data.startswith(expected, self.at + ahead)


class Field(NamedTuple):
    """Numbers in a frame: their type, and the bytes before the first and from one to the next."""

    type: str
    offset: int
    stride: int = 0
    length: int = 1

    def gather(self, data: bytes, starts: np.ndarray) -> np.ndarray:
        """Shape (frames, length), for frames that begin at `starts`."""
        at_every_byte = np.ndarray(
            (starts[-1] + 1, self.length), self.type, data, self.offset, (1, self.stride)
        )
        return at_every_byte[starts]


def recognises(head: bytes) -> bool:
    return head.startswith(NAMES_MAGIC) or bool(VERSION_1.match(head))


def segments(source: Source) -> Iterator[Segment]:
    if not recognises(source.head):
        raise source.error("is not a GROMACS energy file.")
    stream = Stream(source.whole(source.raw_chunks()))
    while stream.at < len(stream.data):
        try:
            version, columns = _names(stream)
        except Unreadable:
            raise source.error(
                "its list of energy terms is cut short, damaged or of a version above 5."
            ) from None
        starts = _find_frames(source, stream, version, len(columns))
        if rows := sum(map(len, starts.values())):
            source.reserve(rows * len(columns))
            in_order = np.sort(np.concatenate(list(starts.values())))
            times, steps, values = tables = [np.empty((rows, width)) for width in (1, 1, len(columns))]
            for fields, own in starts.items():
                for table, one in zip(tables, fields, strict=True):
                    table[np.searchsorted(in_order, own)] = one.gather(stream.data, own)
            attrs = {"unit_style": "gromacs"}
            yield Segment(columns, values, steps[:, 0], times[:, 0], "ps", attrs, time_leads=True)


def _find_frames(
    source: Source, stream: Stream, version: int, terms: int
) -> dict[tuple[Field, ...], np.ndarray]:
    """Where the frames with energies start, by how they are laid out."""
    starts: dict[tuple[Field, ...], list[int]] = {}
    # Most frames have the layout of a recent one. Comparing their counts is faster than parsing them.
    recent: deque[tuple[struct.Struct, tuple, list[int]]] = deque(maxlen=LAYOUTS_KEPT)
    data = stream.data
    while (start := stream.at) < len(data):
        for layout, marks, alike in recent:
            if start + layout.size <= len(data) and layout.unpack_from(data, start) == marks:
                alike.append(start)
                stream.at += layout.size
                break
        else:
            if stream.has(NAMES_MAGIC):
                break
            stream.taken = []
            try:
                fields = _frame(stream, version, terms)
            except Unreadable:
                rows = sum(map(len, starts.values()))
                source.note(f"dropped what follows frame {rows}, which is cut short or damaged")
                stream.at = len(data)
                break
            layout, alike = stream.taken_since(start), starts.setdefault(fields, []) if fields else []
            alike.append(start)
            recent.appendleft((layout, layout.unpack_from(data, start), alike))
    return {fields: np.array(own) for fields, own in starts.items()}


def _names(stream: Stream) -> tuple[int, list[Column]]:
    version, count = stream.take("4xii") if stream.has(NAMES_MAGIC) else (1, *stream.take("i"))
    if not 1 <= version <= NEWEST_VERSION:
        raise Unreadable
    columns = []
    for _ in stream.repeats(count):
        column = column_from(stream.string())
        unit = unit_from(stream.string()) if version > 1 else term_unit(column.name)
        columns.append(column._replace(units=unit))
    return version, columns


def _frame(stream: Stream, version: int, terms: int) -> tuple[Field, ...]:
    """The time, the step and the energies; nothing for a frame that holds only extra blocks."""
    start = stream.at

    def number(code: str) -> Field:
        return Field(f">{code}", stream.skip(struct.calcsize(f">{code}")) - start)

    if version == 1:
        real = "d" if stream.has(struct.pack(">i", terms), ahead=12) else "f"
        time, step = number(real), number("i")
        stride = 4
    else:
        real = "f" if stream.has(FRAME_MAGIC, ahead=4) else "d"
        _, magic, version = stream.take(f"{real}4si")
        if magic != FRAME_MAGIC:
            raise Unreadable
        time, step = number("d"), number("q")
        (summed,) = stream.take("i")
        stream.skip(8 * (version >= 3) + 8 * (version >= 5))
        stride = 3 if summed > 0 else 1  # each value may be followed by its running sums
    size = struct.calcsize(real)
    count, restraints, blocks = stream.take("iii")
    if count not in (0, terms):
        raise Unreadable
    if version < 4:
        real_type = 1 if real == "f" else 2
        extras = [
            (real_type, 2 * restraints),
            *((real_type, *stream.take("i")) for _ in stream.repeats(blocks)),
        ]
    else:
        extras = [
            stream.take("ii") for _ in stream.repeats(blocks) for _ in stream.repeats(*stream.take("4xi"))
        ]
    stream.skip(12)
    energies = Field(f">{real}", stream.skip(count * stride * size) - start, stride * size, count)
    for kind, length in extras:
        if kind == STRING_TYPE:
            for _ in stream.repeats(length):
                stream.skip(4)
                stream.string()
        else:
            stream.skip(length * ITEM_BYTES[kind] if kind in ITEM_BYTES else -1)
    return (time, step, energies) if count else ()
