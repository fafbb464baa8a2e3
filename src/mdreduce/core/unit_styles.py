"""The units that each engine writes in, spelled as pint parses them."""

from typing import NamedTuple


class UnitStyle(NamedTuple):
    energy: str
    time: str
    velocity: str
    length: str
    mass: str
    temperature: str = "K"
    timestep: float | None = None
    """The engine's default, in `time`, where the choice of units sets one."""


LAMMPS_STYLES = {
    "lj": UnitStyle("epsilon", "tau", "sigma/tau", "sigma", "epsilon*tau^2/sigma^2", "epsilon/kB", 0.005),
    "real": UnitStyle("kcal/mol", "fs", "angstrom/fs", "angstrom", "amu", timestep=1.0),
    "metal": UnitStyle("eV", "ps", "angstrom/ps", "angstrom", "amu", timestep=0.001),
    "si": UnitStyle("J", "s", "m/s", "m", "kg", timestep=1e-8),
    "cgs": UnitStyle("erg", "s", "cm/s", "cm", "g", timestep=1e-8),
    "electron": UnitStyle("hartree", "fs", "bohr/fs", "bohr", "amu", timestep=0.001),
    "micro": UnitStyle("pg*um^2/us^2", "us", "um/us", "um", "pg", timestep=2.0),
    "nano": UnitStyle("ag*nm^2/ns^2", "ns", "nm/ns", "nm", "ag", timestep=0.00045),
}
UNIT_STYLES: dict[str, UnitStyle] = LAMMPS_STYLES | {
    "gromacs": UnitStyle("kJ/mol", "ps", "nm/ps", "nm", "amu"),
    "openmm": UnitStyle("kJ/mol", "ps", "nm/ps", "nm", "amu"),
    "amber": UnitStyle("kcal/mol", "ps", "angstrom/ps", "angstrom", "amu"),
    "namd": UnitStyle("kcal/mol", "fs", "angstrom/ps", "angstrom", "amu"),
    "cp2k": UnitStyle("hartree", "fs", "bohr/atomic_unit_of_time", "angstrom", "amu"),
    "ase": UnitStyle("eV", "ps", "eV^0.5/amu^0.5", "angstrom", "amu"),
    "gpumd": UnitStyle("eV", "fs", "angstrom/fs", "angstrom", "amu"),
}
