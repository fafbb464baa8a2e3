"""Find a run's columns by name, pattern or role, with their units, as totals."""

import re
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from mdreduce.config.ensemble import EnsembleConfig, Variable
from mdreduce.core.errors import suggest
from mdreduce.core.unit_styles import UNIT_STYLES
from mdreduce.core.units import factor
from mdreduce.ensemble.clocks import RunFile, SettingError
from mdreduce.ensemble.discovery import wildcards
from mdreduce.readers.lammps_box import CARTESIAN
from mdreduce.readers.segment import matching, without_unit

MOST_IDS_LISTED = 10
STYLE_QUANTITIES = ("energy", "velocity", "length", "mass", "temperature", "time")


@dataclass(frozen=True)
class Column:
    """`values` is (rows,), or (rows, ids) for slabs, chunks and atoms."""

    name: str
    time: np.ndarray
    values: np.ndarray
    unit: str = ""
    role: str = ""
    ids: np.ndarray | None = None
    has_blanks: bool = False
    period: float = 0.0
    units_set_by: str = ""
    """The program that chose its unit, if that is not the engine."""

    def in_unit(self, unit: str, key: str) -> "Column":
        """Converted to `unit`, or labelled with it if it had none."""
        scale = factor(self.unit, unit) if self.unit and unit else 1.0
        if scale is None:
            raise SettingError(
                f"{key}: {self.name!r} is in {self.unit}, which cannot be converted to {unit}."
            )
        values = self.values if scale == 1 else self.values * scale
        return replace(self, values=values, unit=unit or self.unit, period=self.period * scale)


class Use(NamedTuple):
    """What a column is wanted for."""

    quantity: str = ""
    """What the variable measures, where its name tells."""
    totals: bool = False
    """Whether a per-atom column is multiplied by the number of atoms."""
    requested: bool = True
    """False for a column that comes along unasked. The first file's values then do, even if others differ."""
    unwrapped: bool = False


def style_unit(style: str, quantity: str) -> str:
    """The unit of energy, velocity, length, mass, temperature or time in a unit style; else ""."""
    return getattr(UNIT_STYLES[style], quantity) if style and quantity in STYLE_QUANTITIES else ""


