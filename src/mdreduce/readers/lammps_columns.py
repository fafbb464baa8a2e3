"""What a LAMMPS column holds: its unit, its role, and whether normalised output divides it by the atoms.

LAMMPS divides the values that a compute or fix declares extensive. It never divides a variable, but energy
keywords such as `ke` are already divided when the variable's formula reads them.
"""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

from mdreduce.core.unit_styles import LAMMPS_STYLES
from mdreduce.readers.segment import Column

# By thermo keyword and by default heading, in lower case.
ROLES = {
    "step": "step",
    "timestep": "step",
    "time": "time",
    "temp": "temperature",
    "ke": "kinetic_energy",
    "kineng": "kinetic_energy",
    "pe": "potential_energy",
    "poteng": "potential_energy",
    "etotal": "total_energy",
    "toteng": "total_energy",
    "econserve": "conserved_energy",
}
THERMO_QUANTITIES = {
    "energy": r"ke|pe|(kin|pot|tot)eng|enthalpy|e_?(total|conserve|couple|vdwl|coul|pair|bond|angle|dihed"
    r"|imp|impro|mol|long|tail)",
    "temperature": "temp",
    "time": "time|dt",
    "length": r"l[xyz]|[xyz](lo|hi|lat)|xy|xz|yz|cell[abc]",
    "pressure": r"press|p(xx|yy|zz|xy|xz|yz)",
}
ATOM_QUANTITIES = {"velocity": "v[xyz]", "length": "[xyz]u?", "mass": "mass"}
PRESSURE_UNITS = {
    "lj": "epsilon/sigma^3",
    "real": "atm",
    "metal": "bar",
    "si": "Pa",
    "cgs": "dyn/cm^2",
    "electron": "Pa",
    "micro": "pg/(um*us^2)",
    "nano": "ag/(nm*ns^2)",
}
REFERENCE = re.compile(r"([cfv])_(\w+)(?:\[(\d+)\])?(\[\d+\])?")
ACCELERATOR = re.compile(r"/(kk(/\w+)?|omp|gpu|intel|opt)$")
LONGEST_CHAIN = 20


class Meaning(NamedTuple):
    quantity: str = ""
    extensive: bool | None = False
    """Whether normalised output divides it. None if the log does not tell."""


UNKNOWN, INTENSIVE, EXTENSIVE = Meaning(extensive=None), Meaning(), Meaning(extensive=True)
ENERGY = Meaning("energy", True)
# The scalar and the vector of each style. The arrays of all these styles are intensive.
COMPUTES = {
    r"temp(/.*)?": (Meaning("temperature"), ENERGY),
    r"pressure": (Meaning("pressure"), Meaning("pressure")),
    r"ke|pe|ke/rigid|erotate/(a?sphere|rigid)|pair|bond|angle|dihedral|improper": (ENERGY, ENERGY),
    r"group/group": (ENERGY, EXTENSIVE),
    r"heat/flux|momentum": (EXTENSIVE, EXTENSIVE),
    r"com|msd(/nongauss)?|vacf|gyration|dipole|rdf|count/type|.*/chunk": (INTENSIVE, INTENSIVE),
}
FIXES = {
    r"n(vt|pt|ph)(/a?sphere)?|langevin|temp/(berendsen|rescale|csvr|csld)": (ENERGY, INTENSIVE),
    r"addforce|addtorque|efield|gravity|indent|spring(/self)?|wall/(lj.*|harmonic|region)": (
        ENERGY,
        EXTENSIVE,
    ),
    r"setforce|aveforce|drag|recenter|nve/limit": (EXTENSIVE, EXTENSIVE),
    r"heat|ehex|dt/reset|spring/rg|rigid|evaporate|balance|thermal/conductivity|viscosity"
    r"|ave/(chunk|histo|correlate)": (INTENSIVE, INTENSIVE),
}


def quantity_of(keyword: str, quantities: dict[str, str] = ATOM_QUANTITIES) -> str:
    """What a keyword such as vx measures, or ""."""
    return next((quantity for quantity, names in quantities.items() if re.fullmatch(names, keyword)), "")


