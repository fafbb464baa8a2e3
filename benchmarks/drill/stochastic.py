"""Problems for models that are fitted as SDEs. Nothing here uses mdreduce's own numerics."""

from collections.abc import Callable
from typing import Any

import numpy as np
from problems import Problem, traces
from scipy.linalg import expm, solve_continuous_lyapunov

RUNS, ROWS, STEP = 8, 4000, 0.1
D = "diffusion_coefficient"

Random = np.random.Generator
Values = Callable[[Random], np.ndarray]
"""Gives (runs, rows)."""


def linear(random: Random, rates: Any, kicks: Any, step: float = STEP, rows: int = ROWS) -> np.ndarray:
    """Exact samples (n, runs, rows) of the steady state of dx = rates·x·dt + √kicks·dW."""
    rates = np.array(rates, float)
    steady, move = solve_continuous_lyapunov(rates, -np.diag(np.array(kicks, float))), expm(rates * step)
    x, zero = np.empty((rows, RUNS, len(rates))), np.zeros(len(rates))
    x[0] = random.multivariate_normal(zero, steady, RUNS)
    x[1:] = random.multivariate_normal(zero, steady - move @ steady @ move.T, (rows - 1, RUNS))
    for row in range(1, rows):
        x[row] += x[row - 1] @ move.T
    return x.T


def decaying(random: Random, rate: float, integral: float, **grid: Any) -> np.ndarray:
    """With an exponential autocovariance of this integral."""
    return linear(random, [[-rate]], [2 * integral * rate**2], **grid)[0]


def mode(random: Random, omega: float, rate: float, **grid: Any) -> np.ndarray:
    """The velocity, of unit variance, and the position."""
    return linear(random, [[-2 * rate, -(omega**2) - rate**2], [1, 0]], [4 * rate, 0], **grid)


def with_memory(random: Random) -> np.ndarray:
    """The kernel is 8·exp(−2t), so D is 1/4."""
    return linear(random, [[0, 8**0.5], [-(8**0.5), -2]], [0, 4])[0]


def with_tail(random: Random) -> np.ndarray:
    return decaying(random, 4, 0.6) + decaying(random, 0.2, 0.4)


