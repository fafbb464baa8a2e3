"""LAMMPS text dumps, of the styles atom and custom."""

import re
from collections.abc import Iterator
from itertools import chain, compress, islice

import numpy as np

from mdreduce.core.unit_styles import LAMMPS_STYLES
from mdreduce.readers.frames import Frames
from mdreduce.readers.lammps_box import (
    CARTESIAN,
    DumpDrift,
    add_cartesian,
    cells_of,
    derivable,
    periodic_axes,
)
from mdreduce.readers.lammps_columns import in_style, quantity_of
from mdreduce.readers.numbers import is_number, to_number
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source, decode
from mdreduce.readers.trajectory import volume_attrs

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
# Fewer atoms than this cannot be said to fill a box, and so show no drift.
FEWEST_DRIFTING = 8
BOXES_FOR_VOLUME = 1000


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
    drift: DumpDrift | None = None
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
                    yield _segment(frames, units, derived, boxes, drift)
                frames, derived = _open(source, decode(names).split())
                header, bodies, boxes = names, [b""], []
                if source.box and atoms >= FEWEST_DRIFTING:
                    drift = DumpDrift(decode(names).split(), boxes, frames.steps, atoms)
                    frames.on_lines = drift.add
            boxes.append(boxes[-1] if boxes and box == boxes[-1] else box or b"")
            frames.steps.append(float(step))
            frames.times.append(to_number(time) if time and is_number(time) else np.nan)
            frames.expected.append(atoms)
            bodies.append(_whole_lines(lines))
        if frames:
            frames.add(bodies)
    if frames:
        yield _segment(frames, units, derived, boxes, drift)


def first_frame(source: Source) -> dict[str, list[str]]:
    """The first frame's columns, as text."""
    if not (header := HEADER.search(source.head)) or not (header[2] or b"").strip().isdigit():
        return {}
    lines = chain.from_iterable(chunk.splitlines() for chunk in source.chunks())
    next(line for line in lines if line.startswith(ITEM + b"ATOMS"))
    rows = [decode(line).split() for line in islice(lines, min(int(header[2]), MOST_ATOMS))]
    return dict(zip(decode(header[6]).split(), map(list, zip(*rows, strict=False)), strict=False))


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


def _segment(
    frames: Frames, units: bytes, derived: list[str], boxes: list[bytes], drift: DumpDrift | None
) -> Segment:
    segment = frames.segment("atom", attrs={})
    boxes = list(compress(boxes, whole := frames.whole()))
    if derived:
        add_cartesian(frames.source, segment, derived, boxes)
    style = name if (name := decode(units).strip()) in LAMMPS_STYLES else None
    if style:
        segment.attrs["unit_style"], segment.time_unit = style, LAMMPS_STYLES[style].time
    segment.columns = [in_style(column, quantity_of(column.name), style) for column in segment.columns]
    cells = cells_of(boxes if frames.source.box else boxes[:: 1 + len(boxes) // BOXES_FOR_VOLUME])
    if boxes and cells is not None and np.isfinite(cells).all() and (np.linalg.det(cells[:, :3]) > 0).all():
        segment.attrs |= volume_attrs(cells[:, :3], LAMMPS_STYLES[style].length if style else "")
        if frames.source.box:
            segment.cell, segment.attrs["periodic"] = cells, periodic_axes(boxes[0])
            segment.drift = drift.result()[whole] if drift else np.zeros((len(boxes), 3))
    return segment
