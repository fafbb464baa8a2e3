"""Fit an SDE at one stride after another, for `core.strides` to choose from.

Each stride's rows are cut into pieces of one length, so that one compiled function serves every stride.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from scipy.special import ndtri

from mdreduce.core import strides
from mdreduce.core.curves import Axis, Line, curve
from mdreduce.core.series import evenly_chosen
from mdreduce.core.strides import Trial
from mdreduce.core.whiteness import is_white
from mdreduce.inference.objective import Case, Objective, Problem
from mdreduce.inference.optimise import minimise
from mdreduce.inference.pool import UPPER
from mdreduce.likelihoods.protocol import Rows, pack
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.models.parameters import Table, Values
from mdreduce.numerics.batches import Batched, take

PIECE = 2048
# The rows that one stride is fitted to.
MOST_ROWS_IF_LINEAR, MOST_ROWS_IF_NOT = 2**17, 2**14
FEWEST_ROWS = 30
# In radians. Beyond this turn in one stride, aliasing begins to matter.
WIDEST_TURN = 1.3
GROWTH_PAST_A_PERIOD = 2.0
# For the figure, the sweep goes on until this many more strides have white innovations.
TRIALS_AFTER_WHITE = 3


class StrideFit(NamedTuple):
    """The `result` of a trial, which is adequate if its innovations are white."""

    values: dict[str, float]
    cost: float
    eigenvalues: np.ndarray
    """(·, n), of the drift's Jacobian at some of the data's states, times the rows' spacing."""


