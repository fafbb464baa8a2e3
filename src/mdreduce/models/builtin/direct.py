"""Estimates of a decay that need no fit: the slope of an envelope, and the area under a curve."""

from collections.abc import Sequence

import numpy as np
from scipy.special import stdtrit

from mdreduce.core.findings import Direct
from mdreduce.core.series import correlated_rows

MOST_RUNS = 16
# An envelope is followed down to this share of its start, below which noise lifts it.
LOWEST_SHARE = np.exp(-1.5)


def envelope_slopes(time: np.ndarray, values: np.ndarray, frequency: float) -> np.ndarray:
    """By demodulation over each period: the decay rate and the angular frequency, each with its sd."""
    periods = ((time - time[0]) * frequency / (2 * np.pi)).astype(int)
    found = []
    for rows in np.split(np.arange(len(time)), np.flatnonzero(np.diff(periods)) + 1)[:-1][:1000]:
        if len(rows) >= 4:
            angle = frequency * time[rows]
            cosine, sine, _ = np.linalg.lstsq(
                np.c_[np.cos(angle), np.sin(angle), np.ones(len(rows))], values[rows]
            )[0]
            found.append((time[rows].mean(), np.hypot(cosine, sine), np.arctan2(-sine, cosine)))
    if len(found) < 4:
        return np.full((2, 2), np.nan)
    centres, sizes, phases = np.transpose(found)
    count = max(4, np.sum(np.cumprod(sizes > LOWEST_SHARE * sizes[:2].mean())))
    lines = (-np.log(sizes + 1e-300), np.unwrap(phases) + frequency * centres)
    return np.array([_slope(centres[:count], line[:count]) for line in lines])


def _slope(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """Thermal noise makes an envelope wander, so the error is that of a random walk's drift."""
    steps = np.diff(y) / np.diff(x)
    return np.polyfit(x, y, 1)[0], steps.std(ddof=1) / np.sqrt(len(steps))


def rate_from_area(time: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The rate and its sd, by a regression on the curve's integral: y = y₀ − rate·∫y dt + rate·floor·t."""
    area = np.r_[0, np.cumsum(np.diff(time) * (values[1:] + values[:-1] - 2 * values.mean()) / 2)]
    basis = np.c_[-area, time - time[0], np.ones(len(time))]
    sizes = np.abs(basis).max(axis=0) + 1e-300
    inverse = np.linalg.pinv(basis / sizes)
    errors = values - basis / sizes @ (inverse @ values)
    return (
        np.array(
            [
                inverse[0] @ values,
                np.linalg.norm(inverse[0]) * errors.std() * np.sqrt(correlated_rows(errors)),
            ]
        )
        / sizes[0]
    )


def pooled(name: str, runs: Sequence[np.ndarray], method: str) -> list[Direct]:
    """From each run's estimate and sd: their mean, with an interval from any scatter."""
    known = np.reshape([run for run in runs if np.isfinite(run).all()], (-1, 2))
    if not (count := len(known)):
        return []
    mean, half_width = known[:, 0].mean(), 2 * known[0, 1]
    if count > 1:
        half_width = stdtrit(count - 1, 0.975) * known[:, 0].std(ddof=1) / np.sqrt(count)
    return [Direct(name, mean, mean - half_width, mean + half_width, method)]
