"""One line's frequency and decay rate, from the Fourier coefficients near it.

In each series the line may start with any amplitude. That adds a known shape to the coefficients, with a
random weight whose variance is fitted. The rest obeys Whittle's likelihood, so one formula serves a
ring-down, a steady state, and a line too narrow for the run to resolve.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.optimize import OptimizeResult, minimize

from mdreduce.inference.spectral.intervals import Interval, Z, scatter, widening
from mdreduce.inference.spectral.search import Found, Peak, Search, dispersion
from mdreduce.likelihoods.whittle import whittle
from mdreduce.numerics.periodogram import Bands, Stack

# Of the coordinates: the shift of omega, then the logarithms of the rate, the height and the floor, the
# tilts of the line and of the floor, and the logarithm of a factor for its neighbours, whose wings need not
# be Lorentzian this far out. The priors only keep an idle coordinate from running off.
PRIOR_WIDTH = np.array([10, 10, 10, 10, 1.5, 3, 1])
BOUNDS = [(-4, 4), (-12, 4), (-45, 10), (-45, 10), (-6, 6), (-12, 12), (-5, 2)]
SIZE = len(BOUNDS)
GROUPS_IN_A_HALF_WIDTH = 10
# The starts of this many other lines are allowed for by their own shapes, and further ones by a constant.
NEIGHBOURS = 3
# A line rings down if it starts with this many times the energy that noise gives it.
RINGING = 5
FLATTEST = 0.02


class Part(NamedTuple):
    """One stack's coefficients in the window, in groups of neighbours over which nothing changes."""

    stack: Stack
    group: int
    omega: np.ndarray
    values: np.ndarray
    """(series, groups), each group's sum over the root of its size. It holds all that a start adds."""
    rest: np.ndarray
    """(series, groups), the power in the group's other combinations."""
    held_spectrum: np.ndarray
    held_shapes: np.ndarray
    """(shapes, groups), what the starts of other lines add."""


class Solved(NamedTuple):
    cost: np.ndarray
    """(series,)"""
    amplitudes: np.ndarray
    """(series,), a in Re(a·exp((i·omega − rate)·t))."""
    ratio: np.ndarray
    """(frequencies,), the mean power of what is left, over what is expected of it."""
    prominence: float
    """The mean square of the amplitudes, over what noise alone gives them."""


def ring_down(omega: np.ndarray, stack: Stack, exponent: complex) -> np.ndarray:
    """The Fourier coefficients of exp(exponent·t)/2."""
    whole = np.expm1(exponent * stack.duration) / np.expm1((exponent - 1j * omega) * stack.spacing)
    return whole * np.sqrt(stack.spacing / stack.values.shape[1]) / 2


