"""LAMMPS text dumps, of the styles atom and custom."""

import re
from collections.abc import Iterator

import numpy as np

from mdreduce.readers.frames import Frames
from mdreduce.readers.numbers import is_number
from mdreduce.readers.segment import Column, Segment
from mdreduce.readers.source import Source, decode
from mdreduce.unit_styles import LAMMPS_STYLES

ITEM = b"ITEM: "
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
    said: dict[bytes, bytes] = {}
    frames: Frames | None = None
    header, atoms, in_frame = b"", None, False
    for item, is_new, lines in _items(source):
        if not item.startswith(b"ATOMS"):
            said[item] = (b"" if is_new else said.get(item, b"")) + lines[:100].strip()[:100]
            continue
        if is_new:
            step, count = said.pop(b"TIMESTEP", b""), said.pop(b"NUMBER OF ATOMS", b"")
            time = said.pop(b"TIME", b"")
            if not (in_frame := step.isdigit() and count.isdigit()):
                source.note("dropped a frame whose header is damaged")
                continue
            atoms = _same_count(source, atoms, int(count), decode(step))
            if frames is None or item != header:
                if frames:
                    yield _segment(frames, said)
                frames, header = _open(source, decode(item).split()[1:]), item
            frames.begin(float(step), atoms, float(time) if is_number(time) else np.nan)
        if frames and in_frame:
            frames.add(lines)
    if b"TIMESTEP" in said:
        source.note("dropped the incomplete last frame")
    if frames:
        yield _segment(frames, said)


def _items(source: Source) -> Iterator[tuple[bytes, bool, bytes]]:
    """The ITEM line in force, whether it has just begun, and whole lines under it."""
    item = b""
    for chunk in source.chunks():
        before, *later = chunk.split(ITEM) if b":" in chunk else [chunk]
        yield item, False, _whole_lines(before)
        for part in later:
            item, _, lines = part.partition(b"\n")
            item = item.strip()
            yield item, True, _whole_lines(lines)


def _whole_lines(text: bytes) -> bytes:
    """A run that was killed and then appended to leaves half a line before the next ITEM."""
    return text[: text.rfind(b"\n") + 1]


def _same_count(source: Source, before: int | None, count: int, step: str) -> int:
    if count > MOST_ATOMS:
        raise source.error(f"claims {count:,} atoms at step {step}, above the limit of {MOST_ATOMS:,}.")
    if before not in (None, count):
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


def _segment(frames: Frames, said: dict[bytes, bytes]) -> Segment:
    segment = frames.segment("atom", attrs={})
    if (name := decode(said.get(b"UNITS", b""))) in LAMMPS_STYLES:
        style = LAMMPS_STYLES[name]
        segment.attrs["unit_style"], segment.time_unit = name, style.time
        for index, column in enumerate(segment.columns):
            segment.columns[index] = column._replace(units=getattr(style, quantity_of(column.name), ""))
    return segment
