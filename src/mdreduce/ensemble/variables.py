"""Make the user's variables from a run's columns: pick them, combine them, or derive them from velocities."""

import warnings
from dataclasses import replace

import numpy as np

from mdreduce.config.ensemble import ROLES, Variable
from mdreduce.config.records import ENERGIES, quantity_named
from mdreduce.core.expressions import parse
from mdreduce.core.units import NUMBER_AND_UNIT, convert, factor, label
from mdreduce.ensemble.arithmetic import evaluated
from mdreduce.ensemble.bath import bath_temperature
from mdreduce.ensemble.clocks import SettingError
from mdreduce.ensemble.columns import Column, Columns, Use, style_unit
from mdreduce.ensemble.unwrapping import unwrapped
from mdreduce.readers import TRAJECTORIES

ANY_FILE = Variable(column="*")


def replicas(columns: Columns) -> dict[str, dict[str, Column]]:
    """The variables of each replica in a run's files. The name is "" where the run is the one replica."""
    specs = columns.config.variables
    found = {name: _variable(name, spec, columns) for name, spec in specs.items() if spec.columns}
    found |= {role: {"": column} for role, column in _carried(columns).items()}
    for name in found:
        unit = _unit(name, next(iter(found[name].values())), columns)
        if len(names := [one.name for one in found[name].values()]) > len(set(names)):
            raise SettingError(f"variables.{name}: its list takes a column twice. Remove one entry.")
        period = specs.get(name, ANY_FILE).period
        found[name] = {tag: _in_final_unit(name, one, unit, period) for tag, one in found[name].items()}
    _match_energy_units(found, columns)
    for name, spec in specs.items():
        if spec.temperature_without:
            found[name] = bath_temperature(name, spec.temperature_without, found, columns)
    return {
        tag and next(iter(own.values())).name: {name: own[name] for name in found}
        for tag, own in _paired(found, "variables").items()
    }


def _paired(found: dict[str, dict[str, Column]], key: str) -> dict[str, dict[str, Column]]:
    """By replica, one column under each name. A name that has a single column serves every replica."""
    many = {name: by_tag for name, by_tag in found.items() if "" not in by_tag}
    if not many:
        return {"": {name: by_tag[""] for name, by_tag in found.items()}}
    (first, leader), *others = many.items()
    for name, by_tag in others:
        if set(by_tag) != set(leader):
            raise SettingError(
                f"{key}: {first} and {name} make different replicas ({len(leader)} and {len(by_tag)}). "
                "Their patterns must stand for the same text, as in vx* and x*, or select the same ids."
            )
    # The column that names the replica comes first.
    return {
        tag: {first: column} | {name: by_tag.get(tag) or by_tag[""] for name, by_tag in found.items()}
        for tag, column in leader.items()
    }


def column_of_masses(spec: Variable) -> str | None:
    """The column that `mass` names, if it names one."""
    named = (
        len(spec.mass) == 1 and isinstance(spec.mass[0], str) and not NUMBER_AND_UNIT.fullmatch(spec.mass[0])
    )
    return str(spec.mass[0]) if named else None


def _variable(name: str, spec: Variable, columns: Columns) -> dict[str, Column]:
    key = f"variables.{name}"
    if spec.column:
        on_request = not any(one.data.attrs.get("format") in TRAJECTORIES for one in columns.allowed(spec))
        use = Use(quantity_named(name), totals=True, unwrapped=spec.unwraps(name, on_request))
        # The entries of two lists pair up by their places.
        return {
            f"#{place}{tag}" if len(spec.columns) > 1 else tag: column
            for place, wanted in enumerate(spec.columns)
            for tag, column in _series(wanted, spec, columns, key, use).items()
        }
    if spec.expression:
        return _from_expression(name, spec, columns, key)
    return {"": _derived(name, spec, columns, key)}


def _from_expression(name: str, spec: Variable, columns: Columns, key: str) -> dict[str, Column]:
    expression = parse(str(spec.expression), f"{key}.expression")
    # With `per_atom`, the columns are as printed and the user says what the result is.
    quantity = quantity_named(name)
    totals = spec.per_atom is None and quantity not in ("velocity", "length")
    each, use = spec.model_copy(update={"per_atom": None}), Use(quantity if totals else "", totals)
    operands = {one: _series(one, each, columns, expression.key, use) for one in expression.names}
    unit = columns.config.units.get(name, "")
    found = {tag: evaluated(name, expression, own, unit) for tag, own in _paired(operands, key).items()}
    if spec.per_atom and not columns.atoms():
        raise SettingError(f"{key}: it is per atom. Give `atoms`, the number of atoms.")
    count = columns.atoms() if spec.per_atom else 1
    return {tag: replace(column, values=count * column.values) for tag, column in found.items()}


