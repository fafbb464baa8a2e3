"""Likelihoods of the short windows that networks are trained on. The state is the observed variables."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.likelihoods.filter import Filter
from mdreduce.likelihoods.moments import State, first_order, propagate, sigma_points
from mdreduce.likelihoods.protocol import LEAST_SCALE, Rows
from mdreduce.likelihoods.stochastic import DIFFUSE, Stochastic
from mdreduce.likelihoods.transition import Euler, Transition
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Parameter, Values
from mdreduce.models.setting import Trace
from mdreduce.numerics.schemes import fixed_steps

# A filter's window. Its first rows only find the state: scoring them would take their noise for a drift.
FILTERED_ROWS, UNSCORED_ROWS = 12, 4


class Windowed(Stochastic):
    """A window's loss is averaged over a minibatch, and `mean_nll` turns that into the NLL of one value."""

    @property
    def history(self) -> float:
        return 0.0

    def state_at(self, p: Values, t: Array, values: Array) -> State:
        return values, jnp.diag(self.noise(p))

    def with_weights(self, weights: Values) -> Self:
        trained = copy(self)
        trained.model = replace(self.model, weights=weights)
        return trained

    def carried(self, p: Values, state: State, gap: Array) -> State:
        return propagate(self.model, p, jnp.zeros(()), state, gap, self.substeps)

    def window_loss(self, p: Values, rows: Rows) -> Array:
        _, cost, counts = self.scored(p, rows)
        counts = jnp.broadcast_to(counts, cost.shape)
        return jnp.sum(jnp.where(counts, cost, 0), keepdims=True)[0] / jnp.maximum(counts.sum(), 1)

    def mean_nll(self, loss: Array) -> Array:
        return loss.mean()


class Shooting(Windowed):
    """The ODE's solution from the first row, with Laplace or Gaussian errors whose scale is solved for."""

    stochastic = False

    def __init__(self, model: BoundModel, stride: int, substeps: int, gaussian: bool) -> None:
        super().__init__(model, stride, substeps)
        self.gaussian = gaussian

    def thin(self, run: Trace, stride: int = 0) -> Trace:
        """From the first whole row."""
        whole = np.all([np.isfinite(run.values[name]) for name in self.observed], axis=0)
        return super().thin(run.take(slice(whole.argmax(), None)), stride)

    def carried(self, p: Values, state: State, gap: Array) -> State:
        moved = fixed_steps(
            lambda t, x: self.model.drift(t, x, p), jnp.zeros(()), state[0], gap, self.substeps
        )
        return moved, state[1]

    def _misses(self, p: Values, rows: Rows) -> Array:
        """(N − 1, n), what each error adds to the estimate of their scale."""

        def advance(x: Array, gap: Array) -> tuple[Array, Array]:
            x = self.carried(p, (x, x), gap)[0]
            return x, x

        path = jax.lax.scan(advance, rows.values[0], jnp.diff(rows.time))[1]
        errors = jnp.where(rows.present[1:], self.difference(rows.values[1:], path), 0)
        return errors**2 if self.gaussian else jnp.abs(errors)

    def _profile(self, miss: Array) -> Array:
        """The NLL of one value of each variable, (n,), given their mean misses."""
        least = LEAST_SCALE * np.array([self.model.setting.sizes[name] for name in self.observed])
        if self.gaussian:
            return (1 + jnp.log(2 * np.pi * (miss + least**2))) / 2
        return 1 + jnp.log(2 * (miss + least))

    def window_loss(self, p: Values, rows: Rows) -> Array:
        return self._misses(p, rows).mean(axis=0)

    def mean_nll(self, loss: Array) -> Array:
        return self._profile(loss).mean()

    def scored(self, p: Values, rows: Rows) -> tuple[Array, Array, Array]:
        """Errors that only accumulate along a path have no normal scores."""
        misses, counts = self._misses(p, rows), rows.present[1:]
        cost = self._profile(misses.sum(axis=0) / counts.sum(axis=0))
        return jnp.full_like(misses, np.nan), jnp.broadcast_to(cost, misses.shape), counts


class WindowedTransition(Windowed, Transition):
    integrates_by_row = False

    def advance(self, p: Values, t: Array, state: State, gap: Array) -> State:
        closure = sigma_points if len(state[0]) == 1 else first_order
        return propagate(self.model, p, t, state, gap, self.substeps, closure)


class WindowedEuler(Windowed, Euler):
    def _noisy(self, model: BoundModel) -> Sequence[str]:
        return model.setting.observed

    def _own(self, model: BoundModel) -> dict[str, Parameter]:
        return {}


class WindowedFilter(Windowed, Filter):
    """With no noise along ∇E, a long filter would grow sure of an energy that it only nearly keeps, and its
    innovations would show a memory that is not there. Such a model's filter `restarts`, as in training."""

    def __init__(self, model: BoundModel, stride: int, substeps: int, restarting: bool) -> None:
        super().__init__(model, stride, substeps)
        self.restarting = restarting

    def prior(self, p: Values, rows: Rows, mean: Array) -> tuple[Array, Any]:
        return DIFFUSE * jnp.diag(
            np.array([self.model.setting.sizes[name] for name in self.observed]) ** 2
        ), None

    def _ages(self, rows: int) -> np.ndarray:
        """For each row, how many have passed since the filter started."""
        return np.arange(rows) % (FILTERED_ROWS if self.restarting else rows)

    def restarts(self, rows: int) -> np.ndarray:
        return (self._ages(rows) == 0) & (np.arange(rows) > 0)

    def _counts(self, rows: int) -> np.ndarray:
        return self._ages(rows) >= UNSCORED_ROWS
