"""The shapes that a spectrum may have near zero frequency: short sums of terms, each a linear process.

A term is written in s = log sin(π·f·spacing), in which an exponential's spectrum is exact at any spacing.
Its shape function gives the shape and the derivatives of its logarithm. The first coordinate is a knee.
"""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.special import erfcx

Shape = tuple[np.ndarray, list[np.ndarray]]


def _white(s: np.ndarray) -> Shape:
    return np.ones_like(s), []


def _exponential(s: np.ndarray, knee: np.ndarray) -> Shape:
    shape = 1 / (1 + np.exp(2 * (s - knee)))
    return shape, [2 * (1 - shape)]


def _cage(s: np.ndarray, knee: np.ndarray) -> Shape:
    """The velocity of a bounded motion, which adds nothing at zero frequency."""
    shape = 1 / (1 + np.exp(2 * (knee - s)))
    return shape, [2 * (shape - 1)]


def _oscillator(s: np.ndarray, knee: np.ndarray, log_quality: np.ndarray) -> Shape:
    x = np.exp(2 * (s - knee))
    damping = x * np.exp(-2 * log_quality)
    shape = 1 / ((1 - x) ** 2 + damping)
    # The last factor is what sampling makes of a spectrum that falls as 1/f⁴.
    return shape * (1 - 2 / 3 * np.exp(2 * s)), [(4 * x * (x - 1) + 2 * damping) * shape, 2 * damping * shape]


def _ringing(s: np.ndarray, knee: np.ndarray, log_quality: np.ndarray) -> Shape:
    """An oscillator's velocity, as of an atom that rattles among its neighbours."""
    x = np.exp(2 * (s - knee))
    damping = x * np.exp(-2 * log_quality)
    shape = damping / ((1 - x) ** 2 + damping)
    return shape, [(4 * x * (x - 1) / damping + 2) * shape - 2, 2 * shape - 2]


def _stretched(s: np.ndarray, knee: np.ndarray, log_power: np.ndarray) -> Shape:
    """Matérn's spectrum. A power below 1 stands for a wide spread of relaxation times."""
    x, power = np.exp(2 * (s - knee)), np.exp(log_power / 2)
    return (1 + x) ** -power, [2 * power * x / (1 + x), -power / 2 * np.log1p(x)]


@cache
def _tail_table() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    s = np.linspace(-25, 5, 601)
    root = np.sqrt(0.1j * np.exp(s))
    shape = np.log((1 - np.sqrt(np.pi) * root * erfcx(root)).real)
    # Further out the closed form loses its digits, and the shape falls as 1/f².
    s, shape = np.r_[s, 40], np.r_[shape, shape[-1] - 70]
    return s, shape, np.gradient(shape, s)


def _tail(s: np.ndarray, knee: np.ndarray) -> Shape:
    """Of the correlation (1 + t/θ)^(−3/2), the long-time tail of a fluid. The knee is near half height."""
    grid, shape, slope = _tail_table()
    return np.exp(np.interp(s - knee, grid, shape)), [-np.interp(s - knee, grid, slope)]


def _power(s: np.ndarray, exponent: np.ndarray) -> Shape:
    """A spectrum with no plateau, as of anomalous diffusion."""
    return np.exp(exponent * (s - s[0])), [s - s[0]]


class Term(NamedTuple):
    shape: Callable[..., Shape]
    share: float
    """The centre of its amplitude's prior, over the lowest frequencies' power."""
    knee: float | None = None
    """The centre of its knee's prior, over the frequency at which the data bend."""
    others: int = 0
    """How many further coordinates it has, each with a standard normal prior."""
    at_zero: float = 1.0

    @property
    def size(self) -> int:
        return 1 + bool(self.knee) + self.others


TERMS = {
    "white": Term(_white, 1),
    "floor": Term(_white, 0.15),
    "exponential": Term(_exponential, 1, 1),
    "slow": Term(_exponential, 0.3, 0.25),
    "fast": Term(_exponential, 0.2, 4),
    "oscillator": Term(_oscillator, 1, 1, others=1),
    "stretched": Term(_stretched, 1, 1, others=1),
    "ringing": Term(_ringing, 2, 2, others=1, at_zero=0),
    "cage": Term(_cage, 2, 1, at_zero=0),
    "slow cage": Term(_cage, 0.3, 0.25, at_zero=0),
    "tail": Term(_tail, 1, 1),
    "weak tail": Term(_tail, 0.3, 0.25),
    "power": Term(_power, 1, others=1),
}
FAMILIES = [
    ("white",),
    ("exponential",),
    ("exponential", "floor"),
    ("exponential", "fast"),
    ("exponential", "slow"),
    ("exponential", "slow", "floor"),
    ("oscillator",),
    ("oscillator", "floor"),
    ("oscillator", "fast"),
    ("oscillator", "slow"),
    ("white", "cage"),
    ("white", "cage", "slow cage"),
    ("white", "ringing"),
    ("exponential", "ringing"),
    ("oscillator", "ringing"),
    ("stretched",),
    ("stretched", "floor"),
    ("tail",),
    ("tail", "floor"),
    ("exponential", "weak tail"),
    ("oscillator", "weak tail"),
    ("power",),
]
