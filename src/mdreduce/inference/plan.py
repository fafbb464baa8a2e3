"""A likelihood with all its automatic choices made, and what any estimator makes of it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from mdreduce.config.fit import FitSettings
from mdreduce.core.findings import Evidence
from mdreduce.core.results import INTERVAL, Metrics
from mdreduce.likelihoods.protocol import Likelihood
from mdreduce.models.parameters import Table
from mdreduce.models.setting import Trace

# Scores begin after this share of a run, and no more than it is watched to learn the run's state.
FIRST_WINDOW = 0.1
MOST_WHITENED_RUNS = 64


class Choices(NamedTuple):
    """What the config's keys of these names came to."""

    likelihood: str
    errors: str
    kernel: Sequence[str]
    stride: int
    root_scale: Sequence[str] = ()
    """The variables whose errors are on the scale of their square root."""

    @property
    def rows(self) -> str:
        return "every row" if self.stride == 1 else f"one row in {self.stride}"


@dataclass(frozen=True)
class Plan:
    likelihood: Likelihood
    starts: Table
    choices: Choices
    methods: str
    """The choices, in a sentence or two for the report."""
    estimator: Callable[["Plan", FitSettings, int], "Estimate"]
    """It takes the plan, the config and a seed."""
    findings: Sequence[Evidence] = ()
    curves: Mapping[str, xr.Dataset] = field(default_factory=dict)
    period: float = np.inf
    """The time in which the fitted path turns through 2π."""


class Cases(NamedTuple):
    """Runs with values that were fitted without them, and the span of time in which each is scored."""

    names: list[str]
    runs: list[Trace]
    values: Table
    spans: list[tuple[float, float]]


@dataclass(frozen=True)
class Summary:
    """An estimate in the user's terms. The fields go into those of the same names in `Fit`."""

    metrics: Metrics
    methods: str
    findings: Sequence[Evidence]
    groups: Mapping[str, xr.Dataset]
    curves: Mapping[str, xr.Dataset] = field(default_factory=dict)
    parameters: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=["parameter", *INTERVAL, "unit"])
    )
    runs: pd.DataFrame = field(default_factory=lambda: pd.DataFrame(columns=["run", "parameter", *INTERVAL]))
    headline: Sequence[str] = ()
    priors: Mapping[str, str] = field(default_factory=dict)
    method: str = "mle"
    pooling: str = "shared"
    understated: Mapping[str, float] = field(default_factory=dict)
    """By quantity, the factor by which replicas show the error bars in `runs` to be too small."""


class Estimate(ABC):
    """What the mode, NUTS or minibatches found."""

    likelihood: Likelihood
    """Its model holds any trained weights."""

    @property
    @abstractmethod
    def values(self) -> Table:
        """Each parameter in each fitted run."""

    @property
    def rests_on_replicas(self) -> bool:
        """Whether the intervals come from the scatter between runs, and so hold under a wrong error model."""
        return False

    @abstractmethod
    def whitened(self) -> np.ndarray:
        """`Likelihood.whitened` of the first runs, (runs, N, K), NaN where there is no score."""

    @abstractmethod
    def values_for(self, held_out: Sequence[Trace]) -> Table:
        """Each parameter in runs that were not fitted."""

    @abstractmethod
    def left_out(self, held_out: Sequence[Trace]) -> Cases | None:
        """What to score the fit on. None if there are too few rows."""

    @abstractmethod
    def summary(self, unscreened: Sequence[Trace]) -> Summary:
        """`unscreened` are the runs that screening trimmed or dropped, whole."""
