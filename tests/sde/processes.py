"""Stochastic processes simulated without any of the package's own numerics."""

import numpy as np
from scipy.linalg import expm, solve_continuous_lyapunov

from mdreduce.models.bound import bind
from mdreduce.models.setting import Setting, Trace


def linear_paths(rates, spread, time, runs=1, seed=0, start=None):
    """Exact samples (runs, rows, n) of dx = rates·x·dt + noise, from the steady state or from `start`."""
    random, rates = np.random.default_rng(seed), np.array(rates, float)
    steady = solve_continuous_lyapunov(rates, -np.array(spread, float))
    x = random.multivariate_normal(np.zeros(len(rates)), steady, runs) + (
        0 if start is None else np.array(start)
    )
    paths, laws = [x], {}
    for gap in np.diff(time).round(12):
        if gap not in laws:
            step = expm(rates * gap)
            laws[gap] = step, np.linalg.cholesky(steady - step @ steady @ step.T)
        step, root = laws[gap]
        paths.append(paths[-1] @ step.T + random.normal(size=x.shape) @ root.T)
    return np.stack(paths, axis=1)


def oscillator_paths(time, friction, omega=1.0, **keys):
    """Velocity and position, each (runs, rows), at kT/mass = 1."""
    paths = linear_paths([[-friction, -(omega**2)], [1, 0]], np.diag([2 * friction, 0]), time, **keys)
    return paths[..., 0], paths[..., 1]


def likelihood_of(kind, model, time, values, options=None, **keys):
    """The likelihood of one run, and that run's rows."""
    setting = Setting([Trace("run", time, values)], list(values), options=options or {}, stochastic=True)
    built = bind(model, setting)
    likelihood = kind(built, **keys)
    rows = likelihood.rows(built.setting.runs)
    return likelihood, rows._make(part[0] for part in rows)
