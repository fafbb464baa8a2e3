"""The keys of one entry under `ensembles`."""

import re
import reprlib
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from mdreduce.config.priors import Quantity
from mdreduce.config.records import ENERGIES, NUMBER_RECORDS, SOURCE_RUN, TEXT_RECORDS
from mdreduce.config.section import Names, Section, as_list
from mdreduce.core.conditions import PLACEHOLDER
from mdreduce.core.errors import suggest
from mdreduce.core.expressions import parse
from mdreduce.core.unit_styles import UNIT_STYLES
from mdreduce.core.units import split

ROLES = ("temperature", *ENERGIES)
# The other columns of conditions.csv, and what an expression would not take for a condition.
NO_CONDITIONS = ("parameter", "estimate", "sd", "lower", "upper", "unit", "pi", "kB")
RESERVED_NAMES = ("run", "time", "run_time", "style", SOURCE_RUN, *TEXT_RECORDS, *NUMBER_RECORDS)


def _span(value: Any) -> Any:
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise ValueError(f"give [start, end], with null for an open end, not {value!r}.")
    if all(isinstance(end, int | float) for end in value) and value[0] >= value[1]:
        raise ValueError(f"the start must come before the end, but it is {list(value)}.")
    return value


Span = Annotated[tuple[Quantity | None, Quantity | None], BeforeValidator(_span)]


def _multiple_of_pi(value: Any) -> Any:
    if isinstance(value, str) and "pi" in value and not (expression := parse(value, "period")).names:
        return float(expression.evaluate({}))
    return value


def _one_or_more(value: Any) -> str | list[str]:
    names = as_list(value)
    if not all(isinstance(name, str | int | float) and not isinstance(name, bool) for name in names):
        raise ValueError(f"give a column's name in quotes, or a list of them, not {reprlib.repr(value)}.")
    return str(names[0]) if len(names) == 1 else list(map(str, names))


def _ids_or_selection(value: Any) -> list[int] | str:
    ids = [str(one).strip().removesuffix(".0") for one in as_list(value)]
    if all(re.fullmatch(r"[-+]?[0-9]+", one) for one in ids):
        return [int(one) for one in ids]
    if isinstance(value, str) and re.search("[A-Za-z]", value):
        return value
    raise ValueError(
        f'give an id, a list of ids or a selection such as "name OW", not {reprlib.repr(value)}.'
    )


