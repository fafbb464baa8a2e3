"""The transitions of a linear model in discrete time, whose state is one variable's last n values."""

from typing import cast

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.fft import next_fast_len

from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.transition import Transition
from mdreduce.models.autoregressive import Autoregressive
from mdreduce.models.parameters import Values

# Past this order, a convolution and its gradient are quicker by Fourier transforms.
LONGEST_DIRECT_SUM = 8


class Autoregression(Transition):
    """The fitted rows are the model's time step apart. A value counts if the n before it are known."""

    @property
    def _equations(self) -> Autoregressive:
        return cast(Autoregressive, self.model.equations)

    @property
    def time_step(self) -> float:
        return self._equations.time_step

    @property
    def history(self) -> float:
        return self.model.dependence.size * self.time_step

    def recursion(self, p: Values) -> tuple[Array, Array, Array]:
        """The mean, the weights (n,) of the earlier values' deviations, and the variance of the next."""
        weights, sd = self._equations.recursion(self.model.arguments(p))
        return self.model.measure(jnp.zeros(()), jnp.zeros_like(weights), p, self.observed)[0], weights, sd**2

    def _innovations(self, p: Values, rows: Rows) -> tuple[Array, Array, Array]:
        mean, weights, variance = self.recursion(p)
        order, values = len(weights), rows.values[:, 0] - mean
        if order <= LONGEST_DIRECT_SUM:
            expected = sum(weights[k] * values[order - 1 - k : -1 - k] for k in range(order))
        else:
            length = next_fast_len(len(values), real=True)
            product = jnp.fft.rfft(values, length) * jnp.fft.rfft(weights, length)
            expected = jnp.fft.irfft(product, length)[order - 1 : len(values) - 1]
        error = values[order:] - expected
        missing = jnp.cumsum(jnp.r_[False, ~rows.present[:, 0]], dtype=np.int32)
        counts = missing[order + 1 :] == missing[: -order - 1]
        return error[:, None], variance + self.noise(p), counts[:, None]
