"""A first guess at the variables of an ensemble, from the names of its columns."""

import re
from typing import NamedTuple

from mdreduce.commands.survey import Series
from mdreduce.readers import Column

ENERGY_NAME = re.compile(r"(?<![a-z])(ke|e|ekin|kinetic)(?![a-z])|energy", re.IGNORECASE)
VELOCITY_NAME = re.compile(r"^([vcf]_)?v(?!_|ol|ir|dw|ar|al)|veloc|(?<![a-z])vel(?![a-z])", re.IGNORECASE)
# Engines' own terms, such as E_pair or "Coulomb energy", are not the energy of a wave.
ENGINE_TERM = re.compile(r"^e_|[ .]energy", re.IGNORECASE)
USERS_OWN = re.compile(r"^[vcf]_")
POSITION_NAME = re.compile(r"[xyz]u?")
LABEL_NAME = re.compile(r"type|mol|mass|q|proc|Coord[1-3]|Ncount|OrigID")
FALLBACK_ROLES = ("kinetic_energy", "potential_energy", "total_energy", "temperature")
FEWEST_NUMBERED_REPLICAS = 3


class Choice(NamedTuple):
    series: Series
    column: str
    """A name, or a pattern for numbered columns."""


def choose_variables(ensemble: list[Series]) -> dict[str, Choice]:
    """An energy and a velocity that the user logged, if any; else one column that is likely to matter."""
    columns = [(series, column) for series in ensemble for column in series.block.columns]
    # Columns with one value a row come first: each atom or slab of the others would be a replica.
    columns.sort(key=lambda pair: bool(pair[0].block.dimension))
    own = [(series, column) for series, column in columns if _is_users_own(series, column)]
    chosen: dict[str, Choice] = {}
    for name, looks_right in (("energy", ENERGY_NAME.search), ("velocity", VELOCITY_NAME.search)):
        pair = next(((s, c) for s, c in own if looks_right(c.name) and not ENGINE_TERM.search(c.name)), None)
        if pair and not (chosen and pair[0].block.dimension):
            chosen[name] = Choice(pair[0], _numbered(*pair) if not chosen else pair[1].name)
    if chosen:
        return chosen if "*" not in next(iter(chosen.values())).column else dict([next(iter(chosen.items()))])
    series, column = min(columns, key=lambda pair: _rank(pair[1]))
    name = "position" if POSITION_NAME.fullmatch(column.name) and series.block.dimension else column.role
    return {"energy" if name.endswith("energy") else name or "value": Choice(series, column.name)}


def _rank(column: Column) -> int:
    """Lowest for the column likeliest to be what the run was made for."""
    likely = [
        USERS_OWN.match(column.name),
        *(column.role == role for role in FALLBACK_ROLES),
        POSITION_NAME.fullmatch(column.name),
        not LABEL_NAME.fullmatch(column.name),
        True,
    ]
    return next(index for index, holds in enumerate(likely) if holds)


def _is_users_own(series: Series, column: Column) -> bool:
    """In an engine's log, which has columns with roles, only LAMMPS's computes, fixes and variables are."""
    is_log = sum(bool(other.role) for other in series.block.columns) > 1
    return not column.role and bool(USERS_OWN.match(column.name) or not is_log)


def _numbered(series: Series, column: Column) -> str:
    """vx* for vx1, if there are vx2 and so on, and the pattern takes in nothing else."""
    stem = column.name.rstrip("0123456789")
    family = [other.name for other in series.block.columns if other.name.startswith(stem)]
    numbered = len(family) >= FEWEST_NUMBERED_REPLICAS and all(name[len(stem) :].isdigit() for name in family)
    return f"{stem}*" if numbered else column.name
