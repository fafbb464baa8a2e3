"""The spectrum at zero frequency, averaged over families of shapes and over the frequencies fitted.

Every family is fitted below every cut-off. Above the cut-off each band is free, at a fixed price, so all fits
describe the same data and are weighted by their evidence.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, softmax

from mdreduce.inference.pool import UPPER
from mdreduce.inference.spectral.families import FAMILIES, TERMS
from mdreduce.inference.spectral.intervals import Interval
from mdreduce.likelihoods.whittle import maximise
from mdreduce.numerics.periodogram import BANDS_IN_AN_OCTAVE, Bands

FEWEST_BANDS = 6
# No family is trusted to describe a band better than this, so the many high frequencies cannot rule.
TOLERANCE = 0.015
PRIOR_WIDTH = 1.2
COEFFICIENTS_IN_A_LEVEL = 30


class Belief(NamedTuple):
    """A prior over the fits, as costs in log probability."""

    free_band: float
    """A band that a true family fits costs 1/2 on average."""
    terms: Mapping[str, float]


# The estimate takes the spectrum to be simple unless the data object. A faint slow part cannot be ruled out
# so, and the interval also spans that of a belief which expects one.
SIMPLE = Belief(
    1.2, {"slow": 3, "weak tail": 3, "slow cage": 3, "tail": 2, "ringing": 2, "stretched": 1, "power": 3}
)
WARY = Belief(1.0, {"weak tail": -1, "tail": -1})
# The wary belief widens the interval mostly upward, so more than half of the 5% can be left below.
QUANTILES = 0.5, 0.04, UPPER


class Plateau(NamedTuple):
    interval: Interval
    """Of the spectrum at zero."""
    spectrum: np.ndarray
    """(bands,), the fits' mean. Above a fit's cut-off the data stand in for it."""
    influence: np.ndarray
    """(bands,), how the logarithm of the estimate follows each band's power."""
    cutoff: float
    family: tuple[str, ...]
    """With the cut-off, of the fit with most weight."""
    tail: float
    """The probability of a long-time tail."""
    endless: float
    """The probability of a power law, which has no plateau at all."""


