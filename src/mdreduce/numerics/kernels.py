"""Stationary kernels of unit variance, as state-space systems.

Each takes `gaps` (N,), the time from the row before (gaps[0] is ignored), and a `length` in the same unit.
The two gaps [0, Δt] describe an even grid of any length.
"""

from collections.abc import Callable
from functools import partial
from math import comb, factorial, sqrt

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mdreduce.numerics.elementary import cos_sin, cosh_sinhc, polynomial
from mdreduce.numerics.statespace import StateSpace

# After this many decay times nothing is left, and no power of it overflows.
_FORGOTTEN = 1e3


def scaled(system: StateSpace, variance: ArrayLike) -> StateSpace:
    """The same process with its covariance multiplied by `variance`."""
    process, noise = jax.tree.map(lambda array: array * variance, (system.process, system.noise))
    return system._replace(process=process, noise=noise)


def matern(gaps: Array, length: ArrayLike, order: int) -> StateSpace:
    """The Matérn kernel of smoothness order + ½, which for order 0 is exp(−|t|/length).

    It is white noise through order + 1 equal low-pass filters, whose outputs are the state. In that basis
    the process covariance is a sum of positive terms, and keeps its digits however short the gap.
    """
    steps = jnp.minimum(_without_first(gaps) * (sqrt(2 * order + 1) / length), _FORGOTTEN)
    stages = range(order + 1)
    decay = jnp.exp(-steps)
    response = [decay * steps**k / factorial(k) for k in stages]
    transition = [[response[i - j] if i >= j else jnp.zeros_like(steps) for j in stages] for i in stages]

    stationary = np.array([[comb(i + j, i) / 2 ** (i + j) for j in stages] for i in stages])
    stationary /= stationary[-1, -1]
    reached = _poisson_tails(2 * steps, decay**2, 2 * order + 1)
    process = [[stationary[i, j] * reached[i + j] for j in stages] for i in stages]
    return _stationary(transition, process, stationary, seen=order)


def sho(gaps: Array, length: ArrayLike, omega: ArrayLike) -> StateSpace:
    """The position of x″ + 2x′/length + omega²x = white noise, at any damping. The state is (x, x′/omega)."""
    gaps, rate = _without_first(gaps), 1 / jnp.asarray(length)
    cosine, sine = damped_oscillation(gaps, rate, omega)
    damping, turn = sine * rate, sine * omega
    transition = [[cosine + damping, turn], [-turn, cosine - damping]]

    # 1 − A·Aᵀ. The position's share is of third order in the gap, so short gaps take its series.
    common = -jnp.expm1(-2 * rate * gaps) - 2 * damping**2
    short = (rate + omega) * gaps < 1e-3
    decay, phase = rate * jnp.where(short, gaps, 0), omega * jnp.where(short, gaps, 0)
    series = 4 * decay * phase**2 * (1 / 3 - decay / 2 + (7 * decay**2 - phase**2) / 15)
    position = jnp.where(short, series, common - 2 * damping * cosine)
    process = [[position, 2 * damping * turn], [2 * damping * turn, common + 2 * damping * cosine]]
    return _stationary(transition, process, np.eye(2), seen=0)


KERNELS: dict[str, Callable[..., StateSpace]] = {
    "exponential": partial(matern, order=0),
    "matern32": partial(matern, order=1),
    "matern52": partial(matern, order=2),
    "sho": sho,
}


def damped_oscillation(time: ArrayLike, decay_rate: ArrayLike, omega: ArrayLike) -> tuple[Array, Array]:
    """e^(−γt)·cos Ωt and e^(−γt)·sin(Ωt)/Ω with Ω² = ω² − γ², smooth through critical damping."""
    time, decay_rate = jnp.asarray(time, float), jnp.asarray(decay_rate, float)
    squared = (omega - decay_rate) * (omega + decay_rate)
    frequency = jnp.sqrt(jnp.where(squared == 0, 1, jnp.abs(squared)))
    overdamped, envelope = squared < 0, jnp.exp(-decay_rate * time)

    # Overdamped motion is two real exponentials, whose slow rate γ − |Ω| is written so as not to cancel.
    fast_rate, elapsed = jnp.where(overdamped, decay_rate + frequency, 1), jnp.where(overdamped, time, 0)
    slow, fast = jnp.exp(-jnp.square(omega) / fast_rate * elapsed), jnp.exp(-fast_rate * elapsed)
    cosine, sine = cos_sin(frequency * time)
    cosine = jnp.where(overdamped, (slow + fast) / 2, envelope * cosine)
    sine = jnp.where(overdamped, (slow - fast) / 2, envelope * sine) / frequency

    near = jnp.abs(squared) * time**2 < 0.01
    even, odd = cosh_sinhc(-squared * jnp.where(near, time, 0) ** 2, terms=5)
    return jnp.where(near, envelope * even, cosine), jnp.where(near, envelope * time * odd, sine)


def _poisson_tails(mean: Array, none: Array, count: int) -> list[Array]:
    """P(n > k) for each k < count, where n is Poisson with this mean and `none` is P(n = 0)."""
    if count == 1:
        return [-jnp.expm1(-mean)]
    terms = [none * mean**k / factorial(k) for k in range(count)]
    series = none * mean**count * polynomial(mean, [1 / factorial(count + k) for k in range(12)])
    tails = [jnp.where(mean < 0.5, series, 1 - sum(terms))]
    for term in terms[:0:-1]:
        tails.insert(0, tails[0] + term)
    return tails


def _without_first(gaps: Array) -> Array:
    return jnp.where(jnp.arange(len(gaps)) == 0, 0.0, gaps)


def _matrices(entries: list[list[Array]]) -> Array:
    return jnp.stack([jnp.stack(row, axis=-1) for row in entries], axis=-2)


def _stationary(
    transition: list[list[Array]], process: list[list[Array]], covariance: np.ndarray, seen: int
) -> StateSpace:
    """A system that starts in its stationary `covariance` and shows the state's entry `seen`."""
    rows, size = len(transition[0][0]), len(covariance)
    return StateSpace(
        _matrices(transition),
        jnp.where((jnp.arange(rows) == 0)[:, None, None], covariance, _matrices(process)),
        jnp.broadcast_to(np.eye(size)[seen], (rows, 1, size)),
        jnp.zeros((rows, 1)),
    )
