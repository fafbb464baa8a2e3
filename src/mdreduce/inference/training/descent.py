"""Steps down a gradient, for all the networks' weights as one vector."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from mdreduce.inference.training.soap import scale_by_soap
from mdreduce.numerics.compilation import compiled

WARM_UP, LARGEST_GRADIENT = 0.02, 1e3


class Point(NamedTuple):
    weights: Any
    mean: Any
    """The running mean of the weights."""
    optimiser_state: Any


class Descent:
    """Compiled apart from any gradient, so that it serves several, and so that both compile at once."""

    def __init__(self, networks: Any, weight_decay: float) -> None:
        self._soap = scale_by_soap([leaf.shape for leaf in jax.tree.leaves(networks)])
        self._weight_decay = weight_decay
        self.step = compiled(self._step, quick=True, networks=True)

    def start(self, weights: np.ndarray) -> Point:
        return Point(weights, weights, self._soap.init(weights))

    def _step(self, point: Point, gradient: Array, rate: float, share: float) -> Point:
        """`share` is that of the new weights in the mean."""
        gradient = jnp.nan_to_num(gradient).clip(-LARGEST_GRADIENT, LARGEST_GRADIENT)
        direction, state = self._soap.update(gradient, point.optimiser_state)
        weights = point.weights - rate * (direction + self._weight_decay * point.weights)
        return Point(weights, optax.incremental_update(weights, point.mean, share), state)


def learning_rates(peak: float, steps: int) -> list[float]:
    """A short rise from zero, and a long fall back to it."""
    return np.interp(np.arange(steps), [0, int(WARM_UP * steps) + 1, steps + 1], [0, peak, 0]).tolist()
