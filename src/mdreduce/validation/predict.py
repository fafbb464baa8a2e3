"""Free-running predictions of runs, fitted or not, with their bands."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
import xarray as xr
from scipy.special import ndtri

from mdreduce.ensemble.traces import Run, stack
from mdreduce.inference.estimate import Estimate
from mdreduce.inference.objective import Table, as_table
from mdreduce.inference.optimise import minimise
from mdreduce.inference.pool import UPPER
from mdreduce.likelihoods.protocol import Likelihood, Prediction, pack
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.models.setting import Trace, where_true
from mdreduce.numerics.batches import Batched, take
from mdreduce.validation.forecast import ORIGINS, Forecaster

LONGEST_WINDOW = 0.1
CANDIDATE_STATES = 8


class Predicted(NamedTuple):
    """One variable of one run, at each of the run's rows."""

    time: np.ndarray
    md: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    sample: np.ndarray

    def known(self) -> "Predicted":
        return take(self, where_true(np.isfinite(self.md)))

    @property
    def band(self) -> tuple[np.ndarray, np.ndarray]:
        reach = ndtri(UPPER) * np.sqrt(self.variance)
        return self.mean - reach, self.mean + reach


class Predictor:
    def __init__(
        self, likelihood: Likelihood, runs: Sequence[Trace], seed: int, origins: int = ORIGINS
    ) -> None:
        """`runs` are all that will be predicted, so that one compiled function serves them."""
        self.likelihood, self.seed = likelihood, seed
        setting = likelihood.model.setting
        self.variables = [*setting.observed, *setting.validated]
        self.length = max(len(run.time) for run in runs)
        self.notes: dict[str, str] = {}
        self._predict = Batched(
            lambda rows, p, index: likelihood.predict(
                p, rows, self.variables, jax.random.fold_in(jax.random.key(seed), index)
            ),
            len(runs),
            self.length,
        )
        self.forecaster = (
            Forecaster(likelihood, runs, seed, origins) if isinstance(likelihood, Stochastic) else None
        )

    def prepare(self, values: Table) -> None:
        rows = pack(self.likelihood.model.setting.runs[:1], self.likelihood.observed, self.length)
        self._predict.prepare(rows, dict(values), np.arange(1))
        if self.forecaster:
            self.forecaster.prepare(values)

    def aligned(self, runs: Sequence[Trace], values: Table) -> Table:
        """The values, with what only the start of each validated trace can tell."""
        model, points = self.likelihood.model, []
        for index, run in enumerate(runs):
            p = take(dict(values), index)
            for name in model.setting.validated:
                if len(run.series(name)[0]) and not self.likelihood.stochastic:
                    p, self.notes[name] = model.align(p, run, name)
            points.append(p)
        return as_table([{**take(dict(values), index), **p} for index, p in enumerate(points)])

    def __call__(self, runs: Sequence[Trace], values: Table) -> dict[str, list[Predicted]]:
        index = np.arange(len(runs))
        found: Prediction = self._predict(
            pack(runs, self.likelihood.observed, self.length), index, dict(values), index
        )
        predicted = {
            name: [
                Predicted(run.time, run.values[name], *(part[i, : len(run.time), k] for part in found))
                for i, run in enumerate(runs)
            ]
            for k, name in enumerate(self.variables)
        }
        return {
            name: each if self.likelihood.explains_scatter(name) else self._widened(each)
            for name, each in predicted.items()
        }

    def _widened(self, predicted: list[Predicted]) -> list[Predicted]:
        """With the variance that the other runs' residuals show to be missing, or a lone run's own."""
        known = [run.known() for run in predicted]
        excess = np.array([np.sum((run.md - run.mean) ** 2 - run.variance) for run in known])
        counts = np.array([len(run.md) for run in known])
        others = counts < counts.sum()
        missing = np.maximum(
            (excess.sum() - excess * others) / np.maximum(counts.sum() - counts * others, 1), 0
        )
        random = np.random.default_rng(self.seed)
        return [
            run._replace(
                variance=run.variance + added,
                sample=run.sample + np.sqrt(added) * random.normal(size=len(run.md)),
            )
            for run, added in zip(predicted, missing, strict=True)
        ]


