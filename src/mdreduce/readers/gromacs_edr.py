"""GROMACS's binary energy file, versions 1 to 5, in single or double precision.

It is big-endian XDR: the terms' names, then frames. Counts are checked against the bytes left before use.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from mdreduce.readers.gromacs_xvg import term_unit
from mdreduce.readers.headings import column_from, unit_from
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source, decode

NAMES_MAGIC = struct.pack(">i", -55555)
FRAME_MAGIC = struct.pack(">i", -7777777)
# Version 1 has no magic number: a small count of terms, then the length and letters of the first name.
VERSION_1 = re.compile(rb"\0\0..\0\0\0[\x01-\x40][!-~]", re.DOTALL)
NEWEST_VERSION = 5
ITEM_BYTES = {0: 4, 1: 4, 2: 8, 3: 8, 4: 4}  # int, float, double, int64, char
STRING_TYPE = 5
FEWEST_ALIKE = 8


class Unreadable(Exception):
    """The bytes end early or make no sense."""


@dataclass
class Stream:
    data: bytes
    at: int = 0
    taken: list[slice] = field(default_factory=list)
    """The bytes that `take` has read. They determine how the others are laid out."""

    def skip(self, size: int) -> int:
        """Move on, and give the position before."""
        if not 0 <= size <= len(self.data) - self.at:
            raise Unreadable
        self.at += size
        return self.at - size

    def take(self, codes: str) -> tuple:
        start = self.skip(struct.calcsize(f">{codes}"))
        self.taken.append(slice(start, self.at))
        return struct.unpack_from(f">{codes}", self.data, start)

    def alike(self, start: int, most: int) -> int:
        """Move past up to `most` records laid out as the one just read from `start`; give their number."""
        size = self.at - start
        count = min(1 + most, (len(self.data) - start) // size)
        records = np.frombuffer(self.data, np.uint8, count * size, start).reshape(count, size)
        layout = records[:, np.r_[tuple(self.taken)] - start]
        found = int(np.argmax(np.append((layout[1:] != layout[0]).any(axis=1), True)))
        self.at += found * size
        return found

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
        if tables := list(_frames(source, stream, version, len(columns))):
            times, steps, values = (np.concatenate(parts, dtype=float) for parts in zip(*tables, strict=True))
            attrs = {"unit_style": "gromacs"}
            yield Segment(columns, values, steps, times, "ps", attrs, time_leads=True)


def _frames(source: Source, stream: Stream, version: int, terms: int) -> Iterator[tuple[np.ndarray, ...]]:
    """The times, steps and energies of each stretch of frames that are laid out alike."""
    rows = streak = size = 0
    while stream.at < len(stream.data) and not stream.has(NAMES_MAGIC):
        start, stream.taken = stream.at, []
        try:
            fields = _frame(stream, version, terms)
        except Unreadable:
            source.note(f"dropped what follows frame {rows}, which is cut short or damaged")
            stream.at = len(stream.data)
            return
        streak, size = streak if stream.at - start == size else 0, stream.at - start
        # Looking ahead pays only where frames have been of one size, and the further the longer they have.
        count = 1 + (stream.alike(start, FEWEST_ALIKE * streak) if streak >= FEWEST_ALIKE else 0)
        streak += count
        if fields:
            source.reserve(count * terms)
            rows += count
            time, step, (kind, at, stride) = fields
            yield (
                np.ndarray(count, time[0], stream.data, time[1], size),
                np.ndarray(count, step[0], stream.data, step[1], size),
                np.ndarray((count, terms), kind, stream.data, at, (size, stride)),
            )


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


def _frame(stream: Stream, version: int, terms: int) -> tuple[tuple, tuple, tuple] | None:
    """The type and position of the time, the step and the energies, with the bytes between energies.

    None for a frame that holds only extra blocks.
    """
    if version == 1:
        real = "d" if stream.has(struct.pack(">i", terms), ahead=12) else "f"
        time, step = (f">{real}", stream.skip(struct.calcsize(real))), (">i4", stream.skip(4))
        stride = 4
    else:
        real = "f" if stream.has(FRAME_MAGIC, ahead=4) else "d"
        _, magic, version = stream.take(f"{real}4si")
        if magic != FRAME_MAGIC:
            raise Unreadable
        time, step = (">d", stream.skip(8)), (">i8", stream.skip(8))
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
    energies = f">{real}", stream.skip(count * stride * size), stride * size
    for kind, length in extras:
        if kind == STRING_TYPE:
            for _ in stream.repeats(length):
                stream.skip(4)
                stream.string()
        else:
            stream.skip(length * ITEM_BYTES[kind] if kind in ITEM_BYTES else -1)
    return (time, step, energies) if count else None
