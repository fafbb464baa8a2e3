"""Choose the likelihood for a fit, and check the names in its config."""

from dataclasses import replace
from functools import singledispatch

from mdreduce.config.fit import FitSettings
from mdreduce.core.errors import InputError, suggest
from mdreduce.inference.plan import Choices, Plan
from mdreduce.inference.priors import priors_for
from mdreduce.inference.spectral.plan import check_spectral, plan_spectral
from mdreduce.inference.stochastic_plan import plan_stochastic, stochastic_likelihood
from mdreduce.inference.trajectory_plan import error_model, plan_trajectory, trajectory_likelihood
from mdreduce.likelihoods.protocol import Likelihood
from mdreduce.likelihoods.spectral import Spectral
from mdreduce.models.autoregressive import Autoregressive
from mdreduce.models.bound import BoundModel, bind
from mdreduce.models.protocol import Model
from mdreduce.models.spectral import SpectralModel


def plan_fit(model: BoundModel, settings: FitSettings, seed: int = 0) -> Plan:
    check_settings(model, settings)
    if model.has_networks:
        from mdreduce.inference.training.plan import plan_training

        return plan_training(model, settings, seed)
    model = _with_chosen_options(model, settings)
    kind = choose_likelihood(model.equations, model, settings)
    if kind == "whittle":
        return plan_spectral(model, settings)
    return (
        plan_trajectory(model, settings) if kind == "trajectory" else plan_stochastic(model, settings, kind)
    )


def _with_chosen_options(model: BoundModel, settings: FitSettings) -> BoundModel:
    """Unless they would take away a parameter that the config names."""
    if not (options := model.hooks.options_for_data(model)):
        return model
    chosen = bind(type(model.equations), replace(model.setting, options={**model.setting.options, **options}))
    named = [*settings.constants, *settings.start, *settings.priors, *settings.per_condition]
    lost = model.parameters.keys() - chosen.parameters.keys()
    return model if lost.intersection([*named, *(settings.per_run or [])]) else chosen


def likelihood_for(model: BoundModel, choices: Choices) -> Likelihood:
    if model.has_networks:
        from mdreduce.inference.training.plan import windowed_likelihood

        return windowed_likelihood(model, choices)
    if choices.likelihood == "whittle":
        return Spectral(model)
    build = trajectory_likelihood if choices.likelihood == "trajectory" else stochastic_likelihood
    return build(model, choices)


@singledispatch
def choose_likelihood(equations: Model, model: BoundModel, settings: FitSettings) -> str:
    kind, name, observed, dependence = settings.likelihood, settings.model, settings.observe, model.dependence
    whole = dependence.shows_state(observed)
    if dependence.steady is not None:
        _refuse_trajectory(settings)
        if settings.errors == "student_t" and not whole:
            raise InputError(
                f"errors: student_t needs the whole state, and {name} has hidden variables. Remove it."
            )
    elif kind == "auto" and (
        dependence.diffusion is None
        or _has_path_errors(settings)
        or any(map(dependence.is_nonlinear, observed))
        or (settings.errors != "auto" and not whole)
        # An SDE forgets how it started, so it cannot measure a starting state that the drift depends on.
        or dependence.drift & dependence.initial - model.known
    ):
        return "trajectory"
    if kind == "auto":
        noisy = settings.errors != "student_t" and any(dependence.noise(v) is not None for v in observed)
        return "transition" if whole and not noisy else "filter"
    if kind != "trajectory" and dependence.diffusion is None:
        raise InputError(
            f"likelihood: {kind} needs a model with a diffusion, and {name} has none. "
            "Use likelihood: trajectory."
        )
    if kind in ("euler", "transition") and not whole:
        raise InputError(
            f"likelihood: {kind} needs the whole state, and {', '.join(observed)} cannot give the "
            f"{dependence.size} components of {name}'s by a linear map. Observe more, or use "
            "likelihood: filter."
        )
    return kind


@choose_likelihood.register
def _(equations: Autoregressive, model: BoundModel, settings: FitSettings) -> str:
    _refuse_trajectory(settings)
    if settings.likelihood == "filter":
        raise InputError(
            f"likelihood: {settings.model} has no hidden state to filter. Use likelihood: transition."
        )
    return "euler" if settings.likelihood == "euler" else "transition"


@choose_likelihood.register
def _(equations: SpectralModel, model: BoundModel, settings: FitSettings) -> str:
    check_spectral(model, settings)
    return "whittle"


def _has_path_errors(settings: FitSettings) -> bool:
    return bool(settings.kernel) or settings.errors in ("thermal", "gp", "copula")


def _refuse_trajectory(settings: FitSettings) -> None:
    if settings.likelihood == "trajectory" or _has_path_errors(settings):
        raise InputError(
            f"likelihood: {settings.model} describes a steady state, and has no trajectory to fit. "
            "Remove `likelihood`, `errors` and `kernel`."
        )


def check_settings(model: BoundModel, settings: FitSettings) -> Likelihood | None:
    """Check the config against the likelihood as it stands before the data make any choice, and give that."""
    if model.has_networks:
        _check_for_networks(settings)
        return None
    kind = choose_likelihood(model.equations, model, settings)
    errors, kernel = error_model(model, settings) if kind == "trajectory" else (settings.errors, [])
    likelihood = likelihood_for(model, Choices(kind, errors, kernel, 1))
    declared, free = likelihood.parameters, likelihood.free
    named = {
        "constants": model.setting.constants,
        "start": settings.start,
        "priors": settings.priors,
        "per_run": settings.per_run or [],
        "per_condition": settings.per_condition,
    }
    for key, names in named.items():
        for name in model.scalars(list(names)):
            if name in model.derived:
                raise InputError(
                    f"{key}: {name} follows from other parameters. Use one of {', '.join(free)}."
                )
            if name not in declared:
                raise InputError(f"{key}: there is no parameter {name!r}. {suggest(name, declared)}")
            if key != "constants" and name not in free:
                raise InputError(
                    f"{key}: {name} is not fitted here. Remove it, or use one of {', '.join(free)}."
                )
    for name, value in model.configured(declared, "constants").items():
        declared[name].check(value, f"constants.{name}", held=True)
    for name, value in model.configured(declared, "start").items():
        declared[name].check(value, f"start.{name}", held=False)
    if not set(free) - set(likelihood.own):
        raise InputError("constants: they leave no parameter of the model to fit. Remove one.")
    priors_for(likelihood, settings)
    return likelihood


def _check_for_networks(settings: FitSettings) -> None:
    unused = {
        "constants": set(settings.constants) - {"kT"},
        "start": settings.start,
        "priors": settings.priors,
        "per_run": settings.per_run,
        "per_condition": settings.per_condition,
        "kernel": settings.kernel,
        "method": settings.method == "nuts",
        "errors": settings.errors not in ("auto", "gaussian"),
    }
    for key, given in unused.items():
        if given:
            raise InputError(f"{key}: {settings.model} trains networks, and cannot use this. Remove it.")
