"""Files of LAMMPS's `fix ave/time`, in scalar or vector mode, as text or YAML."""

import re
from collections.abc import Iterator

from mdreduce.readers.frames import Frames
from mdreduce.readers.lammps_columns import quantity_of
from mdreduce.readers.lammps_yaml import yaml_keywords, yaml_rows
from mdreduce.readers.numbers import read_rows
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source

MARK = re.compile(rb"(.*\n)?# (Time-averaged data|TimeStep (Number-of-rows|[cfv]_))")
# If the user replaced the titles, vector mode is recognised by the shape of its first frame.
FIRST_FRAME = re.compile(rb"(?:.*\n){3}\d+ (\d+)(?: \S+)?\r?\n((?: *\d+ .*\n)+)")
FRAME_HEAD = re.compile(rb"(\d+) (\d{1,10})(?: \S+)?\s*")
YAML_STEP = re.compile(rb"^ ++(\d++):\n", re.MULTILINE)


def recognises(head: bytes) -> bool:
    return bool(MARK.match(head)) or _starts_with_frame(head)


def _starts_with_frame(head: bytes) -> bool:
    if not (head.startswith(b"#") and (frame := FIRST_FRAME.match(head)) and len(frame[1]) < 8):
        return False
    count, rows = int(frame[1]), frame[2].splitlines()
    numbers = [row.split()[0] for row in rows]
    counts_up = numbers[:count] == [b"%d" % number for number in range(1, min(count, len(rows)) + 1)]
    return count > 1 and counts_up and numbers[count + 1 : count + 2] == [b"1"]


def segments(source: Source) -> Iterator[Segment]:
    has_frames = _starts_with_frame(source.head)
    titles: list[list[str]] = []
    for header, body in source.sections(("#", "---", "keywords:", "data:")):
        given = [line.lstrip("#").split() for line in header if line.startswith("#")]
        # A lone comment between rows is a user's note and no header.
        if len(given) > 1 or not titles or any("TimeStep" in title for title in given):
            titles = given
        keywords = [yaml_keywords(line) for line in header if line.startswith("keywords:")]
        if keywords and keywords[-1][:1] == ["Step"]:
            yield _scalars(source, keywords[-1], map(yaml_rows, body))
        elif keywords:
            yield _yaml_frames(source, keywords[-1], body)
        elif not titles or len(titles[-1]) < 2:
            continue
        elif has_frames or titles[-1][0] in ("Row", "Chunk") or _counts_rows(titles[-2:][0]):
            yield read_frames(source, titles[-1], body)
        else:
            yield _scalars(source, titles[-1], body)


def _counts_rows(title: list[str]) -> bool:
    return any(word.startswith("Number-of-") for word in title)


def _column(name: str) -> Column:
    if name == "c_thermo_temp":
        return Column(name, role="temperature", quantity="temperature")
    return Column(name, quantity=quantity_of(name))


def _scalars(source: Source, names: list[str], body: Iterator[bytes]) -> Segment:
    columns = [Column(names[0], role="step"), *map(_column, names[1:])]
    return read_rows(source, columns, body)


def read_frames(source: Source, names: list[str], body: Iterator[bytes]) -> Segment:
    """Each frame is a line "step count [total]" and then lines numbered from 1 to count."""
    key = names.index("OrigID") if "OrigID" in names else 0
    frames = Frames(source, [_column(name) for name in names], key, numbered=True)
    due = count = 0
    for text in body:
        lines, bodies, at = text.splitlines(keepends=True), [b""], 0
        while at < len(lines):
            # A frame's first line can look like a row. A row is known by starting with the next row number.
            if due and (rows := _numbered_rows(lines, at, due, count)):
                bodies[-1] += b"".join(lines[at : at + rows])
                at, due = at + rows, due + rows if due + rows <= count else 0
                continue
            if head := FRAME_HEAD.fullmatch(lines[at]):
                frames.steps.append(float(head[1]))
                frames.expected.append(count := int(head[2]))
                bodies.append(b"")
                due = 1 if count else 0
            elif lines[at].strip():
                source.note("skipped lines that belong to no complete frame")
            at += 1
        frames.add(bodies)
    return frames.segment("chunk" if "Ncount" in names else "row")


def _numbered_rows(lines: list[bytes], at: int, due: int, count: int) -> int:
    """How many of the lines from `at` are surely the rows from `due` to `count`: all, one or none."""
    rows = min(count - due + 1, len(lines) - at)
    if lines[at + rows - 1].lstrip().startswith(b"%d " % (due + rows - 1)):
        return rows
    return lines[at].lstrip().startswith(b"%d " % due)


def _yaml_frames(source: Source, names: list[str], body: Iterator[bytes]) -> Segment:
    """YAML gives no row count. The last frame is whole if the document ends or the one before is as long."""
    frames = Frames(source, [Column(name) for name in names], None)
    text = b""
    for text in body:
        parts = YAML_STEP.split(yaml_rows(text))
        frames.steps += map(float, parts[1::2])
        frames.add([rows + b"\n" if rows else b"" for rows in map(bytes.rstrip, parts[::2])])
    frames.expected = [max(count, 1) for count in frames.received]
    if frames.expected and not text.rstrip().endswith(b"..."):
        frames.expected[-1] = [-1, *frames.expected][-2]
    return frames.segment("row")
