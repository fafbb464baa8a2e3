"""One fit, from traces to a finished result."""

import math
import platform
from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import xarray as xr

from mdreduce.config.catalogue import own_model_file
from mdreduce.config.fit import FitSettings
from mdreduce.core.errors import InputError
from mdreduce.core.progress import progress_bar
from mdreduce.core.results import Fit
from mdreduce.inference import checks
from mdreduce.inference.estimate import Estimate, estimate, with_other_runs
from mdreduce.inference.planning import check_names, plan_fit
from mdreduce.inference.selection import Selection, select
from mdreduce.inference.summary import Summary
from mdreduce.models.influence import influence
from mdreduce.models.load import load_model
from mdreduce.models.networks import NeuralModel
from mdreduce.models.protocol import Model
from mdreduce.screening.copies import drop_copies_between
from mdreduce.screening.verdicts import screen
from mdreduce.validation.predict import Predictor
from mdreduce.validation.validate import validate

Ensembles = xr.Dataset | Sequence[xr.Dataset] | Mapping[str, xr.Dataset]
Verdicts: TypeAlias = pd.DataFrame | Sequence[pd.DataFrame] | Mapping[str, pd.DataFrame]

LIBRARIES = ("mdreduce", "jax", "optax", "numpyro", "diffrax", "numpy", "scipy", "xarray")
POOLING = {
    "scatter": "Each of the {runs} runs was fitted alone, and the estimates were pooled with a "
    "random effect and a Student-t interval.",
    "jackknife": "The {runs} runs were fitted in one likelihood, and the interval comes from a "
    "jackknife over runs.",
    "shared": "The {runs} runs were fitted in one likelihood, which gives the interval.",
    "single": "There is one run, so the interval comes from it alone.",
}
METHODS = {
    "map": "The posterior mode was found by L-BFGS, and its covariance by Laplace's approximation.",
    "mle": "The likelihood was maximised by L-BFGS, and the covariance is its inverse Hessian.",
    "nuts": "The posterior was sampled by NUTS, in {chains} chains of {draws} draws after {warmup} "
    "of warm-up.",
}


def fit(
    ensemble: Ensembles,
    *,
    screening: Verdicts | None = None,
    seed: int = 0,
    root: str | Path = ".",
    **keys: Any,
) -> Fit:
    """Fit a model to traces from `load_ensemble`, or to a list or dict of them.

    `keys` are those of an entry under `fits` in the config. The runs are screened first, unless `screening`
    gives the verdicts. A model of your own is looked for under `root`.
    """
    settings = FitSettings.parse(keys)
    ensembles = _by_name(ensemble, xr.Dataset)
    verdicts = (
        {name: screen(traces) for name, traces in ensembles.items()}
        if screening is None
        else _by_name(screening, pd.DataFrame, list(ensembles))
    )
    verdicts, copies = drop_copies_between(ensembles, verdicts, settings.observe)
    selection = select(ensembles, verdicts, settings)
    settings.check_runs(len(selection.setting.runs))
    model = load_model(settings.model, selection.setting, root)
    file = own_model_file(settings.model)
    source = (Path(root) / file).read_text(encoding="utf-8", errors="replace") if file else None
    if isinstance(model, NeuralModel):
        from mdreduce.training.fit import fit_networks

        result = fit_networks(model, selection.held_out, settings, seed)
    else:
        result = _fit_parameters(model, selection, settings, len(ensembles), seed)

    warnings = [*result.metrics["warnings"], *copies]
    if selection.too_short:
        warnings.append(
            f"These runs have too few rows to fit, and are left out: {', '.join(selection.too_short)}."
        )
    description = {
        "model": settings.model,
        "summary": " ".join((type(model).__doc__ or "").split("\n\n")[0].split()),
        "convention": model.convention,
        "ensembles": list(ensembles),
        "observed": settings.observe,
        "validated": settings.validated,
        "runs": [run.name for run in selection.setting.runs],
        "holdout": [run.name for run in selection.held_out],
        "options": dict(model.setting.options),
        **result.description,
        **({"model_source": source} if source else {}),
        "units": dict(selection.setting.units),
        "kT_measured": all(np.isfinite(run.kT) for run in selection.setting.runs),
        "unit_style": next(iter(ensembles.values())).attrs.get("unit_style", ""),
        "inputs": {name: _inputs(traces) for name, traces in ensembles.items()},
        "config": {"seed": seed, **settings.model_dump(mode="json", exclude_none=True)},
        "versions": {"python": platform.python_version(), **{name: version(name) for name in LIBRARIES}},
    }
    observed = result.prediction[[f"{name}_md" for name in settings.observe]]
    observed = observed.rename({f"{name}_md": name for name in settings.observe})
    return replace(
        result,
        metrics=_plain(result.metrics | {"warnings": warnings}),
        description=description,
        groups=result.groups | {"observed_data": observed},
        model_folders=(Path(root).resolve(),),
    )


