"""Turn lines of blank-separated numbers into arrays."""

import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

import numpy as np

from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source

BATCH_BYTES = 4 << 20
# Below this size NumPy has finished before polars has been imported.
POLARS_FROM_BYTES = 2 << 20
# Fortran's overflow, Windows' NaN, and the ways that people and spreadsheets mark a missing value.
NOT_A_NUMBER = re.compile(rb"\*+|[-+]?nan\(\w*\)|--?|#?n/?a|null|none|#(div/0|num|value|ref)!", re.IGNORECASE)
FORTRAN_EXPONENT = re.compile(rb"(?<=[\d.])[dD](?=[-+]?\d)")


def to_number(word: bytes) -> float:
    """Like `float`, but it also knows Fortran's exponents and the marks for a missing value."""
    try:
        return float(word)
    except ValueError:
        return np.nan if NOT_A_NUMBER.fullmatch(word) else float(FORTRAN_EXPONENT.sub(b"e", word))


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
    parse = _with_polars if len(text) >= POLARS_FROM_BYTES and width < 1000 else _with_numpy
    values = parse(text, width, words)
    return _line_by_line(text, width, words) if values is None else (values, {})


def count_lines(text: bytes) -> int:
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord("\n")))


def _with_numpy(text: bytes, width: int, words: Collection[int]) -> np.ndarray | None:
    if not text or text.isspace():
        return None
    try:
        skip = dict.fromkeys(words, lambda _: np.nan)
        values = np.loadtxt(io.BytesIO(text), comments=None, ndmin=2, converters=skip or None)
    except ValueError:
        return None
    return values if values.shape == (count_lines(text), width) else None


def _with_polars(text: bytes, width: int, words: Collection[int]) -> np.ndarray | None:
    import polars as pl

    if b"!" in text:
        return None
    # polars wants one separator but skips blanks before a number, so the blank after each field becomes "!".
    codes = np.frombuffer(text.replace(b"\t", b" ") if b"\t" in text else text, np.uint8)
    solid = codes > ord(" ")
    after_field = solid[:-1] > solid[1:]
    fields = np.count_nonzero(after_field)
    after_field &= codes[1:] == ord(" ")
    separated = np.empty_like(codes)
    separated[0] = codes[0]
    np.add(codes[1:], after_field.view(np.uint8), out=separated[1:])
    try:
        table = pl.read_csv(
            separated.tobytes(),
            has_header=False,
            separator="!",
            quote_char=None,
            schema={str(index): pl.String if index in words else pl.Float64 for index in range(width)},
            truncate_ragged_lines=True,
        )
    except pl.exceptions.PolarsError:
        return None
    if fields != table.height * width or any(column.null_count() for column in table):
        return None
    if words:
        table = table.with_columns(pl.lit(np.nan).alias(str(index)) for index in words)
    return table.to_numpy()


def _line_by_line(text: bytes, width: int, words: Collection[int]) -> tuple[np.ndarray, dict[int, bytes]]:
    rows, others = [], {}
    for index, line in enumerate(text.split(b"\n")[:-1]):
        fields = line.split()
        try:
            if len(fields) != width:
                raise ValueError
            for column in words:
                fields[column] = b"nan"
            rows.append([to_number(field) for field in fields])
        except ValueError:
            others[index] = line
    return np.array(rows).reshape(-1, width), others


class Rows:
    """Collects the lines of one table, and parses them in batches so that its text is never held whole."""

    def __init__(self, source: Source, width: int, words: Collection[int] = ()) -> None:
        self.source, self.width, self.words = source, width, words
        self.damaged: list[bytes] = []
        self._parsed: list[np.ndarray] = []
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
        parsed, self._parsed = self._parsed, []
        return np.concatenate(parsed) if len(parsed) > 1 else parsed[0]

    def _parse(self) -> None:
        text = b"".join(self._waiting).strip(b"\n")
        self._waiting, self._waiting_bytes = [], 0
        values, others = parse_lines(text + b"\n", self.width, self.words)
        self.source.reserve(values.size)
        self._parsed.append(values)
        self.damaged += [line for line in others.values() if line.strip()]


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
