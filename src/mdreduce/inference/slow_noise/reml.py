"""A linear regression under each covariance of a grid, and their mixture by restricted likelihood (REML)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtr

from mdreduce.inference.pool import UPPER

# The prior probability that there is no slow noise.
PRIOR_OF_NONE = 0.5


class Regression(NamedTuple):
    log_reml: np.ndarray
    """(grid,)."""
    shifts: np.ndarray
    """(grid, P), from the fit's estimate."""
    sd: np.ndarray
    dof: int


def log_prior(shares: Sequence[float]) -> np.ndarray:
    """For these strengths of slow noise, one of which is zero."""
    return np.log(np.where(shares, (1 - PRIOR_OF_NONE) / (len(shares) - 1), PRIOR_OF_NONE))


def information(jacobian: np.ndarray) -> np.ndarray:
    """A ridge of 100 e-folds keeps a parameter that the data do not determine from making this singular."""
    identity = np.eye(jacobian.shape[-1])
    return jacobian.mT @ jacobian * (1 + 1e-12 * identity) + 1e-4 * identity


def regress(white: np.ndarray, log_determinant: np.ndarray) -> Regression | None:
    """`white` is (grid, rows, 1 + P): the residual and the Jacobian, times each inverse Cholesky factor."""
    if (dof := white.shape[1] - white.shape[2] + 1) < 2:
        return None
    residual, jacobian = np.split(white, [1], axis=-1)
    precision = information(jacobian)
    covariance = np.linalg.inv(precision)
    shift = covariance @ jacobian.mT @ residual
    squares = np.sum((residual - jacobian @ shift) ** 2, axis=(1, 2)) + 1e-300
    log_reml = log_determinant - np.linalg.slogdet(precision)[1] / 2 - dof / 2 * np.log(squares)
    variance = np.abs(np.diagonal(covariance, axis1=1, axis2=2)) * squares[:, None] / dof
    return Regression(log_reml, shift[..., 0], np.sqrt(variance), dof)


def log_agreement(estimates: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """For each covariance, the log REML of the replicas' scatter about one value. Both are (runs, grid, P).

    The parameters' errors are correlated, so they count as one.
    """
    precision = sd**-2.0
    deviations = estimates - np.average(estimates, axis=0, weights=precision)
    squares = np.sum(precision * deviations**2 - np.log(precision), axis=0) + np.log(precision.sum(axis=0))
    return -squares.mean(axis=-1) / 2


def half_widths(weights: np.ndarray, regression: Regression) -> np.ndarray:
    """(P,), of the interval about the fit's estimate that holds 95% of the mixture."""
    _, shifts, sd, dof = regression
    trials = np.geomspace(sd.min(axis=0), (5 * sd + np.abs(shifts)).max(axis=0), 48)[:, None]
    inside = np.einsum(
        "tgp,g->pt", stdtr(dof, (trials - shifts) / sd) - stdtr(dof, (-trials - shifts) / sd), weights
    )
    return np.array([np.interp(2 * UPPER - 1, *pair) for pair in zip(inside, trials[:, 0].T, strict=True)])
