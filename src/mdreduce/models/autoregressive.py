"""A linear model in discrete time."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.models.adaptive import BuiltIn
from mdreduce.models.parameters import Values


@dataclass(frozen=True, kw_only=True, eq=False)
class Autoregressive(BuiltIn):
    """The state is one variable's last n deviations from its mean, the newest first.

    The drift and the diffusion are those for which one Euler step of `time_step` is exact.
    """

    time_step: float

    def recursion(self, p: Values) -> tuple[Array, Array]:
        """The weights (n,) of the earlier deviations in the next, and the standard deviation of the rest."""
        raise TypeError("it has no method recursion(self, p)")

    def initial(self, p: Values) -> Array:
        return jnp.zeros_like(self.recursion(p)[0])

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        return (jnp.r_[jnp.sum(self.recursion(p)[0] * x), x[:-1]] - x) / self.time_step

    def diffusion(self, t: Array, x: Array, p: Values) -> Array:
        return self.recursion(p)[1] / np.sqrt(self.time_step) * np.eye(len(x), 1)
