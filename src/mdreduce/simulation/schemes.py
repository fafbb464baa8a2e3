"""One step of an Itô SDE dx = f(t, x)·dt + g(t, x)·dW, with x (n,) and g (n, k)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.models.linear import times
from mdreduce.numerics.elementary import cos_sin, log

# The Lévy areas' error is under 0.006·√k of the step with this many terms.
AREA_TERMS = 16
# Of the classical Runge–Kutta step: each stage's time into the step, and its weight.
STAGES = [[0, 1 / 6], [1 / 2, 1 / 3], [1 / 2, 1 / 3], [1, 1 / 6]]


class Equation(NamedTuple):
    drift: Callable[[Array, Array], Array]
    diffusion: Callable[[Array, Array], Array]


def apply(matrix: Array, vector: Array) -> Array:
    return jnp.sum(matrix * vector, axis=-1)


def euler(sde: Equation, t: Array, x: Array, step: Array, key: Array) -> Array:
    """Euler–Maruyama, of strong order ½."""
    g = sde.diffusion(t, x)
    return x + step * sde.drift(t, x) + jnp.sqrt(step) * apply(g, jax.random.normal(key, g.shape[1:]))


def milstein(sde: Equation, t: Array, x: Array, step: Array, key: Array) -> Array:
    """Adds Σ (gᵢ·∇)gⱼ ∬dWᵢdWⱼ to Euler's step, for strong order 1 whether or not the noises commute."""
    g, along = jax.linearize(lambda x: sde.diffusion(t, x), x)
    normal = jax.random.normal(key, g.shape[1:])
    double = (normal[:, None] * normal - jnp.eye(len(normal))) / 2
    double += _levy_areas(normal, jax.random.fold_in(key, 1))
    return euler(sde, t, x, step, key) + step * apply(jax.vmap(along)(g.T), double[:, None]).sum(axis=0)


def _levy_areas(normal: Array, key: Array) -> Array:
    """(k, k) over a unit step with increments `normal`: a Fourier series, and a Gaussian for its tail."""
    size = len(normal)
    draws = jax.random.normal(key, (2 * AREA_TERMS + 1 + size, size))
    cosines, sines, rest, pairs = jnp.split(draws, np.cumsum([AREA_TERMS, AREA_TERMS, 1]))
    orders = np.arange(1, AREA_TERMS + 1)
    tail = np.sqrt(2 * (np.pi**2 / 6 - np.sum(1.0 / orders**2)))
    half = times(cosines.T / orders, sines + np.sqrt(2) * normal) + tail * (rest.T * normal + jnp.tril(pairs))
    return (half - half.T) / (2 * np.pi)


def split(sde: Equation, t: Array, x: Array, step: Array, key: Array) -> Array:
    """Half the noise, a Runge–Kutta step of the drift, then the other half. An oscillator gains no energy."""
    g = sde.diffusion(t, x)
    before, after = jnp.sqrt(step / 2) * normal_pairs(key, g.shape[1])
    x = runge_kutta(lambda s, x: sde.drift(t + s, x), x + apply(g, before), step)
    return x + apply(sde.diffusion(t + step, x), after)


def normal_pairs(key: Array, count: int) -> Array:
    """(2, count) standard normals, by Box and Muller. `jax.random.normal` would be most of a step's cost.

    A key is 64 random bits itself, which is enough for the first pair.
    """
    further = jax.random.key_data(jax.random.split(key, max(count - 1, 0)))
    size, turn = (jnp.r_[jax.random.key_data(key)[None], further][:count].T + 0.5) / 2.0**32
    return jnp.sqrt(-2 * log(size)) * jnp.stack(cos_sin(2 * np.pi * turn))


def runge_kutta(rate: Callable[[Array, Any], Any], x: Any, step: Array) -> Any:
    """The classical fourth-order step, as a loop so that `rate(time into the step, x)` is compiled once.

    x is an array or a tuple of them.
    """

    def moved(x: Any, slope: Any, length: Array) -> Any:
        return jax.tree.map(lambda x, slope: x + length * slope, x, slope)

    def stage(carry: tuple, weights: Array) -> tuple[tuple, None]:
        (slope, total), (ahead, weight) = carry, weights * step
        slope = rate(ahead, moved(x, slope, ahead))
        return (slope, moved(total, slope, weight)), None

    tableau = jnp.array(STAGES, jax.tree.leaves(x)[0].dtype)
    return jax.lax.scan(stage, (jax.tree.map(jnp.zeros_like, x), x), tableau)[0][1]


def root(covariance: Array) -> Array:
    """The lower Cholesky factor of a matrix that may be singular, and whose rows may have any units."""
    index = jnp.arange(len(covariance))

    def eliminate(rest: Array, j: Array) -> tuple[Array, Array]:
        column = jnp.where(
            (rest[j, j] > 1e-13 * covariance[j, j]) & (index >= j), rest[j] / jnp.sqrt(rest[j, j]), 0
        )
        return rest - column[:, None] * column, column

    return jax.lax.scan(eliminate, covariance, index)[1].T