class Variable(Section):
    """One entry under `variables`, where a column's name is not enough."""

    column: Annotated[str | list[str], PlainValidator(_one_or_more)] | None = None
    """A column, a pattern with `*` and `?`, or a list of them. Each match is a series of its own."""
    expression: str | None = None
    """Arithmetic on columns, such as `c_Thot - c_Tcold`. A name with blanks goes in backticks."""
    kinetic_energy: Names = []
    """Velocity columns of slabs, chunks or atoms. The variable is ½ Σ mass·v², or that of one `mode`."""
    project: Names = []
    """A column of slabs, chunks or atoms. The variable is its amplitude on the standing wave `mode`."""
    temperature_without: str | None = None
    """Another variable, the wave's kinetic energy. This one is the engine's temperature less that share."""
    select: Annotated[list[int] | str, PlainValidator(_ids_or_selection)] = []
    """Ids of the slabs, chunks or atoms to use, or a selection such as `name OW`. By default, all."""
    unwrap: bool | None = None
    """Whether positions are unwrapped with the file's box, and freed of its drift. By default they are,
    unless they have a `period` or are one column of a dump or NetCDF file, not named `position`."""
    mass: Annotated[list[Quantity], BeforeValidator(as_list)] = []
    """One mass for all, a list with one for each, or the name of a column."""
    mode: PositiveFloat | None = None
    """Wavelengths in `length`: the shape is sin(2π·mode·x/length). It is 1 for `project`."""
    shape: Literal["sin", "cos"] = "sin"
    """The shape of the standing wave."""
    position: str | None = None
    """The column that gives x, at its first row. By default, the centres of equal slabs in order of id."""
    length: PositiveFloat = 1.0
    """The length of the bar, in the unit of `position`."""
    per_atom: bool | None = None
    """Whether the column is per atom, and so is multiplied by `atoms`. By default, as the file says."""
    period: Annotated[Quantity, BeforeValidator(_multiple_of_pi)] | None = None
    """The period of an angle or wrapped position, such as `360` or `2*pi`. By default, as the file says."""
    file: PositiveInt | None = None
    """Which entry of `files` to read, counted from 1, if several have the column."""

    @model_validator(mode="before")
    @classmethod
    def _from_name(cls, given: Any) -> Any:
        return {"column": given} if isinstance(given, str | int | list | tuple) else given

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        kinds = (self.column, self.expression, self.kinetic_energy, self.project, self.temperature_without)
        if sum(map(bool, kinds)) != 1:
            raise ValueError(
                "give exactly one of column, expression, kinetic_energy, project and temperature_without."
            )
        if self.expression and not self.columns:
            raise ValueError("expression names no column.")
        if self.temperature_without and len(self.model_dump(exclude_defaults=True)) > 1:
            raise ValueError("temperature_without takes no other key. Remove them.")
        if self.kinetic_energy and not self.mass:
            raise ValueError("kinetic_energy needs mass: a number, a list or the name of a column.")
        if (self.column or self.expression) and (self.mass or self.mode):
            raise ValueError("mass and mode go with kinetic_energy or project only.")
        if (self.position or self.shape != "sin") and not (self.project or self.mode):
            raise ValueError("position and shape describe a standing wave. Add mode.")
        if self.length != 1 and not self.position:
            raise ValueError("length goes with position, the column that places each slab or atom.")
        if self.period is not None and (self.kinetic_energy or self.project):
            raise ValueError("an energy or an amplitude has no period. Remove it.")
        if self.period is not None and not split(str(self.period), "period")[0] > 0:
            raise ValueError(f"period must be positive, but it is {self.period}.")
        if self.unwrap is not None and not self.column:
            raise ValueError("unwrap goes with column only.")
        if self.unwrap and self.period is not None:
            raise ValueError("an unwrapped position has no period. Remove one of the two.")
        if self.column and len(set(self.columns)) < len(self.columns):
            raise ValueError("column names a column twice. Remove one.")
        if isinstance(self.select, list) and len(set(self.select)) < len(self.select):
            raise ValueError("select names an id twice. Remove one.")
        return self

    @property
    def columns(self) -> list[str]:
        if self.expression:
            return parse(self.expression).names
        return as_list(self.column) if self.column else self.kinetic_energy or self.project

    @property
    def ids(self) -> list[int]:
        """The selected ids, once a selection has been worked out."""
        assert isinstance(self.select, list)
        return self.select

    def unwraps(self, name: str, on_request: bool) -> bool:
        """Whether the variable `name` is unwrapped, where its columns are positions.

        In a file that does so only `on_request`, its name or a list of columns must show that it is a path.
        """
        if self.unwrap is not None or not self.column or self.period is not None:
            return bool(self.unwrap)
        return not on_request or name == "position" or len(self.columns) > 1


class ScreenSettings(Section):
    """How to screen. `mdreduce.screen` takes these keys as arguments."""

    keep: Names = []
    """Runs to keep whole, whatever the checks find. Names may hold `*` and `?`."""
    drop: Names = []
    """Runs to drop."""
    trim: dict[str, Span] = {}
    """Runs to cut to `[start, end]`."""
    skip: Annotated[
        list[Literal["blow_up", "conservation", "phase", "outlier", "preparation", "wild_start", "copy"]],
        BeforeValidator(as_list),
    ] = []
    """Checks to leave out, for an experiment that is meant to do what they look for."""

    @model_validator(mode="after")
    def _one_verdict_each(self) -> Self:
        named = [*set(self.keep), *set(self.drop), *self.trim]
        for run in sorted(named):
            if named.count(run) > 1:
                raise ValueError(f"{run!r} has two verdicts. Leave it under one of keep, drop and trim.")
        return self


