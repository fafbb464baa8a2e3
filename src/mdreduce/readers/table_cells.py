"""Rewrite a table's rows, with any separator and decimal mark, as plain blank-separated numbers."""

import io
import re
from collections.abc import Iterable

from mdreduce.readers.source import Source, any_window, decode
from mdreduce.readers.table_layout import BLANKS, cells, is_formatted_number

CELL_END = b"\x1f"
EMPTY_ROW = re.compile(rb'\n[-=|+:,; \t"]++(?=\n)')
NUMBER_WITH = rb"(?<![^\s\x1f])[-+]?\d*+\%s\d++(?:[eE][-+]?\d+)?%%?(?![^\s\x1f])"
WITH_COMMA, WITH_POINT = (re.compile(NUMBER_WITH % mark) for mark in (b",", b"."))
MAYBE_THOUSANDS = re.compile(rb"[-+]?[1-9]\d{0,2},\d{3}")


def plain_rows(source: Source, separator: str, body: bytes) -> bytes:
    """The rows with "nan" in empty cells and no blank inside a cell."""
    # The search for empty rows is slow, so make it only if some line does not end in a digit.
    if any_window(body, lambda codes: ((codes[1:] == ord("\n")) & (codes[:-1] - ord("0") > 9)).any()):
        body = EMPTY_ROW.sub(b"", body)
    if b"#" in body:
        body = re.sub(rb" # .*", b"", body)
    if b'"' in body:
        lines = (cells(decode(line), separator) for line in body.splitlines() if line.strip())
        body = b"".join(CELL_END.join(cell.encode() for cell in line) + b"\n" for line in lines)
    elif separator != BLANKS:
        body = body.replace(separator.encode(), CELL_END)
    body = _with_decimal_points(source, separator, body).replace(b"%", b"")
    if CELL_END not in body and separator == BLANKS:
        return body
    body = body.replace(b"\t", b" ") if b"\t" in body else body
    if b" " in body:
        body = body.replace(CELL_END + b" ", CELL_END)
    if b" " in body:
        body = re.sub(rb"(?<! ) ++(?=[\x1f\n])|(?<![^\x1f\n]) ++", b"", body).replace(b" ", b"~")
    if body.startswith(CELL_END) or any_window(body, lambda codes: ((codes[1:] | codes[:-1]) < 32).any()):
        body = re.sub(rb"(?<![^\x1f\n])(?=\x1f)|(?<=\x1f)(?=\n)", b"nan", body)
    return body.replace(CELL_END, b" ")


def refuse_formatted_numbers(source: Source, words: Iterable[str], text: bytes) -> None:
    """Skipped as text or dropped as damage, such numbers would go missing unnoticed."""
    if word := next(filter(is_formatted_number, words), None):
        word = word.replace("~", " ")
        line = next((line for line in io.BytesIO(text) if word.encode() in line), word.encode() + b"\n")
        raise source.error(
            f"{source.locate(line[:-1])} has the number {word!r}. Save it with plain numbers: ASCII digits, "
            "a leading minus sign and no thousands separators."
        )


def _with_decimal_points(source: Source, separator: str, body: bytes) -> bytes:
    if b"," not in body or not (comma := WITH_COMMA.search(body)):
        return body
    if b"." in body and (point := WITH_POINT.search(body)):
        raise source.error(
            f"mixes decimal commas ({decode(comma[0])}) and points ({decode(point[0])}), or has thousands "
            "separators. Save it with one decimal mark and no thousands separators."
        )
    if separator != ";" and all(MAYBE_THOUSANDS.fullmatch(cell[0]) for cell in WITH_COMMA.finditer(body)):
        raise source.error(
            f"the comma in {decode(comma[0])!r} may mark decimals or thousands. "
            "Save the table with decimal points and without thousands separators."
        )
    # A number with two marks stays as it is, so that the message about it quotes the file.
    return (
        WITH_COMMA.sub(lambda cell: cell[0].replace(b",", b"."), body)
        if b"." in body
        else body.replace(b",", b".")
    )
