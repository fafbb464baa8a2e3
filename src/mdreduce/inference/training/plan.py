"""Set up the training of networks: what to validate on, the likelihood, the stride and the first weights."""

from dataclasses import replace
from functools import partial
from typing import cast

import numpy as np

from mdreduce.config.fit import FitSettings
from mdreduce.inference.plan import Choices, Plan
from mdreduce.inference.training.estimate import train
from mdreduce.inference.training.regime import find_regime
from mdreduce.inference.training.windows import JoinedRuns, validation_split
from mdreduce.likelihoods.windowed import (
    Shooting,
    Windowed,
    WindowedEuler,
    WindowedFilter,
    WindowedTransition,
)
from mdreduce.models.bound import BoundModel
from mdreduce.models.neural.base import NeuralModel
from mdreduce.models.parameters import as_table

HOW = {
    "trajectory": "The data show no noise, so the networks were fitted as an ODE, by short trajectories",
    "transition": "The networks were fitted by transitions with propagated moments",
    "euler": "The networks were fitted by Euler–Maruyama transitions",
    "filter": "The networks and a noise of measurement were fitted by an extended Kalman filter",
}


def plan_training(model: BoundModel, settings: FitSettings, seed: int) -> Plan:
    setting, random = model.setting, np.random.default_rng(seed)
    starts = as_table([model.complete(model.guesses(run)[0], run) for run in setting.runs])
    cuts = validation_split(setting.runs, random)
    joined = JoinedRuns.of(setting.runs, setting.observed, cuts)
    regime = find_regime(joined, setting, settings.likelihood, settings.stride)
    kind, equations = regime.likelihood, cast(NeuralModel, model.equations)
    noisy = kind != "trajectory"
    # Euler's covariance, too, is singular where no noise drives a variable.
    singular = equations.singular or (kind == "euler" and len(setting.observed) > 1)
    equations = equations.in_regime(regime.scales, noisy, measured=kind == "filter" or (noisy and singular))
    model = BoundModel(equations, replace(setting, stochastic=noisy), equations.untrained(random))
    choices = Choices(
        kind, "gaussian" if noisy or settings.errors == "gaussian" else "laplace", [], regime.stride
    )
    likelihood = windowed_likelihood(model, choices, regime.substeps)
    methods = f"{HOW[kind]}, on {'every row' if regime.stride == 1 else f'rows {regime.stride} apart'}."
    return Plan(likelihood, starts, choices, methods, partial(train, joined=joined, cuts=cuts))


def windowed_likelihood(model: BoundModel, choices: Choices, substeps: int = 2) -> Windowed:
    if choices.likelihood == "trajectory":
        return Shooting(model, choices.stride, substeps, choices.errors == "gaussian")
    if choices.likelihood == "filter":
        return WindowedFilter(model, choices.stride, substeps, cast(NeuralModel, model.equations).singular)
    return (WindowedEuler if choices.likelihood == "euler" else WindowedTransition)(
        model, choices.stride, substeps
    )
