"""From fits of runs, apart or together, to one estimate with an honest covariance."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from mdreduce.inference.coordinates import Coordinates
from mdreduce.inference.optimise import Optimum

UPPER = 0.975
FEWEST_FREE = 4
# One standard deviation of an e-fold, or of the parameter's whole size, is no measurement.
WIDEST_IDENTIFIED = 1.0
LEAST_SHARE_FITTED_ALONE = 0.75
# No run may hold more of the information, or the jackknife's step without it would have no bound.
LARGEST_LEVERAGE = 0.8


class Apart(NamedTuple):
    """Each run fitted alone, in coordinates."""

    u: np.ndarray  # (R, P)
    covariance: np.ndarray  # (R, P, P)
    dof: np.ndarray  # (R,), degrees of dof
    duration: np.ndarray  # (R,)
    converged: np.ndarray  # (R,)

    @classmethod
    def of(cls, optimum: Optimum) -> "Apart":
        rows = optimum.problem.cases.rows
        dof, inflation = _small_sample(optimum)
        covariance = optimum.whitening.covariance(optimum.problem)[:, 0] * inflation[:, None, None]
        duration = np.where(rows.present.any(axis=2), rows.time, 0).max(axis=1) - rows.time[:, 0]
        return cls(optimum.u[:, 0], covariance, dof, duration, optimum.converged)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.diagonal(self.covariance, axis1=1, axis2=2))


class Pooled(NamedTuple):
    """A Student-t distribution of the coordinates."""

    centre: np.ndarray  # (P,)
    covariance: np.ndarray  # (P, P)
    dof: np.ndarray  # (P,)
    left_out: np.ndarray  # (R, P), the centre without each run


def _small_sample(optimum: Optimum) -> tuple[np.ndarray, np.ndarray]:
    """Each fit's degrees of dof, and the factor by which maximum likelihood understates its variances."""
    problem = optimum.problem
    likelihood = problem.objective.likelihood
    of_model = np.array([name not in likelihood.own for name in likelihood.free])
    fitted = of_model[problem.shared].sum() + of_model[problem.own].sum() * problem.members.shape[1]
    count = problem.cases.rows.present.sum(axis=(1, 2))[problem.members].sum(axis=1)
    count = np.clip(count / likelihood.correlated_rows, np.minimum(count, fitted + FEWEST_FREE), None)
    dof = np.maximum(count - fitted, 1)
    return dof, count / dof


def from_scatter(coordinates: Coordinates, apart: Apart) -> Pooled:
    """The mean over runs with a random effect, and the Hartung–Knapp covariance.

    A run's own error bar grows with its estimate, so weighting by it would bias the mean. Runs of about the
    same duration therefore share one variance, and equal runs get the plain mean.
    """
    runs = int(apart.converged.sum())
    if runs <= 1:
        run = apart.converged.argmax()
        size = apart.u.shape[1]
        return Pooled(
            apart.u[run],
            apart.covariance[run],
            np.full(size, apart.dof[run]),
            apart.u[[run] * len(apart.u)],
        )
    values = np.stack(list(coordinates.values(apart.u).values()), axis=1)
    used = apart.converged
    values, variance = values[used], (coordinates.jacobians(apart.u) * apart.sd)[used] ** 2
    duration = apart.duration[used]
    classes = np.round(2 * np.log2(np.maximum(duration / np.median(duration), 1e-9)))
    for kind in np.unique(classes):
        variance[classes == kind] = np.median(variance[classes == kind], axis=0)
    weights = 1 / (variance + _between_runs(values, variance))
    weights /= weights.sum(axis=0)
    mean = np.sum(weights * values, axis=0)
    centre = coordinates.vector(dict(zip(coordinates.names, mean, strict=True)))
    jacobians = coordinates.jacobians(centre)
    deviations = np.sqrt(weights) * (values - mean) / jacobians
    within = np.sum(weights**2 * variance, axis=0) / jacobians**2
    without = np.tile(mean, (len(used), 1))
    without[used] = (mean - weights * values) / np.maximum(1 - weights, 1e-12)
    left_out = coordinates.vector(dict(zip(coordinates.names, without.T, strict=True)))
    covariance = _at_least(deviations.T @ deviations / (runs - 1), within, runs - 1)
    return Pooled(centre, covariance, np.full(len(centre), runs - 1), left_out)


def _between_runs(values: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The variance of the random effect, by DerSimonian and Laird, so that a vague run has little say."""
    weights = 1 / variance
    total = weights.sum(axis=0)
    shares = weights / total
    squares = np.sum(shares * (values - np.sum(shares * values, axis=0)) ** 2, axis=0)
    excess = np.maximum(squares - (len(values) - 1) / total, 0)
    return excess / np.maximum(1 - np.sum(shares**2, axis=0), 1e-12)


def _at_least(covariance: np.ndarray, within: np.ndarray, dof: int | np.ndarray) -> np.ndarray:
    """A few runs can agree by chance. The interval is never narrower than their own errors allow."""
    least = within * (ndtri(UPPER) / stdtrit(dof, UPPER)) ** 2
    return covariance + np.diag(np.maximum(least - np.diag(covariance), 0))


def from_joint(optimum: Optimum, jackknife: bool, members: np.ndarray) -> Pooled:
    """For these runs of one likelihood: the mean of their shared parameters, and of their own.

    With `jackknife`, the covariance comes from leaving out each run, by one Newton step.
    """
    problem, whitening = optimum.problem, optimum.whitening
    coordinates, shared, u = problem.objective.coordinates, problem.shared, optimum.u[0]
    runs, count = len(u), len(members)
    (dof,), (inflation,) = _small_sample(optimum)
    each = whitening.covariance(problem)[0, members] * inflation
    apart = Apart(u[members], each, np.full(count, dof), np.ones(count), np.ones(count, bool))
    centre, covariance, dofs, left_out = (np.array(part) for part in from_scatter(coordinates, apart))

    factors = whitening.shared_factor[0]
    scores = factors.mT @ whitening.scores(problem, optimum.gradient)[0][..., None]
    leverages, axes = np.linalg.eigh(factors.mT @ whitening.information[0] @ factors)
    steps = (axes @ (axes.mT @ scores / (1 - np.clip(leverages, 0, LARGEST_LEVERAGE))[..., None]))[..., 0]
    factor = factors[members].mean(axis=0)
    block, dofs[shared] = factor @ factor.T * inflation, dof
    if jackknife:
        deviations = (steps - steps.mean(axis=0)) @ factor.T
        # A condition with one run has no scatter, so the likelihood's own error stands.
        dofs[shared] = np.where(problem.per_condition[shared], count - 1 or dof, runs - 1)
        block = _at_least(deviations.T @ deviations * (runs - 1) / runs, np.diag(block), dofs[shared])
    covariance[shared], covariance[:, shared] = 0, 0
    # An error in the shared parameters moves every run's own ones alike, which their scatter cannot show.
    following = np.zeros((len(centre), len(shared)))
    following[shared], following[problem.own] = (
        np.eye(len(shared)),
        whitening.coupling[0, members].mean(axis=0),
    )
    covariance += following @ block @ following.T
    centre[shared] = u[members][:, shared].mean(axis=0)
    left_out[:, shared] = (u[:, shared] + (factors @ steps[..., None])[..., 0])[members]
    return Pooled(centre, covariance, dofs, left_out)
