"""One fit, from traces to a finished result. Every model takes these steps."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias

import pandas as pd
import xarray as xr

from mdreduce.api import derive
from mdreduce.api.laws import Units, form_of
from mdreduce.api.record import Attempt, Origin, build_fit
from mdreduce.api.units import check_units, conversions, in_units, reported_units
from mdreduce.checks.battery import run_checks
from mdreduce.checks.outcome import Outcome
from mdreduce.config.fit import FitSettings
from mdreduce.config.laws import Law
from mdreduce.core.conditions import Condition, stated
from mdreduce.core.errors import InputError, suggest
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
    if "laws" in keys:
        raise InputError("laws: they span several fits. Use mdreduce.fit_conditions.")
    settings, ensembles = FitSettings.parse(keys), by_name(ensemble, xr.Dataset)
    settings = derive.with_conditions(settings, ensembles)
    verdicts = (
        {name: screen(traces) for name, traces in ensembles.items()}
        if screening is None
        else by_name(screening, pd.DataFrame, list(ensembles))
    )
    verdicts, copies = drop_copies_between(ensembles, verdicts, settings.observe)
    selection = select(ensembles, verdicts, settings)
    settings.check_runs(len(selection.setting.runs))
    origin = Origin.of(settings, seed, ensembles, selection, Path(root))
    # Libraries that are imported on the way add warning filters, which must not outlast the fit.
    with warnings.catch_warnings():
        constants: Condition = {}
        if settings.units or settings.derive:
            setting, constants = _check(settings, selection.setting, ensembles, root, {})
            selection = selection._replace(setting=setting)
        repairs: list[Repair] = []
        attempt = first = _attempt(settings, selection, root, seed)
        while len(repairs) < MOST_REPAIRS and (repair := _next_repair(attempt, origin.settings, repairs)):
            options = {**settings.options, **repair.keys.get("options", {})}
            settings = settings.model_copy(update={**repair.keys, "options": options})
            attempt, repairs = _attempt(settings, selection, root, seed), [*repairs, repair]
    # If repairs have not helped, the model as the user named it is the one to report on.
    if repairs and attempt.verdict.problems:
        tried = Finding(
            f"Refitting with {' and with '.join(str(dict(each.keys)) for each in repairs)} did not help."
        )
        attempt, repairs = first._replace(evidence=[*first.evidence, tried]), []
    likelihood = attempt.outcome.found.likelihood
    attempt = attempt._replace(evidence=[*attempt.evidence, *map(Finding, [*selection.warnings, *copies])])
    result = in_units(
        build_fit(origin, attempt, repairs),
        conversions(likelihood.model, likelihood, settings.units),
    )
    if not settings.derive:
        return result
    known = derive.known_values(likelihood.model, ensembles, constants)
    return derive.with_derived(result, derive.formulas(settings, likelihood.model, likelihood, known), known)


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


def check_fit(traces: Ensembles, root: str | Path = ".", laws: Mapping[str, Law] = {}, **keys: Any) -> None:
    """Raise the `InputError` that a fit with these keys would, as far as that is known without fitting."""
    ensembles = by_name(traces, xr.Dataset)
    settings = derive.with_conditions(FitSettings.parse(keys), ensembles).model_copy(update={"holdout": []})
    _check(settings, select(ensembles, {}, settings).setting, ensembles, root, laws)


def _check(
    settings: FitSettings,
    setting: Setting,
    ensembles: Mapping[str, xr.Dataset],
    root: str | Path,
    laws: Mapping[str, Law],
) -> tuple[Setting, Condition]:
    """Gives the setting without the constants that only `derive` uses, and those constants."""
    model = load_model(settings.model, setting, root)
    constants = derive.own_constants(settings, model)
    # One that the model has taken under another name, as a temperature for kT, stays.
    if unused := constants.keys() & model.setting.constants.keys():
        setting = replace(setting, constants={k: v for k, v in setting.constants.items() if k not in unused})
        model = load_model(settings.model, setting, root)
    likelihood = check_settings(model, settings)
    check_units(model, likelihood, {k: v for k, v in settings.units.items() if k not in settings.derive})
    if settings.derive or laws:
        derived = derive.formulas(
            settings, model, likelihood, derive.known_values(model, ensembles, constants)
        )
        units = reported_units(model, likelihood, settings.units) | {
            name: one.unit for name, one in derived.items()
        }
        conditions = {name: one.unit for name, one in stated(next(iter(ensembles.values()))).items()}
        for name, law in laws.items():
            if name not in units:
                raise InputError(f"laws: the fit reports no {name!r}. {suggest(name, units)}")
            form_of(law, Units(units[name], conditions, setting.units.get("energy", "")), f"laws.{name}")
    return setting, constants


def by_name(given: Any, single: type, names: Sequence[str] = ()) -> dict[str, Any]:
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
