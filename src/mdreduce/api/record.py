"""Build the record of a fit."""

import math
import platform
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from mdreduce.checks.held import held_parameters
from mdreduce.checks.outcome import Outcome
from mdreduce.checks.verdict import Verdict, judge
from mdreduce.checks.widening import widened
from mdreduce.config.catalogue import own_model_file
from mdreduce.config.fit import FitSettings
from mdreduce.core.findings import Direct, Evidence, Finding, Repair
from mdreduce.core.results import Description, Fit, Metrics
from mdreduce.inference.selection import Selection
from mdreduce.inference.summary import to_scatter

LIBRARIES = ("mdreduce", "jax", "optax", "numpyro", "diffrax", "numpy", "scipy", "xarray")


class Origin(NamedTuple):
    """What went into a fit."""

    settings: FitSettings
    description: Description
    root: Path

    @classmethod
    def of(
        cls,
        settings: FitSettings,
        seed: int,
        ensembles: Mapping[str, xr.Dataset],
        selection: Selection,
        root: Path,
    ) -> "Origin":
        setting = selection.setting
        description: Description = {
            "model": settings.model,
            "ensembles": list(ensembles),
            "observed": settings.observe,
            "validated": settings.validated,
            "runs": [run.name for run in setting.runs],
            "holdout": [run.name for run in selection.held_out],
            "units": dict(setting.units),
            "periods": {name: list(period) for name, period in setting.periods.items()},
            "origin": setting.origin,
            "kT_measured": all(np.isfinite(run.kT) for run in setting.runs),
            "unit_style": next(iter(ensembles.values())).attrs.get("unit_style", ""),
            "inputs": {name: _inputs(traces) for name, traces in ensembles.items()},
            "config": {"seed": seed, **settings.model_dump(mode="json", exclude_none=True)},
            "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
        }
        if file := own_model_file(settings.model):
            description["model_source"] = (root / file).read_text(encoding="utf-8", errors="replace")
        return cls(settings, description, root.resolve())


class Attempt(NamedTuple):
    """A fit, and what the checks made of it."""

    outcome: Outcome
    evidence: Sequence[Evidence]

    @property
    def verdict(self) -> Verdict:
        findings, summary = (
            [each for each in self.evidence if isinstance(each, Finding)],
            self.outcome.summary,
        )
        return judge(
            findings,
            self.outcome.found.likelihood.model,
            summary.parameters["parameter"].tolist(),
            summary.headline,
        )


def build_fit(origin: Origin, attempt: Attempt, repairs: Sequence[Repair]) -> Fit:
    _, _, plan, found, summary, validation, _ = attempt.outcome
    summary = widened(summary, attempt.evidence, found.likelihood.model)
    direct = {each.name: each._asdict() for each in attempt.evidence if isinstance(each, Direct)}
    likelihood, model, table = found.likelihood, found.likelihood.model, summary.parameters
    verdict = attempt.verdict
    blank = table[verdict.is_blank(table["parameter"])]
    metrics: Metrics = {
        "problems": verdict.problems,
        "withheld": verdict.withheld,
        "warnings": verdict.warnings,
        **summary.metrics,
        **validation.metrics,
        "direct": {name: {k: v for k, v in each.items() if k != "name"} for name, each in direct.items()},
        "stopped_at": dict(zip(blank["parameter"], blank["estimate"], strict=True)),
    }
    if unscreened := metrics.pop("unscreened", {}):
        metrics["unscreened"] = {
            name: each for name, each in unscreened.items() if name not in metrics["stopped_at"]
        }
    description: Description = {
        **origin.description,
        "summary": " ".join((type(model.equations).__doc__ or "").split("\n\n")[0].split()),
        "convention": model.equations.convention,
        "options": dict(model.setting.options),
        "headline": list(summary.headline),
        "fitted": [] if model.has_networks else list(likelihood.free),
        "held": held_parameters(likelihood),
        "likelihood": plan.choices.likelihood,
        "errors": plan.choices.errors,
        "kernel": list(plan.choices.kernel),
        "stride": int(plan.choices.stride),
        "root_scale": list(plan.choices.root_scale),
        "method": summary.method,
        "pooling": summary.pooling,
        "methods": " ".join([*(repair.text for repair in repairs), plan.methods, summary.methods]),
        "notes": validation.notes,
        "priors": dict(summary.priors),
    }
    observed = {f"{name}_md": name for name in model.setting.observed}
    return Fit(
        verdict.blanked(table),
        verdict.for_runs.blanked(
            to_scatter(summary.runs, summary.understated) if summary.understated else summary.runs
        ),
        _as_json(metrics),
        description,
        validation.prediction,
        {
            **summary.groups,
            **validation.groups,
            "observed_data": validation.prediction[list(observed)].rename(observed),
        },
        {
            **validation.curves,
            **plan.curves,
            **summary.curves,
            **model.hooks.figure_curves(model, found.values),
        },
        (origin.root,),
    )


def _inputs(traces: xr.Dataset) -> dict[str, dict[str, str]]:
    records = {key: traces[key].to_numpy() for key in ("files", "sha256") if key in traces.coords}
    runs = traces["run"].to_numpy()
    return {
        str(run): {key: str(column[index]) for key, column in records.items()}
        for index, run in enumerate(runs)
    }


def _as_json(value: Any) -> Any:
    """As strict JSON, which has no NaN."""
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else None
    return value
