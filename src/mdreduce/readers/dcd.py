"""The .dcd trajectories of CHARMM, NAMD, OpenMM and LAMMPS."""

import re
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from mdreduce.readers.segment import Segment
from mdreduce.readers.source import Source
from mdreduce.readers.trajectory import Frame, Layout, check_atoms, check_uncompressed, trajectory

PS_PER_AKMA = 0.04888821


def recognises(head: bytes) -> bool:
    return bool(re.match(rb"(T\0\0\0|\0\0\0T)\0{0,4}CORD", head))


def segments(source: Source) -> Iterator[Segment]:
    from MDAnalysis.lib.formats.libdcd import DCDFile

    path = check_uncompressed(source)
    try:
        with DCDFile(path) as file:
            header = file.header
    except (OSError, ValueError) as error:
        raise source.error(f"is cut short or damaged, and cannot be read as a .dcd file ({error}).") from None
    atoms = check_atoms(source, header["natoms"])
    if "LAMMPS" in header["remarks"]:
        # LAMMPS writes in its unit style, which the file does not name.
        layout, timestep = Layout(atoms, {"": ""}), header["delta"]
    else:
        # Converters that do not know the time write a timestep of 1.
        is_known = header["delta"] not in (0, 1)
        layout, timestep = Layout(atoms, {"": "angstrom"}, "ps"), is_known * header["delta"] * PS_PER_AKMA
    yield trajectory(source, layout, _frames(path, header, float(f"{timestep:.6g}") or np.nan))


def _frames(path: str, header: dict[str, Any], timestep: float) -> Iterator[Frame]:
    from MDAnalysis.coordinates.DCD import DCDReader

    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        reader = DCDReader(path, convert_units=False, dt=1.0)
    with reader:
        for index, frame in enumerate(reader):
            step = header["istart"] + index * header["nsavc"]
            edges = frame.triclinic_dimensions if header["is_periodic"] else None
            yield Frame({"": frame.positions}, edges, step * timestep)
