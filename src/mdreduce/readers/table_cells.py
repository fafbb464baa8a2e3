"""Rewrite a table's rows, in any separator and locale, as plain blank-separated numbers."""

import re
from itertools import islice

import numpy as np

from mdreduce.readers.source import Source, any_window, decode
from mdreduce.readers.table_layout import AS_ASCII, BLANKS, Layout, cells

CELL_END = b"\x1f"
EMPTY_ROW = re.compile(rb'\n[-=|+:,; \t"]++(?=\n)')
COMMA_NUMBER = re.compile(rb"(?<![\d.,])[\d.]++,\d[\d.,]*+")
NOT_ASCII = re.compile(rb"[\x80-\xff]++")
GROUPED = r"[-+−]?[1-9]\d{0,2}(%s\d{3})+"


def plain_rows(source: Source, layout: Layout, body: bytes) -> bytes:
    body = _with_decimal_points(source, layout, _with_cell_ends(body, layout.separator))
    return _blank_separated(body, layout.separator)


def _with_cell_ends(body: bytes, separator: str) -> bytes:
    """Unquoted and with CELL_END between cells, so that any comma left is part of a number."""
    # An empty row ends in no digit.
    if any_window(body, lambda codes: ((codes[1:] == ord("\n")) & (codes[:-1] - ord("0") > 9)).any()):
        body = EMPTY_ROW.sub(b"", body)
    if b"#" in body:
        body = re.sub(rb" # .*", b"", body)
    if b'"' in body:
        lines = (cells(decode(line), separator) for line in body.splitlines() if line.strip())
        return b"".join(CELL_END.join(cell.encode() for cell in line) + b"\n" for line in lines)
    return body if separator == BLANKS else body.replace(separator.encode(), CELL_END)


def _with_decimal_points(source: Source, layout: Layout, body: bytes) -> bytes:
    if not body.isascii():
        body = NOT_ASCII.sub(lambda found: decode(found[0]).translate(AS_ASCII).encode(), body)
    if b"'" in body:
        body = re.sub(rb"'(?<=\d')(?=\d{3}(?!\d))", b"", body)
    if b"," not in body:
        return body
    sample = layout.numbers + [decode(cell[0]) for cell in islice(COMMA_NUMBER.finditer(body), 1000)]
    # A mark is surely the decimal one if it is the last in its number and cannot be grouping thousands.
    sure = {mark: next((cell for cell in sample if _is_decimal_mark(mark, cell)), None) for mark in ",."}
    if sure[","] and sure["."]:
        raise source.error(f"mixes decimal commas ({sure[',']}) and points ({sure['.']}). Use one of them.")
    if sure["."]:
        return re.sub(rb",(?<=\d,)(?=\d{3}(?!\d))", b"", body)
    doubtful = next((cell for cell in sample if "," in cell), None)
    if doubtful and not sure[","] and layout.separator != ";":
        if any(cell.count(",") > 1 for cell in sample):
            return body.replace(b",", b"")
        raise source.error(
            f"the comma in {doubtful!r} may mark decimals or thousands. "
            "Save the table with decimal points and without thousands separators."
        )
    return re.sub(rb"\.(?<=\d\.)(?=\d{3}(?!\d))", b"", body).replace(b",", b".")


def _is_decimal_mark(mark: str, cell: str) -> bool:
    marks = re.findall("[.,]", cell)
    return marks[-1:] == [mark] and not re.fullmatch(GROUPED % re.escape(mark), cell)


def _blank_separated(body: bytes, separator: str) -> bytes:
    """With "nan" in empty cells and no blank inside a cell."""
    body = body.replace(b"%", b"")
    if separator == BLANKS and CELL_END not in body:
        return body
    body = body.replace(b"\t", b" ") if b"\t" in body else body
    if b" " in body:
        body = body.replace(CELL_END + b" ", CELL_END)
    if b" " in body:
        body = re.sub(rb" (?<=\d )(?=\d{3}(?!\d))", b"", body)
        body = re.sub(rb"(?<! ) ++(?=[\x1f\n])|(?<![^\x1f\n]) ++", b"", body).replace(b" ", b"~")
    if body.startswith(CELL_END) or any_window(body, _has_empty_cell):
        body = b"\n" + body
        for before, after in [(CELL_END, CELL_END)] * 2 + [(b"\n", CELL_END), (CELL_END, b"\n")]:
            body = body.replace(before + after, before + b"nan" + after)
    return body.replace(CELL_END, b" ")


def _has_empty_cell(codes: np.ndarray) -> bool:
    return (np.maximum(codes[1:], codes[:-1]) <= ord(CELL_END)).any()
