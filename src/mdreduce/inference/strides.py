"""Fit an SDE at a ladder of strides, and choose the shortest that can be trusted.

MD is smooth at short times and an SDE is not, so rows that are too close mislead. Each stride's rows are cut
into pieces of one length, so that one compiled function serves every stride.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr
from scipy.special import ndtri

from mdreduce.curves import Axis, Line, curve
from mdreduce.inference.batches import Batched, take
from mdreduce.inference.objective import Objective, Problem, Table
from mdreduce.inference.optimise import minimise
from mdreduce.inference.pool import UPPER
from mdreduce.likelihoods.protocol import Rows, pack
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.validation.whiteness import is_white

LADDER = sorted({round(step * 2**power) for power in range(14) for step in (1, 1.5)})
PIECE = 2048
# The rows that one stride is fitted to, for a linear and a nonlinear model.
MOST_ROWS = {True: 2**17, False: 2**14}
FEWEST_ROWS = 30
# In one stride the fastest motion may turn this far, short of aliasing at π, and the slowest fade by an e-fold.
WIDEST_TURN = 2.0


class Rung(NamedTuple):
    stride: int
    values: dict[str, float]
    answer: float
    sd: float
    """Of the answer."""
    cost: float
    white: bool
    """Whether the innovations are."""
    rates: np.ndarray
    """The eigenvalues of the drift's slope, at some of the data's states."""


class Sweep:
    def __init__(self, likelihood: Stochastic, starts: Table, answer: str) -> None:
        """`starts` has a value for each run, and `answer` names the fitted or derived quantity that is watched."""
        self.likelihood, self.starts, self.answer = likelihood, starts, answer
        self.length = min(PIECE, likelihood.length)
        self._pieces: dict[int, tuple[Rows, np.ndarray]] = {}
        rows, owner = self.pieces(1)
        self.objective = Objective(likelihood, rows, take(dict(starts), owner), {}, list(likelihood.own))
        self.per_run = np.array([spec.role == "initial" for spec in self.objective.coordinates.specs])

        def inspect(case: object, u: jax.Array) -> tuple:
            p = self.objective.values(case, u)  # type: ignore[arg-type]
            return likelihood.whitened(p, case.rows, ()), likelihood.slopes(p, case.rows)  # type: ignore[attr-defined]

        self._inspect = Batched(inspect, *rows.time.shape)
        self._derive = jax.jit(jax.vmap(lambda p: {**p, **likelihood.model.derive(p)}[answer]))

    def pieces(self, stride: int) -> tuple[Rows, np.ndarray]:
        """Pieces from all over the runs, and the run that each is from."""
        if stride not in self._pieces:
            likelihood, runs = self.likelihood, self.likelihood.model.setting.runs
            most = max(1, MOST_ROWS[likelihood.linear] // self.length)
            found = []
            for index in _spread(len(runs), most):
                run = likelihood.thin(runs[index], stride)
                edges = np.linspace(0, len(run.time), -(-len(run.time) // self.length) + 1).astype(int)
                found += [(run, slice(*pair), index) for pair in zip(edges, edges[1:], strict=False)]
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
        optimum = minimise(problem, problem.start, rough=True)
        u, root = optimum.u[0], optimum.whitening.shared_root[0]
        nearby = np.tile(u[0], (len(root) + 1, 1))
        nearby[1:, problem.shared] += 1e-4 * root.T
        held = {name: np.full(len(nearby), values.mean()) for name, values in problem.cases.held.items()}
        answer, *moved = np.asarray(self._derive({**held, **coordinates.values(nearby)}))
        scores, slopes = self._inspect(problem.cases, np.arange(len(u)), u)
        scores = np.where(problem.cases.rows.present, scores, np.nan)
        return Rung(
            stride,
            {name: float(value) for name, value in coordinates.values(u[0]).items()},
            float(answer),
            float(np.linalg.norm(np.array(moved) - answer) / 1e-4),
            float(optimum.cost[0]),
            all(is_white(list(scores[..., k])) for k in range(scores.shape[-1])),
            np.linalg.eigvals(np.nan_to_num(slopes[:8], posinf=0, neginf=0)),
        )

    def climb(self, first: Rung, start: Mapping[str, float], through: int = 1) -> list[Rung]:
        """Longer and longer strides, while they resolve the motion. Each starts from the fit before."""
        likelihood, rungs = self.likelihood, [first]
        # Noise that one stride has no use for may be needed at the next.
        afresh = {name: start[name] for name in likelihood.own if name in first.values}
        ladder = [2, 4, 8] if first.white else LADDER[1:]
        for stride in sorted({*ladder, through} - {1}):
            if stride == through or self._resolves(rungs[-1], stride):
                rung = self.fit(stride, rungs[-1].values | afresh)
                rungs += [rung] * (stride == through or bool(np.isfinite(rung.cost)))
        return rungs

    def _resolves(self, rung: Rung, stride: int) -> bool:
        likelihood = self.likelihood
        steps = rung.rates * stride * likelihood.model.setting.spacing
        fading = np.abs(steps.real)
        slowest = np.where(fading > 1e-9, fading, np.inf).min(axis=-1)
        return bool(
            likelihood.length / stride >= FEWEST_ROWS
            and np.abs(steps.imag).max() <= WIDEST_TURN
            and np.median(np.where(np.isfinite(slowest), slowest, 0)) <= 1
            and (likelihood.linear or np.abs(steps).max() <= likelihood.substeps)
        )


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


def _surprise(rung: Rung, longer: Rung) -> float:
    allowed = np.sqrt(4 * max(longer.sd**2 - rung.sd**2, 0) + longer.sd**2)
    return abs(rung.answer - longer.answer) / (allowed or np.nan)


def steadiest(rungs: Sequence[Rung]) -> Rung:
    """For want of a plateau, the rung whose answer is nearest to that of the one before."""
    pairs = list(zip(rungs, rungs[1:], strict=False))
    if not pairs:
        return rungs[0]
    return min(
        pairs,
        key=lambda pair: abs(
            np.log(abs(pair[1].answer / pair[0].answer)) / np.log(pair[1].stride / pair[0].stride)
        ),
    )[1]


def stride_curve(rungs: Sequence[Rung], chosen: int, answer: str, unit: str) -> xr.Dataset:
    values, sd = np.array([(rung.answer, rung.sd) for rung in rungs]).T
    reach = ndtri(UPPER) * sd
    wide = values.min() > 0 and values.max() > 5 * values.min()
    return curve(
        "stride",
        f"{answer} from one row in so many. Rows that are too close show MD's smoothness, which an SDE lacks.",
        [rung.stride for rung in rungs],
        (Axis("stride in rows", scale="log"), Axis(answer, unit, "log" if wide else "linear")),
        {"model": Line("estimate and 95% interval", values, (values - reach, values + reach), "points")},
        chosen,
    )
