"""The atoms of a system, as MDAnalysis reads and selects them: their names, masses and box."""

import warnings
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from mdreduce.core.errors import InputError
from mdreduce.readers import extxyz, lammps_dump
from mdreduce.readers.source import Source

# MDAnalysis gives every length in ångström, except a LAMMPS data file's, which are in the run's unit style.
LAMMPS_DATA = b"xlo xhi"


@dataclass(frozen=True)
class Topology:
    path: Path
    universe: Any
    is_lammps_data: bool = False

    @property
    def masses(self) -> np.ndarray:
        """As the file gives them, or as the atoms' names suggest; zero if unknown."""
        atoms = self.universe.atoms
        return np.nan_to_num(getattr(atoms, "masses", np.zeros(len(atoms))))

    @property
    def volume(self) -> tuple[float, str]:
        """The box's volume and its unit; NaN if there is no box."""
        if not hasattr(self.universe, "trajectory") or not (volume := self.universe.trajectory.ts.volume) > 1:
            return np.nan, ""
        if self.is_lammps_data:
            return float(volume), ""
        in_nm = self.path.suffix.lower() in (".gro", ".tpr")
        return (float(volume) / 1000, "nm^3") if in_nm else (float(volume), "angstrom^3")

    def select(self, selection: str, by_id: bool) -> list[int]:
        """The atoms' places, counted from 1, or the ids that a LAMMPS dump knows them by."""
        try:
            with warnings.catch_warnings(action="ignore"):
                chosen = self.universe.select_atoms(selection)
        except Exception as error:  # Its parser lets attribute, type and index errors through.
            raise InputError(
                f"{selection!r} is no selection of the atoms in {self.path} ({error}). "
                "Correct it, or give a `topology` that has what it names."
            ) from None
        if not chosen:
            known = {key: getattr(self.universe.atoms, f"{key}s", ()) for key in ("name", "resname", "type")}
            listed = [f"{key} {' '.join(sorted(set(own))[:12])}" for key, own in known.items() if len(own)]
            raise InputError(f"{selection!r} selects no atom of {self.path}, which has {'; '.join(listed)}.")
        has_ids = by_id and hasattr(chosen, "ids") and self.path.suffix.lower() not in (".gro", ".tpr")
        return (chosen.ids if has_ids else chosen.indices + 1).tolist()


def read_topology(path: Path) -> Topology:
    """Any topology that MDAnalysis knows by its suffix, or a LAMMPS data file under any name."""
    if not path.is_file():
        raise InputError(f"{path} is missing.")
    return _read(path, path.stat().st_ctime_ns, path.stat().st_ino)


@lru_cache(maxsize=1)
def _read(path: Path, *version: int) -> Topology:
    import MDAnalysis

    is_data = LAMMPS_DATA in Source(path).head
    formats = {"topology_format": "DATA", "format": "DATA"} if is_data else {}
    if path.suffix.lower() in (".xtc", ".trr", ".dcd"):
        raise InputError(f"{path} is a trajectory, and names no atoms. Give a .gro, .tpr, .pdb or .psf file.")
    # The atoms' lines of LAMMPS's atomic style lack the molecule that MDAnalysis expects by default.
    formats |= {"atom_style": "id type x y z"} if b"Atoms # atomic" in Source(path).head else {}
    formats |= {"atom_style": "id type charge x y z"} if b"Atoms # charge" in Source(path).head else {}
    try:
        with warnings.catch_warnings(action="ignore"):
            return Topology(path, MDAnalysis.Universe(str(path), **formats), is_data)
    except Exception as error:  # Each parser fails in its own way.
        reason = " ".join(str(error).split())[:160]
        raise InputError(
            f"{path} cannot be read as a topology ({reason}). Give a .gro, .tpr, .pdb, .psf, .prmtop or "
            "LAMMPS data file."
        ) from None


def own_topology(path: Path) -> Topology | None:
    """What the first frame of an extended xyz file or a LAMMPS dump says of its atoms."""
    source = Source(path)
    if extxyz.recognises(source.head):
        labels: dict[str, Any] = dict.fromkeys(("names", "types", "elements"), extxyz.species(source))
    elif lammps_dump.recognises(source.head):
        columns = lammps_dump.first_frame(source)
        names = {"ids": "id", "types": "type", "names": "element", "elements": "element"}
        labels = {key: columns[name] for key, name in names.items() if name in columns}
    else:
        return None
    if not labels:
        return None
    import MDAnalysis

    universe = MDAnalysis.Universe.empty(len(next(iter(labels.values()))))
    for key, values in labels.items():
        universe.add_TopologyAttr(key, np.array(values, int if key == "ids" else object))
    return Topology(path, universe)
