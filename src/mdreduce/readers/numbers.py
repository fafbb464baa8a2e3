"""Turn lines of blank-separated numbers into arrays."""

import io
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np
import simdjson

from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import CHUNK_BYTES, MOST_VALUES, Source

BATCH_BYTES = CHUNK_BYTES // 2
END_OF_ROW = b" 7e77 "
# Fortran's overflow, Windows' NaN, and the ways that people and spreadsheets mark a missing value.
NOT_A_NUMBER = re.compile(rb"\*+|[-+]?nan\(\w*\)|--?|#?n/?a|null|none|#(div/0|num|value|ref)!", re.IGNORECASE)
FORTRAN_EXPONENT = re.compile(rb"(?<=[\d.])[dD](?=[-+]?\d)")


def to_number(word: bytes) -> float:
    """Like `float`, but it also knows Fortran's exponents and the marks for a missing value."""
    try:
        return float(word)
    except ValueError:
        return np.nan if NOT_A_NUMBER.fullmatch(word) else float(FORTRAN_EXPONENT.sub(b"e", word))


def to_numbers(words: Sequence[bytes]) -> np.ndarray:
    try:
        return np.fromiter(map(float, words), float, len(words))
    except ValueError:
        known = {word: to_number(word) for word in set(words)}
        return np.array([known[word] for word in words])


def is_number(word: bytes) -> bool:
    try:
        to_number(word)
    except ValueError:
        return False
    return True


def parse_lines(text: bytes, width: int, words: Collection[int] = ()) -> tuple[np.ndarray, dict[int, bytes]]:
    """The (rows, width) numbers in `text`, and by index each line that is not such a row, blank ones too.

    The columns listed in `words` may hold anything, and come back as NaN.
    """
    if (values := _all_rows(text, width, words)) is not None:
        return values, {}
    lines = dict(enumerate(text.split(b"\n")[:-1]))
    others = {index: line for index, line in lines.items() if len(line.split()) != width}
    for index in others:
        del lines[index]
    if others and (values := _all_rows(b"\n".join([*lines.values(), b""]), width, words)) is not None:
        return values, others
    rows = []
    for index, line in lines.items():
        try:
            rows.append(
                [np.nan if at in words else to_number(field) for at, field in enumerate(line.split())]
            )
        except ValueError:
            others[index] = line
    return np.array(rows).reshape(-1, width), dict(sorted(others.items()))


def count_lines(text: bytes) -> int:
    if len(text) < 4000:  # too short to repay NumPy's overhead
        return text.count(b"\n")
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _all_rows(text: bytes, width: int, words: Collection[int]) -> np.ndarray | None:
    """The numbers if every line is a sound row, else None."""
    if not text or text.isspace():
        return None
    if not words and (values := _as_json(text, width)) is not None:
        return values
    try:
        skip: dict[int | str, Callable[[str], float]] = dict.fromkeys(words, lambda _: np.nan)
        values = np.loadtxt(io.BytesIO(text), comments=None, ndmin=2, converters=skip)
    except ValueError:
        return None
    return values if values.shape == (count_lines(text), width) else None


def _as_json(text: bytes, width: int) -> np.ndarray | None:
    """With a comma after each field the rows are a JSON array, and simdjson parses those fastest of all.

    JSON has no "nan", "+1" or ".5", so such text gives None, as does any line of another width.
    """
    if b"," in text or b"[" in text:
        return None
    spaced = (text.replace(b"\t", b" ") if b"\t" in text else text).replace(b"\n", END_OF_ROW)
    codes = np.frombuffer(spaced, np.uint8)
    solid = codes > ord(" ")
    after_field = (solid[:-1] > solid[1:]).view(np.uint8)
    after_field *= ord(",") - ord(" ")
    array = np.empty(len(codes) + 1, np.uint8)
    np.add(codes[1:], after_field, out=array[2:])
    array[0], array[1], array[-1] = ord("["), codes[0], ord("]")
    try:
        document: Any = simdjson.Parser().parse(array.data)
        values = np.frombuffer(document.as_buffer(of_type="d"))
    except (ValueError, TypeError, RuntimeError):
        return None
    rows = (len(spaced) - len(text)) // (len(END_OF_ROW) - 1)
    if len(values) != rows * (width + 1) or (values[width :: width + 1] != float(END_OF_ROW)).any():
        return None
    return values.reshape(rows, width + 1)[:, :width]


class Rows:
    """Collects the lines of one table, and parses them in batches so that its text is never held whole."""

    def __init__(self, source: Source, width: int, words: Collection[int] = ()) -> None:
        source.check_width(width)
        self.source, self.width, self.words = source, width, words
        self.count = 0
        self.damaged: list[bytes] = []
        self._columns = np.empty((width, 0))
        self._waiting: list[bytes] = []
        self._waiting_bytes = 0

    def add(self, lines: bytes) -> None:
        self._waiting.append(lines)
        self._waiting_bytes += len(lines)
        if self._waiting_bytes >= BATCH_BYTES:
            self._parse()

    def values(self) -> np.ndarray:
        """All sound rows, as (rows, width)."""
        self._parse()
        used = self._columns[:, : self.count]
        return (used if 2 * used.size >= self._columns.size else used.copy()).T

    def _parse(self) -> None:
        text = b"".join(self._waiting)
        self._waiting, self._waiting_bytes = [], 0
        values, others = parse_lines(text, self.width, self.words)
        self.source.reserve(values.size)
        self.damaged += [line for line in others.values() if line.strip()]
        start, self.count = self.count, self.count + len(values)
        if self.count > self._columns.shape[1]:
            # Allocate for the whole file at once to avoid copies. Unwritten pages take no memory.
            likely = int(1.2 * len(values) * self.source.size / len(text)) if start else 0
            room = max(self.count, min(max(likely, 2 * start), MOST_VALUES // self.width))
            before, self._columns = self._columns, np.empty((self.width, room))
            self._columns[:, :start] = before[:, :start]
        self._columns[:, start : self.count] = values.T


def read_rows(source: Source, columns: Sequence[Column], body: Iterable[bytes], **rest: Any) -> Segment:
    """The segment for lines of blank-separated numbers. `rest` are further fields of Segment."""
    rows = Rows(source, len(columns))
    for lines in body:
        rows.add(lines)
    return Segment.from_table(columns, rows.values(), damaged=rows.damaged, **rest)


def commonest_width(body: Iterator[bytes]) -> tuple[int, Iterator[bytes]]:
    """How many numbers the first rows of `body` mostly hold (0 if there are none), and `body` again."""
    start = list(islice(body, 20))
    lines = (line.split() for part in start for line in part.split(b"\n", 20)[:20])
    widths = Counter(len(fields) for fields in islice(filter(None, lines), 40) if all(map(is_number, fields)))
    return max(widths, key=widths.__getitem__, default=0), chain(start, body)
