"""Error bars that allow for noise too slow for one run to measure.

Thermal fluctuations decay as the signal does (Onsager's regression hypothesis). Such noise looks like a
change of the parameters, so the fit absorbs it, and maximum likelihood then finds too little of it. Here the
noise is integrated over instead. Its covariance is (1 − share)·exp(−t/length) + share·exp(−t/τ), with τ the
signal's own time scale. Each (length, share) of a grid is weighted by its restricted likelihood (REML), to
which all replicas and their scatter contribute.
The path is linearised and averaged in bins, so this is quick.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
from scipy.linalg import solve_triangular, toeplitz
from scipy.special import stdtr, stdtrit

from mdreduce.core.series import evenly_chosen
from mdreduce.inference.optimise import Optimum
from mdreduce.inference.pool import UPPER, Apart
from mdreduce.inference.residuals import Residuals

# Bins are wide, so that faster noise, whatever its spectrum, is nearly white between them.
BINS_IN_A_TIMESCALE, BINS_FOR_A_PARAMETER = 2, 4
MOST_BINS, MOST_RUNS = 150, 32
LENGTHS, SHARES = 12, (0.0, 0.1, 0.3, 0.5, 0.7, 0.9)
# The prior probability that there is no noise on the signal's time scale.
PRIOR_OF_NONE = 0.5
STEP = 1e-4
# The mixture's 95% interval is reported as that of a Student's t with these degrees of freedom.
DOF = 30


def with_slow_noise(residuals: Residuals, apart: Apart, optimum: Optimum) -> Apart:
    """Each run's error bars, widened to the mixture's where that is wider.

    A run that lasts dozens of the signal's time scales measures its own noise, and is left alone.
    """
    likelihood, coordinates = optimum.problem.objective.likelihood, optimum.problem.objective.coordinates
    rows, timescale = (
        residuals.rows.time.shape[1],
        min(residuals.rows_in_a_radian(), residuals.rows.time.shape[1]),
    )
    moving = np.flatnonzero([name not in likelihood.own for name in coordinates.names])
    width = max(1, int(min(rows / (BINS_FOR_A_PARAMETER * len(moving)), timescale / BINS_IN_A_TIMESCALE)))
    chosen = np.flatnonzero(apart.converged)
    if rows / width > MOST_BINS or not len(chosen):
        return apart
    chosen = chosen[evenly_chosen(len(chosen), MOST_RUNS)]
    held = {name: values[chosen] for name, values in optimum.problem.cases.held.items()}
    points = (
        apart.u[chosen]
        + STEP * np.eye(len(coordinates.names) + 1, len(coordinates.names), -1)[[0, *moving + 1], None]
    )
    found = np.stack([residuals.at(chosen, held | coordinates.values(u)) for u in points], axis=-1)
    columns = np.concatenate([found[..., :1], (found[..., :1] - found[..., 1:]) / STEP], axis=-1)

    whitening, log_prior = _whitening(rows, width, timescale)
    fits = [_regressions(run, width, whitening) for run in columns]
    if not (usable := [index for index, fit in enumerate(fits) if fit is not None]):
        return apart
    regressions = [fit for fit in fits if fit is not None]
    log_posterior = log_prior + sum(fit[0] for fit in regressions)
    if (shared := coordinates.with_role("dynamics")[moving]).any():
        shifts, sd = np.swapaxes([fit[1:3] for fit in regressions], 0, 1)[..., shared]
        log_posterior += _log_agreement(apart.u[chosen[usable]][:, None, moving[shared]] + shifts, sd)
    weights = np.exp(log_posterior - log_posterior.max())
    half_widths = np.array([_half_widths(weights / weights.sum(), *fit[1:]) for fit in regressions])

    own = stdtrit(apart.dof, UPPER)[:, None] * apart.sd
    lengths = _lengths(rows)
    nearest = np.abs(np.log(2 * lengths / residuals.correlated_rows(1))).argmin()
    losses = [
        _loss(run, width, lengths[nearest], whitening[nearest * len(SHARES)]) for run in columns[usable]
    ]
    ratios = half_widths / losses / own[chosen[usable]][:, moving]
    widening = np.ones_like(own)
    widening[:, moving] = np.median(ratios, axis=0)
    widening[np.ix_(chosen[usable], moving)] = ratios
    dof = np.maximum(apart.dof, DOF)
    widening = np.fmax(widening, 1) * (stdtrit(apart.dof, UPPER) / stdtrit(dof, UPPER))[:, None]
    return apart._replace(covariance=apart.covariance * widening[:, :, None] * widening[:, None], dof=dof)


def _lengths(rows: int) -> np.ndarray:
    return np.geomspace(0.2, rows, LENGTHS)


def _whitening(rows: int, width: int, timescale: float) -> tuple[np.ndarray, np.ndarray]:
    """For each point of the grid, the inverse Cholesky factor of the bins' covariance, and the log prior."""
    bins, window = rows // width, np.convolve(np.ones(width), np.ones(width)) / width**2

    def covariance(length: float) -> np.ndarray:
        correlation = np.exp(-np.abs(np.arange(1 - width, (bins + 1) * width)) / length)
        return toeplitz(np.convolve(correlation, window, "valid")[::width][:bins])

    slow, fast = covariance(timescale), map(covariance, _lengths(rows))
    factors = [np.linalg.cholesky((1 - share) * own + share * slow) for own, share in product(fast, SHARES)]
    prior = np.where(SHARES, (1 - PRIOR_OF_NONE) / (len(SHARES) - 1), PRIOR_OF_NONE)
    return np.array([solve_triangular(each, np.eye(bins), lower=True) for each in factors]), np.log(
        np.tile(prior, LENGTHS)
    )


