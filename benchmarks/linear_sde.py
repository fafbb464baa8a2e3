"""Likelihood and gradient of a noisy, thermally driven oscillator, beside its peers, on one core.

A point holds the logarithms of the decay time, the frequency, the variance and the noise's variance.
Every peer is timed with and without mdreduce's compiler options, and keeps its better time.
"""

import importlib
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import signal
from timing import best_seconds, print_table, use_one_core

from mdreduce.numerics.compilation import compiled
from mdreduce.numerics.kernels import scaled, sho
from mdreduce.numerics.statespace import gaussian_nll

RUNS, ROWS, GAP = 16, 10_000, 0.1
TIMES = GAP * np.arange(ROWS)
POINT = np.log([20.0, 1.4, 1.0, 0.01])


def by_mdreduce(point: Array, values: Array) -> Array:
    length, omega, variance, noise = jnp.exp(point)
    system = scaled(sho(jnp.array([0, GAP]), length, omega), variance)._replace(noise=noise.reshape(1, 1))
    return gaussian_nll(system, values[:, None], jnp.ones((ROWS, 1), bool))


def by_celerite2(point: Array, values: Array) -> Array:
    from celerite2.jax import GaussianProcess, terms

    length, omega, variance, noise = jnp.exp(point)
    term = terms.UnderdampedSHOTerm(sigma=jnp.sqrt(variance), w0=omega, Q=omega * length / 2)
    process = GaussianProcess(term)
    process.compute(TIMES, diag=jnp.full(ROWS, noise), check_sorted=False)
    # It has no rule for vmap, so it takes all the runs that share this factorisation.
    return -jax.lax.map(process.log_likelihood, jnp.atleast_2d(values)).sum()


def by_tinygp(point: Array, values: Array) -> Array:
    from tinygp import GaussianProcess
    from tinygp.kernels.quasisep import SHO

    length, omega, variance, noise = jnp.exp(point)
    kernel = SHO(omega=omega, quality=omega * length / 2, sigma=jnp.sqrt(variance))
    return -GaussianProcess(kernel, TIMES, diag=noise, assume_sorted=True).log_probability(values)


def by_dynamax(point: Array, values: Array) -> Array:
    from dynamax.linear_gaussian_ssm.inference import lgssm_filter, make_lgssm_params

    length, omega, variance, noise = jnp.exp(point)
    transition = jax.scipy.linalg.expm(GAP * jnp.array([[0, omega], [-omega, -2 / length]]))
    stationary = variance * jnp.eye(2)
    process = stationary - variance * transition @ transition.T
    model = make_lgssm_params(
        jnp.zeros(2), stationary, transition, process, jnp.eye(1, 2), noise * jnp.eye(1)
    )
    return -lgssm_filter(model, values[:, None]).marginal_loglik


def simulate() -> np.ndarray:
    """Noisy runs (RUNS, ROWS) of the second-order autoregression with POINT's decay time and frequency."""
    length, omega, variance, noise = np.exp(POINT)
    kicks, errors = np.random.default_rng(0).normal(size=(2, RUNS, ROWS))
    decay = np.exp(-GAP / length)
    motion = signal.lfilter([1], [1, -2 * decay * np.cos(omega * GAP), decay**2], kicks)
    return motion / motion.std() * np.sqrt(variance) + np.sqrt(noise) * errors


def total(nll: Callable[[Array, Array], Array], batched: bool, points: Array, values: Array) -> Array:
    """The sum over runs, from one point or from one for each run."""
    if nll is by_celerite2 and points.ndim == 1:
        return nll(points, values)
    if batched:
        return jax.vmap(nll, (0 if points.ndim == 2 else None, 0))(points, values).sum()
    return jax.lax.map(lambda run: nll(*run), (jnp.broadcast_to(points, (RUNS, len(POINT))), values)).sum()


def main() -> None:
    use_one_core()
    importlib.import_module("celerite2.jax")
    peers = {
        "celerite2": (by_celerite2, [False]),
        "tinygp": (by_tinygp, [True, False]),
        "dynamax": (by_dynamax, [True]),
    }
    values = jnp.asarray(simulate())
    scattered = POINT + 0.1 * np.random.default_rng(1).normal(size=(RUNS, len(POINT)))
    for title, points in {"a point for each run": scattered, "one shared point": POINT}.items():

        def measure(nll: Callable, batched: bool, jit: Callable, points: np.ndarray = points) -> tuple:
            evaluate = jit(jax.value_and_grad(partial(total, nll, batched)))
            return best_seconds(lambda: jax.device_get(evaluate(points, values)), 5), evaluate(points, values)

        ours, expected = measure(by_mdreduce, True, compiled)
        seconds = {"mdreduce": ours}
        for name, (nll, layouts) in peers.items():
            timings = [measure(nll, batched, jit) for batched in layouts for jit in (jax.jit, compiled)]
            seconds[name], found = min(timings, key=lambda timing: timing[0])
            jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-4, atol=1e-2), found, expected)
        print_table(f"Oscillator likelihood and gradient, 16 × 10,000 rows, {title}", seconds, target=2)


if __name__ == "__main__":
    main()
