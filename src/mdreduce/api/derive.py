"""Quantities that the user derives from a fit's, by an expression in the config."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from mdreduce.api.units import conversion, reported_units
from mdreduce.config.fit import FitSettings
from mdreduce.core.conditions import PLACEHOLDER, Condition, Value, filled, stated
from mdreduce.core.errors import InputError, suggest
from mdreduce.core.expressions import Expression, parse
from mdreduce.core.results import INTERVAL, Fit
from mdreduce.core.units import factor, split
from mdreduce.likelihoods.protocol import Likelihood
from mdreduce.models.bound import BoundModel

TAILS = (0.025, 0.975)
# The tails of a Student t reach where an expression may not be defined, and this share may be lost there.
MOST_UNDEFINED = 0.01


class Formula(NamedTuple):
    expression: Expression
    unit: str
    scale: float
    units: Mapping[str, str]
    """Of the names in it."""


def with_conditions(settings: FitSettings, ensembles: Mapping[str, xr.Dataset]) -> FitSettings:
    """With a number in place of each `{name}` under `constants`."""
    first, *others = map(stated, ensembles.values())
    texts = {name: one.text for name, one in first.items() if all(own.get(name) == one for own in others)}
    constants: dict[str, float | str] = {}
    for name, value in settings.constants.items():
        constants[name] = filled(value, texts) if isinstance(value, str) else value
        if left := PLACEHOLDER.search(str(constants[name])):
            raise InputError(
                f"constants.{name}: these runs have no one value of {left[0]}. {suggest(left[1], texts)}"
            )
    return settings.model_copy(update={"constants": constants})


def own_constants(settings: FitSettings, model: BoundModel) -> Condition:
    """Those of the fit's `constants` that are there for `derive`, and are not the model's."""
    used = {name for spec in settings.derive.values() for name in parse(spec.expression).names}
    return {
        name: Value(*split(str(value), f"constants.{name}"))
        for name, value in settings.constants.items()
        if name in used and name not in model.declared and name not in model.parameters
    }


def known_values(
    model: BoundModel, ensembles: Mapping[str, xr.Dataset], constants: Condition
) -> dict[str, Condition]:
    """By ensemble, what has no error: the volume, the conditions, kT and the constants."""
    found = {}
    for ensemble, traces in ensembles.items():
        own: Condition = {}
        if "volume" in traces.coords and (volumes := traces["volume"].dropna("run")).size:
            own["volume"] = Value(float(volumes.mean()), volumes.attrs.get("units", ""))
        given = stated(traces) | constants
        own |= {
            name: Value(one.value, one.unit or "1")
            for name, one in given.items()
            if not isinstance(one.value, str)
        }
        kT = [run.kT for run in model.setting.runs if run.condition in (ensemble, "")]
        held = ({"kT": float(np.mean(kT))} if kT and "kT" in model.known else {}) | model.constants
        found[ensemble] = own | {
            name: Value(value, model.unit_of(model.parameters[name])) for name, value in held.items()
        }
    return found


def formulas(
    settings: FitSettings, model: BoundModel, likelihood: Likelihood | None, known: Mapping[str, Condition]
) -> dict[str, Formula]:
    """Each entry of `derive`, ready to evaluate. `known` is what `known_values` gives."""
    units = {name: one.unit for name, one in next(iter(known.values())).items()}
    reported = reported_units(model, likelihood, settings.units)
    ambiguous = units.keys() & reported.keys() - {"kT", "volume"}
    units |= reported
    found = {}
    for name in _in_order(settings):
        key, spec = f"derive.{name}", settings.derive[name]
        if name in units:
            raise InputError(f"{key}: the fit has a quantity of that name already. Choose another.")
        expression = parse(spec.expression, f"{key}.expression")
        if both := sorted(ambiguous.intersection(expression.names)):
            raise InputError(
                f"{key}: {both[0]} is both a condition and a quantity of the fit. Rename the condition."
            )
        literals = {text: one.unit for text, one in _literals(expression).items()}
        expression, unit = expression.with_units(literals | units)
        if wanted := spec.unit or settings.units.get(name):
            alone = {**model.parameters, **model.derived}.get(spec.expression.strip())
            unit, scale = conversion(unit, wanted, f"{key}.unit", bool(alone and alone.angular))
        else:
            unit, scale = ("1", pure) if (pure := unit != "rad" and factor(unit, "1")) else (unit, 1.0)
        found[name], units[name] = Formula(expression, unit, scale, literals | units), unit
    return found


def _in_order(settings: FitSettings) -> list[str]:
    """The derived quantities, each after those that it uses."""
    entries = sorted(settings.derive.items())
    uses = {
        name: sorted(settings.derive.keys() & set(parse(spec.expression).names) - {name})
        for name, spec in entries
    }
    try:
        return list(TopologicalSorter(uses).static_order())
    except CycleError as error:
        raise InputError(f"derive: {' and '.join(error.args[1][1:])} use each other. Rewrite one.") from None


def _literals(expression: Expression) -> Condition:
    """Boltzmann's constant, and numbers with a unit, such as `150.92 angstrom` in backticks."""
    found = {text: one for text in expression.names if (one := Value.of(text)).unit}
    return found | {"kB": Value(1.0, "kB")}


