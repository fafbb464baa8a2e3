"""Report quantities in the units that the user chose, or in the customary ones. Models work in the data's."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from mdreduce.core.errors import InputError, suggest
from mdreduce.core.results import INTERVAL, Fit
from mdreduce.core.units import factor
from mdreduce.likelihoods.protocol import Likelihood
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Parameter


class Conversion(NamedTuple):
    unit: str
    scale: float
    """How many of `unit` make one of the data's."""


def conversion(unit: str, wanted: str, key: str, angular: bool = False) -> Conversion:
    """From a quantity's `unit` to the `wanted` one. `key` names the setting in errors."""
    if not unit:
        raise InputError(
            f"{key}: cannot convert to {wanted}, since the data's units are unknown. Give them under the "
            "ensemble's `units`."
        )
    if angular and re.search("Hz|hertz", wanted):
        raise InputError(
            f"{key}: {wanted} counts cycles, but this frequency is angular. Use one like {unit}."
        )
    scale = factor(unit, wanted)
    if scale is None or scale <= 0:
        raise InputError(f"{key}: cannot convert {unit} to {wanted!r}. Give a unit of the same dimension.")
    return Conversion(wanted, scale)


def conversions(
    model: BoundModel, likelihood: Likelihood | None, wanted: Mapping[str, str]
) -> dict[str, Conversion]:
    """By quantity. A customary unit is used only if the data's convert to it, which reduced ones do not."""
    specs = _quantities(model, likelihood)
    found = {
        name: Conversion(spec.customary, scale)
        for name, spec in specs.items()
        if spec.customary and (scale := factor(model.unit_of(spec), spec.customary))
    }
    for key, unit in wanted.items():
        for name in specs.keys() & model.scalars([key]):
            found[name] = conversion(model.unit_of(specs[name]), unit, f"units.{key}", specs[name].angular)
    return found


def check_units(model: BoundModel, likelihood: Likelihood | None, wanted: Mapping[str, str]) -> None:
    """Refuse a name that the fit does not report, and a unit of the wrong dimension."""
    specs = _quantities(model, likelihood)
    for key in wanted:
        if not specs.keys() & model.scalars([key]):
            raise InputError(f"units: the fit reports no {key!r}. {suggest(key, specs)}")
    conversions(model, likelihood, wanted)


def reported_units(
    model: BoundModel, likelihood: Likelihood | None, wanted: Mapping[str, str]
) -> dict[str, str]:
    """The unit of each quantity that the fit estimates."""
    chosen, estimated = (
        conversions(model, likelihood, wanted),
        {*model.derived, *(likelihood.free if likelihood else ())},
    )
    return {
        name: chosen[name].unit if name in chosen else model.unit_of(spec)
        for name, spec in _quantities(model, likelihood).items()
        if name in estimated
    }


def _quantities(model: BoundModel, likelihood: Likelihood | None) -> dict[str, Parameter]:
    return {**(likelihood.parameters if likelihood else {}), **model.derived}


def in_units(fit: Fit, chosen: Mapping[str, Conversion]) -> Fit:
    """A fit in the data's units, with these quantities converted wherever it reports them.

    Its `values` stay as they are, and its description keeps the scales, so that it can be rebuilt.
    """
    labels = {label: chosen.get(label.partition("[")[0]) for label in fit.parameters["parameter"]}
    by_label = {label: each for label, each in labels.items() if each}
    if not by_label:
        return fit
    scales = {label: each.scale for label, each in by_label.items()}
    parameters = _scaled_table(fit.parameters, scales)
    parameters["unit"] = [
        by_label[label].unit if label in by_label else unit
        for label, unit in zip(parameters["parameter"], parameters["unit"], strict=True)
    ]
    metrics: Any = deepcopy(fit.metrics)
    for key in ("stopped_at", "direct", "unscreened"):
        for label in metrics.get(key, {}).keys() & scales.keys():
            metrics[key][label] = _scaled(metrics[key][label], scales[label])
    draws = {
        name: _scaled_draws(fit.groups[name], by_label) for name in {"posterior", "prior"} & {*fit.groups}
    }
    return replace(
        fit,
        parameters=parameters,
        runs=_scaled_table(fit.runs, scales),
        metrics=metrics,
        description={**fit.description, "scales": fit.description.get("scales", {}) | scales},
        groups={**fit.groups, **draws},
        curves={name: _scaled_curve(curve, by_label) for name, curve in fit.curves.items()},
    )


def estimates_in_data_units(fit: Fit) -> dict[str, float]:
    """Every quantity of the table. For one that is no result, the number at which the fit stopped."""
    reported = dict(zip(fit.parameters["parameter"], fit.parameters["estimate"], strict=True))
    scales = fit.description.get("scales", {})
    return {
        name: _scaled(value, 1 / scales.get(name, 1))
        for name, value in (reported | fit.metrics.get("stopped_at", {})).items()
    }


def _scaled(value: Any, scale: float) -> Any:
    if isinstance(value, dict):
        return {key: _scaled(item, scale) for key, item in value.items()}
    return value * scale if isinstance(value, int | float) else value


def _scaled_table(table: pd.DataFrame, scales: Mapping[str, float]) -> pd.DataFrame:
    each = [scales.get(label, 1.0) for label in table["parameter"]]
    return table.assign(**{column: table[column] * each for column in INTERVAL})


def _scaled_draws(draws: xr.Dataset, chosen: Mapping[str, Conversion]) -> xr.Dataset:
    return draws.assign(
        {
            name: (variable * each.scale).assign_attrs(units=each.unit)
            for name, variable in draws.items()
            if (each := chosen.get(str(name).removesuffix("_per_run")))
        }
    )


def _scaled_curve(curve: xr.Dataset, chosen: Mapping[str, Conversion]) -> xr.Dataset:
    """A y axis that is labelled with the name of a quantity follows its unit."""
    if not (each := chosen.get(curve.attrs["y_label"])):
        return curve
    return curve.map(lambda line: line * each.scale, keep_attrs=True).assign_attrs(y_unit=each.unit)
