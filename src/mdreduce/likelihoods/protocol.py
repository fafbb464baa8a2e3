"""What inference needs from any likelihood. A likelihood scores a run, and predicts nothing."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.core.periods import minimum_image
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Parameter, Values
from mdreduce.models.setting import Trace

# The least error, as a share of the data's spread. Without it, noise-free data have no optimum.
LEAST_SCALE = 1e-7


class Rows(NamedTuple):
    """One run's data, padded at the end with absent rows; or many runs', stacked on a first axis."""

    time: Any
    """(N,)"""
    gaps: Any
    """(N,), the time since the row before or since t = 0. On an even grid, only the first two."""
    values: Any
    """(N, K), zero where absent."""
    present: Any
    """(N, K)"""

    @property
    def is_even(self) -> bool:
        """Whether gaps[1] lies between all neighbouring rows."""
        return self.gaps.shape[-1] == 2

    def head(self, count: int) -> "Rows":
        """The first rows of one run."""
        return Rows(*(part[:count] for part in self))


def pack(runs: Sequence[Trace], variables: Sequence[str], length: int = 0) -> Rows:
    """Runs stacked at one length, so that one compiled function serves them all."""
    length = max(length, 2, *(len(run.time) for run in runs))
    time = np.empty((len(runs), length))
    values = np.full((len(runs), length, len(variables)), np.nan)
    longest = max(runs, key=lambda run: len(run.time)).time
    gap = np.ptp(longest) / max(len(longest) - 1, 1)
    even = all(np.abs(np.diff(run.time) - gap).max(initial=0) <= 1e-7 * gap for run in runs)
    for index, run in enumerate(runs):
        rows = len(run.time)
        time[index] = np.r_[run.time, run.time[-1] + even * gap * np.arange(1, length - rows + 1)]
        if np.array_equal(run.time, longest[:rows]):
            time[index, : len(longest)] = longest
            time[index, len(longest) :] = longest[-1] + even * gap * np.arange(1, length - len(longest) + 1)
        values[index, :rows] = np.stack([run.values[name] for name in variables], axis=1)
    gaps = np.c_[time[:, 0], np.full(len(runs), gap)] if even else np.diff(time, prepend=0)
    present = np.isfinite(values)
    return Rows(time, gaps, np.where(present, values, 0), present)


class Likelihood(ABC):
    """The negative log-likelihood of one run. Its methods take and give JAX arrays, under jit and vmap."""

    fits_alone = True
    """Whether one run is usually enough to fit, so that runs can be fitted apart and then pooled."""
    linearises = False
    """Whether `linearisation` gives anything."""
    stochastic = False
    """Whether the noise drives the state, so that each row is predicted from those before it."""
    correlated_rows = 1.0
    """How many of its rows are worth one, in measuring the size of the errors."""

    def __init__(
        self, model: BoundModel, uses: Set[str], own: Mapping[str, Parameter], stride: int = 1
    ) -> None:
        """`uses` names the model's parameters that matter to it, and `own` declares its own."""
        self.model, self.stride = model, stride
        self.observed = list(model.setting.observed)
        self.own = dict(own)
        self.parameters = {**model.parameters, **own}
        moving = {*uses, *own} - model.known - set(model.scalars(list(model.setting.constants)))
        self.free = [name for name in self.parameters if name in moving]

    @cached_property
    def length(self) -> int:
        """The most rows that are fitted of any run."""
        return max(len(self.thin(run).time) for run in self.model.setting.runs)

    def thin(self, run: Trace) -> Trace:
        """The rows to fit: every `stride`th of the densest variable, and the others at about that spacing."""
        counts = {name: np.isfinite(run.values[name]).sum() for name in self.observed}
        values = {}
        for name, count in counts.items():
            stride = max(1, round(self.stride * count / max(counts.values())))
            kept = (np.cumsum(np.isfinite(run.values[name])) - 1) % stride == 0
            values[name] = np.where(kept, run.values[name], np.nan)
        return run._replace(values=values).observed(self.observed)

    def rows(self, runs: Sequence[Trace]) -> Rows:
        return pack([self.thin(run) for run in runs], self.observed, self.length)

    def difference(self, values: Array, predicted: Array) -> Array:
        """Of the observed variables (..., K), the short way round any period."""
        return minimum_image(values - predicted, self.model.setting.period_lengths(self.observed), jnp)

    def determines(self, names: Set[str] | None) -> bool:
        """Whether these parameters of the model are all fitted or known."""
        return names is not None and names <= self.model.known | set(self.free)

    def linearisation(self, p: Values, closest: Values, rows: Rows) -> Any:
        """What is held still during one round of optimisation from p. `closest` fits this run best."""
        return ()

    @abstractmethod
    def nll(self, p: Values, rows: Rows, linearisation: Any = ()) -> Array:
        """A scalar."""

    @abstractmethod
    def whitened(self, p: Values, rows: Rows, linearisation: Any = ()) -> Array:
        """(N, K) scores that are independent and standard normal if the model is true; NaN if unscored."""
