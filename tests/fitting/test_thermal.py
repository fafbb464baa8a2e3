"""The thermal covariance and its parts, against dense and independent versions."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, linalg, stats

from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.thermal import linearise, thermal_system
from mdreduce.models.load import load_model
from mdreduce.models.setting import Setting, Trace
from mdreduce.numerics.linear import discretise
from mdreduce.numerics.statespace import gaussian_nll
from mdreduce.prediction.ode import thermal_prediction

TIME = np.cumsum(np.random.default_rng(0).uniform(0.05, 0.4, 40))
ROWS = Rows(TIME, np.diff(TIME, prepend=0), None, None)
VALUES = {"omega": 1.4, "decay_rate": 0.08, "amplitude": 0.5, "phase": 0.3, "floor": 1.0}
VALUES |= {"mass": 6.0, "shape": 0.9, "kT": 0.3, "damping_slope": 0.3, "cubic_stiffness": 0.8}
exact_step = jax.jit(discretise)


def oscillator(**options):
    options["moving_floor"] = False
    run = Trace("run", TIME, {"energy": np.cos(TIME) ** 2})
    return load_model("oscillator", Setting([run], ["energy"], constants={"mass": 6.0}, options=options))


def dense_velocity_covariance(p):
    rates = np.array([[-2 * p["decay_rate"], -1], [p["omega"] ** 2 + p["decay_rate"] ** 2, 0]])
    spread = np.diag([4 * p["decay_rate"] * p["kT"] / p["mass"], 0])
    settled = linalg.solve_continuous_lyapunov(rates, -spread)
    at = [settled - linalg.expm(rates * t) @ settled @ linalg.expm(rates * t).T for t in TIME]
    return np.array(
        [
            [(linalg.expm(rates * abs(t - s)) @ at[min(i, j)])[0, 0] for j, s in enumerate(TIME)]
            for i, t in enumerate(TIME)
        ]
    )


@settings(max_examples=30, derandomize=True, deadline=None)
@given(seed=st.integers(0, 2**32), decades=st.floats(-3, 3), units=st.floats(-12, 12))
def test_linear_step_matches_scipy_in_any_units(seed, decades, units):
    random = np.random.default_rng(seed)
    twist, kick = random.normal(size=(2, 3, 3))
    rates, spread, gap = twist - twist.T - np.diag(random.uniform(0.1, 2, 3)), kick @ kick.T, 10**decades
    transition, settled = linalg.expm(rates * gap), linalg.solve_continuous_lyapunov(rates, -spread)
    scale = 10 ** np.array([units, 0, -units])
    found = exact_step(rates * scale[:, None] / scale, spread * np.outer(scale, scale), gap)
    np.testing.assert_allclose(found[0] / scale[:, None] * scale, transition, atol=1e-8)
    np.testing.assert_allclose(
        found[1] / np.outer(scale, scale), settled - transition @ settled @ transition.T, atol=1e-7
    )


def test_energy_and_velocity_have_the_dense_gaussian_moments():
    p, model = VALUES, oscillator()
    path = p["amplitude"] * np.exp(-p["decay_rate"] * TIME) * np.cos(p["omega"] * TIME + p["phase"])
    c, half = dense_velocity_covariance(p), p["mass"] / 2
    across = 2 * half * p["shape"] * path[:, None] * c
    energy = half**2 * (4 * np.outer(path, path) * c + 2 * c**2)
    covariance = np.block([[energy, across], [across.T, p["shape"] ** 2 * c]]) + 0.01 * np.eye(2 * len(TIME))
    residuals = np.random.default_rng(1).normal(size=(len(TIME), 2)) / 10

    @jax.jit
    def ours():
        motion = linearise(model, p, ROWS, ["energy", "velocity"])
        system = thermal_system(motion, blocks=1, nonlinear=True)
        nll = gaussian_nll(system._replace(noise=system.noise + 0.01), residuals, np.isfinite(residuals))
        return nll, thermal_prediction(motion, jax.random.key(0))

    nll, prediction = ours()
    assert nll == pytest.approx(-stats.multivariate_normal(cov=covariance).logpdf(residuals.T.ravel()))
    np.testing.assert_allclose(prediction.mean[:, 0], half * (path**2 + np.diag(c)) + p["floor"])
    np.testing.assert_allclose(prediction.variance.T.ravel(), np.diag(covariance) - 0.01, atol=1e-12)


def test_nonlinear_model_matches_scipys_moment_equations():
    p, model = VALUES, oscillator(amplitude_damping="current", cubic_stiffness=True)
    natural = np.hypot(p["omega"], p["decay_rate"])

    def damping(x):
        return p["decay_rate"] + p["damping_slope"] * np.sqrt(x[0] ** 2 + x[1] ** 2)

    def drift(x):
        return np.array([-2 * damping(x) * x[0] - natural * x[1] * (1 + 0.8 * x[1] ** 2), natural * x[0]])

    def moments(t, state):
        x, covariance = state[:2], state[2:].reshape(2, 2)
        carried = np.stack([drift(x + 1e-20j * axis).imag * 1e20 for axis in np.eye(2)], 1) @ covariance
        gained = np.diag([4 * damping(x) * p["kT"] / p["mass"], 0])
        return np.r_[drift(x), (carried + carried.T + gained).ravel()]

    start = np.r_[model.initial(p), np.zeros(4)]
    exact = integrate.solve_ivp(moments, (0, TIME[-1]), start, t_eval=TIME, rtol=1e-10, atol=1e-12).y
    motion = jax.jit(lambda: linearise(model, p, ROWS, ["velocity"]))()
    np.testing.assert_allclose(motion.path[:, 0], p["shape"] * exact[0], atol=1e-6)
    np.testing.assert_allclose(motion.covariance.reshape(-1, 4), exact[2:].T, atol=1e-4)
