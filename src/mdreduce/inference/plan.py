"""A likelihood with all its automatic choices made, ready to fit."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr

from mdreduce.inference.objective import Objective, Table, as_table
from mdreduce.inference.optimise import minimise
from mdreduce.likelihoods.protocol import Likelihood
from mdreduce.models.setting import Trace


class Plan(NamedTuple):
    likelihood: Likelihood
    starts: Table
    choices: Mapping[str, object]
    """What the config's `likelihood`, `errors`, `kernel` and `stride` came to."""
    methods: str
    """The same, in a sentence or two for the report."""
    problems: Sequence[str] = ()
    """Reasons, known already, why the fit will be no result."""
    curves: Mapping[str, xr.Dataset] = {}


def best_starts(
    likelihood: Likelihood, runs: Sequence[Trace], candidates: Sequence[Sequence[Mapping[str, float]]]
) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Fit each run from each of its candidates. Returns each run's best values, and their cost."""
    owner = np.repeat(np.arange(len(runs)), [len(points) for points in candidates])
    starts = as_table([point for points in candidates for point in points])
    rows = likelihood.rows([runs[index] for index in owner.tolist()])
    objective = Objective(likelihood, rows, starts, priors={}, regularised=list(likelihood.own))
    problem = objective.apart(rows, starts)
    optimum = minimise(problem, problem.start, rough=True)
    order = np.lexsort((optimum.cost, owner))
    best = order[np.searchsorted(owner[order], np.arange(len(runs)))]
    found = {**starts, **objective.coordinates.values(optimum.u[:, 0])}
    return {name: values[best] for name, values in found.items()}, optimum.cost[best]
