"""LAMMPS text dumps, of the styles atom and custom."""

import re
from collections.abc import Iterator

import numpy as np

from mdreduce.core.unit_styles import LAMMPS_STYLES
from mdreduce.readers.frames import Frames
from mdreduce.readers.numbers import is_number, to_number
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source, decode

ITEM = b"ITEM: "
# The rest of an item and of its line. A run that was killed and then appended to leaves either cut short.
REST, REST_OF_LINE = (rb"[^%s]*+(?:I(?!TEM: )[^%s]*+)*+" % (stop, stop) for stop in (b"I", b"I\n"))
# The items that lead up to a frame's atoms: the step, the count, the time, the units and the columns' names.
HEADER = re.compile(
    rb"ITEM: (?:(?:TIMESTEP *\n(%s)|NUMBER OF ATOMS *\n(%s)|TIME *\n(%s)|UNITS *\n(%s)|(?!ATOMS)%s)ITEM: )*"
    rb"ATOMS(%s)\n?" % (*[REST] * 5, REST_OF_LINE)
)
LONGEST_HEADER = 10_000
KINDS = {"velocity": "v[xyz]", "length": "[xyz]u?", "mass": "mass"}
YAML_START = re.compile(rb"---\s+creator: LAMMPS")
MOST_ATOMS = 10**10


def recognises(head: bytes) -> bool:
    return head.lstrip().startswith(ITEM) or bool(YAML_START.match(head))


def quantity_of(name: str) -> str:
    """What a per-atom keyword such as vx measures, or ""."""
    return next((kind for kind, names in KINDS.items() if re.fullmatch(names, name)), "")


def segments(source: Source) -> Iterator[Segment]:
    if YAML_START.match(source.head):
        raise source.error("is a dump of style yaml. Write it with `dump custom`.")
    frames: Frames | None = None
    header, units, atoms, in_frame = b"", b"", -1, False
    for chunk in _chunks(source):
        parts = iter(HEADER.split(chunk) if b":" in chunk else [chunk])
        bodies = [_whole_lines(next(parts)) * in_frame]
        for step, count, time, style, names, lines in zip(*[parts] * 6, strict=True):
            step, count, units = (step or b"")[:100].strip(), (count or b"")[:100].strip(), style or units
            if not (in_frame := step.isdigit() and count.isdigit()):
                source.note("dropped a frame whose header is damaged")
                continue
            if int(count) != atoms:
                atoms = _first_count(source, atoms, int(count), decode(step))
            if frames is None or (names != header and names.strip() != header.strip()):
                if frames:
                    frames.add(bodies)
                    yield _segment(frames, units)
                frames, header, bodies = _open(source, decode(names).split()), names, [b""]
            frames.steps.append(float(step))
            frames.times.append(to_number(time) if time and is_number(time) else np.nan)
            frames.expected.append(atoms)
            bodies.append(_whole_lines(lines))
        if frames:
            frames.add(bodies)
    if frames:
        yield _segment(frames, units)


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


def _open(source: Source, names: list[str]) -> Frames:
    if not set(names) - {"id"}:
        raise source.error("its ITEM: ATOMS line names no columns of values.")
    if "id" not in names:
        source.note("has no atom ids, so atoms are matched by their place in each frame")
    return Frames(source, [Column(name) for name in names], names.index("id") if "id" in names else None)


def _segment(frames: Frames, units: bytes) -> Segment:
    segment = frames.segment("atom", attrs={})
    if (name := decode(units).strip()) in LAMMPS_STYLES:
        style = LAMMPS_STYLES[name]
        segment.attrs["unit_style"], segment.time_unit = name, style.time
        for index, column in enumerate(segment.columns):
            segment.columns[index] = column._replace(units=getattr(style, quantity_of(column.name), ""))
    return segment
