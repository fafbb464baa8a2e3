"""What a column's heading says: its unit, and whether it is a clock, the temperature or an energy."""

import re
import unicodedata
from collections.abc import Sequence

from mdreduce.readers.segment import UNIT_SUFFIX, Column

TIME_UNITS = ("fs", "ps", "ns", "us", "ms", "s", "tau")
# Only these are taken for units, because brackets also hold other things, as in "LJ (SR)".
KNOWN_UNITS = (
    *TIME_UNITS,
    *("J", "kJ", "cal", "kcal", "eV", "meV", "erg", "hartree", "rydberg", "epsilon", "kB", "mol", "K"),
    *("m", "cm", "um", "nm", "pm", "angstrom", "bohr", "sigma", "mL", "L", "g", "kg", "amu"),
    *("Pa", "kPa", "MPa", "GPa", "bar", "atm", "D", "rad", "degree", "day", "percent"),
)
SPELLINGS = {unit.casefold(): unit for unit in KNOWN_UNITS} | {
    "a": "angstrom",
    "å": "angstrom",
    "ang": "angstrom",
    "mole": "mol",
    "kelvin": "K",
    "ha": "hartree",
    "ry": "rydberg",
    "μs": "us",
    "τ": "tau",
    "σ": "sigma",
    "ε": "epsilon",
    "deg": "degree",
    "%": "percent",
    "femtosecond": "fs",
    "picosecond": "ps",
    "nanosecond": "ns",
    "second": "s",
    "nanometer": "nm",
    "kilocalorie": "kcal",
    "kilojoule": "kJ",
}
UNIT_WORD = re.compile(r"[^\W\d_]+|%")
UNIT_FORM = re.compile(r"(1/)?u(\^-?\d)?([/* ]u(\^-?\d)?)*")
JOINED_UNIT = re.compile(r"(.+?)(?:_| ?/ ?| in )(fs|ps|ns|us|K|eV|(?:kJ|kcal) ?/ ?mol)", re.IGNORECASE)
PER_ATOM = re.compile(r"(/N|/ ?atom|[ _]per[ _]atom)$", re.IGNORECASE)
HOOMD_NAMESPACE = re.compile(r"^(.+\.)?(Simulation|ThermodynamicQuantities)\.")
# Each role's pattern is matched to the heading in lower case, without its unit and punctuation.
ROLES = {
    "temperature": "temp|(kinetic)?temperature",
    "kinetic_energy": "ke|ekin|ektot|kin|kineng|kinetic(en|energy)?",
    "potential_energy": "pe|epot|eptot|pot|poteng|potential(energy)?",
    "total_energy": "etot|etotal|toteng|totalenergy",
    "conserved_energy": "econs|econserve|consqty|conserved(en|energy|quantity)?",
}
STEP_NAMES = "(md|time|n)?steps?|step(nr|no|number)|iter|iteration"
# The first that a file has is its time. "t" comes last because it is often the wall clock.
TIME_NAMES_BY_RANK = ("(sim|simulation|md|v)?time", "|".join(TIME_UNITS[:4]), "t")


def unit_from(text: str) -> str:
    """`text` as a unit that pint parses, or "" if it is none."""
    text = re.sub(r" ?([/*^]) ?", r"\1", " ".join(text.split())).replace("**", "^")
    text = re.sub(r"(?i)\bk (?=j|cal)", "k", text)
    text = re.sub(r"(?<=[^\W\d_])(?=-?\d)", "^", text)
    words = UNIT_WORD.findall(text)
    units = [_spelled(word, alone=len(words) == 1) for word in words]
    if not (all(units) and UNIT_FORM.fullmatch(UNIT_WORD.sub("u", text))):
        return ""
    spelled = iter(units)
    return re.sub(r" (\w+)\^-1$", r"/\1", UNIT_WORD.sub(lambda _: next(spelled), text))


def _spelled(word: str, alone: bool) -> str:
    if len(word) == 1 and word.isascii() and not alone and word not in (*KNOWN_UNITS, "A"):
        return ""  # The k of "k Pa" is a prefix and not kelvin.
    word = word.casefold()
    return SPELLINGS.get(word) or SPELLINGS.get(word.removesuffix("s") if len(word) > 4 else "", "")


def column_from(heading: str) -> Column:
    """The column under a heading such as "Ekin/N[eV]". Clocks are left to `columns_from`."""
    name, unit, per_atom = _split(heading)
    role = next((role for role, names in ROLES.items() if re.fullmatch(names, _letters(name))), "")
    if (name == "T" and not unit) or (name in ("T", "t") and unit == "K"):
        role = "temperature"
    return Column(heading, unit, role, per_atom)


def columns_from(headings: Sequence[str]) -> list[Column]:
    """The columns under these headings, with at most one step and one time among them."""
    columns = [column_from(heading) for heading in headings]
    names = ["" if column.role else _letters(_split(column.name)[0]) for column in columns]
    for role, ranks in {"step": (STEP_NAMES,), "time": TIME_NAMES_BY_RANK}.items():
        fitting = (at for pattern in ranks for at, name in enumerate(names) if re.fullmatch(pattern, name))
        if (at := next(fitting, None)) is not None:
            unit = names[at] if names[at] in TIME_UNITS else columns[at].units
            columns[at] = Column(headings[at], unit if unit in TIME_UNITS else "", role)
    return columns


def _letters(name: str) -> str:
    return re.sub(r"[\s_.#-]", "", HOOMD_NAMESPACE.sub("", name).casefold())


def _split(heading: str) -> tuple[str, str, bool]:
    """The name, the unit, and whether the value is per atom."""
    name, unit = unicodedata.normalize("NFKC", heading).strip(), ""
    if suffix := UNIT_SUFFIX.search(name):
        name, unit = name[: suffix.start()], suffix[1]
    elif joined := JOINED_UNIT.fullmatch(name):
        name, unit = joined.groups()
    per_atom = bool(PER_ATOM.search(name) or PER_ATOM.search(unit))
    return PER_ATOM.sub("", name).strip(), unit_from(PER_ATOM.sub("", unit)), per_atom
