"""Carry the mean (n,) and covariance (n, n) of a model's state across a gap in time."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from mdreduce.likelihoods import statespace
from mdreduce.models.linear import affine_step, times
from mdreduce.models.protocol import Model, Values
from mdreduce.simulation.schemes import runge_kutta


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
    return Step(*affine_step(lambda x: model.rate(t, x, p), x, spread(model, p, t, x), gap))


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

    def substep(state: tuple[Array, Array], done: Array) -> tuple[tuple[Array, Array], None]:
        return runge_kutta(lambda ahead, state: rates(t + done * step + ahead, *state), state, step), None

    return jax.lax.scan(substep, state, jnp.arange(substeps, dtype=float))[0]