def with_derived(fit: Fit, derived: Mapping[str, Formula], given: Mapping[str, Condition]) -> Fit:
    """The fit with these quantities too. `given` is what `known_values` gives.

    One that rests on something that differs between the ensembles is reported for each, as NAME[ENSEMBLE].
    """
    for name, formula in derived.items():
        labels = set(fit.parameters["parameter"])
        differs = any(
            len({own.get(used) for own in given.values()}) > 1
            or any(f"{used}[{ensemble}]" in labels for ensemble in given)
            for used in formula.expression.names
        )
        for ensemble in list(given) if differs else [""]:
            own = given[ensemble] if differs else next(iter(given.values()))
            fit = _with_row(fit, f"{name}[{ensemble}]" if differs else name, formula, own, ensemble)
    return fit


def _with_row(fit: Fit, label: str, formula: Formula, given: Condition, ensemble: str) -> Fit:
    table = fit.parameters.set_index("parameter")
    names = formula.expression.names
    rows = {name: row for name in names for row in (name, f"{name}[{ensemble}]") if row in table.index}
    given = _literals(formula.expression) | given
    # Ensembles may give one condition in different units.
    converted = {name: one.in_unit(formula.units[name]) for name, one in given.items() if name in names}
    fixed = {name: one.value for name, one in converted.items() if one}
    posterior = fit.groups.get("posterior", xr.Dataset())
    numbers, reason, groups = np.full(len(INTERVAL), np.nan), "", fit.groups
    if blank := [
        row for row in rows.values() if not np.isfinite(table.loc[row, INTERVAL].astype(float)).all()
    ]:
        reason = f"It rests on {blank[0]}, which is no result."
    elif lacking := [
        name for name in names if (rows[name] not in posterior if name in rows else name not in fixed)
    ]:
        reason = f"It rests on {lacking[0]}, which this fit does not determine."
    else:
        uncertain = {name: (table.loc[row], posterior[row].to_numpy()) for name, row in rows.items()}
        numbers, draws = _propagated(formula, fixed, uncertain)
        if not np.isfinite(numbers).all():
            numbers[:] = np.nan
            reason = "Its expression is not defined over the whole interval of what it rests on."
        elif posterior:
            draws = np.broadcast_to(draws, (posterior.sizes["chain"], posterior.sizes["draw"]))
            variable = (("chain", "draw"), draws.copy(), {"units": formula.unit})
            groups = {**groups, "posterior": posterior.assign({label: variable})}
    metrics = deepcopy(fit.metrics)
    if reason and not metrics["problems"]:
        metrics["withheld"][label] = reason
    row = pd.DataFrame([[label, *numbers, formula.unit]], columns=fit.parameters.columns)
    return replace(
        fit,
        parameters=pd.concat([fit.parameters, row], ignore_index=True) if len(fit.parameters) else row,
        metrics=metrics,
        description={**fit.description, "headline": [*fit.description["headline"], label]},
        groups=groups,
    )


def _propagated(
    formula: Formula, fixed: Mapping[str, float | str], uncertain: Mapping[str, tuple[pd.Series, np.ndarray]]
) -> tuple[np.ndarray, np.ndarray]:
    """The estimate, sd, lower and upper, and the draws."""

    def value(quantities: Mapping[str, np.ndarray | float]) -> np.ndarray:
        return formula.scale * np.asarray(formula.expression.evaluate({**fixed, **quantities}))

    estimate = float(value({name: row["estimate"] for name, (row, _) in uncertain.items()}))
    draws = value({name: _matched(row, own) for name, (row, own) in uncertain.items()})
    if np.mean(~np.isfinite(draws)) > MOST_UNDEFINED:
        return np.full(len(INTERVAL), np.nan), draws
    lower, upper = _bounds(np.where(np.isfinite(draws), draws, estimate))
    # Draws of a t with few degrees of freedom have no stable sd, so it keeps its share of the interval.
    shares = [row["sd"] / width for row, _ in uncertain.values() if (width := row["upper"] - row["lower"])]
    sd = (upper - lower) * (np.mean(shares) if shares else 0)
    return np.array([estimate, sd, min(lower, estimate), max(upper, estimate)]), draws


def _bounds(draws: np.ndarray) -> np.ndarray:
    """Two of the draws themselves, equally far from each end, so that any monotonic function keeps them."""
    ordered = np.sort(draws, axis=None)
    rank = int(TAILS[0] * len(ordered))
    return ordered[[rank, -1 - rank]]


def _matched(row: pd.Series, draws: np.ndarray) -> np.ndarray:
    """The draws, stretched on each side to span exactly the reported interval. That takes out their noise."""
    (low, high), centre = _bounds(draws), row["estimate"]
    if not low < centre < high:
        return draws
    stretch = np.where(
        draws < centre, (row["lower"] - centre) / (low - centre), (row["upper"] - centre) / (high - centre)
    )
    return centre + stretch * (draws - centre)
