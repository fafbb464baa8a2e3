"""GROMACS's positions, velocities and forces, each of which may be written at its own interval."""

from collections.abc import Iterator

from mdreduce.readers.segment import Segment
from mdreduce.readers.source import Source
from mdreduce.readers.trajectory import Frame, Layout, check_atoms, check_uncompressed, trajectory

UNITS = {"": "nm", "v": "nm/ps", "f": "kJ/(mol*nm)"}


def recognises(head: bytes) -> bool:
    return head.startswith(b"\0\0\x07\xc9")


def segments(source: Source) -> Iterator[Segment]:
    atoms = check_atoms(source, int.from_bytes(source.head[64:68]))
    yield trajectory(source, Layout(atoms, UNITS, "ps"), _frames(check_uncompressed(source)))


def _frames(path: str) -> Iterator[Frame]:
    # MDAnalysis's TRRReader would write an index and a lock beside the file.
    from MDAnalysis.lib.formats.libmdaxdr import TRRFile

    with TRRFile(path) as file:
        for frame in file:
            vectors = {"": (frame.hasx, frame.x), "v": (frame.hasv, frame.v), "f": (frame.hasf, frame.f)}
            written = {prefix: values for prefix, (is_there, values) in vectors.items() if is_there}
            yield Frame(written, frame.box, frame.time, frame.step)
