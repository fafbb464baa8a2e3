"""Find a run's columns by name, pattern or role, with their units, as totals."""

import re
from dataclasses import dataclass, replace

import numpy as np

from mdreduce.config.ensemble import EnsembleConfig, Variable
from mdreduce.core.errors import suggest
from mdreduce.core.unit_styles import UNIT_STYLES
from mdreduce.core.units import factor
from mdreduce.ensemble.clocks import RunFile, SettingError
from mdreduce.ensemble.discovery import wildcards
from mdreduce.readers.lammps_dump import quantity_of
from mdreduce.readers.segment import matching, without_unit

MOST_IDS_LISTED = 10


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

    def in_unit(self, unit: str, key: str) -> "Column":
        """Converted to `unit`, or labelled with it if it had none."""
        scale = factor(self.unit, unit) if self.unit and unit else 1.0
        if scale is None:
            raise SettingError(
                f"{key}: {self.name!r} is in {self.unit}, which cannot be converted to {unit}."
            )
        values = self.values if scale == 1 else self.values * scale
        return replace(self, values=values, unit=unit or self.unit, period=self.period * scale)


def style_unit(style: str, quantity: str) -> str:
    """The unit of energy, velocity, position, mass, temperature or time in a unit style; else ""."""
    quantity = "energy" if quantity.endswith("_energy") else quantity
    quantity = "temperature" if quantity == "bath_temperature" else quantity
    quantity = "length" if quantity == "position" else quantity
    known = style and quantity in ("energy", "velocity", "length", "mass", "temperature", "time")
    return getattr(UNIT_STYLES[style], quantity) if known else ""


@dataclass(frozen=True)
class Columns:
    """The columns of all the files of one run."""

    sources: list[RunFile]
    config: EnsembleConfig
    style: str

    def matching(self, wanted: str, spec: Variable, key: str) -> dict[str, str]:
        """The names that fit `wanted`, each under the text that its wildcards stand for."""
        sources = self._allowed(spec)
        names = list(dict.fromkeys(name for source in sources for name in source.columns))
        found = matching(wanted, names)
        if found and {"*", "?"} & set(wanted) and wanted not in names:
            return {_stood_for(wanted, name): name for name in found}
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

    def get(self, name: str, spec: Variable, key: str) -> Column:
        """One column. If several files hold it, they are parts of a restarted run or they must agree."""
        first, *rest = [source for source in self._allowed(spec) if name in source.columns]
        column = self._from(first, name, spec, key)
        for source in rest:
            part = self._from(source, name, spec, key).in_unit(column.unit, key)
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
            elif key.startswith("variables") and not _agree(column, part):
                raise SettingError(
                    f"{key}: {first.name} and {source.name} give different values of {name!r}. If they are "
                    f"replicas, put {{run}} in files. If not, choose one, as in {{column: {name}, file: 1}}."
                )
        return column

    def _allowed(self, spec: Variable) -> list[RunFile]:
        return [source for source in self.sources if spec.file in (None, source.entry + 1)]

    def _from(self, source: RunFile, name: str, spec: Variable, key: str) -> Column:
        variable = source.columns[name]
        values, ids = variable.values, None
        if variable.ndim > 1:
            ids = source.data.variables[variable.dims[1]].values
            if spec.select:
                place = {int(one): index for index, one in enumerate(ids)}
                if missing := [one for one in spec.select if one not in place]:
                    raise SettingError(
                        f"{key}.select: {source.name} has no {variable.dims[1]} with id "
                        f"{', '.join(map(str, missing[:MOST_IDS_LISTED]))}."
                    )
                ids, values = np.array(spec.select), values[:, [place[one] for one in spec.select]]
        elif spec.select:
            raise SettingError(f"{key}.select: {name!r} has one value a row, so there is nothing to select.")
        # A sum of velocities over the number of atoms is their mean, and has no total.
        has_total = spec.column and key not in ("variables.velocity", "variables.position")
        if (has_total and variable.attrs.get("per_atom")) if spec.per_atom is None else spec.per_atom:
            values = values * self._atoms(source, name, key)
        unit, role = variable.attrs.get("units", ""), variable.attrs.get("role", "")
        if source.data.attrs.get("format", "").startswith("lammps"):
            # LAMMPS's own quantities are in the run's style, so `units` converts them and does not relabel.
            unit = unit or style_unit(self.style, role or quantity_of(name))
        period = variable.attrs.get("period", 0.0)
        return Column(name, source.time, values, unit, role, ids, source.has_blanks, period)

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


def _stood_for(pattern: str, name: str) -> str:
    match = re.fullmatch(wildcards(pattern), without_unit(name), re.IGNORECASE)
    return "*" + ("|".join(match.groups()) if match else name)


def _agree(one: Column, other: Column) -> bool:
    _, here, there = np.intersect1d(one.time, other.time, return_indices=True)
    return bool(here.size) and np.allclose(one.values[here], other.values[there], 1e-4, 0, equal_nan=True)
