"""Carry the mean (n,) and covariance (n, n) of a model's state across a gap in time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.likelihoods import statespace
from mdreduce.models.linear import discretise, times
from mdreduce.models.protocol import Model, Values

# Where each stage of the classical Runge–Kutta step looks, and its weight.
_STAGES = np.array([[0, 1 / 6], [1 / 2, 1 / 3], [1 / 2, 1 / 3], [1, 1 / 6]])


class Step(NamedTuple):
    """x becomes transition·x + shift + N(0, process)."""

    transition: Array
    shift: Array
    process: Array

    def __call__(self, mean: Array, covariance: Array) -> tuple[Array, Array]:
        mean, covariance = statespace.predict(mean, covariance, self.transition, self.process)
        return mean + self.shift, covariance


def spread(model: Model, p: Values, t: Array, x: Array) -> Array:
    """g·gᵀ, the covariance that the noise adds in unit time."""
    factor = jnp.asarray(model.diffusion(t, x, p), float)
    return times(factor, factor.T)


def linear_step(model: Model, p: Values, t: Array, x: Array, gap: Array | float) -> Step:
    """The exact step of the model made linear about x."""
    slope = jax.jacfwd(model.rate, 1)(t, x, p)
    # One more component, which stays at 1, carries the constant part of the drift.
    rates = jnp.pad(jnp.c_[slope, model.rate(t, x, p) - jnp.sum(slope * x, axis=1)], ((0, 1), (0, 0)))
    transition, process = discretise(rates, jnp.pad(spread(model, p, t, x), (0, 1)), gap)
    return Step(transition[:-1, :-1], transition[:-1, -1], process[:-1, :-1])


def propagate(
    model: Model, p: Values, t: Array, state: tuple[Array, Array], gap: Array, substeps: int, curved: bool
) -> tuple[Array, Array]:
    """Integrate dm/dt = E[f] and dP/dt = A·P + P·Aᵀ + E[g·gᵀ] from time t, with A the drift's slope at m.

    The means E are taken at m or, if `curved`, to first order in P, which removes a bias of order gap.
    """
    step = gap / substeps

    def rates(t: Array, mean: Array, covariance: Array) -> tuple[Array, Array]:
        def terms(x: Array) -> tuple[Array, Array]:
            return model.rate(t, x, p), spread(model, p, t, x)

        drift, gain = terms(mean)
        if curved:
            by_drift, by_gain = jax.jacfwd(jax.jacfwd(terms))(mean)
            drift += jnp.sum(by_drift * covariance, axis=(-2, -1)) / 2
            gain += jnp.sum(by_gain * covariance, axis=(-2, -1)) / 2
        carried = times(jax.jacfwd(model.rate, 1)(t, mean, p), covariance)
        return drift, carried + carried.T + gain

    def moved(state: tuple, rate: tuple, length: Array) -> tuple:
        return jax.tree.map(lambda x, slope: x + length * slope, state, rate)

    # All stages of all steps are one loop, so that the model is compiled once.
    def stage(carry: tuple, row: tuple) -> tuple[tuple, None]:
        (start, total, rate), (done, (ahead, weight)) = carry, row
        start = jax.tree.map(lambda old, new: jnp.where(ahead == 0, new, old), start, total)
        rate = rates(t + (done + ahead) * step, *moved(start, rate, ahead * step))
        return (start, moved(total, rate, weight * step), rate), None

    schedule = np.repeat(np.arange(substeps, dtype=float), len(_STAGES)), np.tile(_STAGES, (substeps, 1))
    return jax.lax.scan(stage, (state, state, jax.tree.map(jnp.zeros_like, state)), schedule)[0][1]
