"""From fits of runs, apart or together, to one estimate with an honest covariance."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from mdreduce.inference.coordinates import Coordinates
from mdreduce.inference.optimise import Optimum

UPPER = 0.975
FEWEST_FREE = 4


class Apart(NamedTuple):
    """Each run fitted alone, in coordinates."""

    u: np.ndarray  # (R, P)
    covariance: np.ndarray  # (R, P, P)
    freedom: np.ndarray  # (R,), degrees of freedom
    duration: np.ndarray  # (R,)
    converged: np.ndarray  # (R,)

    @classmethod
    def of(cls, optimum: Optimum) -> "Apart":
        rows = optimum.problem.cases.rows
        freedom, inflation = _small_sample(optimum)
        covariance = optimum.whitening.covariance(optimum.problem)[:, 0] * inflation[:, None, None]
        duration = np.where(rows.present.any(axis=2), rows.time, 0).max(axis=1) - rows.time[:, 0]
        return cls(optimum.u[:, 0], covariance, freedom, duration, optimum.converged)

    @property
    def sd(self) -> np.ndarray:
        return np.sqrt(np.diagonal(self.covariance, axis1=1, axis2=2))


class Pooled(NamedTuple):
    """A Student-t distribution of the coordinates."""

    centre: np.ndarray  # (P,)
    covariance: np.ndarray  # (P, P)
    freedom: np.ndarray  # (P,)
    left_out: np.ndarray  # (R, P), the centre without each run


def _small_sample(optimum: Optimum) -> tuple[np.ndarray, np.ndarray]:
    """Each fit's degrees of freedom, and the factor by which maximum likelihood understates its variances."""
    problem = optimum.problem
    likelihood = problem.objective.likelihood
    of_model = np.array([name not in likelihood.own for name in likelihood.free])
    fitted = of_model[problem.shared].sum() + of_model[problem.own].sum() * problem.members.shape[1]
    count = problem.cases.rows.present.sum(axis=(1, 2))[problem.members].sum(axis=1)
    count = np.clip(count / likelihood.correlated_rows, np.minimum(count, fitted + FEWEST_FREE), None)
    freedom = np.maximum(count - fitted, 1)
    return freedom, count / freedom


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
            np.full(size, apart.freedom[run]),
            apart.u[[run] * len(apart.u)],
        )
    values = np.stack(list(coordinates.values(apart.u).values()), axis=1)
    used = apart.converged
    values, variance = values[used], (coordinates.slopes(apart.u) * apart.sd)[used] ** 2
    duration = apart.duration[used]
    classes = np.round(2 * np.log2(np.maximum(duration / np.median(duration), 1e-9)))
    for kind in np.unique(classes):
        variance[classes == kind] = np.median(variance[classes == kind], axis=0)
    weights = 1 / (variance + _between_runs(values, variance))
    weights /= weights.sum(axis=0)
    mean = np.sum(weights * values, axis=0)
    centre = coordinates.vector(dict(zip(coordinates.names, mean, strict=True)))
    slopes = coordinates.slopes(centre)
    deviations = np.sqrt(weights) * (values - mean) / slopes
    within = np.sum(weights**2 * variance, axis=0) / slopes**2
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


def _at_least(covariance: np.ndarray, within: np.ndarray, freedom: int) -> np.ndarray:
    """A few runs can agree by chance. The interval is never narrower than their own errors allow."""
    least = within * (ndtri(UPPER) / stdtrit(freedom, UPPER)) ** 2
    return covariance + np.diag(np.maximum(least - np.diag(covariance), 0))


def from_joint(optimum: Optimum, jackknife: bool) -> Pooled:
    """The shared parameters of one likelihood, and the mean over runs of the others.

    With `jackknife`, the covariance comes from leaving out each run, by one Newton step.
    """
    problem, whitening = optimum.problem, optimum.whitening
    coordinates, shared, u = problem.objective.coordinates, problem.shared, optimum.u[0]
    runs = len(u)
    (freedom,), (inflation,) = _small_sample(optimum)
    each = whitening.covariance(problem)[0] * inflation
    apart = Apart(u, each, np.full(runs, freedom), np.ones(runs), np.ones(runs, bool))
    centre, covariance, freedoms, left_out = (np.array(part) for part in from_scatter(coordinates, apart))

    root = whitening.shared_root[0]
    scores = whitening.scores(problem, optimum.gradient)[0] @ root
    # No run may hold nearly all the information, or the step without it would have no bound.
    shares, axes = np.linalg.eigh(root.T @ whitening.information[0] @ root)
    steps = (axes @ ((axes.mT @ scores[..., None]) / (1 - np.clip(shares, 0, 0.8))[..., None]))[
        ..., 0
    ] @ root.T
    block = root @ root.T * inflation
    if jackknife:
        deviations = steps - steps.mean(axis=0)
        block, freedom = (
            _at_least(deviations.T @ deviations * (runs - 1) / runs, np.diag(block), runs - 1),
            runs - 1,
        )
    covariance[shared], covariance[:, shared] = 0, 0
    # An error in the shared parameters moves every run's own ones alike, which their scatter cannot show.
    following = np.zeros((len(centre), len(shared)))
    following[shared], following[problem.own] = np.eye(len(shared)), whitening.coupling[0].mean(axis=0)
    covariance += following @ block @ following.T
    centre[shared], freedoms[shared], left_out[:, shared] = u[0, shared], freedom, u[0, shared] + steps
    return Pooled(centre, covariance, freedoms, left_out)
