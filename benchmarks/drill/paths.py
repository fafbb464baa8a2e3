"""Problems that are fitted as the path of an ODE: ring-downs, relaxations and users' own."""

import numpy as np
from problems import Problem, traces
from scipy.linalg import expm
from scipy.signal import lfilter

TIME = 0.1 * np.arange(600)
OMEGA, RATE = 2.0, 0.05
ENERGY, DECAY = {"model": "oscillator", "observe": "energy"}, {"model": "relaxation", "observe": "y"}
LOGISTIC = {"model": "own.py:Logistic", "observe": "y"}


def coloured(random, runs, time_scale):
    """Ornstein–Uhlenbeck noise of unit variance, in its steady state."""
    keep = np.exp(-TIME[1] / time_scale)
    kicks = random.normal(size=(runs, len(TIME))) * np.sqrt(1 - keep**2)
    return lfilter([1], [1, -keep], kicks, zi=keep * random.normal(size=(runs, 1)))[0]


def mode(random, runs, kick, omega=OMEGA, rate=RATE):
    """The velocity and the scaled displacement of a thermal mode at kT = mass = 1, kicked at t = 0."""
    natural = np.hypot(omega, rate)
    step = expm(np.array([[-2 * rate, -natural], [natural, 0]]) * TIME[1])
    factor, states = (
        np.linalg.cholesky(np.eye(2) - step @ step.T),
        [random.normal(size=(runs, 2)) + np.r_[kick, 0]],
    )
    for normal in random.normal(size=(len(TIME) - 1, runs, 2)):
        states.append(states[-1] @ step.T + normal @ factor.T)
    return np.transpose(states)


def wave_energy(runs, kick=12, **keys):
    def make(random):
        others = sum(mode(random, runs, 0, omega, 0.5)[0] ** 2 for omega in (4.1, 5.9, 7.3))
        return traces(TIME, energy=(mode(random, runs, kick, **keys)[0] ** 2 + others) / 2)

    return make


def total_energy(runs, sign):
    """A closed system's kinetic or potential energy, whose mean stays flat."""

    def make(random):
        v, w = mode(random, runs, 20)
        return traces(TIME, energy=sign * (3000 + (v**2 - w**2) / 4 + 20 * coloured(random, runs, 0.1)))

    return make


def curve(variable, values, runs=4, noise=0.02, time_scale=1e-3):
    return lambda random: traces(TIME, **{variable: values + noise * coloured(random, runs, time_scale)})


def onsager(runs):
    """Fluctuations that decay as the signal does, and faster ones."""
    return lambda random: traces(
        TIME, y=20 * np.exp(-0.1 * TIME) + coloured(random, runs, 10) + coloured(random, runs, 0.2)
    )


def cooling(runs):
    return lambda random: traces(TIME, y=8 * np.exp(-0.2 * TIME) + 0.3 * coloured(random, runs, 5))


def ring(omega=OMEGA, rate=RATE):
    return np.exp(-rate * TIME) * np.cos(omega * TIME)


def logistic(rate=0.3):
    return 2 / (1 + 19 * np.exp(-rate * TIME))


def experiments(random):
    return {name: wave_energy(5, 40, rate=rate)(random) for name, rate in (("cold", 0.03), ("hot", 0.07))}


def misfit(name, make, keys, quantity, truth=None, late=False):
    return Problem(name, make, keys, quantity, truth, misfit=True, late=late)


