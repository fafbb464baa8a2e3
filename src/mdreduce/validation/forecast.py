"""Score an SDE by its forecasts over the time in which the data remember their past.

Origins and horizons come from the data alone, so all fits to the same data are scored on the same values.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.inference.batches import Batched, take
from mdreduce.inference.objective import Table
from mdreduce.likelihoods.protocol import Rows, pack
from mdreduce.likelihoods.stochastic import LONGEST_WINDOW, Stochastic
from mdreduce.models.protocol import Values
from mdreduce.models.setting import Trace

# In units of the data's own time scale.
HORIZONS = np.array([0.5, 1, 2, 4, 8])
ORIGINS, FEWEST_ORIGINS_IN_A_CASE = 1024, 2
MOST_ROWS_AHEAD = 256


def forecasts(
    likelihood: Stochastic,
    runs: Sequence[Trace],
    values: Table,
    spans: Sequence[tuple[float, float]],
    seed: int,
    most: int,
) -> list[dict[str, tuple[np.ndarray, np.ndarray, np.ndarray]]]:
    """For each run, with its own values and within its span of time: by variable, the MD at each origin and
    horizon, and the mean and variance that were forecast for it."""
    setting, window = likelihood.model.setting, likelihood.window
    shortest = np.median([len(run.time) for run in runs])
    rows_in_a_timescale = setting.timescale / np.median(np.diff(runs[0].time))
    furthest = min(HORIZONS[-1] * rows_in_a_timescale, shortest / 20, MOST_ROWS_AHEAD)
    ahead = np.unique(np.ceil(HORIZONS * furthest / HORIZONS[-1]).astype(int))
    pieces, owner = [], []
    for index, (run, span) in enumerate(zip(runs, spans, strict=True)):
        first, end = np.searchsorted(run.time, span, side="right")
        known = np.all([np.isfinite(run.values[name]) for name in setting.observed], axis=0)
        origins = np.flatnonzero(known[: max(0, end - ahead[-1])])
        origins = origins[origins >= max(first, LONGEST_WINDOW * len(run.time), window)]
        count = min(len(origins), max(FEWEST_ORIGINS_IN_A_CASE, most // len(runs)))
        for origin in origins[np.linspace(0, len(origins) - 1, count).astype(int)]:
            pieces.append(run.take(slice(origin - window, origin + ahead[-1] + 1)))
            owner.append(index)
    if not pieces:
        return [{} for _ in runs]
    rows, each = pack(pieces, setting.observed), np.arange(len(pieces))

    def forecast(rows: Rows, p: Values, index: Array) -> Array:
        key = jax.random.fold_in(jax.random.key(seed), index)
        mean, variance = likelihood.forecast(p, rows, key)
        return jnp.stack([jnp.where(rows.present, rows.values, np.nan), mean, variance])[:, window + ahead]

    tables = Batched(forecast, *rows.time.shape)(rows, each, take(dict(values), np.array(owner)), each)
    found = {name: tables[..., k] for k, name in enumerate(setting.observed)}
    edges = np.searchsorted(owner, np.arange(len(runs) + 1))
    return [
        {name: tuple(table[edges[index] : edges[index + 1]].swapaxes(0, 1)) for name, table in found.items()}
        for index in range(len(runs))
    ]
