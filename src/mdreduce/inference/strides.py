"""Fit an SDE at a ladder of strides, and choose the shortest that can be trusted.

MD is smooth at short times and an SDE is not, so rows that are too close mislead. Each stride's rows are cut
into pieces of one length, so that one compiled function serves every stride.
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

from mdreduce.core.curves import Axis, Line, curve
from mdreduce.inference.objective import Case, Objective, Problem, Table
from mdreduce.inference.optimise import minimise, prepare_to_minimise
from mdreduce.inference.pool import UPPER
from mdreduce.likelihoods.protocol import Rows, pack
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.numerics.batches import Batched, take
from mdreduce.validation.whiteness import is_white

PIECE = 2048
# The rows that one stride is fitted to, for a linear and a nonlinear model.
MOST_ROWS = {True: 2**17, False: 2**14}
FEWEST_ROWS = 30
# Beyond this turn in one stride, aliasing begins to matter.
WIDEST_TURN = 1.3
GROWTH, GROWTH_WHEN_ALIASED = 1.6, 2.0
RUNGS_AFTER_WHITE = 3
CHEAP_LOSS = 1.35


class Rung(NamedTuple):
    stride: int
    values: dict[str, float]
    answers: np.ndarray
    sd: np.ndarray
    """Of the answers."""
    cost: float
    white: bool
    """Whether the innovations are."""
    steps: np.ndarray
    """The eigenvalues (·, n) of the drift's slope at some of the data's states, times the rows' spacing."""


