"""Slow noise on a path that decays: (1 − share)·exp(−t/length) + share·exp(−t/τ), with τ the path's own time.

The rows are averaged in bins, so that faster noise, whatever its spectrum, is nearly white between them.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.linalg import solve_triangular, toeplitz

from mdreduce.inference.slow_noise import reml

BINS_IN_A_TIMESCALE, BINS_FOR_A_PARAMETER = 2, 4
# A longer run measures its own noise.
MOST_BINS = 150
LENGTHS, SHARES = 12, (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)


def bin_width(rows: int, timescale: float, parameters: int) -> int:
    return max(1, int(min(rows / (BINS_FOR_A_PARAMETER * parameters), timescale / BINS_IN_A_TIMESCALE)))


class Decay:
    """A run is (N, K, 1 + P): each variable's residual and the path's Jacobian, NaN where absent."""

    def __init__(self, rows: int, width: int, timescale: float, correlated_rows: float) -> None:
        bins, window = rows // width, np.convolve(np.ones(width), np.ones(width)) / width**2

        def covariance(length: float) -> np.ndarray:
            correlation = np.exp(-np.abs(np.arange(1 - width, (bins + 1) * width)) / length)
            return toeplitz(np.convolve(correlation, window, "valid")[::width][:bins])

        lengths, slow = np.geomspace(0.2, rows, LENGTHS), covariance(timescale)
        mixed = [
            (1 - share) * fast + share * slow for fast, share in product(map(covariance, lengths), SHARES)
        ]
        self.whitening = np.array(
            [solve_triangular(np.linalg.cholesky(each), np.eye(bins), lower=True) for each in mixed]
        )
        self.width, self.log_prior = width, np.tile(reml.log_prior(SHARES), LENGTHS)
        nearest = np.abs(np.log(2 * lengths / correlated_rows)).argmin()
        self.seen_length, self.seen_whitening = lengths[nearest], self.whitening[nearest * len(SHARES)]

    def _binned(self, run: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Each variable's rows, and their means in bins."""
        for variable in run.swapaxes(0, 1):
            known = variable[np.isfinite(variable).all(axis=1)]
            if bins := len(known) // self.width:
                yield known, known[: bins * self.width].reshape(bins, self.width, -1).mean(axis=1)

    def regress(self, run: np.ndarray) -> reml.Regression | None:
        parts, log_determinant = [], np.zeros(len(self.whitening))
        for _, means in self._binned(run):
            # The inverse factor of the first bins is the leading block of that of all.
            own = self.whitening[:, : len(means), : len(means)]
            parts.append(own @ means)
            log_determinant += np.log(np.diagonal(own, axis1=1, axis2=2)).sum(axis=1)
        return reml.regress(np.concatenate(parts, axis=1), log_determinant) if parts else None

    def loss(self, run: np.ndarray) -> np.ndarray:
        """(P,), the factor by which binning alone widens each error bar. It is large for a fast term."""
        keep, rows, bins = np.exp(-1 / self.seen_length), [], []
        for known, means in self._binned(run):
            rows += [known[:1], (known[1:] - keep * known[:-1]) / np.sqrt(1 - keep**2)]
            bins.append(self.seen_whitening[: len(means), : len(means)] @ means)
        fine, coarse = (
            np.diag(np.linalg.inv(reml.information(np.vstack(each)[:, 1:]))) for each in (rows, bins)
        )
        return np.sqrt(np.abs(coarse / fine))
