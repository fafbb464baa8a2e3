"""Files of LAMMPS's `fix ave/time` (scalar, vector and yaml) and `fix ave/chunk`."""

import re
from collections.abc import Iterator

from mdreduce.readers.frames import Frames
from mdreduce.readers.numbers import Rows
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source, decode

MARK = re.compile(rb"# Time-averaged data|(#.*\n)?# Time[Ss]tep( Number-of-rows| [cfv]_)")
FRAME_HEADS = {"Number-of-rows": 2, "Number-of-chunks": 3}
THERMO_ROLES = {"c_thermo_temp": "temperature"}


def recognises(head: bytes) -> bool:
    return bool(MARK.match(head)) or is_yaml(head)


def is_yaml(head: bytes) -> bool:
    return bool(re.match(rb"(#.*\n)*---\s+keywords: \[.*\s+data:\s+\d+:", head[:20_000]))


def segments(source: Source) -> Iterator[Segment]:
    if is_yaml(source.head):
        yield from _yaml_segments(source)
        return
    for comments, body in source.sections():
        headers = [line.lstrip("#").split() for line in comments if line.startswith("#")]
        if len(headers) > 1 and _has_frames(headers):
            yield _frames(source, headers[-2], headers[-1], body)
        elif headers and len(headers[-1]) > 1:
            rows = Rows(source, len(headers[-1]))
            for lines in body:
                rows.add(lines)
            columns = [Column(headers[-1][0], role="step"), *map(_column, headers[-1][1:])]
            yield Segment.from_table(columns, rows.values(), damaged=rows.damaged)


def _column(name: str) -> Column:
    return Column(name, role=THERMO_ROLES.get(name, ""))


def _has_frames(headers: list[list[str]]) -> bool:
    return headers[-1][:1] in (["Row"], ["Chunk"]) or bool(FRAME_HEADS.keys() & set(headers[-2]))


def _frames(source: Source, head_names: list[str], names: list[str], body: Iterator[bytes]) -> Segment:
    """Each frame is a line "step count [total]" and then lines numbered from 1 to count."""
    key = names.index("OrigID") if "OrigID" in names else 0
    frames = Frames(source, [Column(name) for name in names], key)
    head = re.compile(rb"\s*(\d+) (\d{1,9})%s\s*" % (rb" \S+" if "Ncount" in names else b""))
    due = 0
    for lines in body:
        taken: list[bytes] = []
        for line in lines.splitlines(keepends=True):
            # A head can look like a row, so it is known by not bearing the number that is due.
            if due and line.lstrip().startswith(b"%d " % due):
                taken.append(line)
                due = due + 1 if due < frames.expected[-1] else 0
            elif found := head.fullmatch(line):
                if taken:
                    frames.add(b"".join(taken))
                frames.begin(float(found[1]), int(found[2]))
                taken, due = [], min(1, int(found[2]))
            elif line.strip():
                source.note("skipped lines that belong to no complete frame")
        if taken:
            frames.add(b"".join(taken))
    return frames.segment(names[key])


def _yaml_segments(source: Source) -> Iterator[Segment]:
    text = b"".join(source.chunks())
    for document in text.split(b"keywords: [")[1:]:
        heading, _, body = document.partition(b"\n")
        names = re.findall(r"[^\s,'\"]+", decode(heading).rstrip().removesuffix("]"))
        _, *parts = re.split(rb"(?m)^ +(\d+):\n", body)
        if parts:
            frames = Frames(source, [Column(name) for name in names], None)
            blocks = [re.findall(rb"- \[(.*)\]", block) for block in parts[1::2]]
            for step, rows in zip(parts[::2], blocks, strict=True):
                frames.begin(float(step), len(rows) if rows is not blocks[-1] else len(blocks[0]))
                frames.add(b"".join(row.replace(b",", b" ") + b"\n" for row in rows))
            yield frames.segment("Row")
