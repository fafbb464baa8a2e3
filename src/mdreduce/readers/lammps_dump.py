"""LAMMPS text dumps, of the styles atom and custom."""

import re
from collections.abc import Iterator
from itertools import compress

import numpy as np

from mdreduce.core.unit_styles import LAMMPS_STYLES
from mdreduce.readers.frames import Frames
from mdreduce.readers.lammps_box import CARTESIAN, add_cartesian, derivable
from mdreduce.readers.lammps_columns import in_style, quantity_of
from mdreduce.readers.numbers import is_number, to_number
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source, decode

ITEM = b"ITEM: "
# These match up to the next ITEM, even in mid-line, where a killed run's dump was appended to.
REST, REST_OF_LINE = (rb"[^%s]*+(?:I(?!TEM: )[^%s]*+)*+" % (stop, stop) for stop in (b"I", b"I\n"))
# The items that lead up to a frame's atoms: the step, the count, time, units, box and columns' names.
HEADER = re.compile(
    rb"ITEM: (?:(?:TIMESTEP *\n(%s)|NUMBER OF ATOMS *\n(%s)|TIME *\n(%s)|UNITS *\n(%s)"
    rb"|BOX BOUNDS(%s)|(?!ATOMS)%s)ITEM: )*"
    rb"ATOMS(%s)\n?" % (*[REST] * 6, REST_OF_LINE)
)
LONGEST_HEADER = 10_000
YAML_START = re.compile(rb"---\s+creator: LAMMPS")
MOST_ATOMS = 10**10


def recognises(head: bytes) -> bool:
    return head.lstrip().startswith(ITEM) or bool(YAML_START.match(head))


def segments(source: Source) -> Iterator[Segment]:
    if YAML_START.match(source.head):
        raise source.error("is a dump of style yaml. Write it with `dump custom`.")
    if b"ITEM: ENTRIES" in source.head:
        raise source.error("is a dump of style local, whose entries have no lasting ids. Use `dump custom`.")
    frames: Frames | None = None
    derived: list[str] = []
    boxes: list[bytes] = []
    header, units, atoms, in_frame = b"", b"", -1, False
    for chunk in _chunks(source):
        parts = iter(HEADER.split(chunk) if b":" in chunk else [chunk])
        bodies = [_whole_lines(next(parts)) * in_frame]
        for step, count, time, style, box, names, lines in zip(*[parts] * 7, strict=True):
            step, count, units = (step or b"")[:100].strip(), (count or b"")[:100].strip(), style or units
            if not (in_frame := step.isdigit() and count.isdigit()):
                source.note("dropped a frame whose header is damaged")
                continue
            if int(count) != atoms:
                atoms = _first_count(source, atoms, int(count), decode(step))
            if frames is None or (names != header and names.strip() != header.strip()):
                if frames:
                    frames.add(bodies)
                    yield _segment(frames, units, derived, boxes)
                frames, derived = _open(source, decode(names).split())
                header, bodies, boxes = names, [b""], []
            if derived:
                boxes.append(box or b"")
            frames.steps.append(float(step))
            frames.times.append(to_number(time) if time and is_number(time) else np.nan)
            frames.expected.append(atoms)
            bodies.append(_whole_lines(lines))
        if frames:
            frames.add(bodies)
    if frames:
        yield _segment(frames, units, derived, boxes)


def _chunks(source: Source) -> Iterator[bytes]:
    """Pieces of the file that never end within a frame's header."""
    pending = b""
    for chunk in source.chunks():
        text, pending = pending + chunk, b""
        if b":" in text and (end := text.find(ITEM, text.rfind(ITEM + b"ATOMS") + 1)) >= 0:
            text, pending = text[:end], text[end : end + LONGEST_HEADER]
        yield text
    if b"ITEM: TIMESTEP" in pending:
        source.note("dropped the incomplete last frame")


def _whole_lines(text: bytes) -> bytes:
    return text[: text.rfind(b"\n") + 1]


def _first_count(source: Source, before: int, count: int, step: str) -> int:
    if count > MOST_ATOMS:
        raise source.error(f"claims {count:,} atoms at step {step}, above the limit of {MOST_ATOMS:,}.")
    if before >= 0:
        raise source.error(
            f"the number of atoms changes from {before} to {count} at step {step}. "
            "Dump a fixed group of atoms."
        )
    return count


def _open(source: Source, names: list[str]) -> tuple[Frames, list[str]]:
    """The frames under these names, and the Cartesian coordinates to work out from scaled ones."""
    if not set(names) - {"id"}:
        raise source.error("its ITEM: ATOMS line names no columns of values.")
    if "id" not in names:
        source.note("has no atom ids, so atoms are matched by their place in each frame")
    derived = [name for name in derivable(names) if name in (source.columns or ())]
    # In a tilted box, each coordinate depends on the others.
    patterns = [*(source.columns or ()), *filter(CARTESIAN.get, names)] if derived else None
    id_column = names.index("id") if "id" in names else None
    return Frames(source, [Column(name) for name in names], id_column, patterns=patterns), derived


def _segment(frames: Frames, units: bytes, derived: list[str], boxes: list[bytes]) -> Segment:
    segment = frames.segment("atom", attrs={})
    if derived:
        add_cartesian(frames.source, segment, derived, list(compress(boxes, frames.whole())))
    style = name if (name := decode(units).strip()) in LAMMPS_STYLES else None
    if style:
        segment.attrs["unit_style"], segment.time_unit = style, LAMMPS_STYLES[style].time
    segment.columns = [in_style(column, quantity_of(column.name), style) for column in segment.columns]
    return segment