TWO_RATES = np.exp(-0.4 * TIME) + np.exp(-0.06 * TIME)
LATE = [
    ("a Gaussian decay", curve("y", np.exp(-((TIME / 15) ** 2))), DECAY, "rate_1"),
    ("a delayed decay", curve("y", np.minimum(1, np.exp(-0.15 * (TIME - 10))), 2), DECAY, "rate_1", 0.15),
    ("a decay on a ramp", curve("y", np.exp(-0.2 * TIME) + TIME / 100), DECAY, "rate_1", 0.2),
    ("a chirp", curve("energy", ring(OMEGA + TIME / 150) ** 2 + 0.1), ENERGY, "decay_rate", RATE),
    (
        "a second kick",
        curve("energy", (ring() * (1 + 2 * (10 * np.pi < TIME))) ** 2 + 0.1),
        ENERGY,
        "decay_rate",
        RATE,
    ),
    ("own growth, two stages", curve("y", logistic(0.5) + logistic(0.1), 1), LOGISTIC, "rate"),
]
THERMAL = {"model": "own.py:Cooling", "observe": "y", "errors": "thermal"}
PROBLEMS = [
    Problem("wave energy, replicas", wave_energy(12), ENERGY, "decay_rate", RATE),
    Problem("wave energy, one run", wave_energy(1), ENERGY, "decay_rate", RATE),
    Problem("weak wave, replicas", wave_energy(12, 5), ENERGY, "omega", OMEGA),
    Problem("wave energy, copula", wave_energy(12), ENERGY | {"errors": "copula"}, "decay_rate", RATE),
    Problem("total kinetic energy", total_energy(12, 1), ENERGY, "decay_rate", RATE),
    Problem("total potential energy, one run", total_energy(1, -1), ENERGY, "decay_rate", RATE),
    Problem("relaxation, white noise", curve("y", np.exp(-0.1 * TIME), 12), DECAY, "rate_1", 0.1),
    Problem("relaxation, thermal noise", onsager(12), DECAY, "rate_1", 0.1),
    Problem("relaxation, thermal noise, one run", onsager(1), DECAY, "rate_1", 0.1),
    Problem(
        "relaxation, three correlation times",
        curve("y", np.exp(-0.1 * TIME), 1, 0.04, 20),
        DECAY | {"errors": "gp"},
        "rate_1",
        0.1,
    ),
    Problem("own growth, coloured noise", curve("y", logistic(), 12, 0.05, 1), LOGISTIC, "rate", 0.3),
    Problem("own noise strength, thermal errors", cooling(12), THERMAL, "kick", 0.3 * np.sqrt(0.4)),
    misfit("two rates", curve("y", TWO_RATES), DECAY, "rate_1", 0.06),
    misfit("two rates, one run", curve("y", TWO_RATES, 1), DECAY, "rate_1", 0.06),
    misfit("a power law", curve("y", 1 / (1 + TIME)), DECAY | {"options": {"terms": 1}}, "rate_1"),
    misfit("a step, one run", curve("y", 1.0 * (TIME < 25), 1), DECAY, "rate_1"),
    misfit("a swing as a decay, one run", curve("y", ring(0.4), 1), DECAY, "rate_1"),
    misfit("a straight line", curve("y", 1 - TIME / 60), DECAY, "rate_1"),
    misfit("noise alone", curve("y", 0 * TIME, time_scale=3), DECAY, "rate_1"),
    misfit(
        "a beat, one run", curve("energy", (ring() + ring(2.15)) ** 2 + 0.1, 1), ENERGY, "decay_rate", RATE
    ),
    misfit(
        "dry friction",
        curve("energy", (np.maximum(1 - TIME / 40, 0) * np.cos(2 * TIME)) ** 2 + 0.1),
        ENERGY,
        "decay_rate",
    ),
    misfit("an aliased energy", curve("energy", ring(21) ** 2 + 0.1), ENERGY, "omega", 21),
    misfit("two ensembles, two rates", experiments, ENERGY, "decay_rate"),
    misfit(
        "own growth, overshoot", curve("y", logistic() + np.exp(-(((TIME - 18) / 6) ** 2))), LOGISTIC, "rate"
    ),
    misfit("a wave lost in one run's noise", wave_energy(1, 2), ENERGY, "omega", OMEGA),
    *(misfit(*each, late=True) for each in LATE),
]
