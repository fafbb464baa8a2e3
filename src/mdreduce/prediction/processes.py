"""The process that each likelihood takes the data to come from."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mdreduce.likelihoods.autoregression import Autoregression
from mdreduce.likelihoods.protocol import Likelihood
from mdreduce.likelihoods.spectral import Spectral
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.likelihoods.trajectory import Trajectory
from mdreduce.likelihoods.windowed import Windowed, WindowedFilter
from mdreduce.prediction.discrete import DiscreteProcess
from mdreduce.prediction.ode import OdeProcess
from mdreduce.prediction.process import Process
from mdreduce.prediction.sde import SdeProcess
from mdreduce.prediction.stationary import StationaryProcess

PROCESSES: dict[type, Callable[[Any], Process]] = {
    Trajectory: OdeProcess,
    Stochastic: SdeProcess,
    Spectral: StationaryProcess,
    Autoregression: DiscreteProcess,
    # Without a filter, a network's noise only keeps a singular covariance finite.
    Windowed: partial(SdeProcess, observation_noise=False),
    WindowedFilter: SdeProcess,
}


def process_for(likelihood: Likelihood) -> Process:
    return next(PROCESSES[kind] for kind in type(likelihood).__mro__ if kind in PROCESSES)(likelihood)