class LineFit:
    def __init__(
        self,
        search: Search,
        stacks: Sequence[Stack],
        transforms: Sequence[np.ndarray],
        found: Found,
        others: Sequence[Peak],
    ) -> None:
        self.search, self.start, self.window = search, found, search.window(found.peak)
        self.others = [peak for peak in others if peak.reaches(self.window)]
        self.width = max(found.peak.rate, search.resolution / 2)
        parts = (self._part(*pair, others) for pair in zip(stacks, transforms, strict=True))
        self.parts = [part for part in parts if len(part.omega) > 2 * len(part.held_shapes)]
        self.series = sum(len(part.values) for part in self.parts)
        self.u = self._minimum()
        self.peak = self._peak(self.u)
        self.solved = [self._solve(part, self.u) for part in self.parts]

    def _part(self, stack: Stack, values: np.ndarray, others: Sequence[Peak]) -> Part:
        own, omega = self.start.peak, 2 * np.pi * stack.frequency
        first, end = np.searchsorted(omega, self.window)
        group = max(1, int(own.rate / omega[0] / GROUPS_IN_A_HALF_WIDTH))
        index = first + np.arange((end - first) // group * group).reshape(-1, group)
        # A line too narrow for these groups is cut out.
        for peak in (peak for peak in others if group > 1 and peak.rate < own.rate / 3):
            index = index[np.abs(omega[index[:, 0]] - peak.omega) > 4 * peak.rate + 2 * group * omega[0]]
        omega, values = omega[index], values[:, index]
        poles = [complex(-peak.rate, peak.omega) for peak in others] + [complex(-own.rate, -own.omega)]
        near = sorted(poles, key=lambda pole: abs(pole.imag - own.omega))[:NEIGHBOURS]
        shapes = [np.ones_like(omega), *(ring_down(omega, stack, pole) for pole in near)]
        held = sum((peak.spectrum(omega, self.search.spacing) for peak in self.others), 0 * omega)
        means = values.mean(axis=2)
        return Part(
            stack,
            group,
            omega.mean(axis=1),
            means * np.sqrt(group),
            np.sum(np.abs(values - means[..., None]) ** 2, axis=2),
            held.mean(axis=1),
            np.mean(shapes, axis=2),
        )

    def _peak(self, u: np.ndarray) -> Peak:
        """The third coordinate scales the wings, which the data fix even where they leave the rate open."""
        omega, rate, height, _ = self.start.peak
        shifted = omega * np.exp(u[0] * self.width / omega)
        return Peak(shifted, rate * np.exp(u[1]), height * np.exp(u[2] - 2 * u[1]), 1 + u[4])

    def _floor(self, omega: np.ndarray, u: np.ndarray) -> np.ndarray:
        return self.start.floor * np.exp(u[3] + u[5] * (omega - np.mean(self.window)) / np.ptp(self.window))

    def _solve(self, part: Part, u: np.ndarray) -> Solved:
        peak = self._peak(u)
        spectrum = (
            peak.spectrum(part.omega, self.search.spacing)
            + self._floor(part.omega, u)
            + part.held_spectrum * np.exp(u[6])
        )
        own, scale = ring_down(part.omega, part.stack, complex(-peak.rate, peak.omega)), spectrum**-0.5
        basis, triangle = np.linalg.qr((np.r_[part.held_shapes, [own]] * scale).T)
        values = part.values * scale
        projections = values @ basis.conj()
        squares = np.abs(values - projections @ basis.T) ** 2 + part.rest / spectrum
        # The other shapes' weights are integrated out. The line's own has the variance that fits best.
        starts = np.abs(projections[:, -1]) ** 2
        cost = whittle(squares * spectrum / part.group, spectrum, part.group)
        cost += whittle(starts[:, None], np.maximum([starts.mean()], 1), 1)
        cost += 2 * np.log(np.abs(np.diag(triangle)[:-1])).sum()
        expected = np.maximum(part.group - np.sum(np.abs(basis) ** 2, axis=1), 1e-9)
        amplitudes = projections[:, -1] / triangle[-1, -1] / np.sqrt(part.group)
        return Solved(cost, amplitudes, squares.mean(axis=0) / expected, float(starts.mean()))

    def _costs(self, u: np.ndarray) -> np.ndarray:
        """(series,), each with its share of the prior."""
        prior = np.sum((u / PRIOR_WIDTH) ** 2) / 2
        return np.concatenate([self._solve(part, u).cost for part in self.parts]) + prior / self.series

    def _minimum(self) -> np.ndarray:
        """From a start with all the power thermal and, for a ring-down, from one with next to none."""
        base = self._costs(np.zeros(SIZE)).mean()

        def descend(start: np.ndarray) -> OptimizeResult:
            return minimize(lambda u: self._costs(u).mean() - base, start, bounds=BOUNDS, tol=1e-8)

        tried = [descend(np.zeros(SIZE))]
        if max(self._solve(part, tried[0].x).prominence for part in self.parts) > RINGING:
            tried.append(descend(-6 * np.eye(SIZE)[2]))
        return min(tried, key=lambda each: each.fun).x

    def _curvature(self) -> tuple[np.ndarray, np.ndarray]:
        """The Hessian, and each series' gradient, by differences of about a third of a standard error."""
        centre, steps = self._costs(self.u).sum(), np.full(SIZE, 1e-2)
        for _ in range(3):
            ahead, behind = (
                np.array([self._costs(self.u + s) for s in sign * np.diag(steps)]) for sign in (1, -1)
            )
            bend = ahead.sum(axis=1) + behind.sum(axis=1) - 2 * centre
            used, steps = steps, np.minimum(steps / 3 / np.sqrt(np.maximum(bend, 1e-6)), 0.3)
        hessian = np.diag(bend)
        for i, j in zip(*np.triu_indices(SIZE, 1), strict=True):
            step = np.eye(SIZE)[[i, j]].T @ used[[i, j]]
            both = self._costs(self.u + step).sum() + self._costs(self.u - step).sum() - 2 * centre
            hessian[i, j] = hessian[j, i] = (both - bend[i] - bend[j]) / 2
        # Differences cannot measure a direction that is nearly flat, and may even bend it the wrong way.
        scale = np.sqrt(np.maximum(bend, (used / PRIOR_WIDTH) ** 2))
        sizes, axes = np.linalg.eigh(hessian / np.outer(scale, scale))
        hessian = (axes * np.maximum(np.abs(sizes), FLATTEST)) @ axes.T * np.outer(scale / used, scale / used)
        return hessian, (ahead - behind).T / (2 * used)

    @property
    def residuals(self) -> Bands:
        """The power that is left, over what is expected."""
        each = [
            (part.omega, solved.ratio, np.full(len(part.omega), float(len(part.values) * part.group)))
            for part, solved in zip(self.parts, self.solved, strict=True)
        ]
        bands = Bands(*map(np.concatenate, zip(*each, strict=True)))
        return bands.take(np.argsort(bands.frequency))

    @property
    def dispersion(self) -> float:
        """Weighted toward the line, where it matters."""
        ratios = self.residuals
        return dispersion(ratios, 1 / (1 + ((ratios.frequency - self.peak.omega) / (4 * self.width)) ** 2))

    @property
    def prominence(self) -> float:
        return float(np.mean([solved.prominence for solved in self.solved]))

    def intervals(
        self, sources: np.ndarray, replicas: bool
    ) -> tuple[list[Interval], list[list[Interval | None]]]:
        """Of omega and of the rate: from all series, and from each simulation by one step from there."""
        hessian, gradients = self._curvature()
        covariance, pulls = np.linalg.inv(hessian), np.zeros((sources.max() + 1, SIZE))
        owners = sources[np.concatenate([part.stack.owners for part in self.parts])]
        np.add.at(pulls, owners, -gradients @ covariance)
        rows = np.concatenate(
            [np.full(len(part.values), len(part.omega) * part.group) for part in self.parts]
        )
        shares = np.bincount(owners, rows, len(pulls)) / rows.sum()
        whole, alone, used = [], [], shares > 0
        for k, scale in enumerate((self.width / self.start.peak.omega, 1.0)):
            variance, centre = covariance[k, k] * self.dispersion, np.log(self.peak[k])
            factor = widening(scatter(pulls[used, k], shares[used]), variance, used.sum()) if replicas else 1
            sd = min(scale * np.sqrt(variance), 10)
            whole.append(Interval.about(centre, min(Z * sd * factor, 30), positive=True))
            alone.append(
                [
                    Interval.about(
                        centre + np.clip(scale * pull / share, -10, 10), min(Z * sd / share**0.5, 30), True
                    )
                    if share
                    else None
                    for pull, share in zip(pulls[:, k], shares, strict=True)
                ]
            )
        return whole, alone

    def direct(self) -> tuple[Interval, Interval] | None:
        """Omega and the rate from the median and quartiles of the power, if the line is resolved."""
        reach = min(self.peak.omega - self.window[0], self.window[1] - self.peak.omega)
        omega, power, counts = self.search.within((self.peak.omega - reach, self.peak.omega + reach))
        if self.peak.rate < 2 * self.search.resolution or reach < 2 * self.peak.rate:
            return None
        below = self._floor(omega, self.u) + np.exp(self.u[6]) * sum(
            peak.spectrum(omega, self.search.spacing) for peak in self.others
        )
        excess = np.maximum.accumulate(np.cumsum(counts * (power - below)))
        low, middle, high = np.interp([0.25, 0.5, 0.75], excess / excess[-1], omega)
        if not 0 < high - low < reach:
            return None
        # These are the quartiles and the errors of a Lorentzian that is cut off at the reach.
        rate = (high - low) / 2 / np.sqrt(1 - (high - low) / reach)
        line = self.peak.spectrum(omega, self.search.spacing)
        error = Z * np.sqrt(self.dispersion * counts @ (line + below) ** 2) / (counts @ line)
        return Interval.about(middle, 1.45 * rate * error), Interval.about(
            np.log(rate), min(1.7 * error, 30), True
        )