def _series(wanted: str, spec: Variable, columns: Columns, key: str, use: Use) -> dict[str, Column]:
    """One series for each column that `wanted` matches and each of its ids, under a tag of its own."""
    found = {}
    for tag, match in columns.matching(wanted, spec, key).items():
        column = columns.get(match, spec, key, use)
        column = unwrapped(column, spec, columns, key) if use.unwrapped else column
        if column.ids is None:
            found[tag] = column
        elif len(spec.ids) == 1 or (len(column.ids) == 1 and not tag):
            found[tag] = replace(column, values=column.values[:, 0], ids=None)
        else:
            for one, values in zip(column.ids, column.values.T, strict=True):
                found[f"{tag}:{one}"] = replace(column, name=f"{match}:{one}", values=values, ids=None)
    return found


def _carried(columns: Columns) -> dict[str, Column]:
    carried = {}
    for role in ROLES:
        if role not in columns.config.variables and (name := columns.with_role(role)):
            try:
                carried[role] = columns.get(
                    name, ANY_FILE, role, Use(quantity_named(role), totals=True, requested=False)
                )
            except SettingError as error:
                warnings.warn(f"{error} It is left out.", stacklevel=1)
    return carried


def _unit(name: str, column: Column, columns: Columns) -> str:
    if stated := columns.config.units.get(name) or column.unit:
        return stated
    unit = style_unit(columns.style, quantity_named(name) or quantity_named(column.role))
    # PLUMED's defaults are GROMACS's units, and it cannot convert reduced ones.
    default = style_unit("gromacs", quantity_named(name))
    if column.units_set_by and unit and columns.style != "lj" and unit != default:
        raise SettingError(
            f"variables.{name}: {column.name!r} is in {column.units_set_by}'s units, not the engine's, and "
            f"its file does not name them. Give them, as in `units: {{{name}: {default}}}`. That is the "
            "default, unless the input sets UNITS."
        )
    return unit


def _in_final_unit(name: str, column: Column, unit: str, period: float | str | None) -> Column:
    """The column in the variable's unit, with the period that the config gives it."""
    converted = column.in_unit(unit, f"units.{name}")
    if period is None:
        return converted
    key = f"variables.{name}.period"
    if isinstance(period, float) and column.unit and factor(column.unit, converted.unit) != 1:
        raise SettingError(
            f"{key}: {column.name!r} is converted from {column.unit} to {unit}, so {period:g} could be in "
            f'either. Add the unit, as in "{period:g} {column.unit}".'
        )
    length = convert(period, converted.unit, key)
    if converted.period and not np.isclose(length, converted.period, rtol=1e-3, atol=0):
        raise SettingError(
            f"{key} is {length:g}, but the file gives {column.name!r} the period {converted.period:g}. "
            "Remove it."
        )
    return replace(converted, period=converted.period or length)


def _match_energy_units(found: dict[str, dict[str, Column]], columns: Columns) -> None:
    """Put the carried energies in the unit of `energy`, so that one Boltzmann constant serves all."""
    units = [next(iter(found[name].values())).unit for name in ("energy", *ENERGIES) if name in found]
    unit = columns.config.units.get("energy") or next(iter(units), "")
    for name in set(ENERGIES) & set(found) - set(columns.config.units):
        for tag, column in found[name].items():
            if factor(column.unit, unit) or (not column.unit and "energy" in columns.config.units):
                found[name][tag] = column.in_unit(unit, "units.energy")


def _derived(name: str, spec: Variable, columns: Columns, key: str) -> Column:
    """½ Σ m·v², or the amplitude a = Σ m·φ·v / Σ m·φ² on the mode φ, or that mode's ½ a² Σ m·φ²."""
    parts = [
        columns.get(match, spec, key, Use())
        for wanted in spec.columns
        for match in columns.matching(wanted, spec, key).values()
    ]
    first = parts[0]
    if any(
        not np.array_equal(part.time, first.time) or part.values.shape != first.values.shape for part in parts
    ):
        raise SettingError(f"{key}: its columns are not on the same rows. Take them from one file.")
    # (rows, elements, components): plain columns are elements, columns with ids are components.
    values = np.stack([part.in_unit(first.unit, key).values for part in parts], axis=-1)
    values = values[..., None] if first.ids is None else values
    if spec.kinetic_energy:
        unit, mass = _inertia(name, spec, first, values.shape[1], columns, key)
    else:
        unit, mass = first.unit, _masses(spec, first, values.shape[1], columns, key)[0]

    with np.errstate(over="ignore", invalid="ignore"):
        if spec.project or spec.mode:
            shape = _mode_shape(spec, values.shape[1:], columns, key)
            norm = (mass * shape**2).sum(axis=-1)
            result = (mass * shape * values[..., 0]).sum(axis=-1) / norm
            result = 0.5 * norm * result**2 if spec.kinetic_energy else result
        else:
            result = 0.5 * (mass * (values**2).sum(axis=-1)).sum(axis=-1)
    return Column(name, first.time, result, unit, has_blanks=first.has_blanks)


