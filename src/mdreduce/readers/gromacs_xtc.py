"""GROMACS's compressed positions."""

from collections.abc import Iterator

from mdreduce.readers.segment import Segment
from mdreduce.readers.source import Source
from mdreduce.readers.trajectory import Frame, Layout, check_atoms, check_uncompressed, trajectory


def recognises(head: bytes) -> bool:
    return head.startswith(b"\0\0\x07\xcb")


def segments(source: Source) -> Iterator[Segment]:
    atoms = check_atoms(source, int.from_bytes(source.head[4:8]))
    yield trajectory(source, Layout(atoms, {"": "nm"}, "ps"), _frames(check_uncompressed(source)))


def _frames(path: str) -> Iterator[Frame]:
    # MDAnalysis's XTCReader would write an index and a lock beside the file.
    from MDAnalysis.lib.formats.libmdaxdr import XTCFile

    with XTCFile(path) as file:
        for frame in file:
            yield Frame({"": frame.x}, frame.box, frame.time, frame.step)
