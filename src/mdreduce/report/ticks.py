"""Ticks that fit the room they have, written without mathtext, whose parser is slow to start."""

import math
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from mdreduce.report.wording import PLAIN_EXPONENTS, number, power_of_ten


class Ticks(NamedTuple):
    places: np.ndarray
    labels: list[str]
    exponent: int = 0
    """The power of ten that the labels leave to the axis's unit."""


def linear_ticks(low: float, high: float, most: int) -> Ticks:
    locator = MaxNLocator(most, steps=[1, 2, 5, 10], min_n_ticks=2)
    places = np.asarray(locator.tick_values(low, high))
    step = places[1] - places[0]
    places = places[(places >= low - 1e-9 * step) & (places <= high + 1e-9 * step)]
    size = math.floor(math.log10(max(abs(low), abs(high))))
    exponent = 0 if size in PLAIN_EXPONENTS[1:] else size
    decimals = max(0, exponent - math.floor(math.log10(step) + 0.01))
    labels = [f"{place / 10.0**exponent:z.{decimals}f}".replace("-", "−") for place in places]
    return Ticks(places, labels, exponent)


def log_ticks(low: float, high: float, most: int) -> Ticks:
    first, last = math.ceil(math.log10(low)), math.floor(math.log10(high))
    if high / low < 8:
        return linear_ticks(low, high, min(most, 4))
    if last - first < 2:
        places = np.outer(10.0 ** np.arange(first - 1, last + 1), [1, 3] if high / low > 30 else [1, 2, 5])
        places = places[(places >= low) & (places <= high)]
        return Ticks(places, [number(place, 1) for place in places])
    step = math.ceil((last - first + 1) / most)
    exponents = [exponent for exponent in range(first, last + 1) if exponent % step == 0]
    return Ticks(10.0 ** np.array(exponents), [power_of_ten(exponent) for exponent in exponents])
