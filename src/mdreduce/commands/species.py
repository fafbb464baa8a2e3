"""The topology that lies beside a run's files, and the kinds of molecule or atom in it."""

from collections import Counter
from pathlib import Path

import numpy as np

from mdreduce.commands.survey import Series
from mdreduce.core.errors import InputError
from mdreduce.ensemble.discovery import RUN
from mdreduce.readers.topology import Topology, own_topology, read_topology

SUFFIXES = (".tpr", ".gro", ".psf", ".prmtop", ".pdb")
FEWEST_OF_A_KIND = 8
MOST_ATOMS_TAKEN = 500


def topology_beside(series: Series, same_atoms: bool) -> str:
    """Its path or pattern, in the run's folder or the one above; "" if none is sure to fit.

    For its box, it must be named like the output, since another may be from before the equilibration.
    """
    stem = series.path.name.partition(".")[0]
    for depth in range(min(2, len(series.path.parents))):
        files = [
            path for suffix in SUFFIXES for path in sorted(series.path.parents[depth].glob(f"*{suffix}"))
        ]
        for path in sorted(files, key=lambda one: one.stem != stem):
            if not (same_atoms or path.stem in (stem, "confout")):
                continue
            try:
                topology = read_topology(path)
            except InputError:
                continue
            if len(topology.masses) == series.block.size if same_atoms else topology.volume[0] > 0:
                name = (
                    Path(series.pattern).name.partition(".")[0] + path.suffix
                    if path.stem == stem
                    else path.name
                )
                return str(Path(series.pattern).parents[depth] / name)
    return ""


def species(series: Series, topology: str) -> dict[str, str]:
    """By name, a selection of one atom in each molecule of a kind, or of the atoms of one type."""
    run = next(run for run, file in series.files.items() if file == series.sample)
    atoms = read_topology(Path(topology.replace(RUN, run))) if topology else own_topology(series.path)
    if atoms is None:
        return {}
    in_dump, found = series.block.attrs["format"] == "lammps-dump", {}
    for name, selection in _selections(atoms).items():
        try:
            ids = atoms.select(selection, by_id=in_dump)
        except InputError:
            continue
        if len(ids) >= FEWEST_OF_A_KIND:
            found[name] = selection if len(ids) <= MOST_ATOMS_TAKEN else _first(selection, ids, in_dump)
    return found


def _first(selection: str, ids: list[int], by_id: bool) -> str:
    return f"({selection}) and {'id' if by_id else 'bynum'} 1:{sorted(ids)[MOST_ATOMS_TAKEN - 1]}"


def _selections(topology: Topology) -> dict[str, str]:
    atoms = topology.universe.atoms
    if not hasattr(atoms, "resnames"):
        return {kind: f"type {kind}" for kind in Counter(getattr(atoms, "types", ()))} or {"atoms": "all"}
    # The residues of a protein or a nucleic acid are no molecules.
    residues, found = (atoms - atoms.select_atoms("protein or nucleic")).residues, {}
    for name, _ in Counter(residues.resnames).most_common():
        first = residues[residues.resnames == name][0].atoms
        found[name] = f"resname {name} and name {first.names[np.argmax(topology.masses[first.indices])]}"
    return found
