"""One model fitted at each of several conditions, with the laws across them. It imports no JAX."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mdreduce.core.ownership import writing_into
from mdreduce.core.results import Fit
from mdreduce.core.storage import write_table


class FittedLaw(NamedTuple):
    table: pd.DataFrame
    """estimate, sd, lower, upper and unit, by coefficient or extrapolation."""
    band: pd.DataFrame | None = None
    """The same along a law's one condition."""
    problem: str = ""
    """Why it is no result."""
    warning: str = ""


@dataclass(frozen=True, repr=False)
class Series:
    conditions: pd.DataFrame
    """A column for each condition, then parameter, estimate, sd, lower, upper and unit. A gap is NaN."""
    laws: pd.DataFrame
    """parameter, estimate, sd, lower, upper, unit, with names such as "quality_factor.exponent"."""
    metrics: dict[str, Any]
    """problems, gaps, withheld and warnings, then what was fitted: see docs/conditions.md."""
    fits: dict[str, Fit] = field(default_factory=dict)
    """By label, such as "T=300". One that failed is missing."""
    curves: dict[str, dict[str, FittedLaw]] = field(default_factory=dict)
    """By quantity, then by the label of the conditions that are no part of its law."""

    def __getitem__(self, parameter: str) -> pd.Series:
        return self.laws.set_index("parameter").loc[parameter]

    def __repr__(self) -> str:
        shown = self.conditions[self.conditions["parameter"].isin(self.metrics["headline"])]
        tables = [table for table in (shown, self.laws) if len(table)]
        lines = [table.to_string(index=False, float_format="{:.5g}".format, na_rep="") for table in tables]
        reasons = self.metrics["gaps"] | self.metrics["withheld"]
        lines += [f"No result for {name}: {why}" for name, why in reasons.items()]
        return "\n".join([*lines, *(f"Warning: {text}" for text in self.metrics["warnings"])])

    def save(self, folder: str | Path) -> None:
        """Write conditions.csv, laws.csv and metrics.json, unless one would replace a file of the user's."""
        with writing_into(folder) as scratch:
            write_table(self.conditions, scratch / "conditions.csv")
            write_table(self.laws, scratch / "laws.csv")
            text = json.dumps(self.metrics, indent=2, allow_nan=False) + "\n"
            (scratch / "metrics.json").write_text(text, encoding="utf-8")
