"""Add the error that comes from the model itself to the intervals and draws of a fit."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.special import ndtri

from mdreduce.core.findings import Evidence, ModelError
from mdreduce.inference.plan import Summary
from mdreduce.inference.pool import UPPER
from mdreduce.inference.summary import stretched
from mdreduce.models.bound import BoundModel


def widened(summary: Summary, evidence: Sequence[Evidence], model: BoundModel) -> Summary:
    """A derived quantity takes the relative error of those that it is derived from."""
    table, errors = summary.parameters, dict[str, float]()
    names = table["parameter"].astype(str).str.split("[").str[0]
    own = dict(zip(names[::-1], _relative_sd(table)[::-1], strict=True))
    for error in (each for each in evidence if isinstance(each, ModelError) and each.name in own):
        added = np.sqrt(
            np.fmax(np.fmin(error.sd, 10) ** 2 - (own[error.name] ** 2 if error.includes_noise else 0), 0)
        )
        for name in model.dependence.with_derived([error.name]):
            errors[name] = max(errors.get(name, 0), added)
    if not errors:
        return summary
    parameters, posterior = _widened_table(table, errors), summary.groups["posterior"].copy()
    for before, factor in zip(table.itertuples(), parameters["sd"] / table["sd"], strict=True):
        if factor > 1:
            draws, centre = posterior[before.parameter], before.estimate
            positive = before.lower > 0 and draws.min() > 0
            moved = centre * (draws / centre) ** factor if positive else centre + factor * (draws - centre)
            posterior[before.parameter] = moved.assign_attrs(draws.attrs)
    told = [name for name in summary.headline if errors.get(name.partition("[")[0], 0) > 0]
    note = f" The intervals of {', '.join(told)} also allow for the model's own error." if told else ""
    return replace(
        summary,
        parameters=parameters,
        runs=_widened_table(summary.runs, errors),
        groups={**summary.groups, "posterior": posterior},
        methods=summary.methods + note,
    )


def _relative_sd(table: pd.DataFrame) -> np.ndarray:
    """That of a normal with the same interval, which is on a logarithmic scale if it is positive."""
    lower, upper, estimate = (table[column].to_numpy(float) for column in ("lower", "upper", "estimate"))
    with np.errstate(all="ignore"):
        return np.where(lower > 0, np.log(upper / lower), (upper - lower) / abs(estimate)) / (
            2 * ndtri(UPPER)
        )


def _widened_table(table: pd.DataFrame, errors: dict[str, float]) -> pd.DataFrame:
    added = np.array([errors.get(label.partition("[")[0], 0.0) for label in table["parameter"]])
    with np.errstate(all="ignore"):
        factor = np.nan_to_num(np.hypot(1, added / _relative_sd(table)), nan=1, posinf=1)
        return stretched(table, factor, table["lower"] > 0)