def _binned(run: np.ndarray, width: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Each variable's rows, in units of its residuals' scatter, and their means in bins."""
    for variable in run.swapaxes(0, 1):
        known = variable[np.isfinite(variable).all(axis=1)]
        if bins := len(known) // width:
            known = known / (known[:, 0].std() or 1)
            yield known, known[: bins * width].reshape(bins, width, -1).mean(axis=1)


def _information(jacobian: np.ndarray) -> np.ndarray:
    """A ridge of 100 e-folds keeps a parameter that the data do not determine from making this singular."""
    identity = np.eye(jacobian.shape[-1])
    return jacobian.mT @ jacobian * (1 + 1e-12 * identity) + 1e-4 * identity


def _loss(run: np.ndarray, width: int, length: float, whitening: np.ndarray) -> np.ndarray:
    """(P,), how much the bins alone widen each error bar, as they do that of a term that is over in one."""
    keep, rows, bins = np.exp(-1 / length), [], []
    for known, means in _binned(run, width):
        rows += [known[:1], (known[1:] - keep * known[:-1]) / np.sqrt(1 - keep**2)]
        bins.append(whitening[: len(means), : len(means)] @ means)
    fine, coarse = (np.diag(np.linalg.inv(_information(np.vstack(each)[:, 1:]))) for each in (rows, bins))
    return np.sqrt(np.abs(coarse / fine))


def _regressions(
    run: np.ndarray, width: int, whitening: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, int] | None:
    """Generalised least squares under each covariance: the log REML, the shifts, their sd, and the dof.

    `run` is (N, K, 1 + P): each variable's residual and the path's Jacobian, NaN where absent.
    """
    parts, log_determinant = [], 0.0
    for _, means in _binned(run, width):
        # The inverse factor of the first bins is the leading block of that of all.
        own = whitening[:, : len(means), : len(means)]
        parts.append(own @ means)
        log_determinant += np.log(np.diagonal(own, axis1=1, axis2=2)).sum(axis=1)
    if (dof := sum(part.shape[1] for part in parts) - run.shape[-1] + 1) < 2:
        return None
    residual, jacobian = np.split(np.concatenate(parts, axis=1), [1], axis=-1)
    information = _information(jacobian)
    covariance = np.linalg.inv(information)
    shift = covariance @ jacobian.mT @ residual
    squares = np.sum((residual - jacobian @ shift) ** 2, axis=(1, 2)) + 1e-300
    log_reml = log_determinant - np.linalg.slogdet(information)[1] / 2 - dof / 2 * np.log(squares)
    return (
        log_reml,
        shift[..., 0],
        np.sqrt(np.abs(np.diagonal(covariance, axis1=1, axis2=2)) * squares[:, None] / dof),
        dof,
    )


def _log_agreement(estimates: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """For each covariance, the log REML of the replicas' scatter about one value. Both are (runs, grid, P).

    The parameters' errors are correlated, so they count as one.
    """
    precision = sd**-2.0
    deviations = estimates - np.average(estimates, axis=0, weights=precision)
    squares = np.sum(precision * deviations**2 - np.log(precision), axis=0) + np.log(precision.sum(axis=0))
    return -squares.mean(axis=-1) / 2


def _half_widths(weights: np.ndarray, shifts: np.ndarray, sd: np.ndarray, dof: int) -> np.ndarray:
    """(P,), of the interval about the fit's estimate that holds 95% of the mixture."""
    trials = np.geomspace(sd.min(axis=0), (5 * sd + np.abs(shifts)).max(axis=0), 48)[:, None]
    inside = np.einsum(
        "tgp,g->pt", stdtr(dof, (trials - shifts) / sd) - stdtr(dof, (-trials - shifts) / sd), weights
    )
    return np.array([np.interp(2 * UPPER - 1, *pair) for pair in zip(inside, trials[:, 0].T, strict=True)])
