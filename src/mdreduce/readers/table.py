"""Plain tables, as scripts, LAMMPS's `fix print` and spreadsheets write them."""

import io
import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from mdreduce.readers.blocks import rises
from mdreduce.readers.headings import columns_from
from mdreduce.readers.numbers import BATCH_BYTES, Rows, count_lines
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import MOST_COLUMNS, TEXT_LINE, Source, any_window, decode, quote
from mdreduce.readers.table_cells import plain_rows, refuse_formatted_numbers
from mdreduce.readers.table_layout import (
    COMMENT,
    FIX_PRINT_TITLE,
    Layout,
    cells,
    find_layout,
    headings,
    is_ignored,
    is_numeric,
)
from mdreduce.readers.table_records import refuse_interleaved, refuse_records

SAMPLE_ROWS = 100
SAMPLE_BYTES = 100_000
LONGEST_PREAMBLE = 10_000


def recognises(head: bytes) -> bool:
    return True


def segments(source: Source, written_by_engine: bool = False) -> Iterator[Segment]:
    written_by_engine |= source.head.startswith(FIX_PRINT_TITLE.encode())
    text = source.whole(source.chunks(unfinished_line_is_whole=not written_by_engine))
    while text:
        lines = _first_lines(source, text)
        layout = find_layout([decode(line).rstrip("\n") for line in lines])
        if layout is None:
            return
        rest = text[sum(map(len, lines[: layout.first_row])) :]
        body, text = _split_at_new_header(rest, layout)
        skipped = lines[0 if layout.header is None else layout.header + 1 : layout.first_row]
        skipped = [line[:-1] for line in skipped if not is_ignored(decode(line))]
        yield _segment(source, layout, body, skipped, rest[: len(rest) - len(text)])


def _first_lines(source: Source, text: bytes) -> list[bytes]:
    lines: list[bytes] = []
    rows = size = 0
    for line in islice(io.BytesIO(text), LONGEST_PREAMBLE):
        lines.append(line)
        if len(line) > MOST_COLUMNS:
            source.check_width(max(len(line.split()), *map(line.count, b",;|\t")))
        if not is_ignored(decode(line)):
            rows, size = rows + 1, size + len(line)
        if rows >= SAMPLE_ROWS or (size > SAMPLE_BYTES and rows >= 5):
            break
    return lines


def _split_at_new_header(text: bytes, layout: Layout) -> tuple[bytes, bytes]:
    """The rows without comments and repeated headers; and whatever follows a header that differs."""
    kept: list[bytes] = []
    start = 0
    known = {word for name in layout.names for word in re.findall(r"\w+", name)}
    for found in TEXT_LINE.finditer(text) if any_window(text, _has_text) else ():
        line = decode(found[1])
        words = re.findall(r"\w+", line)
        is_header = 2 * sum(word in known for word in words) >= max(len(words), len(known), 1)
        if is_header and not any(map(is_numeric, cells(line, layout.separator))):
            given = headings(line, layout.separator, layout.width)
            if given is None or not all(map(str.startswith, layout.names, given)):
                return b"".join([*kept, text[start : found.start() + 1]]), text[found.start() + 1 :]
        elif not COMMENT.match(line):
            continue
        kept.append(text[start : found.start()])
        start = found.end()
    return b"".join([*kept, text[start:]]), b""


def _has_text(codes: np.ndarray) -> bool:
    """Whether any character is one that numbers and separators do not use. Far faster than a search."""
    marks = (codes - ord("!")).min() <= ord("*") - ord("!")
    return marks or ((codes > ord("9")) & (codes | 32 != ord("e"))).any()


def _segment(source: Source, layout: Layout, body: bytes, skipped: list[bytes], text: bytes) -> Segment:
    """`text` is the table from its first row on, and `body` the same without comments and headers."""
    rows = Rows(source, layout.width, layout.words)
    lines = io.BytesIO(plain_rows(source, layout.separator, body))
    while batch := lines.read(BATCH_BYTES) + lines.readline():
        rows.add(batch)
        if len(rows.damaged) > rows.count + LONGEST_PREAMBLE:
            break
    values = rows.values()
    dropped = decode(b" ".join(rows.damaged[:1000])).split(" ")
    refuse_formatted_numbers(source, [*layout.sample, *dropped], text)
    kept = [
        place
        for place, name in enumerate(layout.names)
        if place not in layout.words and (name or not np.isnan(values[:, place]).all())
    ]
    values = values if len(kept) == layout.width else values[:, kept]
    columns = columns_from([layout.names[place] or f"column_{place + 1}" for place in kept])
    notes = _settle_clocks(columns, values, layout)
    refuse_interleaved(source, columns, values)
    # With a named or a rising clock, the rows are a series whatever remarks lie between them.
    clocks = [values[:, at] for at, column in enumerate(columns) if column.role in ("step", "time")]
    # A line such as "# time 1.5" is the title of a frame and names no clock.
    is_named = layout.header is not None and not any(map(is_numeric, layout.names))
    has_clock = bool(clocks) and (is_named or rises(clocks[0]))
    is_series = has_clock and 4 * len(rows.damaged) < len(values)
    if not is_series and count_lines(text) > len(values) + 1:
        refuse_records(source, layout, text)
    if len(rows.damaged) > len(values):
        raise source.error(
            f"is no plain table: most lines are not rows of {layout.width} numbers; "
            f"the first is {source.locate(rows.damaged[0])}. If an engine wrote it, set `format`."
        )
    if layout.header is None and len(values) < 2:
        raise source.error("has no header and fewer than two rows of numbers.")
    if layout.words:
        names = [layout.names[place] or f"column_{place + 1}" for place in layout.words]
        notes.append(f"skipped the text in {', '.join(map(repr, names))}")
    if layout.header is None and skipped:
        notes.append(f"{quote(skipped.pop())} does not name {layout.width} columns, so they are numbered")
        skipped = []
    return Segment.from_table(columns, values, damaged=skipped + rows.damaged, notes=notes)


def _settle_clocks(columns: list[Column], values: np.ndarray, layout: Layout) -> list[str]:
    """Use the values to settle which column is the clock. Changes `columns`, and returns warnings."""
    for place, column in enumerate(columns):
        if column.role == "step" and (values[:, place] % 1 > 0).sum() > len(values) / 2:
            columns[place] = Column(column.name)  # It holds the length of a timestep.
    if len(columns) < 2 or len(values) < 2 or any(column.role in ("step", "time") for column in columns):
        return []
    gaps = np.diff(values[:, 0])
    upward = gaps[gaps > 0]
    if 2 * len(upward) <= len(gaps) or not np.allclose(upward, upward[0], rtol=1e-3, atol=0):
        return []
    if layout.header is None and np.ptp(upward) == 0 and layout.sample[0].isdigit() and upward[0] % 1 == 0:
        columns[0] = Column(columns[0].name, role="step")
        return ["took the unnamed first column, of evenly rising integers, for the step"]
    if columns[0].name == "T":
        columns[0] = Column("T", role="time")
        return ["took the evenly rising column 'T' for the time"]
    return []
