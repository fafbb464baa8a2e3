"""Choose the likelihood for a fit, once the names in its config are known to exist."""

from mdreduce.config.fit import FitSettings
from mdreduce.core.errors import InputError, suggest
from mdreduce.inference.plan import Plan
from mdreduce.inference.priors import beliefs
from mdreduce.inference.stochastic_plan import draft_stochastic, plan_stochastic
from mdreduce.inference.trajectory_plan import draft_trajectory, plan_trajectory
from mdreduce.models.influence import Influence
from mdreduce.models.protocol import Model


def plan_fit(model: Model, influence: Influence, settings: FitSettings) -> Plan:
    check_names(model, influence, settings)
    kind = choose_likelihood(model, influence, settings)
    if kind == "trajectory":
        return plan_trajectory(model, influence, settings)
    return plan_stochastic(model, influence, settings, kind)


def choose_likelihood(model: Model, influence: Influence, settings: FitSettings) -> str:
    kind, name = settings.likelihood, settings.model
    seen = [model.observable_for(variable) for variable in settings.observe]
    whole = bool(model.delay) or influence.shows_state(seen)
    of_a_path = bool(settings.kernel) or settings.errors in ("thermal", "gp", "copula")
    if model.steady is not None or model.delay:
        if kind == "trajectory" or of_a_path:
            raise InputError(
                f"likelihood: {name} describes a steady state, and has no trajectory to fit. "
                "Remove `likelihood`, "
                "`errors` and `kernel`."
            )
        if settings.errors == "student_t" and not whole:
            raise InputError(
                f"errors: student_t needs the whole state, and {name} has hidden variables. Remove it."
            )
    elif kind == "auto" and (
        influence.diffusion is None
        or of_a_path
        or influence.curved & set(seen)
        or (settings.errors != "auto" and not whole)
    ):
        return "trajectory"
    if kind == "auto":
        noisy = settings.errors != "student_t" and any(name in influence.noise for name in seen)
        return "transition" if whole and not noisy else "filter"
    if kind != "trajectory" and influence.diffusion is None:
        raise InputError(
            f"likelihood: {kind} needs a model with a diffusion, and {name} has none. "
            "Use likelihood: trajectory."
        )
    if kind in ("euler", "transition") and not whole:
        raise InputError(
            f"likelihood: {kind} needs the whole state, and {', '.join(settings.observe)} cannot give the "
            f"{influence.size} components of {name}'s by a linear map. "
            "Observe more, or use likelihood: filter."
        )
    if kind == "filter" and model.delay:
        raise InputError(f"likelihood: {name} has no hidden state to filter. Use likelihood: transition.")
    return kind


def check_names(model: Model, influence: Influence, settings: FitSettings) -> None:
    """Check the config against the likelihood as it stands before the data make any choice."""
    kind = choose_likelihood(model, influence, settings)
    likelihood = (
        draft_trajectory(model, influence, settings)
        if kind == "trajectory"
        else draft_stochastic(model, influence, settings, kind)
    )
    declared, free = likelihood.parameters, likelihood.free
    named = {
        "constants": model.setting.constants,
        "start": settings.start,
        "priors": settings.priors,
        "per_run": settings.per_run or [],
    }
    for key, names in named.items():
        for name in names:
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
    for name, value in model.converted(declared, "constants").items():
        declared[name].check(value, f"constants.{name}", held=True)
    for name, value in model.converted(declared, "start").items():
        declared[name].check(value, f"start.{name}", held=False)
    if not set(free) - set(likelihood.own):
        raise InputError("constants: they leave no parameter of the model to fit. Remove one.")
    beliefs(likelihood, settings)
