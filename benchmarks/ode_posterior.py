"""The posterior of a user's nonlinear ODE with correlated errors, beside PINTS, on all cores.

mdreduce is timed as a whole process, compilation and warm-up included. PINTS gets a right-hand side compiled
by Numba, LSODA at mdreduce's tolerance, and adaptive Metropolis started at the posterior's mean with its
covariance. Only its sampling is timed.
"""

import tempfile
from functools import partial
from pathlib import Path
from time import perf_counter

import numba
import numpy as np
import pints
from inputs import linear_motion, write_table
from posteriors import Sampled, draws_of, print_rates, side_by_side
from scipy.integrate import odeint
from timing import on_each_core, whole_fit

TRUTH = {"friction": 0.08, "stiffness": 1.0, "hardening": 0.5, "x0": 1.5, "v0": 0.0}
ERROR_SCALE, ERROR_LENGTH = 0.05, 0.25
ROWS, GAP = 1000, 0.05
TIME = GAP * np.arange(ROWS)
PINTS_DRAWS = 5000


@numba.njit
def drift(x: np.ndarray, t: float, p: np.ndarray) -> np.ndarray:
    return np.array([x[1], -p[0] * x[1] - p[1] * x[0] - p[2] * x[0] ** 3])


class Duffing(pints.ForwardModel):
    def n_parameters(self) -> int:
        return len(TRUTH)

    def simulate(self, parameters: np.ndarray, times: np.ndarray) -> np.ndarray:
        return odeint(drift, parameters[3:], times, (np.array(parameters),), rtol=1e-8, atol=1e-8)[:, 0]


def pints_chain(values: np.ndarray, points: np.ndarray, seed: int) -> Sampled:
    np.random.seed(seed)
    likelihood = pints.AR1LogLikelihood(pints.SingleOutputProblem(Duffing(), TIME, values))
    start, covariance = points.mean(axis=0), 2.38**2 / points.shape[1] * np.cov(points.T)
    likelihood(start)
    sampler = pints.MCMCController(likelihood, 1, [start], covariance, method=pints.HaarioBardenetACMC)
    sampler.set_max_iterations(PINTS_DRAWS)
    sampler.set_log_to_screen(False)
    # This covariance is the one that adaptation would look for.
    sampler.set_initial_phase_iterations(PINTS_DRAWS)
    began = perf_counter()
    return Sampled(sampler.run(), perf_counter() - began)


def main() -> None:
    errors = ERROR_SCALE * linear_motion([[-1 / ERROR_LENGTH]], 1, ROWS, GAP)[0, 0]
    values = Duffing().simulate(np.array([*TRUTH.values()]), TIME) + errors
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "duffing.csv")
        write_table(table, time=TIME, value=values)
        keys = {"errors": "gp", "method": "nuts", "draws": 1000}
        model = f"{Path(__file__).with_name('duffing.py').absolute()}:Duffing"
        seconds, fit = whole_fit(table, model=model, observe="position", **keys)
    # PINTS takes the correlation of neighbouring rows in place of its length.
    draws = draws_of(fit, [*TRUTH, "error_length", "error_scale"])
    draws[..., -2] = np.exp(-GAP / draws[..., -2])
    theirs = side_by_side(on_each_core(partial(pints_chain, values, np.concatenate(draws))))
    print_rates(f"ODE posterior, {ROWS:,} rows", Sampled(draws, seconds), {"PINTS": (theirs, 10)})


if __name__ == "__main__":
    main()
