"""Choose the likelihood for a fit, once the names in its config are known to exist."""

from mdreduce.config.fit import FitSettings
from mdreduce.errors import InputError, suggest
from mdreduce.inference.plan import Plan
from mdreduce.inference.priors import beliefs
from mdreduce.inference.trajectory_plan import draft_trajectory, plan_trajectory
from mdreduce.models.influence import Influence
from mdreduce.models.protocol import Model


def plan_fit(model: Model, influence: Influence, settings: FitSettings) -> Plan:
    check_names(model, influence, settings)
    return plan_trajectory(model, influence, settings)


def check_names(model: Model, influence: Influence, settings: FitSettings) -> None:
    """Check the config against the likelihood as it stands before the data make any choice."""
    likelihood = draft_trajectory(model, influence, settings)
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
    for key in ("constants", "start"):
        for name, value in model.converted(declared, key).items():
            least = declared[name].minimum
            may_touch = key == "constants" and declared[name].role == "dynamics"
            if least is not None and (value < least or (value == least and not may_touch)):
                raise InputError(f"{key}.{name}: give a number above {least:g}, not {value:g}.")
    if not set(free) - set(likelihood.own):
        raise InputError("constants: they leave no parameter of the model to fit. Remove one.")
    beliefs(likelihood, settings)