@dataclass(frozen=True)
class Columns:
    """The columns of all the files of one run."""

    sources: list[RunFile]
    config: EnsembleConfig
    style: str

    def matching(self, wanted: str, spec: Variable, key: str) -> dict[str, str]:
        """The names that fit `wanted`, each under the text that its wildcards stand for."""
        sources = self.allowed(spec)
        names = list(dict.fromkeys(name for source in sources for name in source.columns))
        found = matching(wanted, names)
        if found and {"*", "?"} & set(wanted) and wanted not in names:
            return {_wildcard_text(wanted, name): name for name in found}
        if len(found) == 1:
            return {"": found[0]}
        if name := self.with_role(wanted):
            return {"": name}
        files = " or ".join(source.name for source in sources)
        raise SettingError(f"{key}: no column {wanted!r} in {files}. {suggest(wanted, names)}")

    def with_role(self, role: str) -> str | None:
        for source in self.sources:
            for name, variable in source.columns.items():
                if variable.attrs.get("role") == role and variable.ndim == 1:
                    return name
        return None

    def get(self, name: str, spec: Variable, key: str, use: Use) -> Column:
        """One column. If several files hold it, they are parts of a restarted run or they must agree."""
        first, *rest = [source for source in self.allowed(spec) if name in source.columns]
        column = self._from(first, name, spec, key, use)
        for source in rest:
            part = self._from(source, name, spec, key, use).in_unit(column.unit, key)
            same_format = source.data.attrs.get("format") == first.data.attrs.get("format")
            earlier, later = sorted((column, part), key=lambda one: one.time[0])
            if not np.array_equal(np.asarray(column.ids), np.asarray(part.ids)):
                raise SettingError(f"{key}: {first.name} and {source.name} hold different ids of {name!r}.")
            if same_format and later.time[0] > earlier.time[0]:
                kept = earlier.time < later.time[0]
                time = np.concatenate([earlier.time[kept], later.time])
                column = replace(
                    column, time=time, values=np.concatenate([earlier.values[kept], later.values])
                )
            elif use.requested and not _agree(column, part):
                raise SettingError(
                    f"{key}: {first.name} and {source.name} give different values of {name!r}. If they are "
                    f"replicas, put {{run}} in files. If not, choose one, as in {{column: {name}, file: 1}}."
                )
        return column

    def allowed(self, spec: Variable) -> list[RunFile]:
        """The files that a variable may be taken from."""
        return [source for source in self.sources if spec.file in (None, source.entry + 1)]

    def _from(self, source: RunFile, name: str, spec: Variable, key: str, use: Use) -> Column:
        variable = source.columns[name]
        if (use.quantity == "length" or use.unwrapped) and "atom" in variable.dims and name in CARTESIAN:
            if spec.period is not None:
                raise SettingError(
                    f"{key}.period: {name!r} is scaled, and is turned into a length. Name the column "
                    f"{CARTESIAN[name]!r}, and give the period as a length."
                )
            variable = source.columns[CARTESIAN[name]]
        values, ids = variable.values, None
        if variable.ndim > 1:
            ids = source.data.variables[variable.dims[1]].values
            if spec.ids:
                place = {int(one): index for index, one in enumerate(ids)}
                if missing := [one for one in spec.ids if one not in place]:
                    raise SettingError(
                        f"{key}.select: {source.name} has no {variable.dims[1]} with id "
                        f"{', '.join(map(str, missing[:MOST_IDS_LISTED]))}."
                    )
                ids, values = np.array(spec.ids), values[:, [place[one] for one in spec.ids]]
        elif spec.ids and not spec.expression:
            raise SettingError(f"{key}.select: {name!r} has one value a row, so there is nothing to select.")
        if self._is_per_atom(source, name, key, use) if spec.per_atom is None else spec.per_atom:
            values = values * self._atoms(source, name, key)
        # A column in the run's style has that unit, so `units` converts it and does not relabel it.
        unit = variable.attrs.get("units") or style_unit(self.style, variable.attrs.get("quantity", ""))
        role, period = variable.attrs.get("role", ""), variable.attrs.get("period", 0.0)
        return Column(
            name, source.time, values, unit, role, ids, source.has_blanks, period, source.units_set_by
        )

    def _is_per_atom(self, source: RunFile, name: str, key: str, use: Use) -> bool:
        """Whether to multiply by the atoms: as the column says, or as the log says of that variable."""
        # A sum of velocities or positions over the number of atoms is their mean, and has no total.
        if not use.totals or use.quantity in ("velocity", "length"):
            return False

        def says(flag: str) -> bool:
            listed = (one.data.attrs.get(f"{flag}_variables", "").split() for one in self.sources)
            return bool(source.columns[name].attrs.get(flag)) or any(name in names for names in listed)

        # These are compared with kT, so they must be totals. Others keep the values that the user saw.
        if use.quantity not in ("energy", "heat_flux"):
            if says("per_atom") or says("maybe_per_atom"):
                warnings.warn(
                    f"{key}: {name!r} {'is' if says('per_atom') else 'may be'} per atom, and is taken as "
                    "printed. Give `per_atom: true` for the total, or `per_atom: false`.",
                    stacklevel=1,
                )
            return False
        if says("maybe_per_atom"):
            raise SettingError(
                f"{key}: LAMMPS normalises this run's output, and the log does not show whether {name!r} is "
                "divided by the number of atoms. Give `per_atom: true` or `per_atom: false`."
            )
        return says("per_atom")

    def atoms(self, *first: RunFile) -> int:
        """As the config says, else the `first` file that knows, else any; 0 if none does."""
        counts = (self.config.atoms, *(one.data.attrs.get("atoms") for one in (*first, *self.sources)))
        return int(next(filter(None, counts), 0))

    def _atoms(self, source: RunFile, name: str, key: str) -> int:
        if count := self.atoms(source):
            return count
        raise SettingError(
            f"{key}: {name!r} in {source.name} is per atom. Give `atoms`, the number of atoms."
        )


def _wildcard_text(pattern: str, name: str) -> str:
    match = re.fullmatch(wildcards(pattern), without_unit(name), re.IGNORECASE)
    return "*" + ("|".join(match.groups()) if match else name)


def _agree(one: Column, other: Column) -> bool:
    _, here, there = np.intersect1d(one.time, other.time, return_indices=True)
    return bool(here.size) and np.allclose(one.values[here], other.values[there], 1e-4, 0, equal_nan=True)
