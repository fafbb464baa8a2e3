"""Set up the fit of an SDE: its structure, its start and its stride."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from mdreduce.config.fit import FitSettings
from mdreduce.core.errors import InputError
from mdreduce.core.series import autocorrelation
from mdreduce.inference.objective import as_table
from mdreduce.inference.plan import Plan
from mdreduce.inference.strides import Rung, Sweep, choose, plateau, stride_curves
from mdreduce.likelihoods.delayed import Delayed
from mdreduce.likelihoods.filter import Filter
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.likelihoods.transition import Euler, Transition
from mdreduce.models.influence import Influence
from mdreduce.models.influence import influence as find_influence
from mdreduce.models.protocol import Model
from mdreduce.models.setting import Setting, Trace

# A Runge–Kutta step is at most this share of the fastest time scale.
LONGEST_SUBSTEP, MOST_SUBSTEPS = 0.5, 32
STARTS_TRIED = 2
MOST_ANSWERS = 2
# Below this, a sum over rows overstates the integral of an exponential correlation by over a tenth.
LEAST_CORRELATION = 0.3


def draft_stochastic(
    model: Model, influence: Influence, settings: FitSettings, kind: str, stride: int = 1, substeps: int = 2
) -> Stochastic:
    if kind == "filter":
        return Filter(model, influence, stride, substeps)
    chosen = Delayed if model.delay else Euler if kind == "euler" else Transition
    return chosen(model, influence, stride, substeps, heavy_tailed=settings.errors == "student_t")


def plan_stochastic(model: Model, influence: Influence, settings: FitSettings, kind: str) -> Plan:
    _check_data(model, kind)
    # An SDE's rates go with the time over which the data change, not with the length of a run.
    model.setting = replace(model.setting, stochastic=True)
    structure = model.choose_structure(settings.stride)
    if structure is not None:
        model.adopt(structure.options)
        influence = find_influence(model)
    model.linear = influence.linear
    runs = model.setting.runs
    choices: dict[str, object] = {"likelihood": kind, "kernel": [], "options": dict(model.setting.options)}
    choices["errors"] = "student_t" if settings.errors == "student_t" else "gaussian"
    if structure is not None:
        likelihood = draft_stochastic(model, influence, settings, kind, structure.stride)
        starts = as_table([_complete(likelihood, structure.start, run) for run in runs])
        methods = f"{structure.methods} {_methods(likelihood, kind)}"
        problems, likelihood.warnings = _too_sparse(model.setting)
        made = {**choices, "stride": structure.stride}
        return Plan(likelihood, starts, made, methods, problems, structure.curves)

    draft = draft_stochastic(model, influence, settings, kind)
    candidates = [_complete(draft, guess, runs[0]) for guess in model.guess(runs[0])]
    differ = any(draft.parameters[name].role == "initial" for name in draft.free) or (
        draft.unknown_start and not draft.linear
    )
    starts = as_table(
        [_complete(draft, model.guess(run)[0] if differ else candidates[0], run) for run in runs]
    )
    answers = _answers(draft)
    sweep = Sweep(draft, starts, answers)
    first, start = _first_rung(sweep, candidates)
    rungs = sweep.climb(first, start, aliased=kind != "euler")
    # Euler's bias only grows with the stride.
    stride = settings.stride or (1 if kind == "euler" else choose(rungs).stride)
    rung = next((rung for rung in rungs if rung.stride == stride), None)
    if rung is None:
        rung = sweep.fit_after([rung for rung in rungs if rung.stride < stride][-1], stride, start)
        rungs = sorted([*rungs, rung], key=lambda rung: rung.stride)
    fastest = np.abs(rung.steps).max() * stride
    substeps = int(np.clip(np.ceil(fastest / LONGEST_SUBSTEP), 1, MOST_SUBSTEPS))
    likelihood = draft_stochastic(model, influence, settings, kind, rung.stride, substeps)
    likelihood.warnings = _stride_warnings(rungs, rung, answers[0], kind)
    shared = [name for name in likelihood.free if likelihood.parameters[name].role != "initial"]
    starts |= {name: np.full(len(runs), rung.values[name]) for name in shared}
    units = {name: model.unit_of({**likelihood.parameters, **model.derived}[name]) for name in answers}
    return Plan(
        likelihood,
        starts,
        {**choices, "stride": rung.stride},
        _methods(likelihood, kind),
        curves=stride_curves(rungs, stride, units),
    )


def _stride_warnings(rungs: Sequence[Rung], used: Rung, answer: str, kind: str) -> list[str]:
    settled = plateau(rungs)
    if len(rungs) == 1 or (settled and settled.stride <= used.stride):
        return []
    values = [rung.answers[0] for rung in rungs]
    if kind == "euler":
        cause = "Euler's step is biased here. Use likelihood: auto."
    elif settled:
        cause = f"It settles from stride {settled.stride} on. Remove `stride`."
    else:
        cause = "It does not settle, so the interval leaves out the model's own error."
    return [
        f"The fit changes with the stride: {answer} goes from {values[0]:.3g} to {values[-1]:.3g}. {cause}"
    ]


def _too_sparse(setting: Setting) -> tuple[list[str], list[str]]:
    """The problems and the warnings of rows that lie too far apart to show a correlation."""
    columns = [run.series(setting.observed[0])[1] for run in setting.sample]
    count, lags = sum(map(len, columns)), min(10, *map(len, columns))
    strongest = np.abs(sum(autocorrelation(v - v.mean(), lags)[1:] * len(v) for v in columns) / count).max()
    remedy = "Save them more often."
    if strongest < min(4 / np.sqrt(count), LEAST_CORRELATION):
        return [f"The dynamics are not identified by the data, whose rows are uncorrelated. {remedy}"], []
    if strongest < LEAST_CORRELATION:
        return [], [f"The rows are barely correlated, so the fit misses what happens between them. {remedy}"]
    return [], []


def _check_data(model: Model, kind: str) -> None:
    setting = model.setting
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


def _complete(likelihood: Stochastic, guess: Mapping[str, float], run: Trace) -> dict[str, float]:
    model = likelihood.model
    errors = {
        name: spec.start or 0.1 * model.setting.size_of(spec.unit)
        for name, spec in likelihood.own.items()
        if name not in guess
    }
    given = model.converted(likelihood.own, "start") | model.converted(likelihood.own, "constants")
    return model.complete({**guess, **errors}, run) | given


def _answers(likelihood: Stochastic) -> list[str]:
    """The first few quantities that the report leads with."""
    model = likelihood.model
    dynamics = [name for name in likelihood.free if likelihood.parameters[name].role == "dynamics"]
    moving = [name for name in model.headline or dynamics if name in (*likelihood.free, *model.derived)]
    return (moving or likelihood.free)[:MOST_ANSWERS]


def _first_rung(sweep: Sweep, candidates: Sequence[dict[str, float]]) -> tuple[Rung, dict[str, float]]:
    """The best fit to every row, and where it started."""
    costs = np.array([sweep.cost(1, start) for start in candidates])
    if not np.isfinite(costs).any():
        raise InputError(
            "model: its likelihood is not finite at any starting value. "
            "Check its drift and diffusion over the "
            "range of the data, and give values of the right size under `start`."
        )
    fits = []
    for index in np.argsort(costs)[: min(STARTS_TRIED, np.isfinite(costs).sum())]:
        fits.append((sweep.fit(1, candidates[index]), candidates[index]))
        if fits[-1][0].white:
            break
    return min(fits, key=lambda fit: fit[0].cost)


def _methods(likelihood: Stochastic, kind: str) -> str:
    how = {
        "euler": "Euler–Maruyama transitions",
        "transition": "its exact transitions" if likelihood.linear else "transitions with propagated moments",
        "filter": "a Kalman filter" if likelihood.linear else "an extended Kalman filter",
    }[kind]
    if "error_nu" in likelihood.own:
        how += " and Student-t innovations"
    rows = "every row" if likelihood.stride == 1 else f"one row in {likelihood.stride}"
    return (
        f"The SDE was fitted to {rows}, with {how}. The error of a single run allows for the scatter between "
        "blocks of its time."
    )
