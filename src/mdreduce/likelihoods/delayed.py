"""The transitions of a linear model in discrete time, whose state is one variable's last n values."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.likelihoods.moments import spread
from mdreduce.likelihoods.protocol import Prediction, Rows
from mdreduce.likelihoods.transition import Transition
from mdreduce.models.protocol import Values


class Delayed(Transition):
    """The fitted rows are `Model.delay` apart. A value counts if the n before it are known."""

    def _recursion(self, p: Values) -> tuple[Array, Array, Array]:
        """The mean, the weights (n,) of the earlier values' deviations, and the variance of the next."""
        model, t = self.model, jnp.zeros(())
        origin = jnp.zeros_like(model.state(p))
        weights = jax.grad(lambda x: x[0] + model.delay * model.rate(t, x, p)[0])(origin)
        return (
            model.measure(t, origin, p, self.observed)[0],
            weights,
            model.delay * spread(model, p, t, origin)[0, 0],
        )

    def _innovations(self, p: Values, rows: Rows) -> tuple[Array, Array, Array]:
        mean, weights, variance = self._recursion(p)
        order, values = len(weights), rows.values[:, 0] - mean
        error = values[order:] - sum(weights[k] * values[order - 1 - k : -1 - k] for k in range(order))
        missing = jnp.cumsum(jnp.r_[False, ~rows.present[:, 0]], dtype=np.int32)
        counts = missing[order + 1 :] == missing[: -order - 1]
        return error[:, None], variance + self.noise(p), counts[:, None]

    @property
    def history(self) -> float:
        return self.influence.size * self.model.delay

    def predict(self, p: Values, rows: Rows, variables: Sequence[str], key: Array) -> Prediction:
        """On the model's own steps from the end of the first window, and by straight lines between them."""
        mean, weights, variance = self._recursion(p)
        setting, delay = self.model.setting, self.model.delay
        last = min(self.window, len(rows.time) - 1)
        known = jnp.where(rows.present[: last + 1, 0], rows.values[: last + 1, 0] - mean, 0)
        earlier = rows.time[last] - delay * np.arange(len(weights))
        start = jnp.interp(earlier, rows.time[: last + 1], known, left=0.0)
        longest = max(np.ptp(run.time) / len(run.time) for run in setting.runs)
        steps = int(len(rows.time) * longest / delay) + 2

        def step(states: Array, kicks: Array) -> tuple[Array, Array]:
            new = jnp.sum(weights * states, axis=1) + kicks
            return jnp.c_[new, states[:, :-1]], new

        # The mean, the response to one kick, and a sample.
        kicks = jnp.c_[jnp.zeros(steps), jnp.arange(steps) == 0, jax.random.normal(key, (steps,))]
        path, response, sample = jax.lax.scan(
            step, jnp.stack([start, 0 * start, start]), jnp.sqrt(variance) * kicks
        )[1].T
        grid = jnp.r_[rows.time[: last + 1], rows.time[last] + delay * np.arange(1, steps + 1)]
        columns = (
            jnp.r_[known, path] + mean,
            jnp.r_[0 * known, jnp.cumsum(response**2)],
            jnp.r_[known, sample] + mean,
        )
        return Prediction(*(jnp.interp(rows.time, grid, column)[:, None] for column in columns))
