"""Gather the fits at each condition into one table, and fit laws across it. It imports no JAX."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from mdreduce.api.laws import Units, fit_law, form_of
from mdreduce.config.laws import Law
from mdreduce.core.conditions import Condition, Value, label
from mdreduce.core.errors import suggest
from mdreduce.core.results import INTERVAL, Fit
from mdreduce.core.series_of_fits import FittedLaw, Series
from mdreduce.core.units import factor

COLUMNS = ["parameter", *INTERVAL, "unit"]
SHARED = "All conditions share it. Name it, or what it follows from, under `per_condition`."


class Point(NamedTuple):
    condition: Condition
    fit: Fit | str
    """Or why there is none."""
    ensemble: str = ""
    """Its name in a fit of all the conditions together."""


def name_in_fit(ensemble: str, among: int) -> str:
    """A fit to several ensembles names each run "ensemble/run", so theirs can hold no slash."""
    return ensemble.replace("/", " ") if among > 1 else ensemble


def series_of(
    conditions: Mapping[str, Condition],
    parts: Mapping[str, list[str]],
    fits: Mapping[str, Fit | str],
    laws: Mapping[str, Law],
) -> Series:
    """From each ensemble's condition, the ensembles of each fit, and each fit or the reason why it failed."""
    points: dict[str, Point] = {}
    for part, ensembles in parts.items():
        for name in ensembles:
            point = Point(conditions[name], fits[part], name_in_fit(name, len(ensembles)))
            points.setdefault(label(point.condition), point)
    points = dict(sorted(points.items(), key=lambda item: _order(item[1].condition)))
    done = {part: fit for part, fit in fits.items() if isinstance(fit, Fit)}
    table, gaps = _table(points)
    headline = [name.partition("[")[0] for fit in done.values() for name in fit.description["headline"]]
    derived = [name for fit in done.values() for name in fit.description["config"].get("derive", {})]
    metrics: dict[str, Any] = {
        "problems": [] if table["estimate"].count() else ["No condition gave a result."],
        "gaps": gaps,
        "withheld": {},
        "warnings": [],
        "headline": [
            name for name in dict.fromkeys([*laws, *derived, *headline]) if name in set(table["parameter"])
        ],
        "conditions": {name: one.unit for name, one in next(iter(conditions.values())).items()},
        "laws": {name: law.model_dump(mode="json", exclude_unset=True) for name, law in laws.items()},
    }
    energy = next((fit.description["units"].get("energy", "") for fit in done.values()), "")
    curves, rows = {}, []
    for quantity, law in laws.items():
        # In one likelihood, a quantity without a value for each condition is a single measurement.
        is_shared = len(parts) == 1 < len(points) and not any(
            name.startswith(f"{quantity}[") for fit in done.values() for name in fit.parameters["parameter"]
        )
        curves[quantity] = _laws(quantity, law, table, metrics["conditions"], energy, SHARED * is_shared)
        for others, found in curves[quantity].items():
            suffix = f"[{others}]" if others else ""
            for name, row in found.table.iterrows():
                rows.append([full := f"{quantity}.{name}{suffix}", *row])
                if np.isnan(row["estimate"]):
                    metrics["withheld"][full] = found.problem or "The law says nothing there."
            metrics["warnings"] += [f"{quantity}{suffix}: {found.warning}"] if found.warning else []
    return Series(table, pd.DataFrame(rows, columns=COLUMNS), metrics, done, curves)


def _order(condition: Condition) -> list[tuple[bool, float | str]]:
    return [(isinstance(one.value, str), one.value) for one in condition.values()]


def _table(points: Mapping[str, Point]) -> tuple[pd.DataFrame, dict[str, str]]:
    """Every quantity at every condition, and why each gap is there."""
    own = {where: _rows(point) for where, point in points.items()}
    units: dict[str, str] = {}
    for table in own.values():
        units |= {name: unit for name, unit in table["unit"].items() if name not in units}
    rows, gaps = [], {}
    for where, (condition, fit, ensemble) in points.items():
        if problem := fit if isinstance(fit, str) else " ".join(fit.metrics["problems"]):
            gaps[where] = problem
        withheld = {} if isinstance(fit, str) else fit.metrics.get("withheld", {})
        for name, unit in (units or {"": ""}).items():
            numbers, reason = np.full(len(INTERVAL), np.nan), "The fit at this condition does not have it."
            if name in own[where].index:
                row = own[where].loc[name]
                numbers = row[INTERVAL].to_numpy(float) * (scale := factor(row["unit"], unit) or np.nan)
                reason = withheld.get(f"{name}[{ensemble}]") or withheld.get(name, "")
                reason = reason if scale > 0 else f"It is in {row['unit'] or 'no stated unit'} here."
            if reason and not problem:
                gaps[f"{name}[{where}]"] = reason
            rows.append([*(one.value for one in condition.values()), name, *numbers, unit])
    return pd.DataFrame(rows, columns=[*condition, *COLUMNS]), gaps


def _rows(point: Point) -> pd.DataFrame:
    """By quantity, the condition's own value if it has one, and otherwise the shared."""
    if isinstance(point.fit, str):
        return pd.DataFrame(columns=COLUMNS).set_index("parameter")
    table = point.fit.parameters.set_index("parameter")
    names = dict.fromkeys(name.partition("[")[0] for name in table.index)
    rows = {
        row: name
        for name in names
        if (row := f"{name}[{point.ensemble}]") in table.index or (row := name) in table.index
    }
    return table.loc[list(rows)].rename(index=rows)


def _laws(
    quantity: str, law: Law, table: pd.DataFrame, units: Mapping[str, str], energy: str, reason: str
) -> dict[str, FittedLaw]:
    """One law for each value of the conditions that it does not name."""
    rows = table[table["parameter"] == quantity]
    if rows.empty:
        reason = (
            f"No fit reports {quantity!r}. {suggest(quantity, filter(None, table['parameter'].unique()))}"
        )
        law = law.model_copy(update={"units": {}})
    unit = next(iter(rows["unit"]), "")
    form = form_of(law, Units(unit, units, energy), f"laws.{quantity}")
    others = [name for name in units if name not in form.conditions and rows[name].nunique() > 1]
    if not others:
        return {"": fit_law(form, rows, unit, reason)}
    return {
        label(dict(zip(others, map(Value, values), strict=True))): fit_law(form, group, unit, reason)
        for values, group in rows.groupby(others, sort=False)
    }
