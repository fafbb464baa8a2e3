"""One fit, from traces to a finished result. Every model takes these steps."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import xarray as xr

from mdreduce.api.record import Attempt, Origin, build_fit
from mdreduce.api.units import check_units, conversions, in_units
from mdreduce.checks.battery import run_checks
from mdreduce.checks.outcome import Outcome
from mdreduce.config.fit import FitSettings
from mdreduce.core.errors import InputError
from mdreduce.core.findings import Finding, Repair
from mdreduce.core.progress import progress_bar
from mdreduce.core.results import Fit
from mdreduce.inference.planning import check_settings, plan_fit
from mdreduce.inference.selection import Selection, select
from mdreduce.models.load import load_model
from mdreduce.models.setting import Setting
from mdreduce.numerics.threads import ahead_of_need, side_by_side
from mdreduce.prediction.predictor import Predictor
from mdreduce.prediction.validate import validate
from mdreduce.screening.copies import drop_copies_between
from mdreduce.screening.verdicts import screen

Ensembles = xr.Dataset | Sequence[xr.Dataset] | Mapping[str, xr.Dataset]
Verdicts: TypeAlias = pd.DataFrame | Sequence[pd.DataFrame] | Mapping[str, pd.DataFrame]

MOST_REPAIRS = 2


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
    origin = Origin.of(settings, seed, ensembles, selection, Path(root))
    # Libraries that are imported on the way add warning filters, which must not outlast the fit.
    with warnings.catch_warnings():
        if settings.units:
            _check(settings, selection.setting, root)
        repairs: list[Repair] = []
        attempt = _attempt(settings, selection, root, seed)
        while len(repairs) < MOST_REPAIRS and (repair := _next_repair(attempt, origin.settings, repairs)):
            options = {**settings.options, **repair.keys.get("options", {})}
            settings = settings.model_copy(update={**repair.keys, "options": options})
            attempt, repairs = _attempt(settings, selection, root, seed), [*repairs, repair]
    likelihood = attempt.outcome.found.likelihood
    return in_units(
        build_fit(origin, attempt, repairs, [*selection.findings, *map(Finding, copies)]),
        conversions(likelihood.model, likelihood, settings.units),
    )


def _attempt(settings: FitSettings, selection: Selection, root: str | Path, seed: int) -> Attempt:
    model = load_model(settings.model, replace(selection.setting, options=settings.options), root)
    runs = [*model.setting.runs, *selection.held_out]
    predictor = cache(lambda likelihood: Predictor(likelihood, runs, seed))
    with progress_bar("Fitting", total=3) as bar:
        plan = plan_fit(model, settings, seed)
        bar.update()
        if not model.has_networks:
            # Predictions need only the likelihood's form, so they compile while it is being maximised.
            early = predictor(plan.likelihood)
            ahead_of_need(lambda: early.prepare(plan.starts))
        found = plan.estimator(plan, settings, seed)
        bar.update()
        validation, summary = side_by_side(
            lambda: validate(found, predictor(found.likelihood), selection.held_out),
            lambda: found.summary(selection.unscreened),
        )
        outcome = Outcome(settings, seed, plan, found, summary, validation, predictor(found.likelihood))
        evidence = [*plan.findings, *summary.findings, *run_checks(outcome)]
        bar.update()
    return Attempt(outcome, evidence)


def _next_repair(attempt: Attempt, given: FitSettings, made: Sequence[Repair]) -> Repair | None:
    """The first that is new, and overrides nothing that the user asked for."""
    for repair in (each.repair for each in attempt.evidence if isinstance(each, Finding) and each.repair):
        asked = {key for key in repair.keys if getattr(given, key) != FitSettings.model_fields[key].default}
        asked = asked - {"options"} | set(repair.keys.get("options", {})) & set(given.options)
        if not asked and repair.keys not in [each.keys for each in made]:
            return repair
    return None


def check_fit(traces: Ensembles, root: str | Path = ".", **keys: Any) -> None:
    """Raise the `InputError` that a fit with these keys would, as far as that is known without fitting."""
    settings = FitSettings.parse(keys).model_copy(update={"holdout": []})
    _check(settings, select(_by_name(traces, xr.Dataset), {}, settings).setting, root)


def _check(settings: FitSettings, setting: Setting, root: str | Path) -> None:
    model = load_model(settings.model, setting, root)
    check_units(model, check_settings(model, settings), settings.units)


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
