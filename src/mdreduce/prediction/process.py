"""A fitted model as a random process. Validation, forecasts, checks and `simulate` all go through it."""

from abc import ABC, abstractmethod
from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.likelihoods.protocol import Likelihood, Rows
from mdreduce.models.parameters import Table, Values
from mdreduce.numerics.batches import Batched
from mdreduce.prediction.paths import Method, simulate_path


class Prediction(NamedTuple):
    """A free-running prediction of K variables, each field (N, K)."""

    mean: Any
    variance: Any
    sample: Any
    """One simulated run."""


class Draw(NamedTuple):
    """How to simulate."""

    method: Method = "auto"
    substeps: int = 1
    noise: bool = True
    """Whether to add the errors of observation."""
    given: Set[str] = frozenset()
    """Parameters that have a value although they were neither fitted nor known."""
    as_fitted: bool = True
    """Whether the runs start from `Process.beginnings`."""


class Process(ABC):
    """Methods that take `p` take and give JAX arrays for one run, under jit and vmap."""

    forecasts = False
    """Whether it forgets its start, so that it is also judged by many short predictions."""
    window = 0
    """The last row that a prediction sees."""
    time_step = 0.0
    """If it has values only at steps this far apart."""

    def __init__(self, likelihood: Likelihood) -> None:
        self.likelihood, self.model = likelihood, likelihood.model
        self.variables = self.model.setting.variables

    @abstractmethod
    def predict(self, p: Values, rows: Rows, variables: Sequence[str], key: Array) -> Prediction:
        """These variables at `rows.time`. `rows` holds the observed ones, in case it needs a first window."""

    @abstractmethod
    def explains_scatter(self, variable: str) -> bool:
        """Whether the predicted variance is whole. If not, it gains what other runs' residuals show."""

    @abstractmethod
    def beginnings(
        self, values: Table, like: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """The time (runs,) and state (runs, n) at which runs `like` these fitted ones begin."""

    def predictions(self, runs: int, length: int, seed: int) -> Any:
        """`predict` for many runs of this length, as a `Batched` of their rows, values and random streams."""

        def one(rows: Rows, p: Values, index: Array) -> Prediction:
            return self.predict(p, rows, self.variables, jax.random.fold_in(jax.random.key(seed), index))

        return Batched(one, runs, length, networks=self.model.has_networks)

    def forecast(self, p: Values, rows: Rows, key: Array) -> tuple[Array, Array]:
        """The mean and variance of `predict` for the observed variables."""
        return self.predict(p, rows, self.likelihood.observed, key)[:2]

    def states(self, p: Values, time: Array, origin: Array, start: Array, key: Array, how: Draw) -> Array:
        """One path (N, n) from `start`, which is the state at `origin` or at any earlier first time."""
        clock = jnp.r_[jnp.minimum(origin, time[0]), time]
        return simulate_path(self.model, p, clock, start, key, how.method, how.substeps)[1:]

    def errors(self, p: Values, time: Array, states: Array, key: Array, how: Draw) -> Array:
        """What observation adds to the variables, (N, K)."""
        variance = jnp.array([self.declared_noise(p, name, how.given) for name in self.variables])
        return jnp.sqrt(variance) * jax.random.normal(key, (len(time), len(self.variables)))

    def declared_noise(self, p: Values, variable: str, given: Set[str] = frozenset()) -> Any:
        """`Model.noise` of the variable, or zero if the fit does not determine that."""
        needs = self.model.dependence.noise(variable)
        determined = needs is not None and self.likelihood.determines(needs - given)
        return self.model.noise(p)[self.model.observable_for(variable)] if determined else 0.0

    def simulate(
        self, values: Table, time: np.ndarray, origins: np.ndarray, starts: np.ndarray, seed: int, how: Draw
    ) -> np.ndarray:
        """The variables (runs, N, K), given each run's values, origin and start."""

        def draw(p: Values, origin: Array, start: Array, index: Array) -> Array:
            keys, clock = jax.random.split(jax.random.fold_in(jax.random.key(seed), index)), jnp.asarray(time)
            states = self.states(p, clock, origin, start, keys[0], how)
            seen = jax.vmap(lambda t, x: self.model.measure(t, x, p, self.variables))(clock, states)
            return seen + self.errors(p, clock, states, keys[1], how) if how.noise else seen

        index = np.arange(len(starts))
        batched = Batched(draw, len(index), len(time), networks=self.model.has_networks)
        return batched(dict(values), index, origins, starts, index)
