"""Simulated ring-downs, made without any of the package's own numerics."""

import numpy as np
import xarray as xr
from scipy.linalg import expm

OMEGA, DECAY_RATE, MASS, KT, SHAPE = 1.382, 0.0245, 768.0, 0.3, 0.9
# Eight slabs have seven modes: (frequency, decay rate) relative to the wave's, which comes first.
BAR_MODES = [(1, 1), (1, 1), (1.98, 3), (1.98, 3), (2.93, 6), (2.93, 6), (3.8, 10)]


def mode_velocity(random, runs, time, omega, rate, variance, kick=0.0):
    """A damped mode in equilibrium, given the velocity `kick` at t = 0, by its exact transitions."""
    natural = np.hypot(omega, rate)
    step = expm(np.array([[-2 * rate, -natural], [natural, 0]]) * (time[1] - time[0]))
    root = np.linalg.cholesky(np.eye(2) - step @ step.T) * np.sqrt(variance)
    state = random.normal(size=(runs, 2)) * np.sqrt(variance) + [kick, 0]
    velocity = np.empty((runs, len(time)))
    for row in range(len(time)):
        velocity[:, row] = state[:, 0]
        state = state @ step.T + random.normal(size=state.shape) @ root.T
    return velocity


def traces(time, units=None, **variables):
    units = units or {}
    runs = len(next(iter(variables.values())))
    return xr.Dataset(
        {
            name: (("run", "time"), values, {"units": units.get(name, "")})
            for name, values in variables.items()
        },
        {"run": [f"run_{n}" for n in range(runs)], "time": ("time", time, {"units": units.get("time", "")})},
    )


def ringdowns(runs, seed=0, rows=2001, duration=120.0, amplitude=0.2):
    """The energy of all the modes of a thermal bar, and the velocity of one slab, in Lennard-Jones units."""
    random, time = np.random.default_rng(seed), np.linspace(0, duration, rows)
    modes = [
        mode_velocity(
            random, runs, time, OMEGA * faster, DECAY_RATE * damper, KT / MASS, amplitude * (n == 0)
        )
        for n, (faster, damper) in enumerate(BAR_MODES)
    ]
    return traces(
        time,
        {"time": "tau", "energy": "epsilon", "velocity": "sigma/tau", "temperature": "epsilon/kB"},
        energy=MASS * sum(v**2 for v in modes) / 2,
        velocity=SHAPE * modes[0] + 0.67 * sum(modes[1:]),
        temperature=KT * (1 + 0.01 * random.normal(size=(runs, rows))),
    )
