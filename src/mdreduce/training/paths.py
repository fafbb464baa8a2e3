"""Many paths of a noisy neural model, for a prediction's mean and band.

`simulate_path` chooses each step from the Jacobians, which for networks cost more than the step. Here the
Runge–Kutta stages show how fast the drift and the diffusion change, and all the paths share one step.
"""

import jax
import jax.numpy as jnp
from jax import Array

from mdreduce.models.networks import NeuralModel
from mdreduce.models.neural import NeuralMetriplectic
from mdreduce.models.protocol import Values
from mdreduce.simulation.schemes import STAGES, apply

# A step is at most this share of the drift's time scale, and of the noise's. A variance is then good to 1%.
DRIFT_SHARE, NOISE_SHARE = 0.3, 0.02
FIRST_SHARE, GROWTH, MOST_STEPS_IN_A_ROW = 1 / 16, 2.0, 1000


def many_paths(model: NeuralModel, p: Values, time: Array, starts: Array, key: Array) -> Array:
    """The states (N, paths, n) at times (N,) that never fall, from `starts` (paths, n) at time[0]."""
    energies = jax.vmap(model.energy, (0, None))(starts, p) if isinstance(model, NeuralMetriplectic) else None

    def row(carry: tuple, gap: Array) -> tuple[tuple, Array]:
        def advance(now: tuple) -> tuple:
            left, x, allowed, key = now
            allowed = jnp.where(allowed > 0, allowed, FIRST_SHARE * gap).clip(gap / MOST_STEPS_IN_A_ROW, gap)
            count = jnp.maximum(jnp.ceil(left / allowed - 1e-6), 1)
            step, (key, own) = left / count, jax.random.split(key)
            x, safe = _step(model, p, x, step, own)
            if isinstance(model, NeuralMetriplectic):
                x = jax.vmap(lambda x, energy: _projected(model, p, x, energy))(x, energies)
            return jnp.where(count > 1, left - step, 0), x, jnp.fmin(GROWTH * allowed, jnp.nanmin(safe)), key

        carry = jax.lax.while_loop(lambda now: now[0] > 0, advance, (gap, *carry))[1:]
        return carry, carry[0]

    later = jax.lax.scan(row, (starts, jnp.zeros(()), key), jnp.diff(time))[1]
    return jnp.concatenate([starts[None], later])


def _step(model: NeuralModel, p: Values, x: Array, step: Array, key: Array) -> tuple[Array, Array]:
    """The states (paths, n) after it, and the longest step that is safe for each.

    The noise is a steady push through the step, whose size is set at the start, as Itô's rule asks.
    """
    spread = model.learned.scales.spread
    terms = jax.vmap(lambda x: model.motion(x, p)[:2])
    blank = jax.eval_shape(terms, x)[1]
    normal = jax.random.normal(key, (len(x), 1, blank.shape[-1]), "f4") / jnp.sqrt(step)

    def stage(carry: tuple, weights: Array) -> tuple[tuple, tuple]:
        (rate, push, total), (ahead, weight) = carry, weights * step
        drift, factor = terms(x + ahead * rate)
        push = jnp.where(ahead > 0, push, apply(factor, normal))
        seen = ahead * rate / spread, drift / spread, factor / spread[:, None]
        return (drift + push, push, total + weight * (drift + push)), seen

    (*_, moved), (moves, drifts, factors) = jax.lax.scan(stage, (0 * x, 0 * x, x), jnp.array(STAGES))

    def square(array: Array) -> Array:
        return jnp.sum(array.reshape(len(x), -1) ** 2, axis=1)

    pace = jnp.sqrt(square(drifts[3] - drifts[0]) / square(moves[3]))
    bend = square(factors[3] - factors[0]) / square(moves[3])
    return moved, jnp.fmin(DRIFT_SHARE / pace, NOISE_SHARE / bend)


def _projected(model: NeuralMetriplectic, p: Values, x: Array, target: Array) -> Array:
    """One Newton step to the starting energy. What it leaves is taken up by the next."""
    spread = model.learned.scales.spread
    energy, slope = jax.value_and_grad(model.energy)(x, p)
    slope *= spread
    # Damped where the slope is slight beside the excess, so that no state is thrown far.
    excess = energy - target
    return x - spread * slope * excess / (jnp.sum(slope**2) + excess**2 + 1e-12)