def with_spectrum(random: Random, power: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """`power` takes the angular frequency, and is D at zero."""
    sizes = np.sqrt(2 / STEP * power(2 * np.pi * np.fft.rfftfreq(4 * ROWS, STEP)))
    return np.fft.irfft(np.fft.rfft(random.normal(size=(RUNS, 4 * ROWS))) * sizes)[:, :ROWS]


def noise(random: Random, size: float, rows: int = ROWS) -> np.ndarray:
    return size * random.normal(size=(RUNS, rows))


def in_wells(random: Random, tilt: float = 0.0, rows: int = 2000) -> np.ndarray:
    """dx = (x − x³ + tilt)·dt + 0.7·dW, so D is 0.245."""
    x, path, substeps = random.choice([-1.0, 1.0], RUNS), [], 40
    for kicks in random.normal(size=(rows, substeps, RUNS)) * 0.7 * np.sqrt(STEP / substeps):
        for kick in kicks:
            x = x + (x - x**3 + tilt) * STEP / substeps + kick
        path.append(x)
    return np.transpose(path)


def free_particle(random: Random, friction: float) -> np.ndarray:
    """Positions, with D = 1."""
    return np.cumsum(decaying(random, friction, 1, step=STEP / 20, rows=20_000), axis=1)[:, ::20] * STEP / 20


def ringing_down(random: Random, others: float) -> np.ndarray:
    """A velocity that starts ten times its thermal size, beside two more modes of this relative size."""
    time = STEP * np.arange(1200)
    wave = 10 * np.exp(-0.03 * time) * np.cos(1.5 * time) + mode(random, 1.5, 0.03, rows=1200)[0]
    return wave + others * (mode(random, 3, 0.05, rows=1200)[0] + mode(random, 4.4, 0.1, rows=1200)[0])


def wandering_line(random: Random) -> np.ndarray:
    """A mode whose frequency wanders slowly about 2, so that its line is not Lorentzian."""
    angle = STEP * np.cumsum(2 + decaying(random, 0.02, 0.06**2 / 0.02), axis=1)
    return (
        decaying(random, 0.01, 100) * np.cos(angle) + decaying(random, 0.01, 100) * np.sin(angle)
    ) + noise(random, 0.2)


def subdiffusing(random: Random) -> np.ndarray:
    """A position whose mean square displacement grows as the root of time."""
    return STEP * np.cumsum(with_spectrum(random, np.sqrt), axis=1)


def drifting(random: Random) -> np.ndarray:
    """A rate of 1, about a centre that moves by three standard deviations."""
    return decaying(random, 1, 1) + np.linspace(-1.5, 1.5, ROWS)


def problem(
    name: str, model: str, observe: str, values: Values, quantity: str, truth: float | None, **kind: bool
) -> Problem:
    def make(random: Random) -> Any:
        column = values(random)
        return traces(STEP * np.arange(column.shape[1]), **{observe: column})

    keys = {"model": f"sde_models.py:{model}" if model[0].isupper() else model, "observe": observe}
    return Problem(f"{model} on {name}", make, keys, quantity, truth, **kind)


V, X = "velocity", "position"
TRUE = [
    ("a velocity", "langevin", V, lambda r: decaying(r, 2, 0.5), D, 0.5),
    ("two wells", "langevin", X, in_wells, D, 0.245),
    ("a particle in a trap", "langevin", X, lambda r: mode(r, 1, 0.5, rows=1500)[1], "friction", 1),
    ("one exponential", "markov", V, lambda r: decaying(r, 1, 0.5), D, 0.5),
    ("a memory", "gle", V, with_memory, D, 0.25),
    ("a slow tail", "gle", V, with_tail, D, 1),
    ("a noisy mode", "oscillator", V, lambda r: mode(r, 2, 0.05)[0] + noise(r, 0.5), "decay_rate", 0.05),
    ("a ring-down", "oscillator", V, lambda r: ringing_down(r, 0) + noise(r, 1, 1200), "decay_rate", 0.03),
    ("one exponential", "Spring", "x", lambda r: decaying(r, 1, 0.5), "rate", 1),
    ("two wells", "Wells", "x", in_wells, "rate", 1),
]
MISFITS = [
    ("a memory", "langevin", V, with_memory, D, 0.25),
    ("a slow tail", "langevin", V, with_tail, D, 1),
    ("a faint tail", "langevin", V, lambda r: decaying(r, 3, 0.85) + decaying(r, 0.4, 0.15), D, 1),
    ("rows three velocity times apart", "langevin", X, lambda r: free_particle(r, 30), D, 1),
    ("noisy positions", "langevin", X, lambda r: free_particle(r, 200) + noise(r, 0.4, 1000), D, 1),
    ("a slow tail", "markov", V, with_tail, D, 1),
    ("rows two correlation times apart", "markov", V, lambda r: decaying(r, 20, 1), D, 1),
    ("a Gaussian spectrum", "gle", V, lambda r: with_spectrum(r, lambda w: np.exp(-w * w / 8) + 1e-3), D, 1),
    ("a summed velocity", "gle", V, lambda r: free_particle(r, 5), D, None),
    ("three modes", "oscillator", V, lambda r: sum(mode(r, 1.5 * k, 0.03 * k)[0] for k in (1, 2, 3)),
     "decay_rate", 0.03),
    ("a ring-down among modes", "oscillator", V, lambda r: ringing_down(r, 1.5), "decay_rate", 0.03),
    ("a doublet", "oscillator", V, lambda r: mode(r, 2, 0.03)[0] + mode(r, 2.12, 0.03)[0],
     "decay_rate", 0.03),
    ("an alias", "oscillator", V, lambda r: mode(r, 55, 0.3)[0], "omega", 55),
    ("no swing", "oscillator", V, lambda r: decaying(r, 1, 1), "omega", None),
    ("two rates", "Spring", "x", lambda r: decaying(r, 3, 0.3) + decaying(r, 0.2, 4), "rate", None),
    ("noisy rows", "Spring", "x", lambda r: decaying(r, 0.5, 2) + noise(r, 0.4), "rate", 0.5),
    ("tilted wells", "Wells", "x", lambda r: in_wells(r, tilt=0.5), "rate", 1),
    ("two modes", "Mode", "x", lambda r: mode(r, 1, 0.04)[1] + mode(r, 2.3, 0.1)[0], "friction", 0.08),
]  # fmt: skip
LATE = [
    ("a wandering line", "oscillator", V, wandering_line, "omega", 2),
    ("subdiffusion", "langevin", X, subdiffusing, D, None),
    ("a drifting centre", "Spring", "x", drifting, "rate", 1),
]

PROBLEMS = [
    *(problem(*each) for each in TRUE),
    *(problem(*each, misfit=True) for each in MISFITS),
    *(problem(*each, misfit=True, late=True) for each in LATE),
]
