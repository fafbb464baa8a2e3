"""Carry the mean (n,) and covariance (n, n) of a model's state across a gap in time.

They follow dm/dt = E[f] and dP/dt = E[f·δᵀ + δ·fᵀ] + E[g·gᵀ], with δ = x − m. A closure gives those means.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Values
from mdreduce.numerics import statespace
from mdreduce.numerics.linear import LinearStep, affine_step, matmul
from mdreduce.numerics.schemes import fixed_steps

State = tuple[Array, Array]
Closure = Callable[[BoundModel, Values, Array, State], State]


def linear_step(model: BoundModel, p: Values, t: Array, x: Array, gap: Array | float) -> LinearStep:
    """The exact step of the model linearised about x."""
    return affine_step(lambda x: model.drift(t, x, p), x, model.noise_covariance(t, x, p), gap)


def after(step: LinearStep, state: State) -> State:
    mean, covariance = statespace.predict(*state, step.transition, step.process)
    return mean + step.shift, covariance


def first_order(model: BoundModel, p: Values, t: Array, state: State) -> State:
    """At the mean, as in the extended Kalman filter."""
    drift, diffusion, jacobian = model.local_terms(t, state[0], p)
    carried = matmul(jacobian, state[1])
    return drift, carried + carried.T + matmul(diffusion, diffusion.T)


def second_order(model: BoundModel, p: Values, t: Array, state: State) -> State:
    """With the Hessians of the drift and of g·gᵀ, which removes a bias of the order of the gap."""
    hessians = jax.jacfwd(jax.jacfwd(lambda x: (model.drift(t, x, p), model.noise_covariance(t, x, p))))(
        state[0]
    )
    by_mean, by_covariance = (jnp.sum(hessian * state[1], axis=(-2, -1)) / 2 for hessian in hessians)
    mean, covariance = first_order(model, p, t, state)
    return mean + by_mean, covariance + by_covariance


def sigma_points(model: BoundModel, p: Values, t: Array, state: State) -> State:
    """For one variable: means over two states a standard deviation away. They are exact up to a cubic, and
    need no derivatives, which are slow for networks."""
    least = (1e-7 * model.setting.sizes[model.setting.observed[0]]) ** 2
    offsets = np.array([[-1.0], [1.0]]) * jnp.sqrt(jnp.maximum(state[1], least))
    drifts, gains = jax.vmap(lambda x: (model.drift(t, x, p), model.noise_covariance(t, x, p)))(
        state[0] + offsets
    )
    return drifts.mean(axis=0), 2 * jnp.mean(drifts * offsets) + gains.mean(axis=0)


def propagate(
    model: BoundModel,
    p: Values,
    t: Array,
    state: State,
    gap: Array,
    substeps: int,
    closure: Closure = first_order,
) -> State:
    return fixed_steps(lambda t, state: closure(model, p, t, state), t, state, gap, substeps)
