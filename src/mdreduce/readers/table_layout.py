"""Work out how a plain table is laid out, from its first lines."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from mdreduce.readers.headings import columns_from, unit_from
from mdreduce.readers.numbers import NOT_A_NUMBER, is_number

BLANKS = " "
SEPARATORS = ("\t", ";", "|", ",", BLANKS)  # the earlier wins a tie
COMMENT = re.compile(r"\s*(?:#(?!N/A|DIV/0|NUM!|VALUE!|REF!)|%|!|//)[#%!]*")
EMPTY_OR_RULE = re.compile(r"[-=|+:,;\s\"]*")
# Numbers as a spreadsheet may show them. They are recognised only to be refused.
FORMATTED_NUMBER = re.compile(
    r"[-+]?\d{1,3}(([ ~'\xa0\u202f]\d{3})+([.,]\d+)?|(,\d{3})+\.\d+|(\.\d{3})+,\d+|([.,]\d{3}){2,})"
    r"|\(\d[\d.,]*\)|\d[\d.,]*-|(?=.*[^\0-~])[-+−－＋]?\d[\d.,．]*([eE][-+−]?\d+)?"
)
SPACED_HEADING = re.compile(r'"[^"]*"|\S+(?:\s+[(\[][^)\]]{0,40}[)\]])?')
FIX_PRINT_TITLE = "# Fix print output"


@dataclass
class Layout:
    separator: str
    width: int
    words: list[int]
    """The columns that hold text."""
    first_row: int
    """Index into the lines given."""
    header: int | None
    names: list[str]
    """Empty where the file gives none."""
    sample: list[str]
    """The numeric cells of the first lines, as written."""


def cells(line: str, separator: str) -> list[str]:
    if '"' in line:
        try:
            row = next(csv.reader([line.strip(" ")], delimiter=separator, skipinitialspace=True))
            return [cell.strip() for cell in row]
        except csv.Error:
            return [line]
    return line.split() if separator == BLANKS else [cell.strip() for cell in line.split(separator)]


def is_missing(cell: str) -> bool:
    return not cell or bool(NOT_A_NUMBER.fullmatch(cell.encode()))


def is_ignored(line: str) -> bool:
    return bool(COMMENT.match(line) or EMPTY_OR_RULE.fullmatch(line))


def is_formatted_number(cell: str) -> bool:
    return len(cell) < 50 and bool(FORMATTED_NUMBER.fullmatch(cell))


def is_numeric(cell: str) -> bool:
    plain = cell.removesuffix("%").replace(",", ".").encode()
    return not is_missing(cell) and (is_number(plain) or is_formatted_number(cell))


def find_layout(lines: list[str]) -> Layout | None:
    """None if no line looks like a row of numbers."""
    content = {index: line.partition(" # ")[0] for index, line in enumerate(lines) if not is_ignored(line)}
    tail = list(content.values())[-20:]
    separator = max(SEPARATORS, key=lambda separator: _share_of_numbers(tail, separator))
    layout = _layout(lines, content, separator)
    if layout and separator == "," and layout.width == 2 and layout.header is None:
        # If the header has just one name, "1,5" is one number with a decimal comma.
        single = _layout(lines, content, "\t")
        return single if single and single.header in content and not single.words else layout
    return layout


def _share_of_numbers(lines: list[str], separator: str) -> float:
    rows = [cells(line, separator) for line in lines]
    if separator != BLANKS:
        rows = [row for row in rows if len(row) > 1]
        if 2 * len(rows) < max(1, len(lines)):
            return -1
    flags = [[is_numeric(cell) for cell in row[:50] if not is_missing(cell)] for row in rows]
    shares = sorted(sum(row) / len(row) for row in flags if any(row))
    return shares[len(shares) // 2] if shares else 0


def _layout(lines: list[str], content: dict[int, str], separator: str) -> Layout | None:
    rows = {index: cells(line, separator) for index, line in content.items()}
    rows = {index: row for index, row in rows.items() if any(map(is_numeric, row))}
    if not rows:
        return None
    ((width, _),) = Counter(len(row) for row in reversed(rows.values())).most_common(1)
    rows = {index: row for index, row in rows.items() if len(row) == width}
    words, numbers = [], []
    for place, column in enumerate(zip(*rows.values(), strict=True)):
        filled = [cell for cell in column if not is_missing(cell)]
        numeric = [cell for cell in filled if is_numeric(cell)]
        if 2 * len(numeric) < len(filled):
            words.append(place)
        else:
            numbers += numeric

    def is_row(index: int) -> bool:
        values = (cell for place, cell in enumerate(rows.get(index, [])) if place not in words)
        return index in rows and all(is_numeric(cell) or is_missing(cell) for cell in values)

    # A title can be a lone number, so a row with gaps starts the data only if another row follows it.
    order = list(content)
    following = dict(zip(order, [*order[1:], order[-1]], strict=True))
    first = next((at for at in rows if is_row(at) and (all(rows[at]) or is_row(following[at]))), None)
    if first is None:
        return None
    header, names = _header(lines[:first], separator, width)
    return Layout(separator, width, words, first, header, names, numbers)


def _header(lines: list[str], separator: str, width: int) -> tuple[int | None, list[str]]:
    """The last line that names the columns, preferring one that names a clock or is no comment."""
    fitting = {at: names for at, line in enumerate(lines) if (names := headings(line, separator, width))}
    if not fitting:
        return None, [""] * width
    last, units = max(fitting), [""] * width
    if len(fitting) > 1 and _are_units(fitting[last]):
        units = [unit.strip("()[]") for unit in fitting.pop(last)]

    def rank(at: int) -> tuple[bool, bool, int]:
        has_clock = any(column.role in ("step", "time") for column in columns_from(fitting[at]))
        return has_clock, not COMMENT.match(lines[at]), at

    best = max(fitting, key=rank)
    names = [
        f"{name} ({unit})" if unit_from(unit) else name
        for name, unit in zip(fitting[best], units, strict=True)
    ]
    return last if any(units) else best, names


def _are_units(names: list[str]) -> bool:
    known = [bool(unit_from(name.strip("()[]"))) for name in names if name.strip("()[]-")]
    return 2 * sum(known) > len(known)


def headings(line: str, separator: str, width: int) -> list[str] | None:
    """The line as `width` names, split as the rows are or in any other usual way."""
    if line.startswith(FIX_PRINT_TITLE) or EMPTY_OR_RULE.fullmatch(line.lstrip("#")):
        return None
    text = line[mark.end() :] if (mark := COMMENT.match(line)) else line
    text = re.sub(r"(?i)^\s*(columns?|fields)\s*[:=]", "", text)
    splits = [
        cells(text, mark) for mark in (separator, "|", "\t", ";", ",") if mark != BLANKS and mark in text
    ]
    if separator != BLANKS and width > 1 and not mark:
        splits = splits[:1] if separator in text else []
    else:
        splits += [cells(text.strip(" |"), "|")] if "|" in text else []
        splits += [re.split(r"\s{2,}", text.strip()), SPACED_HEADING.findall(text), text.split()]
    # Rows may end in a separator that the header lacks.
    splits += [[*splits[0], ""]] if splits and separator != BLANKS else []
    for names in splits:
        filled = [name for name in names if name]
        if len(names) == width and len(filled) >= min(2, width - 1) and not all(map(is_numeric, filled)):
            return [re.sub(r"^\d+:\s*", "", name.strip('"')) for name in names]
    return None
