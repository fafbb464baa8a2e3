"""The model that `mdreduce init` starts a user with, from one look at a trace. It does not import JAX."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from mdreduce.models.catalogue import BUILT_IN

FEWEST_PERIODS = 4
PEAK_OVER_SIDES = 30


class FirstChoice(NamedTuple):
    model: str
    variable: str
    """The name that the model needs the trace to have."""
    why: str
    constants: str = ""
    """An example of constants that help, as YAML."""


def first_choice(variable: str, values: np.ndarray) -> FirstChoice:
    """`values` is one run's finite values, evenly spaced; it is empty if the files are too large to try."""
    if _rings(values):
        name = (
            variable if variable in ("energy", "velocity") else "energy" if values.min() >= 0 else "velocity"
        )
        constants = "{mass: 1, shape: 1, probe_mass: 1}" if name == "energy" else ""
        return FirstChoice("oscillator", name, "it oscillates, so this fits one damped mode", constants)
    if variable == "velocity" and "markov" in BUILT_IN:
        return FirstChoice("markov", variable, "a velocity that does not ring gives a diffusion coefficient")
    return FirstChoice("relaxation", variable, "no oscillation was seen, so this fits an exponential decay")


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
