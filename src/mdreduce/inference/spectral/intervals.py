"""Estimates with 95% intervals, from which draws are made and to which priors are applied."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, ndtri, stdtrit

from mdreduce.inference.pool import UPPER
from mdreduce.inference.priors import Prior

Z = float(ndtri(UPPER))
# Parts that scatter this improbably overrule the likelihood's error. A few must show more, since Student's t
# then costs much.
SIGNIFICANT_IN_FEW, SIGNIFICANT_IN_MANY, MANY = 0.02, 0.2, 12


class Interval(NamedTuple):
    """A normal half on each side of the estimate; of the logarithm, if it is `positive`."""

    estimate: float
    lower: float
    upper: float
    positive: bool = False

    @classmethod
    def about(cls, centre: float, half_width: float, positive: bool = False) -> "Interval":
        """`centre` and `half_width` are of the logarithm, if it is `positive`."""
        edges = centre + half_width * np.array([0, -1, 1])
        return cls(*(np.exp(edges) if positive else edges), positive=positive)  # type: ignore[misc]

    @property
    def _edges(self) -> np.ndarray:
        return np.log(self[:3]) if self.positive else np.array(self[:3])

    @property
    def row(self) -> list[float]:
        """As the columns estimate, sd, lower and upper."""
        return [self.estimate, (self.upper - self.lower) / (2 * Z), self.lower, self.upper]

    @property
    def spread(self) -> float:
        """The standard deviation; of the logarithm, if it is `positive`."""
        return float(np.ptp(self._edges)) / (2 * Z)

    def at(self, normal: np.ndarray) -> np.ndarray:
        """The values at these standard normal scores."""
        centre, lower, upper = self._edges
        values = centre + normal * np.where(normal < 0, centre - lower, upper - centre) / Z
        return np.exp(values) if self.positive else values

    def widened(self, factor: float) -> "Interval":
        lower, upper = self.at(factor * np.array([-Z, Z]))
        return self._replace(lower=lower, upper=upper)

    def with_variance(self, added: float) -> "Interval":
        """With an independent error more; of the logarithm, if it is `positive`."""
        centre, *sides = self._edges
        lower, upper = self.at(Z * np.array([-1, 1]) * np.sqrt(1 + Z**2 * added / (sides - centre) ** 2))
        return self._replace(lower=lower, upper=upper)

    def scaled(self, factor: float) -> "Interval":
        return Interval(self.estimate * factor, self.lower * factor, self.upper * factor, self.positive)

    def with_prior(self, prior: Prior, draws: np.ndarray) -> "Interval":
        """`draws` of the prior make the grid fine wherever it is narrower than the likelihood."""
        centre, lower, upper = self._edges
        grid = np.unique(np.r_[self.at(np.linspace(-40, 40, 8001)), draws])
        grid = grid[(grid > prior.lower) & (grid < prior.upper)]
        if lower == upper or len(grid) < 2:
            return self
        offset = (np.log(grid) if self.positive else grid) - centre
        density = np.asarray(prior.distribution.log_prob(grid))
        density = density - (Z * offset / np.where(offset < 0, centre - lower, upper - centre)) ** 2 / 2
        mass = np.exp(density - density.max()) * np.gradient(grid)
        middle, low, high = np.interp(
            [0.5, 1 - UPPER, UPPER], (np.cumsum(mass) - mass / 2) / mass.sum(), grid
        )
        return Interval(middle, low, high, self.positive)


def scatter(parts: np.ndarray, shares: np.ndarray) -> float:
    """The variance of a sum of independent parts, each of which is expected to hold its share of it."""
    residuals = parts - shares * parts.sum()
    return float(np.sum(residuals**2 / (1 - shares))) if len(parts) > 1 else 0.0


def widening(observed: float, expected: float, parts: int) -> float:
    """The factor for an interval whose variance was `expected`, and is `observed` from the scatter of parts.

    A few parts give a noisy variance, so they count only where they scatter significantly.
    """
    significant = SIGNIFICANT_IN_MANY if parts >= MANY else SIGNIFICANT_IN_FEW
    if parts < 2 or chdtrc(parts - 1, (parts - 1) * observed / expected) > significant:
        return 1.0
    return float(np.sqrt(observed / expected) * stdtrit(parts - 1, UPPER) / Z)