def check_fit(traces: Ensembles, root: str | Path = ".", **keys: Any) -> None:
    """Raise the `InputError` that a fit with these keys would, as far as that is known without fitting."""
    settings = FitSettings.parse(keys).model_copy(update={"holdout": []})
    model = load_model(settings.model, select(_by_name(traces, xr.Dataset), {}, settings).setting, root)
    if isinstance(model, NeuralModel):
        from mdreduce.training.fit import check_settings

        check_settings(settings)
    else:
        check_names(model, influence(model), settings)


def _fit_parameters(
    model: Model, selection: Selection, settings: FitSettings, conditions: int, seed: int
) -> Fit:
    """The fit, less what `fit` adds to that of any model."""
    with progress_bar("Fitting", total=4) as bar:
        plan = plan_fit(model, influence(model), settings)
        bar.update()
        runs = model.setting.runs
        predictor = Predictor(plan.likelihood, [*runs, *selection.held_out], seed)
        found = estimate(plan, settings, conditions, seed, lambda: predictor.prepare(plan.starts))
        bar.update()
        validation = validate(found, predictor, selection.held_out)
        bar.update()
        summary = Summary(found)
        unscreened = _unscreened(found, summary, selection)
        bar.update()

    posterior, alone = summary.posterior(seed), summary.runs()
    ratios = checks.overconfidence(alone[alone["parameter"].isin(_replicated(found))])
    findings = checks.findings(found, ratios)
    problems = [*plan.problems, *(finding.text for finding in findings if finding.fatal)]
    warnings = [*problems, *(finding.text for finding in findings if not finding.fatal), *validation.warnings]
    if settings.method == "mle" and settings.priors:
        warnings.append("method: mle takes no priors, so they were not used.")
    metrics = {
        "nll": found.nll,
        "problems": problems,
        "warnings": warnings,
        "overconfidence": ratios,
        **validation.metrics,
        **unscreened,
        **(found.draws.diagnostics if found.draws else {}),
    }
    scheme = found.scheme if len(found.u) > 1 else "single"
    how = f"{METHODS[settings.method]} {POOLING[scheme]}".format(runs=len(found.u), **dict(settings))
    description = {
        "headline": [name for name in checks.headline(found) if name in summary.pooled_names],
        "fitted": list(plan.likelihood.free),
        **plan.choices,
        "method": settings.method,
        "pooling": settings.pooling,
        "methods": f"{plan.methods} {how}",
        "notes": {name: note for name, note in validation.notes.items() if note},
        "priors": {
            name: found.objective.coordinates.priors[name].text
            for name in settings.priors
            if settings.method != "mle"
        },
    }
    groups = {"posterior": posterior}
    groups |= {"prior": summary.prior(seed)} if description["priors"] else {}
    groups |= {"sample_stats": found.draws.as_dataset([run.name for run in runs])} if found.draws else {}
    return Fit(
        summary.parameters(posterior),
        alone,
        metrics,
        description,
        validation.prediction,
        groups | validation.groups,
        {**validation.curves, **plan.curves, **model.curves(runs, found.values)},
    )


def _by_name(given: Any, single: type, names: Sequence[str] = ()) -> dict[str, Any]:
    items = [given] if isinstance(given, single) else given
    if isinstance(items, list | tuple):
        numbered = ["ensemble"] if len(items) == 1 else [f"ensemble_{n}" for n in range(1, len(items) + 1)]
        items = dict(zip(names or numbered, items, strict=False))
    if (
        not isinstance(items, dict)
        or not items
        or not all(isinstance(item, single) for item in items.values())
    ):
        key, source = ("screening", "screen") if names else ("ensemble", "load_ensemble")
        raise InputError(f"{key}: give what mdreduce.{source} returns, or a list or dict of those.")
    if names and set(items) != set(names):
        raise InputError(f"screening: give verdicts for each of {', '.join(names)}.")
    return items


def _replicated(found: Estimate) -> list[str]:
    """The quantities that replicas should agree on."""
    coordinates = found.objective.coordinates
    alike = [
        name
        for name, spec in zip(coordinates.names, coordinates.specs, strict=True)
        if spec.role == "dynamics"
    ]
    derived = found.objective.likelihood.model.derived
    return [*alike, *(name for name, spec in derived.items() if spec.role == "dynamics")]


def _unscreened(found: Estimate, summary: Summary, selection: Selection) -> dict[str, Any]:
    if not selection.unscreened:
        return {}
    intervals = summary.pooled_intervals(with_other_runs(found, selection.unscreened))
    shown = [name for name in checks.headline(found) if name in intervals]
    return {
        "unscreened": {
            name: dict(zip(("estimate", "lower", "upper"), intervals[name][[0, 2, 3]], strict=True))
            for name in shown
        }
    }


def _inputs(traces: xr.Dataset) -> dict[str, dict[str, str]]:
    records = {key: traces[key].to_numpy() for key in ("files", "sha256") if key in traces.coords}
    runs = traces["run"].to_numpy()
    return {
        str(run): {key: str(column[index]) for key, column in records.items()}
        for index, run in enumerate(runs)
    }


def _plain(value: Any) -> Any:
    """As strict JSON, which has no NaN."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, float | np.floating):
        return float(value) if math.isfinite(value) else None
    return value