class Sweep:
    def __init__(self, likelihood: Stochastic, starts: Table, answers: Sequence[str]) -> None:
        """`starts` has a value for each run. `answers` are the fitted or derived quantities to watch."""
        self.likelihood, self.starts = likelihood, starts
        self.length = min(PIECE, likelihood.length)
        self._pieces: dict[int, tuple[Rows, np.ndarray]] = {}
        rows, owner = self.pieces(1)
        # Without a wide prior, a rate that overshoots towards zero would meet no slope to bring it back.
        bounded = [name for name in likelihood.free if likelihood.parameters[name].minimum is not None]
        self.objective = Objective(likelihood, rows, take(dict(starts), owner), {}, bounded)
        self.per_run = np.array([spec.role == "initial" for spec in self.objective.coordinates.specs])

        def inspect(case: Case, u: Array) -> tuple[Array, Array, Array, Array]:
            def watched(u: Array) -> Array:
                p = self.objective.values(case, u)
                p |= likelihood.model.derive(p)
                return jnp.stack([p[name] for name in answers])

            p = self.objective.values(case, u)
            scores = jnp.where(case.rows.present, likelihood.whitened(p, case.rows, ()), np.nan)
            return scores, likelihood.slopes(p, case.rows), watched(u), jax.jacfwd(watched)(u)

        self._inspect = Batched(inspect, *rows.time.shape)
        self._inspect.prepare(*self.objective.stand_in)
        prepare_to_minimise(1, len(likelihood.free))

    def pieces(self, stride: int) -> tuple[Rows, np.ndarray]:
        """Pieces from all over the runs, and the run that each is from."""
        if stride not in self._pieces:
            likelihood, runs = self.likelihood, self.likelihood.model.setting.runs
            most = max(1, MOST_ROWS[likelihood.linear] // self.length)
            found = []
            for index in _spread(len(runs), most):
                run = likelihood.thin(runs[index], stride)
                edges = np.linspace(0, len(run.time), -(-len(run.time) // self.length) + 1).astype(int)
                found += [(run, slice(*pair), index) for pair in pairwise(edges)]
            kept = [found[index] for index in _spread(len(found), most)]
            rows = pack([run.take(part) for run, part, _ in kept], likelihood.observed, self.length)
            self._pieces[stride] = rows, np.array([index for *_, index in kept])
        return self._pieces[stride]

    def _problem(self, stride: int, shared: Mapping[str, float]) -> Problem:
        rows, owner = self.pieces(stride)
        names = self.objective.coordinates.names
        starts = take(dict(self.starts), owner)
        starts |= {
            name: np.full(len(owner), shared[name])
            for name, own in zip(names, self.per_run, strict=True)
            if not own
        }
        return self.objective.together(rows, starts, self.per_run)

    def cost(self, stride: int, start: Mapping[str, float]) -> float:
        problem = self._problem(stride, start)
        return float(problem.evaluate(problem.start)[0][0])

    def fit(self, stride: int, start: Mapping[str, float]) -> Rung:
        problem, coordinates = self._problem(stride, start), self.objective.coordinates
        optimum = minimise(problem, problem.start)
        u, root = optimum.u[0], optimum.whitening.shared_root[0]
        scores, slopes, answers, gradients = self._inspect(problem.cases, np.arange(len(u)), u)
        moves = gradients.mean(axis=0)[:, problem.shared] @ root
        by_piece = optimum.whitening.scores(problem, optimum.gradient)[0] @ root @ moves.T
        return Rung(
            stride,
            {name: float(value) for name, value in coordinates.values(u[0]).items()},
            answers.mean(axis=0),
            np.maximum(np.linalg.norm(moves, axis=1), np.linalg.norm(by_piece, axis=0)),
            float(optimum.cost[0]),
            all(is_white(list(scores[..., k])) for k in range(scores.shape[-1])),
            np.linalg.eigvals(np.nan_to_num(np.concatenate(slopes[:8]), posinf=0, neginf=0))
            * self.likelihood.model.setting.spacing,
        )

    def climb(self, first: Rung, start: Mapping[str, float], aliased: bool) -> list[Rung]:
        """Longer and longer strides, while they resolve the motion or, if `aliased`, its decay."""
        rungs = [first]
        while (stride := self._next(rungs[-1], aliased)) and sum(
            rung.white for rung in rungs
        ) <= RUNGS_AFTER_WHITE:
            rung = self.fit_after(rungs[-1], stride, start)
            if not np.isfinite(rung.cost):
                break
            rungs.append(rung)
        return rungs

    def fit_after(self, last: Rung, stride: int, start: Mapping[str, float]) -> Rung:
        # Noise that one stride has no use for may be needed at the next.
        carried = last.values | {name: start[name] for name in self.likelihood.own if name in last.values}
        # Shorter strides may have led the fit astray, but a blind start could end on an alias.
        astray = not last.white and np.abs(last.steps.imag).max() * stride < np.pi
        starts = [carried, start][: 1 + astray]
        return self.fit(stride, min(starts, key=lambda start: self.cost(stride, start)))

    def _next(self, rung: Rung, aliased: bool) -> int | None:
        likelihood, turn = self.likelihood, np.abs(rung.steps.imag).max()
        stride = max(rung.stride + 1, round(GROWTH * rung.stride))
        if turn * stride > WIDEST_TURN:
            if not (aliased and likelihood.linear):
                return None
            stride = _clear_of_aliases(rung.steps[0].imag, round(GROWTH_WHEN_ALIASED * rung.stride))
        fading = np.abs(rung.steps.real) * stride
        slowest = np.where(fading > 1e-9, fading, np.inf).min(axis=-1)
        resolved = np.median(np.where(np.isfinite(slowest), slowest, 0)) <= 1 and (
            likelihood.linear or np.abs(rung.steps).max() * stride <= likelihood.substeps
        )
        return stride if resolved and likelihood.length / stride >= FEWEST_ROWS else None


def _clear_of_aliases(turns: np.ndarray, near: int) -> int:
    """A stride at which no frequency is mistaken for another, or for a low harmonic of one.

    MD's friction has a memory, which bends the wings of a spectral line and so moves a fit to close rows.
    Rows some periods apart see only the line itself.
    """
    differences = (turns[:, None, None] - turns[:, None] * np.arange(1, 4)).ravel()
    differences = differences[np.abs(differences) > 1e-12]
    strides = np.arange(math.ceil(0.75 * near), int(1.3 * near) + 1)
    return int(strides[np.abs(np.sin(strides[:, None] * differences / 2)).min(axis=1).argmax()])


def _spread(count: int, most: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, most)).astype(int)


def plateau(rungs: Sequence[Rung]) -> Rung | None:
    """The first rung whose innovations are white, or whose answer no longer stride would change."""
    for index, rung in enumerate(rungs):
        later = rungs[index + 1 :]
        # Nested estimates differ by the root of the difference of their variances. A bias of one sd may pass.
        if rung.white or (later and all(_surprise(rung, other) < 1 for other in later)):
            return rung
    return None


def choose(rungs: Sequence[Rung]) -> Rung:
    """Where the plateau begins, or the longest stride if there is none.

    Some bias may be left at its edge, so the next rung is taken if that costs little precision.
    """
    settled = plateau(rungs) or rungs[-1]
    later = [rung for rung in rungs if rung.stride > settled.stride]
    if settled is not rungs[0] and later and later[0].sd[0] < CHEAP_LOSS * settled.sd[0]:
        return later[0]
    return settled


def _surprise(rung: Rung, longer: Rung) -> float:
    allowed = np.sqrt(4 * np.maximum(longer.sd**2 - rung.sd**2, 0) + longer.sd**2)
    return np.max(np.abs(rung.answers - longer.answers) / np.maximum(allowed, 1e-300))


def stride_curves(rungs: Sequence[Rung], chosen: int, units: Mapping[str, str]) -> dict[str, xr.Dataset]:
    """`units` are those of the answers, in their order."""
    curves = {}
    for index, (name, unit) in enumerate(units.items()):
        values, sd = np.array([(rung.answers[index], rung.sd[index]) for rung in rungs]).T
        reach, wide = ndtri(UPPER) * sd, values.min() > 0 and values.max() > 5 * values.min()
        curves[f"{name} by stride"] = curve(
            "stride",
            f"{name} from one row in so many."
            + " MD is smooth at short times, and an SDE is not." * (not index),
            [rung.stride for rung in rungs],
            (Axis("stride in rows", scale="log"), Axis(name, unit, "log" if wide else "linear")),
            {"model": Line("estimate and 95% interval", values, (values - reach, values + reach), "points")},
            chosen,
        )
    return curves
