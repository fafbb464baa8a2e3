"""Widen each run's error bars to those of a mixture over slow noise."""

import numpy as np
from scipy.special import stdtrit

from mdreduce.core.series import evenly_chosen
from mdreduce.inference.optimise import Optimum
from mdreduce.inference.pool import UPPER, Apart
from mdreduce.inference.residuals import Residuals
from mdreduce.inference.slow_noise import decay, reml, swing

MOST_RUNS = 32
STEP = 1e-4
# The mixture's 95% interval is reported as that of a Student's t with these degrees of freedom.
DOF = 30


def with_slow_noise(residuals: Residuals, apart: Apart, optimum: Optimum) -> Apart:
    coordinates = optimum.problem.objective.coordinates
    if not len(chosen := np.flatnonzero(apart.converged)):
        return apart
    chosen = chosen[evenly_chosen(len(chosen), MOST_RUNS)]
    moving = np.flatnonzero([name in residuals.squares.path_needs for name in coordinates.names])
    initial, dynamics = (coordinates.with_role(role)[moving] for role in ("initial", "dynamics"))
    runs = _linearised(residuals, optimum, apart.u[chosen], chosen, moving)
    rows = runs.shape[1]
    timescale = min(residuals.rows_in_a_radian(), rows)
    noise: swing.Swing | decay.Decay
    if initial.sum() > 1 and swing.rows_of_signal(runs[0], initial) > swing.FEWEST_RADIANS * timescale:
        kept = initial | dynamics
        noise, runs = swing.Swing(initial[kept]), runs[..., np.r_[True, kept]]
        moving, dynamics = moving[kept], dynamics[kept]
    elif rows / (width := decay.bin_width(rows, timescale, len(moving))) <= decay.MOST_BINS:
        noise = decay.Decay(rows, width, timescale, residuals.correlated_rows(1))
    else:
        return apart

    fits = {index: fit for index, run in enumerate(runs) if (fit := noise.regress(run))}
    if not fits:
        return apart
    chosen, regressions = chosen[list(fits)], list(fits.values())
    log_posterior = noise.log_prior + sum(fit.log_reml for fit in regressions)
    if dynamics.any():
        shifts, sd = np.swapaxes([(fit.shifts, fit.sd) for fit in regressions], 0, 1)[..., dynamics]
        log_posterior += reml.log_agreement(apart.u[chosen][:, None, moving[dynamics]] + shifts, sd)
    weights = np.exp(log_posterior - log_posterior.max())
    widths = [reml.half_widths(weights / weights.sum(), fit) / noise.loss(runs[i]) for i, fit in fits.items()]

    own = stdtrit(apart.dof, UPPER)[:, None] * apart.sd
    ratios, widening = widths / own[chosen][:, moving], np.ones_like(own)
    widening[:, moving] = np.median(ratios, axis=0)
    widening[np.ix_(chosen, moving)] = ratios
    dof = np.maximum(apart.dof, DOF)
    widening = np.fmax(widening, 1) * (stdtrit(apart.dof, UPPER) / stdtrit(dof, UPPER))[:, None]
    return apart._replace(covariance=apart.covariance * widening[:, :, None] * widening[:, None], dof=dof)


def _linearised(
    residuals: Residuals, optimum: Optimum, u: np.ndarray, chosen: np.ndarray, moving: np.ndarray
) -> np.ndarray:
    """(runs, N, K, 1 + P): the residuals and the path's Jacobian, in units of each variable's scatter."""
    coordinates, size = optimum.problem.objective.coordinates, u.shape[1]
    held = {name: values[chosen] for name, values in optimum.problem.cases.held.items()}
    points = u + STEP * np.eye(size + 1, size, -1)[[0, *moving + 1], None]
    found = np.stack([residuals.at(chosen, held | coordinates.values(point)) for point in points], axis=-1)
    at = found[..., :1]
    scatter = np.ma.masked_invalid(at).std(axis=1, keepdims=True).filled(0)
    return np.concatenate([at, (at - found[..., 1:]) / STEP], axis=-1) / np.where(scatter > 0, scatter, 1)
