"""Score an SDE by its forecasts over the time in which the data remember their past.

Origins and horizons come from the data alone, so all fits to the same data are scored on the same values.
"""

from collections.abc import Sequence
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.inference.plan import FIRST_WINDOW
from mdreduce.likelihoods.protocol import Rows, pack
from mdreduce.models.parameters import Table, Values
from mdreduce.models.setting import Trace
from mdreduce.numerics.batches import Batched, take
from mdreduce.prediction.process import Process

# In units of the data's own time scale.
HORIZONS = np.array([0.5, 1, 2, 4, 8])
ORIGINS, ORIGINS_FOR_NETWORKS, FEWEST_ORIGINS_IN_A_CASE = 1024, 96, 2
MOST_ROWS_AHEAD = 256


class Forecaster:
    def __init__(self, process: Process, runs: Sequence[Trace], seed: int) -> None:
        """For runs like these."""
        self.setting, self.window, networks = (
            process.model.setting,
            process.window,
            process.model.has_networks,
        )
        self.most = ORIGINS_FOR_NETWORKS if networks else ORIGINS
        rows_in_a_timescale = self.setting.timescale / np.median(np.diff(runs[0].time))
        usual_rows = np.median([len(run.time) for run in runs])
        furthest = min(HORIZONS[-1] * rows_in_a_timescale, usual_rows / 20, MOST_ROWS_AHEAD)
        ahead = np.unique(np.ceil(HORIZONS * furthest / HORIZONS[-1]).astype(int))
        self.rows_ahead, scored = ahead[-1], self.window + ahead

        def forecast(rows: Rows, p: Values, index: Array) -> Array:
            mean, variance = process.forecast(p, rows, jax.random.fold_in(jax.random.key(seed), index))
            return jnp.stack([jnp.where(rows.present, rows.values, np.nan), mean, variance])[:, scored]

        self._forecast = Batched(forecast, self.most, self.window + self.rows_ahead + 1, networks=networks)

    def _piece(self, run: Trace, origin: int) -> Trace:
        return run.take(slice(origin - self.window, origin + self.rows_ahead + 1))

    def prepare(self, values: Table) -> None:
        rows = pack([self._piece(self.setting.runs[0], self.window)], self.setting.observed)
        self._forecast.prepare(rows, dict(values), np.arange(1))

    def __call__(
        self, runs: Sequence[Trace], values: Table, spans: Sequence[tuple[float, float]]
    ) -> list[dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]]:
        """For each run, with its own values and within its span of time: by variable, the MD at each origin
        and horizon, and the mean and variance that were forecast for it."""
        observed, pieces, owner = self.setting.observed, [], []
        for index, (run, span) in enumerate(zip(runs, spans, strict=True)):
            first, end = np.searchsorted(run.time, span, side="right")
            known = np.all([np.isfinite(run.values[name]) for name in observed], axis=0)
            origins = np.flatnonzero(known[: max(0, end - self.rows_ahead)])
            origins = origins[origins >= max(first, FIRST_WINDOW * len(run.time), self.window)]
            count = min(len(origins), max(FEWEST_ORIGINS_IN_A_CASE, self.most // len(runs)))
            for origin in origins[np.linspace(0, len(origins) - 1, count).astype(int)]:
                pieces.append(self._piece(run, origin))
                owner.append(index)
        if not pieces:
            return [{} for _ in runs]
        each = np.arange(len(pieces))
        tables = self._forecast(pack(pieces, observed), each, take(dict(values), np.array(owner)), each)
        edges = np.searchsorted(owner, np.arange(len(runs) + 1))
        return [
            {name: tuple(tables[start:end, ..., k].swapaxes(0, 1)) for k, name in enumerate(observed)}
            for start, end in pairwise(edges)
        ]
