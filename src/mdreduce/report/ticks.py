"""Ticks that fit the room they have, written without mathtext, whose parser is slow to start."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from mdreduce.report.wording import PLAIN_EXPONENTS, number, power_of_ten

# The labelled places in each decade, from the densest.
MULTIPLES = ((1, 2, 3, 5, 7), (1, 2, 5), (1, 3), (1,))
MOST_DECADES_SUBDIVIDED = 7


class Ticks(NamedTuple):
    places: np.ndarray
    labels: list[str]
    exponent: int = 0
    """The power of ten that the labels leave to the axis's unit."""
    unlabelled: Sequence[float] = ()


def linear_ticks(low: float, high: float, most: int, whole: bool = False) -> Ticks:
    """At most `most` steps. `whole` keeps to integers, on an axis that counts."""
    locator = MaxNLocator(most, steps=[1, 2, 5, 10], min_n_ticks=2, integer=whole)
    places = np.asarray(locator.tick_values(low, high))
    step = places[1] - places[0]
    places = places[(places >= low - 1e-9 * step) & (places <= high + 1e-9 * step)]
    size = math.floor(math.log10(max(abs(low), abs(high))))
    exponent = 0 if size in PLAIN_EXPONENTS[1:] else size
    decimals = max(0, exponent - math.floor(math.log10(step) + 0.01))
    labels = [f"{place / 10.0**exponent:z.{decimals}f}".replace("-", "−") for place in places]
    return Ticks(places, labels, exponent)


def log_ticks(low: float, high: float, most: int, whole: bool = False) -> Ticks:
    """The densest round places that make at most `most` steps, but no fewer than two places."""
    if high / low < 6:
        return linear_ticks(low, high, most, whole)
    exponents = range(math.floor(math.log10(low)), math.floor(math.log10(high)) + 1)

    def within(multiples: Sequence[int], every: int = 1) -> list[tuple[int, int]]:
        pairs = [(multiple, power) for power in exponents if power % every == 0 for multiple in multiples]
        return [pair for pair in pairs if low <= pair[0] * 10.0 ** pair[1] <= high]

    choices = [*map(within, MULTIPLES), *(within([1], every) for every in range(2, len(exponents)))]
    choices = [choice for choice in choices if len(choice) >= 2]
    chosen = next((choice for choice in choices if len(choice) <= most + 1), choices[-1])
    if all(-3 <= power <= 3 for _, power in chosen):
        labels = [number(multiple * 10.0**power, 1) for multiple, power in chosen]
    else:
        # Powers of ten are long, and three of them are enough.
        decades = [pair for pair in chosen if pair[0] == 1]
        chosen = decades if len(decades) >= 3 else chosen
        labels = [f"{multiple}×" * (multiple > 1) + power_of_ten(power) for multiple, power in chosen]
    places = np.array([multiple * 10.0**power for multiple, power in chosen])
    between = within(range(1, 10) if len(exponents) <= MOST_DECADES_SUBDIVIDED else [1])
    return Ticks(places, labels, 0, [pair[0] * 10.0 ** pair[1] for pair in between if pair not in chosen])
