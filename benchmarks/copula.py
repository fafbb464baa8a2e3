"""Value and gradient of the ring-down posterior with copula errors, beside Stan, on one core.

Stan's compilation and start-up are not counted.
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import stan
from jax import Array
from scipy import signal, stats
from timing import best_seconds, print_table, use_one_core

from mdreduce.likelihoods.copula import Exponential, copula_nll
from mdreduce.numerics.compilation import compiled
from mdreduce.numerics.elementary import cos_sin

# In the order of ringdown.stan's parameters.
PRIOR_MEAN = np.array([0, -4, 0, 0, 0, -4, 1.5, 0])
PRIOR_SD = np.array([1, 1, 0.05, 1, 1, 1, 1, 1])
TRUTH = np.array([0.1, -3.8, 0.02, 0.3, 0.05, -3.9, 1.2, -0.3])
STAN_POINTS = 20


def wave_energy(point: Array, time: Array) -> Array:
    log_energy, log_decay_rate, log_omega, phase, floor = point[:5]
    cosine, _ = cos_sin(jnp.exp(log_omega) * time + phase)
    return floor + jnp.exp(log_energy - 2 * jnp.exp(log_decay_rate) * time) * cosine**2


def negative_log_posterior(point: Array, time: Array, energy: Array, present: Array) -> Array:
    scale, excess_nu, length = jnp.exp(point[5:])
    errors = scale, 1 + excess_nu, Exponential(time[1] - time[0], length)
    runs = jax.vmap(lambda *run: copula_nll(*run, *errors))(energy - wave_energy(point, time), present)
    return runs.sum() + jnp.sum(((point - PRIOR_MEAN) / PRIOR_SD) ** 2) / 2


def simulate(runs: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Times (rows,) and energies (runs, rows), drawn from the model at TRUTH."""
    time = 0.05 * np.arange(rows)
    scale, excess_nu, length = np.exp(TRUTH[5:])
    rho = np.exp(-time[1] / length)
    kicks = np.random.default_rng(0).normal(size=(runs, rows))
    kicks[:, 1:] *= np.sqrt(1 - rho**2)
    scores = signal.lfilter([1], [1, -rho], kicks)
    mean = np.asarray(jax.jit(wave_energy)(TRUTH, time))
    return time, mean + scale * stats.t.ppf(stats.norm.cdf(scores), 1 + excess_nu)


def our_call(time: np.ndarray, energy: np.ndarray) -> Callable[[np.ndarray], tuple]:
    data = jax.device_put((time, energy, np.ones(energy.shape, bool)))
    evaluate = compiled(jax.value_and_grad(negative_log_posterior))
    return lambda point: jax.device_get(evaluate(point, *data))


def stan_call(folder: Path, time: np.ndarray, energy: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """A function from points (n, 8) to rows of log density and gradient (n, 9)."""
    program, where = stan.build(), folder / "points.json"
    stan.write_data(folder, time, energy)

    def evaluate(points: np.ndarray) -> np.ndarray:
        where.write_text(json.dumps({"params_r": points.tolist()}))
        return stan.call(program, folder, "log_prob", f"unconstrained_params={where}")[0]

    return evaluate


def main() -> None:
    use_one_core()
    time, energy = simulate(16, 2000)
    points = TRUTH + 1e-3 * np.random.default_rng(1).normal(size=(STAN_POINTS + 1, len(TRUTH)))
    ours = our_call(time, energy)
    seconds = {"mdreduce": best_seconds(lambda: ours(points[0]), calls=200)}
    if stan.is_installed():
        with tempfile.TemporaryDirectory() as folder:
            theirs = stan_call(Path(folder), time, energy)
            found = np.array([np.r_[ours(point)] for point in points])
            np.testing.assert_allclose(found, -theirs(points), rtol=1e-6, atol=1e-3)
            many, one = (best_seconds(lambda n=n: theirs(points[:n]), calls=2) for n in (len(points), 1))
        seconds["Stan"] = (many - one) / STAN_POINTS
    print_table("Copula value and gradient, 16 × 2,000 rows", seconds, target=60)

    long = our_call(*simulate(1, 1_000_000))
    per_million = {
        "16 × 2,000 rows": seconds["mdreduce"] * 1e6 / energy.size,
        "1 × 1,000,000 rows": best_seconds(lambda: long(points[0])),
    }
    print_table("The same, per million rows", per_million)


if __name__ == "__main__":
    main()