class Sweep:
    def __init__(
        self, likelihood: Stochastic, starts: Table, own: Sequence[str], watched: Sequence[str]
    ) -> None:
        """Each piece has its `own` parameters. `watched` are the fitted or derived quantities to follow."""
        self.likelihood, self.starts = likelihood, starts
        self.length = min(PIECE, likelihood.length)
        self._pieces: dict[int, tuple[Rows, np.ndarray]] = {}
        rows, owner = self.pieces(1)
        # Without a wide prior, a rate that overshoots towards zero would meet no gradient to bring it back.
        bounded = [name for name in likelihood.free if likelihood.parameters[name].minimum is not None]
        self.objective = Objective(likelihood, rows, take(dict(starts), owner), {}, bounded)
        self.per_run, model = self.objective.coordinates.mask(own), likelihood.model

        def inspect(case: Case, u: Array) -> tuple[Array, Array, Array, Array]:
            def quantities(u: Array) -> Array:
                p = self.objective.values(case, u)
                return jnp.stack([(p | model.derive(p))[name] for name in watched])

            p, rows = self.objective.values(case, u), case.rows
            scores = jnp.where(rows.present, likelihood.whitened(p, rows), np.nan)
            jacobians = jax.vmap(lambda x: jax.jacfwd(model.drift, 1)(rows.time[0], x, p))
            return (
                scores,
                jacobians(likelihood.visited_states(p, rows)),
                quantities(u),
                jax.jacfwd(quantities)(u),
            )

        self._inspect = Batched(inspect, len(rows.time), self.length, example=self.objective.example)

    def pieces(self, stride: int) -> tuple[Rows, np.ndarray]:
        """Pieces from all over the runs, and the run that each is from."""
        if stride not in self._pieces:
            likelihood, runs = self.likelihood, self.likelihood.model.setting.runs
            most = max(1, (MOST_ROWS_IF_LINEAR if likelihood.linear else MOST_ROWS_IF_NOT) // self.length)
            found = []
            for index in evenly_chosen(len(runs), most):
                run = likelihood.thin(runs[index], stride)
                edges = np.linspace(0, len(run.time), -(-len(run.time) // self.length) + 1).astype(int)
                found += [(run, slice(*pair), index) for pair in pairwise(edges)]
            kept = [found[index] for index in evenly_chosen(len(found), most)]
            rows = pack([run.take(part) for run, part, _ in kept], likelihood.observed, self.length)
            self._pieces[stride] = rows, np.array([index for *_, index in kept])
        return self._pieces[stride]

    def _problem(self, stride: int, shared: Values) -> Problem:
        rows, owner = self.pieces(stride)
        names = np.array(self.objective.coordinates.names)[~self.per_run].tolist()
        starts = take(dict(self.starts), owner) | {name: np.full(len(owner), shared[name]) for name in names}
        return self.objective.together(rows, starts, self.per_run)

    def cost(self, stride: int, start: Values) -> float:
        problem = self._problem(stride, start)
        return float(problem.evaluate(problem.start)[0][0])

    def fit(self, stride: int, start: Values) -> Trial:
        problem, coordinates = self._problem(stride, start), self.objective.coordinates
        optimum = minimise(problem, problem.start)
        u, factor = optimum.u[0], optimum.whitening.shared_factor[0, 0]
        scores, jacobians, estimates, gradients = self._inspect(problem.cases, np.arange(len(u)), u)
        # The larger of the likelihood's own error and a sandwich over the pieces.
        moves = gradients.mean(axis=0)[:, problem.shared] @ factor
        by_piece = optimum.whitening.scores(problem, optimum.gradient)[0] @ factor @ moves.T
        sd = np.maximum(np.linalg.norm(moves, axis=1), np.linalg.norm(by_piece, axis=0))
        eigenvalues = np.linalg.eigvals(np.nan_to_num(np.concatenate(jacobians[:8]), posinf=0, neginf=0))
        values = {name: float(value) for name, value in coordinates.values(u[0]).items()}
        result = StrideFit(
            values, float(optimum.cost[0]), eigenvalues * self.likelihood.model.setting.spacing
        )
        white = all(is_white(list(scores[..., k])) for k in range(scores.shape[-1]))
        return Trial(stride, white, result, estimates.mean(axis=0), sd)

    def climb(self, first: Trial, start: Values, past_a_period: bool) -> list[Trial]:
        """Longer and longer strides, while they resolve the motion or, `past_a_period`, its decay."""

        def attempt(stride: int, last: Trial) -> Trial | None:
            trial = self.fit_after(last, stride, start)
            return trial if np.isfinite(trial.result.cost) else None

        return strides.sweep(first, attempt, lambda last: self._next(last, past_a_period), TRIALS_AFTER_WHITE)

    def fit_after(self, last: Trial, stride: int, start: Values) -> Trial:
        values, _, eigenvalues = last.result
        # Noise that one stride has no use for may be needed at the next.
        starts = [values | {name: start[name] for name in self.likelihood.own if name in values}]
        # Shorter strides may have misled the fit. Past half a period, a fresh start could find an alias.
        if not last.adequate and np.abs(eigenvalues.imag).max() * stride < np.pi:
            starts.append(start)
        return self.fit(stride, min(starts, key=lambda start: self.cost(stride, start)))

    def _next(self, last: Trial, past_a_period: bool) -> int | None:
        likelihood, eigenvalues, stride = (
            self.likelihood,
            last.result.eigenvalues,
            strides.longer(last.stride),
        )
        if np.abs(eigenvalues.imag).max() * stride > WIDEST_TURN:
            if not (past_a_period and likelihood.linear):
                return None
            stride = _clear_of_aliases(eigenvalues[0].imag, round(GROWTH_PAST_A_PERIOD * last.stride))
        e_folds = np.abs(eigenvalues.real) * stride
        slowest = np.where(e_folds > 1e-9, e_folds, np.inf).min(axis=-1)
        resolved = np.median(np.where(np.isfinite(slowest), slowest, 0)) <= 1 and (
            likelihood.linear or np.abs(eigenvalues).max() * stride <= likelihood.substeps
        )
        return stride if resolved and likelihood.length / stride >= FEWEST_ROWS else None


def _clear_of_aliases(turns: np.ndarray, near: int) -> int:
    """A stride at which no frequency is mistaken for another, or for a low harmonic of one.

    MD's friction has a memory, which bends the wings of a spectral line and so moves a fit to close rows.
    Rows some periods apart see only the line itself.
    """
    differences = (turns[:, None, None] - turns[:, None] * np.arange(1, 4)).ravel()
    differences = differences[np.abs(differences) > 1e-12]
    candidates = np.arange(math.ceil(0.75 * near), int(1.3 * near) + 1)
    return int(candidates[np.abs(np.sin(candidates[:, None] * differences / 2)).min(axis=1).argmax()])


def stride_curves(trials: Sequence[Trial], chosen: int, units: Mapping[str, str]) -> dict[str, xr.Dataset]:
    """`units` are those of the watched quantities, in their order."""
    curves: dict[str, xr.Dataset] = {}
    for index, (name, unit) in enumerate(units.items()):
        values, sd = np.array([(trial.estimates[index], trial.sd[index]) for trial in trials]).T
        band = values - ndtri(UPPER) * sd, values + ndtri(UPPER) * sd
        wide = values.min() > 0 and values.max() > 5 * values.min()
        why = "" if curves else " MD is smooth at short times, and an SDE is not."
        curves[f"{name} by stride"] = curve(
            "stride",
            f"{name} from one row in so many.{why}",
            [trial.stride for trial in trials],
            (Axis("stride in rows", scale="log"), Axis(name, unit, "log" if wide else "linear")),
            {"model": Line("estimate and 95% interval", values, band, "points")},
            chosen,
        )
    return curves
