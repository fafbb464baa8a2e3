"""Set up the fit of an SDE: its structure, its start and its stride."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from mdreduce.config.fit import FitSettings
from mdreduce.core import strides
from mdreduce.core.errors import InputError
from mdreduce.core.findings import Evidence, Finding, ModelError
from mdreduce.core.series import autocorrelation
from mdreduce.core.strides import Trial
from mdreduce.inference.line_plan import near_line
from mdreduce.inference.parametric import estimate
from mdreduce.inference.plan import Choices, Plan
from mdreduce.inference.sweep import FEWEST_ROWS, Sweep, stride_curves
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
# The relative change between the last two strides beyond which an unsettled quantity is withheld.
LARGEST_DRIFT = 0.15
# In the log-likelihood: a frequency or its alias is excluded if the other is this much likelier.
DECISIVE = 7.0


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
    measured = [*draft.free, *(name for name, inputs in model.dependence.derived.items() if inputs)]
    watched = [name for name in model.headline if name in measured] or draft.free
    watched = watched[:MOST_WATCHED]
    sweep = Sweep(draft, starts, own, watched)
    first, start = _first_trial(sweep, candidates)
    findings = [*model.hooks.cautions(), *_too_sparse(model.setting), *_aliases(sweep, first, start)]
    misfits = kind == "filter" and not (first.adequate or settings.stride)
    if misfits and (near := near_line(draft, [*candidates, start | first.result.values])):
        line, start, methods = near
        starts |= {name: np.full(len(runs), start[name]) for name in line.free if name not in own}
        return Plan(line, starts, choices, methods, estimate, findings)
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
    findings += _stride_findings(trials, used, watched, kind)
    curves = stride_curves(trials, stride, units)
    return Plan(likelihood, starts, choices, _methods(likelihood, choices), estimate, findings, curves)


def _plan_structure(model: BoundModel, structure: Structure, choices: Choices) -> Plan:
    """For a model that has chosen its own size and stride."""
    model = bind(type(model.equations), replace(model.setting, options=structure.options))
    likelihood = stochastic_likelihood(model, choices)
    starts = as_table([_complete(likelihood, structure.start, run) for run in model.setting.runs])
    methods = f"{structure.methods} {_methods(likelihood, choices)}"
    findings = [*structure.findings, *(list(_too_sparse(model.setting)) or _barely_correlated(model))]
    return Plan(likelihood, starts, choices, methods, estimate, findings, structure.curves)


def _stride_findings(
    trials: Sequence[Trial], used: Trial, watched: Sequence[str], kind: str
) -> list[Evidence]:
    """What the changes from stride to stride say of the bias that is left at the one used."""
    settled = strides.plateau(trials)
    if settled and settled.stride > used.stride:
        remedy = f"It settles from stride {settled.stride} on. Remove `stride`."
    else:
        remedy = "It does not settle. Try a model with memory, such as gle."
    other = settled or trials[-2 if used is trials[-1] and len(trials) > 1 else -1]
    change = np.abs(used.estimates - other.estimates)
    drift = change / np.maximum(np.abs(used.estimates), np.abs(other.estimates))
    unsettled = not settled or settled.stride > used.stride
    drifts = unsettled & (drift > LARGEST_DRIFT) & (change > 3 * np.maximum(used.sd, other.sd))
    # The 95% interval should reach a little past the bias.
    errors = np.maximum(strides.bias_left(trials, used), unsettled * drift) / 1.5
    evidence: list[Evidence] = [ModelError(*each) for each in zip(watched, errors, strict=True)]
    if drifts.any():
        index = int(drifts.argmax())
        first, last = trials[0].estimates[index], trials[-1].estimates[index]
        remedy = "Euler's step is biased here. Use likelihood: auto." if kind == "euler" else remedy
        text = (
            f"The fit changes with the stride: {watched[index]} goes from {first:.3g} to {last:.3g}. {remedy}"
        )
        evidence.append(
            Finding(text, withholds=[name for name, lost in zip(watched, drifts, strict=True) if lost])
        )
    return evidence


def _aliases(sweep: Sweep, first: Trial, start: Values) -> Iterator[Finding]:
    """Rows cannot tell a frequency from its mirror image past Nyquist's, but the wings of its line may."""
    likelihood = sweep.likelihood
    spacing, values = likelihood.model.setting.spacing, {**start, **first.result.values}
    swings = np.any(np.abs(first.result.eigenvalues.imag) > np.abs(first.result.eigenvalues.real))
    for name in likelihood.free:
        if likelihood.parameters[name].seen_as != "line place" or not (likelihood.linear and swings):
            continue
        turn = values[name] * spacing
        mirror = abs(2 * np.pi - turn) / spacing
        rival = sweep.fit(1, values | {name: mirror})
        gain = first.result.cost - rival.result.cost
        # With under four rows to a period, the frequency needs evidence in its favour.
        doubtful = gain > -DECISIVE if turn > np.pi / 2 else gain > DECISIVE and rival.adequate
        if doubtful and (turn > np.pi or rival.result.values[name] * spacing > np.pi):
            yield Finding(
                f"The rows are too far apart to tell {name}: {values[name]:.4g} may be an alias of a higher "
                f"frequency, such as {max(mirror, values[name]):.4g}. Save them more often.",
                withholds=[name],
            )


def _correlations(setting: Setting, name: str) -> tuple[np.ndarray, int]:
    """At the first lags but zero, and the number of rows behind them."""
    columns = [run.series(name)[1] for run in setting.sample]
    count, lags = sum(map(len, columns)), min(10, *map(len, columns))
    return np.sum([autocorrelation(v - v.mean(), lags)[1:] * len(v) for v in columns], axis=0) / count, count


def _too_sparse(setting: Setting) -> Iterator[Finding]:
    found = [_correlations(setting, name) for name in setting.observed]
    if sum(len(run.time) for run in setting.runs) < FEWEST_ROWS:
        yield Finding(f"Fewer than {FEWEST_ROWS} rows cannot show an SDE. Fit longer runs.", fatal=True)
    elif all(np.abs(each).max() < min(4 / np.sqrt(count), LEAST_CORRELATION) for each, count in found):
        text = (
            "The dynamics are not identified by the data, whose rows are uncorrelated. Save them more often."
        )
        yield Finding(text, fatal=True)


def _barely_correlated(model: BoundModel) -> Iterator[Finding]:
    """If the autocorrelation is over within a row, its integral is set by what lies between the rows."""
    correlations, _ = _correlations(model.setting, model.setting.observed[0])
    if np.abs(correlations).max() < LEAST_CORRELATION and 2 * correlations.sum() < 1:
        yield Finding(
            "The rows are barely correlated, so the fit misses what lies between them. Save them more often.",
            withholds=[name for name, spec in model.parameters.items() if spec.seen_as == "integral"],
        )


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
