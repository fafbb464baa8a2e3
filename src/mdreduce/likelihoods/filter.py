"""The likelihood of a state that is partly hidden or noisy: a Kalman or extended Kalman filter."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.statespace import StateSpace, gaussian_nll, innovations
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.models.protocol import Values
from mdreduce.numerics.elementary import LOG_TWO_PI, log


class Filter(Stochastic):
    """Unless the runs are of the steady state, their first rows only find the state and are not scored."""

    @property
    def _is_plain(self) -> bool:
        """Whether it is a state-space system about zero, whose gradient comes fast from a smoother."""
        curved = self.influence.curved & {self.model.observable_for(name) for name in self.observed}
        return self.linear and self.influence.centred and not curved

    @property
    def _unscored(self) -> int:
        return 0 if self.model.steady is not None else -(-self.influence.size // len(self.observed))

    def _system(self, p: Values, rows: Rows) -> tuple[StateSpace, Array, Array]:
        origin = jnp.zeros(self.influence.size)
        covariance, steps = self.beginning(p, rows, origin)
        offset = jax.vmap(lambda t: self.model.measure(t, origin, p, self.observed))(rows.time)
        system = StateSpace(
            steps.transition,
            steps.process.at[0].set(covariance),
            self.seen(p, rows.time[0], origin)[1][None],
            self.noise(p)[None],
        )
        return system, rows.values - offset, rows.present

    def _innovations(self, p: Values, rows: Rows) -> tuple[Array, Array]:
        if self._is_plain:
            return innovations(*self._system(p, rows))
        return self.filtered(p, rows)[1][:2]

    def _scored(self, present: Array) -> Array:
        return present & (jnp.arange(len(present)) >= self._unscored)[:, None]

    def nll(self, p: Values, rows: Rows, anchor: Any) -> Array:
        if not self._is_plain:
            error, variance = self._innovations(p, rows)
            terms = error**2 / variance + log(variance) + LOG_TWO_PI
            return jnp.sum(jnp.where(self._scored(rows.present), terms, 0)) / 2
        system, values, present = self._system(p, rows)
        total, first = gaussian_nll(system, values, present), self._unscored
        if not first:
            return total
        error, variance = innovations(
            jax.tree.map(lambda a: a[:first], system), values[:first], present[:first]
        )
        return total - jnp.sum(error**2 / variance + jnp.log(variance) + present[:first] * LOG_TWO_PI) / 2

    def whitened(self, p: Values, rows: Rows, anchor: Any) -> Array:
        error, variance = self._innovations(p, rows)
        return jnp.where(self._scored(rows.present), error / jnp.sqrt(variance), jnp.nan)
