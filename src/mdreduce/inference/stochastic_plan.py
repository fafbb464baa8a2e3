"""Set up the fit of an SDE: its structure, its start and its stride."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mdreduce.config.fit import FitSettings
from mdreduce.core import strides
from mdreduce.core.errors import InputError
from mdreduce.core.findings import Finding
from mdreduce.core.series import autocorrelation
from mdreduce.core.strides import Trial
from mdreduce.inference.parametric import estimate
from mdreduce.inference.plan import Choices, Plan
from mdreduce.inference.sweep import Sweep, stride_curves
from mdreduce.likelihoods.autoregression import Autoregression
from mdreduce.likelihoods.filter import Filter
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.likelihoods.transition import Euler, Transition
from mdreduce.models.adaptive import Structure
from mdreduce.models.autoregressive import Autoregressive
from mdreduce.models.bound import BoundModel, bind
from mdreduce.models.parameters import Values, as_table
from mdreduce.models.setting import Setting, Trace

# A Runge–Kutta step is at most this share of the fastest time scale.
LONGEST_SUBSTEP, MOST_SUBSTEPS = 0.5, 32
STARTS_TRIED = 2
MOST_WATCHED = 2
# Below this, a sum over rows overstates the integral of an exponential correlation by over a tenth.
LEAST_CORRELATION = 0.3


def stochastic_likelihood(model: BoundModel, choices: Choices, substeps: int = 2) -> Stochastic:
    if choices.likelihood == "filter":
        return Filter(model, choices.stride, substeps)
    continuous = Euler if choices.likelihood == "euler" else Transition
    kind = Autoregression if isinstance(model.equations, Autoregressive) else continuous
    return kind(model, choices.stride, substeps, heavy_tailed=choices.errors == "student_t")


def plan_stochastic(model: BoundModel, settings: FitSettings, kind: str) -> Plan:
    _check_data(model.setting, kind)
    model = model.as_sde()
    choices = Choices(kind, "student_t" if settings.errors == "student_t" else "gaussian", [], 1)
    if structure := model.hooks.select_structure(model, settings.stride):
        return _plan_structure(model, structure, choices._replace(stride=structure.stride))

    draft, runs = stochastic_likelihood(model, choices), model.setting.runs
    candidates = [_complete(draft, guess, runs[0]) for guess in model.guesses(runs[0])]
    own = [name for name in draft.free if draft.parameters[name].scope_or_default != "study"]
    own += model.scalars(settings.per_condition)
    differ = own or (draft.unknown_start and not draft.linear)
    starts = as_table(
        [_complete(draft, model.guesses(run)[0] if differ else candidates[0], run) for run in runs]
    )
    watched = [name for name in model.headline if name in (*draft.free, *model.derived)] or draft.free
    watched = watched[:MOST_WATCHED]
    sweep = Sweep(draft, starts, own, watched)
    first, start = _first_trial(sweep, candidates)
    trials = sweep.climb(first, start, past_a_period=kind != "euler")
    # Euler's bias only grows with the stride.
    stride = settings.stride or (1 if kind == "euler" else strides.choose(trials).stride)
    used = next((trial for trial in trials if trial.stride == stride), None)
    if used is None:
        used = sweep.fit_after([trial for trial in trials if trial.stride < stride][-1], stride, start)
        trials = sorted([*trials, used], key=lambda trial: trial.stride)
    fastest = np.abs(used.result.eigenvalues).max() * stride
    substeps = int(np.clip(np.ceil(fastest / LONGEST_SUBSTEP), 1, MOST_SUBSTEPS))
    choices = choices._replace(stride=stride)
    likelihood = stochastic_likelihood(model, choices, substeps)
    starts |= {
        name: np.full(len(runs), used.result.values[name]) for name in likelihood.free if name not in own
    }
    units = {name: model.unit_of({**likelihood.parameters, **model.derived}[name]) for name in watched}
    findings = _stride_findings(trials, used, watched[0], kind)
    curves = stride_curves(trials, stride, units)
    return Plan(likelihood, starts, choices, _methods(likelihood, choices), estimate, findings, curves)


def _plan_structure(model: BoundModel, structure: Structure, choices: Choices) -> Plan:
    """For a model that has chosen its own size and stride."""
    model = bind(type(model.equations), replace(model.setting, options=structure.options))
    likelihood = stochastic_likelihood(model, choices)
    starts = as_table([_complete(likelihood, structure.start, run) for run in model.setting.runs])
    methods = f"{structure.methods} {_methods(likelihood, choices)}"
    return Plan(likelihood, starts, choices, methods, estimate, _too_sparse(model.setting), structure.curves)


def _stride_findings(trials: Sequence[Trial], used: Trial, name: str, kind: str) -> list[Finding]:
    settled = strides.plateau(trials)
    if len(trials) == 1 or (settled and settled.stride <= used.stride):
        return []
    if kind == "euler":
        cause = "Euler's step is biased here. Use likelihood: auto."
    elif settled:
        cause = f"It settles from stride {settled.stride} on. Remove `stride`."
    else:
        cause = "It does not settle, so the interval leaves out the model's own error."
    first, last = trials[0].estimates[0], trials[-1].estimates[0]
    return [Finding(f"The fit changes with the stride: {name} goes from {first:.3g} to {last:.3g}. {cause}")]


def _too_sparse(setting: Setting) -> list[Finding]:
    """Of rows that lie too far apart to show a correlation."""
    columns = [run.series(setting.observed[0])[1] for run in setting.sample]
    count, lags = sum(map(len, columns)), min(10, *map(len, columns))
    strongest = np.abs(sum(autocorrelation(v - v.mean(), lags)[1:] * len(v) for v in columns) / count).max()
    remedy = "Save them more often."
    if strongest < min(4 / np.sqrt(count), LEAST_CORRELATION):
        return [
            Finding(
                f"The dynamics are not identified by the data, whose rows are uncorrelated. {remedy}", True
            )
        ]
    if strongest < LEAST_CORRELATION:
        return [
            Finding(f"The rows are barely correlated, so the fit misses what happens between them. {remedy}")
        ]
    return []


def _check_data(setting: Setting, kind: str) -> None:
    for name in setting.observed:
        if all(np.ptp(run.series(name)[1]) == 0 for run in setting.runs):
            raise InputError(f"observe: {name} never changes, so no SDE describes it. Check the column.")
    if kind != "filter" and not any(
        np.all([np.isfinite(run.values[name]) for name in setting.observed], axis=0).sum() > 1
        for run in setting.runs
    ):
        raise InputError(
            f"likelihood: {kind} needs rows that hold all of {', '.join(setting.observed)}. "
            "Use likelihood: filter."
        )


def _complete(likelihood: Stochastic, guess: Values, run: Trace) -> dict[str, float]:
    model = likelihood.model
    errors = {
        name: spec.start or 0.1 * model.setting.size_of(spec.unit)
        for name, spec in likelihood.own.items()
        if name not in guess
    }
    given = model.configured(likelihood.own, "start") | model.configured(likelihood.own, "constants")
    return model.complete({**guess, **errors}, run) | given


def _first_trial(sweep: Sweep, candidates: Sequence[dict[str, float]]) -> tuple[Trial, dict[str, float]]:
    """The best fit to every row, and where it started."""
    costs = np.array([sweep.cost(1, start) for start in candidates])
    if not np.isfinite(costs).any():
        raise InputError(
            "model: its likelihood is not finite at any starting value. Check its drift and diffusion over "
            "the range of the data, and give values of the right size under `start`."
        )
    fits = []
    for index in np.argsort(costs)[: min(STARTS_TRIED, np.isfinite(costs).sum())]:
        fits.append((sweep.fit(1, candidates[index]), candidates[index]))
        if fits[-1][0].adequate:
            break
    return min(fits, key=lambda fit: fit[0].result.cost)


def _methods(likelihood: Stochastic, choices: Choices) -> str:
    how = {
        "euler": "Euler–Maruyama transitions",
        "transition": "its exact transitions" if likelihood.linear else "transitions with propagated moments",
        "filter": "a Kalman filter" if likelihood.linear else "an extended Kalman filter",
    }[choices.likelihood]
    if choices.errors == "student_t":
        how += " and Student-t innovations"
    return (
        f"The SDE was fitted to {choices.rows}, with {how}. The error of a single run allows for the scatter "
        "between blocks of its time."
    )
