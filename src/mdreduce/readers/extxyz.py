"""Extended xyz, as ASE, GPUMD, OVITO and LAMMPS write it. MDAnalysis would ignore its box and its time."""

import re
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

from mdreduce.readers.numbers import parse_lines
from mdreduce.readers.segment import Segment
from mdreduce.readers.source import Source, decode
from mdreduce.readers.trajectory import Frame, Layout, check_atoms, trajectory

START = re.compile(rb"\s*\d+[ \t]*\r?\n[^\n]*\b(Lattice|Properties) ?=", re.IGNORECASE)
KEY_AND_VALUE = re.compile(r'(\w+) ?= ?(?:"([^"]*)"|(\S+))')
PROPERTIES = {"pos": "", "vel": "v", "velo": "v", "velocities": "v", "force": "f", "forces": "f"}


def recognises(head: bytes) -> bool:
    return bool(START.match(head))


def segments(source: Source) -> Iterator[Segment]:
    keys, lines = _first_record(source)
    places, _, _ = _columns(source, keys)
    flags = keys.get("pbc", "T T T").upper().split()
    layout = Layout(
        len(lines),
        {prefix: "" if prefix else "angstrom" for name, prefix in PROPERTIES.items() if name in places},
        periodic="".join(axis for axis, flag in zip("xyz", flags, strict=False) if flag[0] in "T1"),
    )
    yield trajectory(source, layout, _frames(source, layout.atoms))


def species(source: Source) -> list[str]:
    """The name of each atom."""
    keys, lines = _first_record(source)
    place = _columns(source, keys)[0].get("species", 0)
    return [decode(b"".join(line.split()[place : place + 1])) for line in lines]


def _first_record(source: Source) -> tuple[dict[str, str], list[bytes]]:
    try:
        return next(_records(source))
    except (EOFError, StopIteration):
        raise source.error("has no complete frame.") from None


def _records(source: Source) -> Iterator[tuple[dict[str, str], list[bytes]]]:
    """Each frame's keys, in lower case, and its atoms' lines."""
    lines = chain.from_iterable(chunk.splitlines(keepends=True) for chunk in source.chunks())
    for count in filter(bytes.strip, lines):
        atoms = check_atoms(source, int(count))
        comment, body = decode(next(lines, b"")), list(islice(lines, atoms))
        if len(body) < atoms:
            raise EOFError(f"{len(body)} of {atoms} atoms")
        yield {key.lower(): quoted or bare for key, quoted, bare in KEY_AND_VALUE.findall(comment)}, body


def _columns(source: Source, keys: dict[str, str]) -> tuple[dict[str, int], list[int], int]:
    """Where each property starts, the columns that hold text, and the number of columns."""
    text = keys.get("properties", "species:S:1:pos:R:3").lower()
    words: list[int] = []
    places, width = {}, 0
    for name, kind, size in re.findall(r"([^:]+):([srli]):(\d{1,4})", text):
        places[name] = width
        words += range(width, width + int(size)) if kind in "sl" else []
        width += int(size)
    if "pos" not in places:
        raise source.error(f"its Properties, {text[:200]!r}, have no pos:R:3.")
    return places, words, width


def _frames(source: Source, atoms: int) -> Iterator[Frame]:
    for index, (keys, lines) in enumerate(_records(source)):
        if len(lines) != atoms:
            raise source.error(
                f"the number of atoms changes from {atoms} to {len(lines)} at frame {index + 1}. "
                "Write a fixed group of atoms."
            )
        places, words, width = _columns(source, keys)
        values, others = parse_lines(b"".join(lines), width, words)
        if others:
            raise ValueError(f"the line of atom {min(others) + 1}")
        if "id" in places:
            values = values[np.argsort(values[:, places["id"]])]
        yield Frame(
            {PROPERTIES[name]: values[:, at : at + 3] for name, at in places.items() if name in PROPERTIES},
            np.array(keys["lattice"].split(), float).reshape(3, 3) if "lattice" in keys else None,
            float(keys.get("time", "nan")),
            float(keys.get("step", keys.get("timestep", "nan"))),
        )
