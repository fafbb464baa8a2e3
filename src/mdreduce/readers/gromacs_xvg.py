"""The `.xvg` files of GROMACS's analysis tools."""

import re
from collections.abc import Iterator

from mdreduce.readers.headings import TIME_UNITS, column_from, columns_from, unit_from
from mdreduce.readers.numbers import commonest_width, read_rows
from mdreduce.readers.segment import Column, Segment, without_unit
from mdreduce.readers.source import Source

MARK = re.compile(rb'\n@ *(title +"|[xy]axis |TYPE |s\d+ +legend|with g)|\n# This file was created ')
LABEL = re.compile(r'@ *(title|[xy]axis|s\d+|legend string \d+)(?: +label| +legend)? +"(.*)"')
# The y label lists each distinct unit once, so the terms of `gmx energy` are known by name.
TERM_UNITS = {
    r"Temperature|T-.+": "K",
    r"Pressure.*|Pres[-.].+": "bar",
    r"Box-Vel-..": "nm/ps",
    r"Box-.{1,2}": "nm",
    r"Volume": "nm^3",
    r"Density.*": "kg/m^3",
    r"#Surf\*SurfTen": "bar nm",
    r"Potential|Enthalpy|pV|Bond|U-B|.*(En\.|Energy|Angle|Dih\.|Rest\.)": "kJ/mol",
    r"(LJ|Coul|Vir-|Disper|Ryck|dV).*": "kJ/mol",
}


def recognises(head: bytes) -> bool:
    return bool(MARK.search(b"\n" + head))


def segments(source: Source) -> Iterator[Segment]:
    labels: dict[str, str] = {}
    first_set = sets = 0
    for header, body in source.sections(("#", "@", "&")):
        for line in header:
            if line.startswith("&"):
                first_set, sets = first_set + sets, 0
            elif label := LABEL.match(line):
                if label[1] == "title" and "title" in labels:
                    labels, first_set, sets = {}, 0, 0
                labels[label[1].replace("legend string ", "s")] = label[2]
        width, body = commonest_width(body)
        if width < 2:
            source.note("skipped stray text")
            continue
        sets = width - 1
        columns = [
            _clock(source, labels),
            *(_series(labels, first_set + index, sets) for index in range(sets)),
        ]
        yield read_rows(source, columns, body, attrs={"unit_style": "gromacs"})


def term_unit(name: str) -> str:
    return next((unit for term, unit in TERM_UNITS.items() if re.fullmatch(term, name)), "")


def _plain(label: str) -> str:
    """Without the Grace escapes that units are written with."""
    label = re.sub(r" *\[\\(xl\\f\{\}|8l\\4)\]\\S-1\\N", "", label)  # per lambda, which has no dimension
    return re.sub(r"\\S(-?\d)\\N", r"^\1", re.sub(r"\\(xm\\f\{\}|8m\\4)", "u", label))


def _clock(source: Source, labels: dict[str, str]) -> Column:
    label = _plain(labels.get("xaxis") or "Time")
    (column,) = columns_from([label])
    if column.role in ("step", "time"):
        return column
    if column.units in TIME_UNITS:
        return column._replace(role="time")
    raise source.error(f"its x axis is {label!r}, not time.")


def _series(labels: dict[str, str], index: int, count: int) -> Column:
    y_label = _plain(labels.get("yaxis", ""))
    listed = [unit_from(unit) for unit in re.findall(r"\(([^()]*)\)", y_label)] or [unit_from(y_label)]
    name = labels.get(f"s{index}")
    if not name:
        words = "" if y_label.startswith("(") or unit_from(y_label) else without_unit(y_label)
        name = words if words and count == 1 else f"column_{index + 2}"
    column = column_from(_plain(name))
    unit = listed[-1] if len(listed) == 1 or not y_label.startswith("(") else ""
    if not unit or "gromacs energies" in labels.get("title", "").lower():
        unit = term_unit(name) or unit
    return column._replace(name=name, units=column.units or unit)
