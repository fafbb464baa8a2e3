"""The model that `mdreduce init` starts a user with, from one look at a trace. It does not import JAX."""

from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mdreduce.models.builtin.ringing import find_ringing

FEWEST_PERIODS = 4
PEAK_OVER_SIDES = 30


class FirstChoice(NamedTuple):
    model: str
    why: str
    observe: str
    observed_as: str
    """The name that the model needs that variable to have."""
    validate: str = ""
    constants: str = ""
    """An example of constants that help, as YAML."""


def first_choice(samples: Mapping[str, np.ndarray]) -> FirstChoice:
    """`samples` has one run's finite values of each variable; they are empty if no run is long enough."""
    for variable, values in samples.items():
        if _rings(values) or _rings_briefly(values):
            why = "it oscillates, so this fits one damped mode"
            by_sign = "energy" if values.min() >= 0 else "velocity"
            name = variable if variable in ("energy", "velocity") else by_sign
            if name == "energy" and "velocity" in samples:
                constants = "{mass: 1, shape: 1, probe_mass: 1}"
                return FirstChoice("oscillator", why, variable, name, "velocity", constants)
            return FirstChoice("oscillator", why, variable, name)
    first, values = next(iter(samples.items()))
    if first == "velocity" and _is_steady(values):
        why = "it is a velocity that fluctuates about zero, so this finds its diffusion coefficient"
        return FirstChoice("markov", why, first, first)
    why = "no oscillation was seen, so this fits an exponential decay"
    return FirstChoice("relaxation", why, first, first)


def _is_steady(values: np.ndarray) -> bool:
    """Whether each quarter of the trace crosses zero, and the first is under twice the last in size."""
    quarters = np.array_split(values, 4)
    crosses = all((part > 0).any() and (part < 0).any() for part in quarters)
    return crosses and bool(np.mean(quarters[0] ** 2) < 4 * np.mean(quarters[-1] ** 2))


def _rings(values: np.ndarray) -> bool:
    """Whether the spectrum has a line that stands far above the background on both sides of it."""
    if len(values) < 8 * FEWEST_PERIODS:
        return False
    # Taking out the line between the ends keeps a decay from leaking into every frequency.
    power = np.abs(np.fft.rfft(values - np.linspace(values[0], values[-1], len(values)))) ** 2
    edges = np.unique(np.geomspace(FEWEST_PERIODS, len(power) * 2 / 3, 40).astype(int))
    for low, high in pairwise(edges):
        peak = low + power[low:high].argmax()
        sides = (power[peak // 2 : peak * 7 // 8], power[peak * 9 // 8 + 1 : 2 * peak])
        if power[peak] > PEAK_OVER_SIDES * max(np.median(side) for side in sides):
            return True
    return False


def _rings_briefly(values: np.ndarray) -> bool:
    """Whether one damped mode describes the trace. Strong damping leaves too broad a line for `_rings`."""
    if len(values) < 8 * FEWEST_PERIODS or not np.ptp(values):
        return False
    mode = find_ringing(np.arange(len(values), dtype=float), values, squared=bool(values.min() >= 0))[0]
    swings = mode.omega > max(4 * mode.decay_rate, 2 * np.pi * FEWEST_PERIODS / len(values))
    return bool(swings and mode.explained > 0.7 and mode.size > np.ptp(values) / 3)
