"""An autoregression, which has values only at its own steps."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.likelihoods.autoregression import Autoregression
from mdreduce.likelihoods.protocol import Rows
from mdreduce.models.parameters import Table, Values
from mdreduce.numerics.linear import matvec
from mdreduce.prediction.process import Draw, Prediction, Process
from mdreduce.prediction.sde import SdeProcess


class DiscreteProcess(SdeProcess):
    likelihood: Autoregression

    def __init__(self, likelihood: Autoregression) -> None:
        super().__init__(likelihood)
        self.time_step = likelihood.time_step

    def forecast(self, p: Values, rows: Rows, key: Array) -> tuple[Array, Array]:
        return Process.forecast(self, p, rows, key)

    def _advance(self, p: Values, states: Array, normal: Array) -> tuple[Array, Array]:
        """States (·, n) after one step, and their newest values."""
        _, weights, variance = self.likelihood.recursion(p)
        new = matvec(states, weights) + jnp.sqrt(variance) * normal
        return jnp.c_[new, states[:, :-1]], new

    def predict(self, p: Values, rows: Rows, variables: Sequence[str], key: Array) -> Prediction:
        """On the model's own steps from the end of the first window, and by straight lines between them."""
        mean, weights, _ = self.likelihood.recursion(p)
        last = min(self.window, len(rows.time) - 1)
        known = jnp.where(rows.present[: last + 1, 0], rows.values[: last + 1, 0] - mean, 0)
        earlier = rows.time[last] - self.time_step * np.arange(len(weights))
        start = jnp.interp(earlier, rows.time[: last + 1], known, left=0.0)
        longest = max(np.ptp(run.time) / len(run.time) for run in self.model.setting.runs)
        steps = int(len(rows.time) * longest / self.time_step) + 2
        # Three paths at once: the mean, the response to one kick, and a sample.
        kicks = jnp.c_[jnp.zeros(steps), jnp.arange(steps) == 0, jax.random.normal(key, (steps,))]
        starts = jnp.stack([start, 0 * start, start])
        path, response, sample = jax.lax.scan(lambda *row: self._advance(p, *row), starts, kicks)[1].T
        grid = jnp.r_[rows.time[: last + 1], rows.time[last] + self.time_step * np.arange(1, steps + 1)]
        columns = (
            jnp.r_[known, path] + mean,
            jnp.r_[0 * known, jnp.cumsum(response**2)],
            jnp.r_[known, sample] + mean,
        )
        return Prediction(*(jnp.interp(rows.time, grid, column)[:, None] for column in columns))

    def beginnings(
        self, values: Table, like: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        means = np.asarray(jax.jit(jax.vmap(self.likelihood.recursion))(dict(values))[0])
        series = [run.series(self.variables[0]) for run in self.model.setting.runs]
        order, stride = self.model.dependence.size, self.likelihood.stride
        states = np.array([np.resize(seen[::stride], order)[::-1] for _, seen in series]) - means[:, None]
        return np.array([time[0] for time, _ in series])[like], states[like]

    def states(self, p: Values, time: Array, origin: Array, start: Array, key: Array, how: Draw) -> Array:
        """At the step nearest to each time."""

        def step(n: Array, x: Array) -> Array:
            return self._advance(p, x[None], jax.random.normal(jax.random.fold_in(key, n)))[0][0]

        def advance(x: Array, span: Array) -> tuple[Array, Array]:
            x = jax.lax.fori_loop(span[0], span[1], step, x)
            return x, x

        steps = jnp.rint((time - jnp.minimum(origin, time[0])) / self.time_step).astype(int)
        return jax.lax.scan(advance, start, jnp.c_[jnp.r_[0, steps[:-1]], steps])[1]
