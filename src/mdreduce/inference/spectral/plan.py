"""Set up the fit of a spectral model, and refuse the keys that it has no use for."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import cast

from mdreduce.config.fit import FitSettings
from mdreduce.core.errors import InputError
from mdreduce.inference.plan import Choices, Estimate, Plan
from mdreduce.inference.spectral.integral import IntegralEstimate
from mdreduce.inference.spectral.lines import LinesEstimate, Survey
from mdreduce.inference.spectral.mean import MeanEstimate
from mdreduce.likelihoods.spectral import Spectral
from mdreduce.models.bound import BoundModel, bind
from mdreduce.models.spectral import Integral, Lines, SpectralModel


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


def plan_spectral(model: BoundModel, settings: FitSettings) -> Plan:
    estimator: Callable[[Plan, FitSettings, int], Estimate]
    if isinstance(model.equations, Lines):
        survey = Survey(model.setting.runs, settings)
        # With no line, one stands in the table, blank.
        options = {**settings.options, "lines": len(survey.modes) or 1}
        model = bind(type(model.equations), replace(model.setting, options=options))
        estimator = partial(LinesEstimate, survey=survey)
    else:
        estimator = IntegralEstimate if isinstance(model.equations, Integral) else MeanEstimate
    return Plan(Spectral(model), {}, Choices("whittle", "gaussian", [], 1), "Every row was used.", estimator)
