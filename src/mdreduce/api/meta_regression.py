"""Fit a curve to a few estimates that have errors of their own, and may scatter beyond them. NumPy only.

The scatter is a random effect, found as by Paule and Mandel. The interval is Hartung and Knapp's, but never
narrower than the points' own errors allow. docs/conditions.md gives its measured coverage.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq, least_squares
from scipy.special import chdtr, chdtrc, fdtrc, ndtri, stdtrit

UPPER = 0.975
# With three points, Hartung and Knapp's t is 12.7, and with the floor it would cover 99% of the time. So it
# comes in between these quantiles of chi², and points that scatter less need only their own errors.
SCATTER_QUANTILES = (0.38, 0.5)
SIGNIFICANT = 0.01
# Scatter above both shares, of the values and of their range, is no noise about the law but a misfit.
MOST_OF_VALUE, MOST_OF_RANGE = 0.1, 0.05
LEAST_SINGULAR_VALUE = 1e-7

Curve = Callable[[np.ndarray], np.ndarray]


class Points(NamedTuple):
    y: np.ndarray
    sd: np.ndarray
    dof: np.ndarray
    """Of the Student t behind each point's interval."""


class Regression(NamedTuple):
    points: Points
    coefficients: np.ndarray
    jacobian: np.ndarray
    """(points, coefficients)."""
    residuals: np.ndarray
    scatter: float
    """The standard deviation beyond the points' own errors."""
    chi_squared: float
    """Against those errors alone."""

    @property
    def dof(self) -> int:
        return len(self.points.y) - len(self.coefficients)

    @property
    def total_sd(self) -> np.ndarray:
        return np.hypot(self.points.sd, self.scatter)

    @property
    def is_determined(self) -> bool:
        design = self.jacobian / self.total_sd[:, None]
        sizes = np.linalg.norm(design, axis=0)
        return bool(sizes.all()) and np.linalg.svd(design / sizes)[1][-1] > LEAST_SINGULAR_VALUE

    def errors(self, gradients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sd and the 95% half-width of functions of the coefficients, from their gradients (count, P)."""
        design = self.jacobian / self.total_sd[:, None]
        sizes = np.linalg.norm(design, axis=0)
        # Each function is this linear combination of the points.
        shares = (gradients / sizes) @ np.linalg.pinv(design / sizes) / self.total_sd
        parts = (shares * self.points.sd) ** 2
        own_sd = np.sqrt(parts.sum(axis=1))
        fractions = parts / np.where(own_sd > 0, own_sd, 1)[:, None] ** 2
        satterthwaite = 1 / np.maximum((fractions**2 / self.points.dof).sum(axis=1), 1e-9)
        own = own_sd * stdtrit(satterthwaite, UPPER)
        excess = np.sum((self.residuals / self.total_sd) ** 2) / self.dof
        sd = np.linalg.norm(shares * self.total_sd, axis=1) * np.sqrt(excess)
        weight = np.interp(chdtr(self.dof, self.chi_squared), SCATTER_QUANTILES, (0, 1))
        return np.maximum(sd, own_sd), own + weight * np.maximum(sd * stdtrit(self.dof, UPPER) - own, 0)

    @property
    def has_scatter(self) -> bool:
        """Whether the points miss the curve by more than their intervals explain."""
        widening = np.mean(stdtrit(self.points.dof, UPPER) ** 2) / ndtri(UPPER) ** 2
        return bool(chdtrc(self.dof, self.chi_squared / widening) < SIGNIFICANT)

    def misfit(self, size: float) -> str:
        """Why the curve does not describe points of this typical size; "" if it does."""
        if not self.has_scatter:
            return ""
        if self.scatter > max(MOST_OF_VALUE * size, MOST_OF_RANGE * np.ptp(self.points.y)):
            return f"the points miss it by {self.scatter / size:.0%} of their value, far beyond their errors"
        fitted = self.points.y - self.residuals
        if self.dof < 2 or not np.ptp(fitted):
            return ""
        # Ramsey's test: does the square of the fitted values explain the residuals?
        design = np.c_[self.jacobian, (fitted - fitted.mean()) ** 2] / self.total_sd[:, None]
        design /= np.linalg.norm(design, axis=0)
        scaled = self.residuals / self.total_sd
        left = np.sum((scaled - design @ np.linalg.lstsq(design, scaled)[0]) ** 2)
        ratio = (scaled @ scaled - left) * (self.dof - 1) / max(left, 1e-300)
        return "the points curve away from it, beyond their errors" * bool(
            fdtrc(1, self.dof - 1, ratio) < SIGNIFICANT
        )


def regress(
    points: Points, solve: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray, np.ndarray]]
) -> Regression:
    """`solve(sd)` gives the least-squares coefficients, the Jacobian and the fitted values."""

    def chi_squared(scatter: float) -> float:
        sd = np.hypot(points.sd, scatter)
        return float(np.sum(((points.y - solve(sd)[2]) / sd) ** 2))

    coefficients, jacobian, fitted = solve(points.sd)
    dof, own, scatter = len(points.y) - len(coefficients), chi_squared(0), 0.0
    if own > dof:
        most = 1.01 * np.sqrt(np.sum((points.y - fitted) ** 2) / dof)
        scatter = brentq(lambda one: chi_squared(one) - dof, 0, most, xtol=1e-6 * most)
        coefficients, jacobian, fitted = solve(np.hypot(points.sd, scatter))
    return Regression(points, coefficients, jacobian, points.y - fitted, scatter, own)


def straight_line(x: np.ndarray, points: Points) -> Regression:
    """The coefficients are the intercept and the slope."""

    def solve(sd: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        weights = sd**-2 / np.sum(sd**-2)
        centred, mean = x - weights @ x, weights @ points.y
        slope = weights @ (centred * (points.y - mean)) / (weights @ centred**2)
        return (
            np.array([mean - slope * (weights @ x), slope]),
            np.c_[np.ones(len(x)), x],
            mean + slope * centred,
        )

    return regress(points, solve)


def any_curve(curve: Curve, points: Points, starts: np.ndarray) -> Regression | None:
    """From the best of the `starts` (count, P). None if the curve is not finite at any of them."""

    def descend(start: np.ndarray, sd: np.ndarray) -> tuple[float, np.ndarray]:
        size = np.where(start != 0, np.abs(start), 1)
        found = least_squares(
            lambda scaled: np.nan_to_num((curve(scaled * size) - points.y) / sd, nan=1e30).clip(-1e30, 1e30),
            start / size,
            method="lm",
            max_nfev=100 * (len(start) + 1),
        )
        return found.cost, found.x * size

    def solve(sd: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        coefficients = descend(best, sd)[1]
        return coefficients, gradients_of(curve, coefficients), curve(coefficients)

    if not (usable := [start for start in starts if np.isfinite(curve(start)).all()]):
        return None
    best = min((descend(start, points.sd) for start in usable), key=lambda pair: pair[0])[1]
    return regress(points, solve) if np.isfinite(gradients_of(curve, best)).all() else None


def gradients_of(curve: Curve, coefficients: np.ndarray) -> np.ndarray:
    """(values, P), by central differences. A coefficient that came out as zero needs a step of its own."""
    columns, least = [], 1e-9 * np.abs(curve(coefficients)).max()
    for axis, size in zip(np.eye(len(coefficients)), np.abs(coefficients), strict=True):
        for step in 1e-5 * (size or 1e-30) * 1e3 ** np.arange(12):
            change = curve(coefficients + step * axis) - curve(coefficients - step * axis)
            if not np.abs(change).max() <= least:
                break
        columns.append(change / (2 * step))
    return np.array(columns).T
