"""Whether a model's innovations are independent, as they are if it has left no memory out."""

from collections.abc import Sequence

import numpy as np
from scipy.special import chdtrc

LAGS = 20
FALSE_ALARMS = 1e-3


def correlations(scores: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """At lags 1 to LAGS, the correlation and the number of pairs. Each run's scores are NaN where absent."""
    joined = np.concatenate([np.r_[run, np.full(LAGS, np.nan)] for run in scores])
    known = np.isfinite(joined).astype(float)
    values = np.where(known, joined, 0)
    sums, pairs = (
        np.array([np.einsum("i,i", a[lag:], a[: len(a) - lag]) for lag in range(LAGS + 1)])
        for a in (values, known)
    )
    means = sums / np.maximum(pairs, 1)
    return means[1:] / (means[0] or 1), pairs[1:]


def is_white(scores: Sequence[np.ndarray]) -> bool:
    """By the Box–Pierce test, on the first two lags, where smoothness shows, and on all."""
    correlation, pairs = correlations(scores)
    return all(chdtrc(lags, np.sum((pairs * correlation**2)[:lags])) > FALSE_ALARMS for lags in (2, LAGS))