def in_style(column: Column, quantity: str, style: str | None) -> Column:
    """The column with the unit of `quantity`. Without a style it names the quantity, for a later lookup."""
    if not (style and quantity):
        return column._replace(quantity=quantity)
    unit = PRESSURE_UNITS[style] if quantity == "pressure" else getattr(LAMMPS_STYLES[style], quantity)
    return column._replace(units=unit)


@dataclass
class Definitions:
    """The style and arguments of each compute, fix and variable that the log has echoed, by its id."""

    computes: dict[str, list[str]] = field(
        default_factory=lambda: {"thermo_pe": ["pe"], "thermo_temp": ["temp"], "thermo_press": ["pressure"]}
    )
    fixes: dict[str, list[str]] = field(default_factory=dict)
    variables: dict[str, list[str]] = field(default_factory=dict)
    complete: bool = False
    """Whether the log has echoed every command."""

    def column(self, heading: str, keyword: str, style: str | None, normalised: bool) -> Column:
        """The thermo column that shows `keyword`."""
        quantity, extensive = self.meaning(keyword)
        per_atom = normalised and extensive
        return in_style(Column(heading, "", ROLES.get(keyword.lower(), ""), per_atom), quantity, style)

    def meaning(self, keyword: str, depth: int = 0) -> Meaning:
        if not (reference := REFERENCE.fullmatch(keyword)):
            return _thermo_keyword(keyword.lower())
        kind, name, index, second_index = reference.groups()
        defined = {"c": self.computes, "f": self.fixes, "v": self.variables}[kind]
        if name not in defined and kind == "v" and self.complete:
            return INTENSIVE  # set on the command line, and so a constant
        if name not in defined or depth > LONGEST_CHAIN:
            return UNKNOWN
        style, *arguments = defined[name]
        style = ACCELERATOR.sub("", style)
        if kind == "v":
            return self._formula(" ".join(arguments), depth) if style in ("equal", "vector") else INTENSIVE
        if style in ("reduce", "reduce/region"):
            return Meaning(extensive=any(word.startswith("sum") for word in arguments[:2]))
        if style == "ave/time":
            return self._average(arguments, index, second_index, depth)
        styles = COMPUTES if kind == "c" else FIXES
        outputs = next((outputs for names, outputs in styles.items() if re.fullmatch(names, style)), None)
        return UNKNOWN if outputs is None else INTENSIVE if second_index else outputs[bool(index)]

    def _average(self, arguments: list[str], index: str | None, second: str | None, depth: int) -> Meaning:
        """A value of `fix ave/time` is like the input that it averages."""
        inputs = [word for word in arguments[3:] if re.match(r"[cfv]_", word)]
        if second or not inputs:
            return UNKNOWN
        if "vector" in arguments:
            return self.meaning(f"{inputs[0]}[{index}]", depth + 1)
        place = int(index or 1)
        if any("*" in word for word in inputs[:place]):
            # A wildcard stands for an unknown number of inputs, which matters only if they differ.
            found = {self.meaning(re.sub(r"\d*\*\d*", "1", word), depth + 1) for word in inputs}
            return found.pop() if len(found) == 1 else UNKNOWN
        return self.meaning(inputs[place - 1], depth + 1) if 0 < place <= len(inputs) else UNKNOWN

    def _formula(self, formula: str, depth: int) -> Meaning:
        """A sum of energy keywords is an energy. Of other formulas that use them, only the user can say."""
        names = set(re.findall(r"(?<![\w.])[A-Za-z_]\w*+(?!\s*\()", formula))
        if "atoms" in names or "count(" in formula:
            return INTENSIVE  # the formula deals with the number of atoms itself
        # A formula gets a compute's or a fix's value undivided.
        terms = [
            INTENSIVE if name[:2] in ("c_", "f_") else self.meaning(name, depth + len(names))
            for name in names
        ]
        if all(term.extensive is False for term in terms):
            return INTENSIVE
        is_sum = re.fullmatch(r"[-+()\s]*(?:[A-Za-z_]\w*+(?!\s*\()[-+()\s]*+)++", formula)
        return ENERGY if is_sum and set(terms) == {ENERGY} else UNKNOWN


@lru_cache(maxsize=1024)
def _thermo_keyword(keyword: str) -> Meaning:
    quantity = quantity_of(keyword, THERMO_QUANTITIES)
    return Meaning(quantity, quantity == "energy")