def _masses(spec: Variable, like: Column, count: int, columns: Columns, key: str) -> tuple[np.ndarray, str]:
    """Masses of shape (elements,) or (rows, elements), and their unit, which is "" for bare numbers."""
    if wanted := column_of_masses(spec):
        column = columns.get(
            next(iter(columns.matching(wanted, spec, f"{key}.mass").values())), spec, key, Use()
        )
        if column.values.shape != (len(like.time), count) or not np.array_equal(column.time, like.time):
            raise SettingError(f"{key}.mass: {wanted!r} must be on the same rows and ids as {like.name!r}.")
        return column.values, column.unit or style_unit(columns.style, "mass")
    if len(spec.mass) not in (0, 1, count):
        raise SettingError(
            f"{key}.mass: there are {len(spec.mass)} masses for {count} elements. Give one or all."
        )
    typed = [NUMBER_AND_UNIT.fullmatch(str(mass)) for mass in spec.mass]
    units = {match[2] if match else "" for match in typed}
    if len(units) > 1:
        raise SettingError(f"{key}.mass: give every mass in the same unit.")
    unit = next(iter(units), "")
    masses = np.array([convert(mass, unit, f"{key}.mass") for mass in spec.mass or [1.0]])
    if (masses <= 0).any():
        raise SettingError(f"{key}.mass: a mass must be positive.")
    return np.broadcast_to(masses, (count,)), unit


def _inertia(
    name: str, spec: Variable, velocity: Column, count: int, columns: Columns, key: str
) -> tuple[str, np.ndarray]:
    """The unit of the kinetic energy, and the masses in energy/velocity²."""
    mass, mass_unit = _masses(spec, velocity, count, columns, key)
    given = columns.config.units
    units = {
        "energy": style_unit(columns.style, "energy") or given.get(name, ""),
        "velocity": velocity.unit or style_unit(columns.style, "velocity") or given.get("velocity", ""),
    }
    natural = label("energy/velocity^2", units)
    engine_unit = style_unit(columns.style, "mass")
    if not mass_unit:
        if columns.style not in ("", "lj") and not np.isclose(factor(engine_unit, natural) or 1, 1, atol=0):
            raise SettingError(
                f"{key}.mass: in {columns.style} units a bare number could be in {engine_unit} or in "
                f'{natural}. Add the unit, as in "{mass.flat[0]:g} {engine_unit}".'
            )
        return units["energy"], mass
    if columns.style == "lj" and mass_unit == engine_unit:
        return units["energy"], mass
    if not natural:
        raise SettingError(
            f"{key}: masses in {mass_unit} need the units of energy and velocity. "
            "Give a style, as in `units: metal`."
        )
    return units["energy"], mass * convert(f"1 {mass_unit}", natural, f"{key}.mass")


def _mode_shape(spec: Variable, size: tuple[int, ...], columns: Columns, key: str) -> np.ndarray:
    count, components = size
    if components > 1:
        raise SettingError(
            f"{key}: a standing wave takes one component, but there are {components}. Name one."
        )
    if spec.position:
        name = next(iter(columns.matching(spec.position, spec, f"{key}.position").values()))
        place = columns.get(name, spec, key, Use()).values[0] / spec.length
        if place.shape != (count,):
            raise SettingError(
                f"{key}.position: {name!r} does not have one value for each of {count} elements."
            )
        if np.ptp(place) > 1.1:
            raise SettingError(
                f"{key}.length: {name!r} spans {np.ptp(place) * spec.length:g}, more than the length "
                f"{spec.length:g}. Give the length of the bar."
            )
    elif spec.select or any(
        "atom" in source.data.dims for source in columns.sources if spec.columns[0] in source.data
    ):
        raise SettingError(f"{key}: ids do not say where these are. Give position, a column, and length.")
    else:
        place = (np.arange(count) + 0.5) / count
    shape = getattr(np, spec.shape)(2 * np.pi * (spec.mode or 1) * place)
    if not np.abs(shape).max() > 1e-6:
        raise SettingError(f"{key}: every element lies on a node of this wave. Change mode or shape.")
    return shape