def _first_window(found: Estimate, predictor: Predictor) -> float:
    """How long a left-out run is watched to learn its initial state: not at all if one row shows all of it,
    else for two turns of the fitted path, and at most a tenth of a run."""
    likelihood = found.objective.likelihood
    unknowns = sum(spec.role == "initial" for spec in found.objective.coordinates.specs)
    first = likelihood.model.setting.runs[0]
    if likelihood.stochastic:
        return LONGEST_WINDOW * np.ptp(first.time) * (unknowns > 0)
    if unknowns <= len(likelihood.observed):
        return 0.0
    (run,) = predictor([first], take(found.values, [0]))[likelihood.observed[0]]
    speed = np.std(np.diff(run.mean) / np.diff(run.time))
    return min(LONGEST_WINDOW * np.ptp(run.time), 4 * np.pi * np.std(run.mean) / speed if speed else np.inf)


def left_out_values(
    found: Estimate, predictor: Predictor, runs: Sequence[Trace], centres: np.ndarray
) -> tuple[Table, np.ndarray]:
    """Values for runs as if never fitted: the `centres` (R, P), but the initial state from a first window.

    Also returns the time until which each run was seen.
    """
    objective, window = found.objective, _first_window(found, predictor)
    coordinates, likelihood = objective.coordinates, objective.likelihood
    initial = np.flatnonzero([spec.role == "initial" for spec in coordinates.specs] & found.per_run)
    typical = {name: float(np.median(values)) for name, values in found.values.items()}
    values = {
        **as_table([likelihood.model.complete(typical, run) for run in runs]),
        **coordinates.values(centres),
    }
    fewest = 1 + (window > 0) * 2 * len(initial) * likelihood.stride
    starts = [run.observed(likelihood.observed) for run in runs]
    windows = [
        run.take(slice(max(fewest, np.searchsorted(run.time, run.time[0] + window)))) for run in starts
    ]
    seen = np.array([run.time[-1] for run in windows])
    if not len(initial):
        return values, seen
    problem = replace(objective.apart(likelihood.rows(windows), values), shared=initial)
    problem = problem.anchored_at(problem.start)
    # Other runs' states are the starts, since a first window is too short to guess from.
    candidates = np.repeat(problem.start[None], min(CANDIDATE_STATES, len(found.u)), axis=0)
    candidates[..., initial] = found.u[:: max(1, len(found.u) // CANDIDATE_STATES)][
        : len(candidates), None, None, initial
    ]
    best = problem.evaluate(candidates)[0].argmin(axis=0)
    optimum = minimise(problem, candidates[best, np.arange(len(runs))], rough=window > 0)
    return values | coordinates.values(optimum.u[:, 0]), seen


def as_dataset(
    runs: Sequence[Trace], predicted: Mapping[str, list[Predicted]], units: Mapping[str, str], fitted: int
) -> xr.Dataset:
    """Laid out like an ensemble's traces. The runs after the first `fitted` are held out."""
    stacked = []
    for index, run in enumerate(runs):
        values, attrs = {}, {"time": {"units": units.get("time", "")}}
        for name, each in predicted.items():
            one = each[index]
            for suffix, column in zip(
                ("", "_lower", "_upper", "_md"), (one.mean, *one.band, one.md), strict=True
            ):
                values[name + suffix], attrs[name + suffix] = column, {"units": units.get(name, "")}
        stacked.append(Run(run.name, run.time, values, attrs, {"last_time": run.time[-1]}))
    dataset = stack(stacked)
    records = set(dataset.coords) - {"run", "time", "run_time", "last_time"}
    return dataset.drop_vars(records).assign_coords(
        held_out=("run", (np.arange(len(runs)) >= fitted).astype("i1"))
    )
