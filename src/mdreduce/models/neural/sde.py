"""An SDE whose drift and diffusion are learned freely."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.models.neural.base import Architecture, NeuralModel, strictly_lower
from mdreduce.models.neural.networks import Network, Steep
from mdreduce.models.parameters import Values


class NeuralSDE(NeuralModel):
    """The drift and the diffusion are networks over the observed variables."""

    def architectures(self) -> dict[str, Architecture]:
        size = len(self.variables)
        diffusion = {"diffusion_network": Architecture(Network, size * (size + 1) // 2)}
        return {"drift_network": Architecture(Steep, size), **(diffusion if self.noisy else {})}

    def warm_start(self, weights: Values, states: np.ndarray, velocities: np.ndarray) -> Values:
        targets = velocities / (self.scales.spread * self.scales.rate)
        return {
            **weights,
            "drift_network": weights["drift_network"].fitted_to(self.scaled(states, np), targets),
        }

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        return self.scales.spread * self.scales.rate * p["drift_network"](self.scaled(x))

    def diffusion(self, t: Array, x: Array, p: Values) -> Array | None:
        if not self.noisy:
            return None
        diagonal, below = jnp.split(p["diffusion_network"](self.scaled(x)), [len(x)])
        factor = jnp.diag(jax.nn.softplus(diagonal) / np.log(2)) + strictly_lower(below, len(x))
        return (self.scales.spread * self.scales.noise)[:, None] * factor
