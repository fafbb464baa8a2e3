"""The likelihood of a state that is partly hidden or noisy: a Kalman or extended Kalman filter."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.models.parameters import Values
from mdreduce.numerics.statespace import StateSpace, gaussian_nll, innovations


class Filter(Stochastic):
    """After a diffuse prior, the first rows only find the state and are not scored."""

    @cached_property
    def _is_plain(self) -> bool:
        """Whether it is a linear state-space system about zero, whose gradient comes fast from a smoother."""
        dependence, periodic = self.model.dependence, self.model.setting.period_lengths(self.observed).any()
        return (
            self.linear
            and dependence.centred
            and not (periodic or any(map(dependence.is_nonlinear, self.observed)))
        )

    @property
    def _unscored(self) -> int:
        dependence = self.model.dependence
        return 0 if dependence.steady is not None else -(-dependence.size // len(self.observed))

    def _counts(self, rows: int) -> np.ndarray:
        return np.arange(rows) >= self._unscored

    def _system(self, p: Values, rows: Rows) -> tuple[StateSpace, Array, Array]:
        origin = jnp.zeros(self.model.dependence.size)
        covariance, steps = self.prior(p, rows, origin)
        assert steps is not None
        offset = jax.vmap(lambda t: self.model.measure(t, origin, p, self.observed))(rows.time)
        system = StateSpace(
            steps.transition,
            steps.process.at[0].set(covariance),
            self.seen(p, rows.time[0], origin)[1][None],
            self.noise(p)[None],
        )
        return system, rows.values - offset, rows.present

    def scored(self, p: Values, rows: Rows) -> tuple[Array, Array, Array]:
        error, variance = (
            innovations(*self._system(p, rows)) if self._is_plain else self.filtered(p, rows)[1][:2]
        )
        counts = rows.present & self._counts(len(rows.time))[:, None]
        return error / jnp.sqrt(variance), self.normal_cost(error, variance), counts

    def nll(self, p: Values, rows: Rows, linearisation: Any = ()) -> Array:
        if not self._is_plain:
            return super().nll(p, rows)
        system, values, present = self._system(p, rows)
        total, first = gaussian_nll(system, values, present), self._unscored
        if not first:
            return total
        head = jax.tree.map(lambda array: array[:first], (system, values, present))
        return total - jnp.sum(self.normal_cost(*innovations(*head)), where=present[:first])