class EnsembleConfig(Section):
    """One entry under `ensembles`: the replicas of one experiment."""

    files: Annotated[Names, Field(min_length=1)]
    """The files of each run. `{run}` names the replica and any other `{name}` a
    [condition](conditions.md). None crosses a `/`."""
    variables: Annotated[dict[str, Variable], Field(min_length=1)]
    """Our name for each variable: the file's column, a pattern, or how to derive it."""
    conditions: dict[str, Quantity] = {}
    """What sets this ensemble apart from others, such as `{T: 300 K, solvent: water}`."""
    topology: str | None = None
    """A file that names the atoms for `select`, and gives their masses and a box. It may hold `{run}`."""
    format: Annotated[list[str | None], BeforeValidator(as_list)] = [None]
    """The files' format, or a list with one for each entry of `files`. By default, told from the content."""
    block: Annotated[list[int], BeforeValidator(as_list)] = [-1]
    """The block to read, counted from 0, or a list with one for each entry of `files`. -1 is the last."""
    timestep: Quantity | None = None
    """The time of one step, or of one row where there are no steps, such as `0.005` or `2 fs`."""
    time_origin: Quantity | None = None
    """The time on the files' clock that counts as 0. By default, the block's first row."""
    units: dict[str, str] = {}
    """A unit style such as `metal`, or units by variable such as `{time: ps, energy: eV}`, or both as
    `{style: metal, energy: kJ/mol}`. A variable whose file gives another unit is converted."""
    atoms: PositiveInt | None = None
    """The number of atoms, for per-atom columns of files that do not give it."""
    window: Span | None = None
    """`[start, end]` of the times to load, counted from the origin, with `null` for an open end."""
    screen: ScreenSettings = ScreenSettings()
    """Forced verdicts, and checks to skip."""

    @property
    def placeholders(self) -> list[str]:
        """The conditions that `files` names."""
        return list(dict.fromkeys(PLACEHOLDER.findall("\n".join(self.files))))

    @model_validator(mode="after")
    def _usable_conditions(self) -> Self:
        for name in (*self.placeholders, *self.conditions):
            if not name.isidentifier() or name in NO_CONDITIONS:
                raise ValueError(
                    f"{name!r} cannot name a condition. Choose another, of letters, digits and _."
                )
            if name in self.conditions and name in self.placeholders:
                raise ValueError(f"{name} is both in files and under conditions. Remove it from one.")
        return self

    @field_validator("variables")
    @classmethod
    def _usable_names(cls, variables: dict[str, Variable]) -> dict[str, Variable]:
        for name in variables:
            if name in RESERVED_NAMES:
                raise ValueError(f"{name!r} is a name that mdreduce uses itself. Choose another.")
            if not (name[:1].isalnum() and name.isprintable()) or "/" in name or name != name.strip():
                raise ValueError(f"NetCDF cannot store the name {name!r}. Start with a letter and use no /.")
        return variables

    @field_validator("units", mode="before")
    @classmethod
    def _known_style(cls, units: Any) -> Any:
        units = {"style": units} if isinstance(units, str) else units
        if isinstance(units, dict) and "style" in units and str(units["style"]) not in UNIT_STYLES:
            raise ValueError(f"unknown style {units['style']!r}. {suggest(str(units['style']), UNIT_STYLES)}")
        return units

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key, values in (("format", self.format), ("block", self.block)):
            if len(values) not in (1, len(self.files)):
                raise ValueError(f"give one {key}, or one for each of the {len(self.files)} files.")
        known = list(dict.fromkeys([*self.variables, "time", "energy", "style", *ROLES, *self.placeholders]))
        for name in self.units:
            if name not in known:
                raise ValueError(f"units names {name!r}, which is not a variable. {suggest(name, known)}")
        for name, variable in self.variables.items():
            if (variable.file or 0) > len(self.files):
                raise ValueError(f"variables.{name}.file is {variable.file}, past the end of files.")
            read = [other for other, spec in self.variables.items() if not spec.temperature_without]
            if (wave := variable.temperature_without) and wave not in read:
                raise ValueError(
                    f"variables.{name}.temperature_without names {wave!r}, which is not a variable. "
                    f"{suggest(wave, read)}"
                )
        if isinstance(self.timestep, float) and self.timestep <= 0:
            raise ValueError(f"timestep must be positive, but it is {self.timestep}.")
        return self
