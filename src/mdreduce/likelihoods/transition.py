"""The likelihood of a state that is wholly observed: a product of transitions from each row to the next."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.likelihoods.moments import linear_step, propagate, spread
from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.stochastic import State, Stochastic
from mdreduce.likelihoods.student import student
from mdreduce.models.influence import Influence
from mdreduce.models.linear import times
from mdreduce.models.protocol import Model, Parameter, Values
from mdreduce.numerics.compilation import recomputed
from mdreduce.numerics.elementary import LOG_TWO_PI, log

# Beyond this, second derivatives of the drift and diffusion cost more than shorter steps would.
LARGEST_CURVED_STATE = 3


class Transition(Stochastic):
    """Exact for a linear model. Otherwise a normal with the moments that the model carries across the gap.

    Student-t innovations have the same covariance, so the diffusion keeps its meaning.
    """

    integrates_by_row = True
    """A small model's Runge–Kutta stages stay in the registers if rows are taken one at a time."""

    def __init__(
        self,
        model: Model,
        influence: Influence,
        stride: int = 1,
        substeps: int = 2,
        heavy_tailed: bool = False,
    ) -> None:
        self.heavy_tailed, self.influence = heavy_tailed, influence
        nu = Parameter("1", start=8, minimum=2, role="background", vagueness=2)
        own = self._own(model) | ({"error_nu": nu} if heavy_tailed else {})
        super().__init__(model, influence, stride, substeps, own)

    def _own(self, model: Model) -> dict[str, Parameter]:
        return {}

    @property
    def history(self) -> float:
        return 0.0

    def _advance(self, p: Values, t: Array, state: State, gap: Array) -> State:
        if self.linear:
            return linear_step(self.model, p, jnp.zeros(()), jnp.zeros(len(state[0])), gap)(*state)
        curved = len(state[0]) <= LARGEST_CURVED_STATE
        return propagate(self.model, p, t, state, gap, self.substeps, curved)

    def state_at(self, p: Values, t: Array, values: Array) -> State:
        """The state that shows these values, and its covariance from their noise."""
        offset, slope = self.seen(p, t, jnp.zeros(len(values)))
        inverse = 1 / slope if len(values) == 1 else jnp.linalg.inv(slope)
        return jnp.sum(inverse * (values - offset), axis=1), times(inverse * self.noise(p), inverse.T)

    def states(self, p: Values, rows: Rows) -> Array:
        whole = rows.present.all(axis=1)
        spaced = np.linspace(0, len(whole) - 1, 16).astype(int)
        some = jnp.where(whole[spaced], spaced, whole.argmax())
        return jax.vmap(lambda t, values: self.state_at(p, t, values)[0])(rows.time[some], rows.values[some])

    def _innovations(self, p: Values, rows: Rows) -> tuple[Array, Array, Array]:
        """After the first row: errors and variances (N − 1, K), each given those before, and which count."""
        whole = rows.present.all(axis=1)
        counts = whole[1:] & whole[:-1]
        # A pair that does not count is replaced by one that does, so that the model meets no state of ours.
        stand_in = counts.argmax()
        before, after, time = (
            jnp.where(counts.reshape(-1, *[1] * (a.ndim - 1)), a, a[stand_in])
            for a in (rows.values[:-1], rows.values[1:], rows.time[:-1])
        )
        even = len(rows.gaps) == 2
        gaps = rows.gaps[1] if even else jnp.where(counts, rows.gaps[1:], rows.gaps[1 + stand_in])

        def pair(row: tuple) -> tuple[Array, Array]:
            t, before, after, gap = (*row[:3], gaps) if even else row
            mean, covariance = self._advance(p, t, self.state_at(p, t, before), gap)
            seen, slope = self.seen(p, t + gap, mean)
            return _in_turn(after - seen, times(times(slope, covariance), slope.T) + jnp.diag(self.noise(p)))

        pairs = time, before, after, None if even else gaps
        by_row = self.integrates_by_row and not self.linear and jax.default_backend() == "cpu"
        return *(jax.lax.map(recomputed(pair), pairs) if by_row else jax.vmap(pair)(pairs)), counts[:, None]

    def _scores(self, p: Values, rows: Rows) -> tuple[Array, Array, Array]:
        """Normal scores, each value's cost, and whether it counts."""
        error, variance, counts = self._innovations(p, rows)
        if not self.heavy_tailed:
            return error / jnp.sqrt(variance), (error**2 / variance + log(variance) + LOG_TWO_PI) / 2, counts
        variance *= 1 - 2 / p["error_nu"]
        score, cost = student(error / jnp.sqrt(variance), p["error_nu"])
        return score, cost + log(variance) / 2, counts

    def nll(self, p: Values, rows: Rows, anchor: Any) -> Array:
        _, cost, counts = self._scores(p, rows)
        return jnp.sum(jnp.where(counts, cost, 0))

    def whitened(self, p: Values, rows: Rows, anchor: Any) -> Array:
        score, _, counts = self._scores(p, rows)
        score = jnp.where(counts, score, np.nan)
        return jnp.pad(score, ((len(rows.time) - len(score), 0), (0, 0)), constant_values=np.nan)


class Euler(Transition):
    """x + f·Δt, with covariance g·gᵀ·Δt.

    That covariance is singular where no noise drives a variable, such as a position, and no data would be
    possible. Such a variable gets the model's observation noise, or else a fitted error of its own.
    """

    integrates_by_row = False

    def _noisy(self, model: Model) -> Sequence[str]:
        return self.influence.undriven(super()._noisy(model))

    def _own(self, model: Model) -> dict[str, Parameter]:
        return {
            f"error_scale_{name}": Parameter(name, minimum=0, role="background")
            for name in model.setting.observed
            if (seen := model.observable_for(name)) in self._noisy(model) and seen not in self.influence.noise
        }

    def noise(self, p: Values) -> Array:
        errors = [jnp.square(p.get(f"error_scale_{name}", 0.0)) for name in self.observed]
        return super().noise(p) + jnp.stack(errors)

    def _advance(self, p: Values, t: Array, state: State, gap: Array) -> State:
        x = state[0]
        return x + gap * self.model.rate(t, x, p), gap * spread(self.model, p, t, x)


def _in_turn(error: Array, covariance: Array) -> tuple[Array, Array]:
    """Each component's error and variance, given the components before it."""
    errors, variances = [], []
    while len(error):
        errors.append(error[0])
        variances.append(covariance[0, 0])
        gain = covariance[1:, 0] / covariance[0, 0]
        error, covariance = (
            error[1:] - gain * error[0],
            covariance[1:, 1:] - gain[:, None] * covariance[0, 1:],
        )
    return jnp.stack(errors), jnp.stack(variances)
