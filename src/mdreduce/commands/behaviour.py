"""What a trace does, from one look at it. `mdreduce init` chooses its fits by this."""

from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from mdreduce.core.series import correlated_rows
from mdreduce.models.builtin.ringing import find_ringing

FEWEST_PERIODS = 4
PEAK_OVER_SIDES = 30
FEWEST_ROWS = 16
# A relaxation starts this many of its final standard deviations from where it ends.
LEAST_EXCURSION = 5

Kind = Literal["rings down", "rings", "relaxes", "steady", "unclear"]


class Behaviour(NamedTuple):
    kind: Kind
    clarity: float = 0.0
    """How far it stands above the noise. It ranks traces of one kind."""
    sinks: bool = False
    """Whether a ring-down's mean falls with its swing, as a wave's own energy does."""
    is_positive: bool = False


def behaviour(values: np.ndarray) -> Behaviour:
    """Of one run's evenly spaced, finite values."""
    if len(values) < FEWEST_ROWS or not np.ptp(values):
        return Behaviour("unclear")
    quarters = np.array_split(values, 4)
    first, last = quarters[0], quarters[-1]
    if _rings(values) or _rings_briefly(values):
        mode = find_ringing(np.arange(len(values), dtype=float), values, squared=False)[0]
        sinks = values.min() >= 0 and first.mean() - last.mean() > 0.5 * max(
            first.std() - last.std(), first.std() / 4
        )
        # In equilibrium the swing wanders, and no one damped cosine explains much of it.
        fades = first.std() > 1.1 * last.std() and (
            mode.explained > 0.5 or first.std() > 2 * last.std() or sinks
        )
        return Behaviour("rings down" if fades else "rings", mode.explained, bool(sinks), values.min() >= 0)
    sizes, means = [part.std() for part in quarters], [part.mean() for part in quarters]
    if clarity := _relaxation(values):
        return Behaviour("relaxes", clarity)
    is_steady = max(sizes) < 2 * min(sizes) and np.ptp(means) < 1.5 * min(sizes)
    return Behaviour("steady" if is_steady else "unclear")


def _relaxation(values: np.ndarray) -> float:
    """The size of the best exponential over the scatter about it, or 0 if the trace is no relaxation.

    It must level off, which a mean square displacement does not, and last beyond the first rows.
    """
    fits = []
    for rows in np.geomspace(1, 4 * len(values), 40):
        decay = np.exp(-np.arange(len(values)) / rows)
        size, level = np.polyfit(decay, values, 1)
        fits.append((np.std(residual := values - size * decay - level), abs(size), rows, residual))
    noise, size, rows, residual = min(fits, key=lambda fit: fit[0])
    clarity = size / max(noise, 1e-9 * size)
    # A random walk often looks like a slow decay, but what is left of it still wanders.
    least = LEAST_EXCURSION * (3 if correlated_rows(residual) > len(values) / 25 else 1)
    return clarity if clarity > least and 2 < rows < len(values) / 2 else 0.0


def spreads(paths: np.ndarray) -> bool:
    """Whether atoms (atoms, frames) keep moving away, as in a fluid, and do not just vibrate."""
    short, long = (
        np.nanmean((paths[:, lag:] - paths[:, :-lag]) ** 2) for lag in paths.shape[1] // np.array([16, 4])
    )
    return bool(long > 2.5 * short)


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
