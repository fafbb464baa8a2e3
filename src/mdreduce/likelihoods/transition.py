"""The likelihood of a state that is wholly observed: a product of transitions from each row to the next."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.likelihoods.moments import State, after, first_order, linear_step, propagate, second_order
from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Parameter, Values
from mdreduce.numerics.compilation import recomputed
from mdreduce.numerics.elementary import log
from mdreduce.numerics.linear import matmul
from mdreduce.numerics.student import student

# For a larger state, second derivatives of the drift and diffusion cost more than shorter steps would.
LARGEST_SECOND_ORDER_STATE = 3


class Transition(Stochastic):
    """Exact for a linear model. Otherwise a normal with the moments that the model carries across the gap.

    Student-t innovations have the same covariance, so the diffusion keeps its meaning.
    """

    integrates_by_row = True
    """A small model's Runge–Kutta stages stay in the registers if rows are taken one at a time."""

    def __init__(
        self, model: BoundModel, stride: int = 1, substeps: int = 2, heavy_tailed: bool = False
    ) -> None:
        self.heavy_tailed = heavy_tailed
        nu = Parameter("1", start=8, minimum=2, role="background", prior_width=2)
        super().__init__(
            model, stride, substeps, self._own(model) | ({"error_nu": nu} if heavy_tailed else {})
        )

    def _own(self, model: BoundModel) -> dict[str, Parameter]:
        return {}

    @property
    def history(self) -> float:
        return 0.0

    def advance(self, p: Values, t: Array, state: State, gap: Array) -> State:
        if self.linear:
            return after(linear_step(self.model, p, jnp.zeros(()), jnp.zeros(len(state[0])), gap), state)
        closure = second_order if len(state[0]) <= LARGEST_SECOND_ORDER_STATE else first_order
        return propagate(self.model, p, t, state, gap, self.substeps, closure)

    def visited_states(self, p: Values, rows: Rows) -> Array:
        whole = rows.present.all(axis=1)
        spaced = np.linspace(0, len(whole) - 1, 16).astype(int)
        some = jnp.where(whole[spaced], spaced, whole.argmax())
        return jax.vmap(lambda t, values: self.state_at(p, t, values)[0])(rows.time[some], rows.values[some])

    def _innovations(self, p: Values, rows: Rows) -> tuple[Array, Array, Array]:
        """After the first row: errors and variances (N − 1, K), each given those before, and which count."""
        whole = rows.present.all(axis=1)
        counts = whole[1:] & whole[:-1]
        # Absent rows hold zeros, at which the model may not be finite. A real pair of rows takes their place.
        real = counts.argmax()
        earlier, later, time = (
            jnp.where(counts.reshape(-1, *[1] * (a.ndim - 1)), a, a[real])
            for a in (rows.values[:-1], rows.values[1:], rows.time[:-1])
        )
        gaps = None if rows.is_even else jnp.where(counts, rows.gaps[1:], rows.gaps[1 + real])

        def pair(row: tuple) -> tuple[Array, Array]:
            t, earlier, later, gap = (*row[:3], rows.gaps[1]) if rows.is_even else row
            mean, covariance = self.advance(p, t, self.state_at(p, t, earlier), gap)
            seen, jacobian = self.seen(p, t + gap, mean)
            covariance = matmul(matmul(jacobian, covariance), jacobian.T) + jnp.diag(self.noise(p))
            return _conditioned_in_turn(self.difference(later, seen), covariance)

        pairs = time, earlier, later, gaps
        by_row = self.integrates_by_row and not self.linear and jax.default_backend() == "cpu"
        return *(jax.lax.map(recomputed(pair), pairs) if by_row else jax.vmap(pair)(pairs)), counts[:, None]

    def scored(self, p: Values, rows: Rows) -> tuple[Array, Array, Array]:
        error, variance, counts = self._innovations(p, rows)
        if not self.heavy_tailed:
            return error / jnp.sqrt(variance), self.normal_cost(error, variance), counts
        variance *= 1 - 2 / p["error_nu"]
        score, cost = student(error / jnp.sqrt(variance), p["error_nu"])
        return score, cost + log(variance) / 2, counts


class Euler(Transition):
    """x + f·Δt, with covariance g·gᵀ·Δt.

    That covariance is singular where no noise drives a variable, such as a position, and no data would be
    possible. Such a variable gets the model's observation noise, or else a fitted error of its own.
    """

    integrates_by_row = False

    def _noisy(self, model: BoundModel) -> Sequence[str]:
        return model.dependence.undriven(model.setting.observed)

    def _own(self, model: BoundModel) -> dict[str, Parameter]:
        return {
            f"error_scale_{name}": Parameter(name, minimum=0, role="background")
            for name in self._noisy(model)
            if model.dependence.noise(name) is None
        }

    def noise(self, p: Values) -> Array:
        errors = [jnp.square(p.get(f"error_scale_{name}", 0.0)) for name in self.observed]
        return super().noise(p) + jnp.stack(errors)

    def advance(self, p: Values, t: Array, state: State, gap: Array) -> State:
        x = state[0]
        return x + gap * self.model.drift(t, x, p), gap * self.model.noise_covariance(t, x, p)


def _conditioned_in_turn(error: Array, covariance: Array) -> tuple[Array, Array]:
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