class _Fits:
    """Each family below each cut-off, with its terms' coordinates side by side."""

    def __init__(self, bands: Bands, spacing: float) -> None:
        self.s = np.log(np.sin(np.pi * bands.frequency * spacing))
        ends = np.arange(len(self.s), min(FEWEST_BANDS, len(self.s)) - 1, -BANDS_IN_AN_OCTAVE)
        self.family = np.repeat(np.arange(len(FAMILIES)), len(ends))
        self.end = np.tile(ends, len(FAMILIES))
        level, bend = _level_and_bend(bands)
        knee = np.minimum(self.s[bend], self.s[self.end - 1] + 0.5)
        self.slots = {name: np.full(len(self.end), -1) for name in TERMS}
        size = max(sum(TERMS[name].size for name in family) for family in FAMILIES)
        self.centre, self.width = np.zeros((len(self.end), size)), np.ones((len(self.end), size))
        for index, family in enumerate(FAMILIES):
            fits, slot = self.family == index, 0
            for name in family:
                term = TERMS[name]
                self.slots[name][fits] = slot
                centres = [
                    np.log(level * term.share),
                    *([knee[fits] + np.log(term.knee)] if term.knee else []),
                ]
                for offset, centre in enumerate(centres):
                    self.centre[fits, slot + offset], self.width[fits, slot + offset] = centre, PRIOR_WIDTH
                slot += term.size

    def spectrum(self, u: np.ndarray, fits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        total, gradient = np.zeros((len(u), len(self.s))), np.zeros((*u.shape, len(self.s)))
        for name, term in TERMS.items():
            rows = np.flatnonzero(self.slots[name][fits] >= 0)
            if not len(rows):
                continue
            slot = self.slots[name][fits[rows]]
            own = [u[rows, slot + k, None] for k in range(term.size)]
            shape, slopes = term.shape(self.s, *own[1:])
            values = np.exp(own[0]) * shape
            total[rows] += values
            for k, slope in enumerate([1, *slopes]):
                gradient[rows, slot + k] = values * slope
        return total, gradient / total[:, None]

    def at_zero(self, u: np.ndarray) -> np.ndarray:
        """(fits, P), what each coordinate that is an amplitude adds to the spectrum there."""
        parts = np.zeros_like(u)
        for name, term in TERMS.items():
            rows = np.flatnonzero(self.slots[name] >= 0)
            parts[rows, self.slots[name][rows]] = term.at_zero * np.exp(u[rows, self.slots[name][rows]])
        return parts

    def log_prior(self, belief: Belief) -> np.ndarray:
        return belief.free_band * self.end - sum(
            cost * self.holding(name) for name, cost in belief.terms.items()
        )

    def holding(self, *names: str) -> np.ndarray:
        return np.any([self.slots[name] >= 0 for name in names], axis=0)


def _level_and_bend(bands: Bands) -> tuple[float, int]:
    """The power at the lowest frequencies, and the first band at which it has clearly halved or doubled."""
    counts, sums = np.r_[0, np.cumsum(bands.counts)], np.r_[0, np.cumsum(bands.counts * bands.power)]
    ends = np.minimum(np.searchsorted(counts, counts[:-1] + COEFFICIENTS_IN_A_LEVEL), len(counts) - 1)
    ahead = (sums[ends] - sums[:-1]) / (counts[ends] - counts[:-1])
    behind = sums[ends] / counts[ends]
    bent = np.flatnonzero((ahead > 1.8 * behind) | (behind > 1.8 * ahead))
    bend = bent[0] if len(bent) else len(ahead) - 1
    return float(behind[bend // 2]), int(bend)


def _quantiles(weights: np.ndarray, centres: np.ndarray, sds: np.ndarray) -> np.ndarray:
    """Of a mixture of normals, by bisection."""
    wanted, kept = np.array(QUANTILES), weights > 1e-6
    values = np.full(3, weights @ centres)
    for halving in range(24):
        below = ndtr((values[:, None] - centres[kept]) / sds[kept]) @ weights[kept]
        values += np.sign(wanted - below) * 8 / 2**halving
    return values


def find_plateau(bands: Bands, spacing: float) -> Plateau:
    fits = _Fits(bands, spacing)
    inside = np.arange(len(fits.s)) < fits.end[:, None]
    count = inside / (1 / bands.counts + TOLERANCE**2)
    found = maximise(fits.spectrum, bands.power, count, fits.centre, fits.width)
    occam = np.linalg.slogdet(found.information)[1] / 2 + np.log(fits.width).sum(axis=1)
    simple, wary = (fits.log_prior(belief) - found.cost - occam for belief in (SIMPLE, WARY))
    endless = fits.holding("power")
    weights, wary_weights = (softmax(np.where(endless, -np.inf, each)) for each in (simple, wary))

    parts = fits.at_zero(found.u)
    centres, shares = np.log(parts.sum(axis=1)), parts / parts.sum(axis=1, keepdims=True)
    direction = np.linalg.solve(found.information, shares[..., None])
    # What a fit adds below the lowest frequency was never seen, so it may be absent or twice as large.
    unseen = centres - np.log(found.spectrum[:, 0])
    sds = np.sqrt(np.sum(direction[..., 0] * shares, axis=1) + (unseen / 2) ** 2)
    (median, *own), (_, *other) = (np.exp(_quantiles(each, centres, sds)) for each in (weights, wary_weights))
    best = weights.argmax()
    return Plateau(
        Interval(median, min(own[0], other[0]), max(own[1], other[1]), positive=True),
        np.exp(weights @ np.log(np.where(inside, found.spectrum, bands.power))),
        weights @ ((direction.mT @ found.gradient)[:, 0] * count / found.spectrum),
        float(bands.frequency[fits.end[best] - 1]),
        FAMILIES[fits.family[best]],
        float(weights @ fits.holding("tail", "weak tail")),
        float(softmax(simple) @ endless),
    )
