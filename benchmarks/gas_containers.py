"""Two gas containers that trade volume and heat: the rollout error of both neural models.

    python benchmarks/gas_containers.py [--seed 0] [--models neural_sde neural_metriplectic]

Of 100 noise-free runs, 20 are held out and predicted from their first row. Each variable's error is a share
of its standard deviation over all the data.
"""

import argparse
import time

import numpy as np
import xarray as xr
from scipy.integrate import solve_ivp

import mdreduce

VARIABLES = ["q", "p", "S1", "S2"]
RUNS, HELD_OUT = 100, 20


def rates(t: float, state: np.ndarray) -> list[float]:
    q, p, *entropies = state
    left, right = (np.exp(entropies) / [q, 2 - q]) ** (2 / 3)
    heat = 22.5 * (1 / left - 1 / right)
    return [p, 2 / 3 * (left / q - right / (2 - q)), heat / left, -heat / right]


def simulated(seed: int) -> xr.Dataset:
    times = 0.02 * np.arange(401)
    starts = [1, 0, 2, 2] + np.random.default_rng(seed).uniform(-1, 1, (RUNS, 4)) * [0.8, 1, 1, 1]
    paths = np.array([solve_ivp(rates, (0, 8), x, "DOP853", times, rtol=1e-10, atol=1e-10).y for x in starts])
    return xr.Dataset(
        {name: (("run", "time"), paths[:, k]) for k, name in enumerate(VARIABLES)},
        {"run": [f"run_{n}" for n in range(RUNS)], "time": times},
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--models", nargs="+", default=["neural_sde", "neural_metriplectic"])
    arguments = parser.parse_args()
    traces = simulated(arguments.seed)
    held_out = traces["run"].to_numpy()[-HELD_OUT:].tolist()
    squares = {}
    for model in arguments.models:
        wall, cpu = time.perf_counter(), time.process_time()
        fit = mdreduce.fit(traces, model=model, observe=VARIABLES, holdout=held_out, seed=arguments.seed)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        errors = (fit.prediction[VARIABLES] - traces).sel(run=held_out) / traces.std()
        by_run = (errors.to_dataarray() ** 2).mean(["variable", "time"]).to_numpy()
        squares[model] = by_run.mean()
        print(
            f"{model}: RMS error {by_run.mean() ** 0.5:.2%}, median run {np.median(by_run) ** 0.5:.2%}, "
            f"worst {by_run.max() ** 0.5:.2%}; {wall:.0f} s, {cpu:.0f} s of CPU"
        )
    if len(squares) == 2:
        print(f"MSE, metriplectic over SDE: {squares['neural_metriplectic'] / squares['neural_sde']:.2f}")


if __name__ == "__main__":
    main()
