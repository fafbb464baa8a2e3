"""The ring-down's posterior with copula errors on 16 × 2,000 rows, beside Stan and NumPyro, on all cores.

mdreduce is timed from files to report, compilation and warm-up included. The peers are handed the posterior's
mean, its covariance as their metric and a tuned step, and need no warm-up. They make fewer draws, from which
their rate is taken. NumPyro's compilation counts once; Stan's does not count.
"""

import json
import re
import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import stan
from copula import PRIOR_MEAN, PRIOR_SD, simulate
from inputs import write_table
from jax import Array
from jax.scipy import ndimage, special
from numpyro import distributions, infer
from posteriors import Sampled, draws_of, print_rates, side_by_side
from timing import on_each_core, whole_workflow

import mdreduce
from mdreduce.core.storage import read_table
from mdreduce.numerics.compilation import compiled

NAMES = ["amplitude", "decay_rate", "omega", "phase", "floor", "error_scale", "error_nu", "error_length"]
STAN_NAMES = "log_energy log_decay_rate log_omega phase energy_floor log_scale log_excess_nu log_length"
# The step with the most effective draws a gradient on a normal of eight dimensions.
STEP = 1.2
STAN_DRAWS, NUMPYRO_DRAWS = 80, 500
NODES = 256


def by_mdreduce(folder: Path, time: np.ndarray, energy: np.ndarray) -> Sampled:
    """Draws in the peers' coordinates. Its priors are the default ones: 32,000 rows outweigh either."""
    for run, values in enumerate(energy):
        write_table(folder / f"run_{run}.csv", time=time, energy=values)
    fit = {"model": "oscillator", "observe": "energy", "errors": "copula", "method": "nuts", "draws": 2000}
    ensemble = {"files": ["{run}.csv"], "variables": {"energy": "energy"}}
    finished = whole_workflow(folder, ensemble, fit | {"pooling": "shared", "per_run": []})
    # The peers see every row, so screening may drop none.
    assert set(read_table(folder / "results/runs/screening.csv", [])["status"]) == {"keep"}
    draws = draws_of(mdreduce.load_fit(folder / "results/fits/fit"), NAMES)
    draws[..., 0] **= 2
    draws[..., 3] = (draws[..., 3] + np.pi / 2) % np.pi - np.pi / 2
    draws[..., 6] -= 1
    positive = [0, 1, 2, 5, 6, 7]
    draws[..., positive] = np.log(draws[..., positive])
    return Sampled(draws, finished.seconds)


def stan_chain(program: Path, folder: Path, seed: int) -> Sampled:
    sampler = f"sample num_warmup=0 num_samples={STAN_DRAWS} adapt engaged=0 algorithm=hmc metric=dense_e"
    files = f"metric_file={folder / 'metric.json'}", f"stepsize={STEP}", f"init={folder / 'start.json'}"
    rows, text = stan.call(program, folder, *sampler.split(), *files, "random", f"seed={seed + 1}")
    return Sampled(rows[None, :, -len(NAMES) :], float(re.findall(r"(\S+) seconds \(Sampling\)", text)[0]))


def normal_score(z: Array, nu: Array) -> Array:
    """Φ⁻¹(T_ν(z)), interpolated in |z|/(2 + |z|), which is many times faster than `betainc` on every row."""
    share = np.arange(NODES) / NODES
    squares = (2 * share / (1 - share)) ** 2
    # betainc has no derivative in ν, so a difference stands in.
    held = jax.lax.stop_gradient(nu) + np.array([[0], [1e-5]])
    table, shifted = -special.ndtri(special.betainc(held / 2, 0.5, held / (held + squares)) / 2)
    table += (shifted - table) / 1e-5 * (nu - held[0])
    return jnp.sign(z) * ndimage.map_coordinates(table, [NODES * abs(z) / (2 + abs(z))], 1, "nearest")


def numpyro_model(time: Array, energy: Array) -> None:
    point = numpyro.sample("point", distributions.Normal(PRIOR_MEAN, PRIOR_SD))
    size, rate, omega, _, _, scale, excess_nu, length = jnp.exp(point)
    z = (energy - point[4] - size * jnp.exp(-2 * rate * time) * jnp.cos(omega * time + point[3]) ** 2) / scale
    x, rho = normal_score(z, 1 + excess_nu), jnp.exp(-time[1] / length)
    marginal = distributions.StudentT(1 + excess_nu).log_prob(z).sum() - z.size * point[5]
    joint = distributions.Normal(rho * x[:, :-1], jnp.sqrt(1 - rho**2)).log_prob(x[:, 1:])
    numpyro.factor("copula", marginal + jnp.sum(joint - distributions.Normal().log_prob(x[:, 1:])))


def numpyro_chain(data: tuple, start: np.ndarray, metric: np.ndarray, seed: int) -> Sampled:
    began = perf_counter()
    numpyro.enable_validation(False)
    fixed = {"adapt_step_size": False, "adapt_mass_matrix": False, "dense_mass": True}
    kernel = infer.NUTS(numpyro_model, step_size=STEP, inverse_mass_matrix=metric, **fixed)
    state = jax.jit(lambda key: kernel.init(key, 0, {"point": start}, data, {}))(jax.random.PRNGKey(seed))

    def one(state: infer.hmc.HMCState, _: None) -> tuple:
        state = kernel.sample(state, data, {})
        return state, state.z["point"]

    chain = compiled(lambda state: jax.lax.scan(one, state, length=NUMPYRO_DRAWS)[1]).lower(state).compile()
    ready = perf_counter()
    return Sampled(np.asarray(chain(state))[None], perf_counter() - ready, ready - began)


def main() -> None:
    data = simulate(16, 2000)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ours = by_mdreduce(folder, *data)
        points = ours.draws.reshape(-1, len(NAMES))
        start, metric = points.mean(axis=0), np.cov(points.T)
        peers = {"NumPyro": (side_by_side(on_each_core(partial(numpyro_chain, data, start, metric))), 2)}
        if stan.is_installed():
            stan.write_data(folder, *data)
            (folder / "start.json").write_text(json.dumps(dict(zip(STAN_NAMES.split(), start, strict=True))))
            (folder / "metric.json").write_text(json.dumps({"inv_metric": metric.tolist()}))
            peers["Stan"] = side_by_side(on_each_core(partial(stan_chain, stan.build(), folder))), 20
    print_rates("Copula posterior, 16 × 2,000 rows", ours, peers)


if __name__ == "__main__":
    main()
