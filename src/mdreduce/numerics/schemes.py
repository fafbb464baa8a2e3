"""One step of an Itô SDE dx = f(t, x)·dt + g(t, x)·dW, with x (n,) and g (n, k), or of an ODE."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.numerics.linear import matmul, matvec

# The Lévy areas' error is under 0.006·√k of the step with this many terms.
AREA_TERMS = 16
# The classical Runge–Kutta tableau: each stage's time into the step, and its weight.
STAGES = [[0, 1 / 6], [1 / 2, 1 / 3], [1 / 2, 1 / 3], [1, 1 / 6]]


class Equation(NamedTuple):
    drift: Callable[[Array, Array], Array]
    diffusion: Callable[[Array, Array], Array]


def euler(sde: Equation, t: Array, x: Array, step: Array, key: Array) -> Array:
    """Euler–Maruyama, of strong order ½."""
    g = sde.diffusion(t, x)
    return x + step * sde.drift(t, x) + jnp.sqrt(step) * matvec(g, jax.random.normal(key, g.shape[1:]))


def milstein(sde: Equation, t: Array, x: Array, step: Array, key: Array) -> Array:
    """Adds Σ (gᵢ·∇)gⱼ ∬dWᵢdWⱼ to Euler's step, for strong order 1 whether or not the noises commute."""
    g, along = jax.linearize(lambda x: sde.diffusion(t, x), x)
    normal = jax.random.normal(key, g.shape[1:])
    double = (normal[:, None] * normal - jnp.eye(len(normal))) / 2
    double += _levy_areas(normal, jax.random.fold_in(key, 1))
    return euler(sde, t, x, step, key) + step * matvec(jax.vmap(along)(g.T), double[:, None]).sum(axis=0)


def _levy_areas(normal: Array, key: Array) -> Array:
    """(k, k) over a unit step with increments `normal`: a Fourier series, and a Gaussian for its tail."""
    size = len(normal)
    draws = jax.random.normal(key, (2 * AREA_TERMS + 1 + size, size))
    cosines, sines, rest, pairs = jnp.split(draws, np.cumsum([AREA_TERMS, AREA_TERMS, 1]))
    orders = np.arange(1, AREA_TERMS + 1)
    tail = np.sqrt(2 * (np.pi**2 / 6 - np.sum(1.0 / orders**2)))
    half = matmul(cosines.T / orders, sines + np.sqrt(2) * normal) + tail * (
        rest.T * normal + jnp.tril(pairs)
    )
    return (half - half.T) / (2 * np.pi)


def strang(sde: Equation, t: Array, x: Array, step: Array, key: Array) -> Array:
    """Half the noise, a Runge–Kutta step of the drift, then the other half. An oscillator gains no energy."""
    g = sde.diffusion(t, x)
    # Single precision is ample for noise, and takes half the random bits.
    before, after = jnp.sqrt(step / 2) * jax.random.normal(key, (2, g.shape[1]), "f4").astype(float)
    x = runge_kutta(lambda s, x: sde.drift(t + s, x), x + matvec(g, before), step)
    return x + matvec(sde.diffusion(t + step, x), after)


def runge_kutta(derivative: Callable[[Array, Any], Any], x: Any, step: Array) -> Any:
    """The classical fourth-order step, as a loop so that `derivative(time into the step, x)` compiles once.

    x is an array or a tuple of them.
    """

    def moved(x: Any, velocity: Any, length: Array) -> Any:
        return jax.tree.map(lambda x, velocity: x + length * velocity, x, velocity)

    def stage(carry: tuple, weights: Array) -> tuple[tuple, None]:
        (velocity, total), (ahead, weight) = carry, weights * step
        velocity = derivative(ahead, moved(x, velocity, ahead))
        return (velocity, moved(total, velocity, weight)), None

    tableau = jnp.array(STAGES, jax.tree.leaves(x)[0].dtype)
    return jax.lax.scan(stage, (jax.tree.map(jnp.zeros_like, x), x), tableau)[0][1]


def fixed_steps(derivative: Callable[[Array, Any], Any], t: Array, x: Any, gap: Array, count: int) -> Any:
    """x after `gap`, in `count` equal Runge–Kutta steps from time t."""
    step = gap / count

    def advance(x: Any, done: Array) -> tuple[Any, None]:
        return runge_kutta(lambda ahead, x: derivative(t + done * step + ahead, x), x, step), None

    return jax.lax.scan(advance, x, jnp.arange(count, dtype=float))[0]
