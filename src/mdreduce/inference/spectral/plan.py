"""Set up the fit of a spectral model, and refuse the keys that it has no use for."""

from collections.abc import Callable
from typing import cast

from mdreduce.config.fit import FitSettings
from mdreduce.core.errors import InputError
from mdreduce.inference.plan import Choices, Estimate, Plan
from mdreduce.inference.spectral.integral import IntegralEstimate
from mdreduce.inference.spectral.mean import MeanEstimate
from mdreduce.likelihoods.spectral import Spectral
from mdreduce.models.bound import BoundModel
from mdreduce.models.spectral import Integral, Mean, SpectralModel

ESTIMATORS: dict[type, Callable[[Plan, FitSettings, int], Estimate]] = {
    Integral: IntegralEstimate,
    Mean: MeanEstimate,
}


def check_spectral(model: BoundModel, settings: FitSettings) -> None:
    equations = cast(SpectralModel, model.equations)
    unused = {
        "likelihood": settings.likelihood != "auto",
        "errors": settings.errors not in ("auto", "gaussian"),
        "kernel": settings.kernel,
        "stride": (settings.stride or 1) > 1,
        "method": settings.method == "nuts",
        "start": settings.start,
        "per_run": settings.per_run,
        "per_condition": settings.per_condition,
        "validate": settings.validated,
        "constants": set(model.constants) & set(model.headline),
    }
    for key, given in unused.items():
        if given:
            raise InputError(
                f"{key}: {settings.model} is fitted by its spectrum, and cannot use this. Remove it."
            )
    equations.require(model.setting)


def plan_spectral(model: BoundModel) -> Plan:
    estimator = next(each for kind, each in ESTIMATORS.items() if isinstance(model.equations, kind))
    choices = Choices("whittle", "gaussian", [], 1)
    return Plan(Spectral(model), {}, choices, "Every row was used.", estimator)
