"""Before any training, find what kind of noise the data have, and at what stride to fit them.

Each step of the data is regressed on random features of the state. What is left over is white for an SDE,
alternates in sign under noise of measurement, and is smooth where there is no noise or where there is memory.
"""

from typing import NamedTuple

import numpy as np

from mdreduce.core import strides
from mdreduce.core.errors import InputError
from mdreduce.inference.training.windows import JoinedRuns, thinned
from mdreduce.models.neural.base import Scales, embedded
from mdreduce.models.setting import Setting

FEWEST_WINDOWS, MOST_WINDOWS = 20, 8000
FEATURES, WINDOWS_FOR_A_FEATURE = 384, 10
# Correlations between one step's residual and the next.
SMOOTH, WHITE, ALTERNATING = 0.7, 0.05, -0.12
# Without noise, four times the features leave less than this share of the residual, or next to none is left.
STILL_FALLING, ROUNDING = 0.75, 1e-3
# Mean square steps in z. Below the first a step teaches little; beyond the second it forgets its start.
SHORT_STEP, LONG_STEP = 0.003, 1.0
FAINT_DRIFT, PLENTY_OF_ROWS = 0.02, 20_000
LONGEST_SUBSTEP, MOST_SUBSTEPS = 0.25, 8


class Regime(NamedTuple):
    likelihood: str
    stride: int
    substeps: int
    scales: Scales


class _Probe(NamedTuple):
    """The regression at one stride. The arrays are (n,)."""

    stride: int
    gap: float
    motion: np.ndarray
    """The mean square step of z."""
    explained: np.ndarray
    """The part of it that the state predicts."""
    residual: np.ndarray
    correlation: float
    """In the roughest variable, less what chance could give."""
    exact: bool
    """Whether the residual looks like the regression's own error."""


def find_regime(joined: JoinedRuns, setting: Setting, likelihood: str, stride: int | None) -> Regime:
    """`likelihood` and `stride` are the config's."""
    names, centre = setting.observed, np.nanmean(joined.values, axis=0)
    spread = np.minimum(np.nanstd(joined.values, axis=0), [setting.largest_sd(name) for name in names])
    for name, column in zip(names, joined.values.T, strict=True):
        if not np.any(np.abs(np.diff(column)[joined.end[:-1] == joined.end[1:]]) > 0):
            raise InputError(f"observe: {name} never changes from one row to the next. Remove it.")
    joined = joined._replace(values=(joined.values - centre) / spread)
    periods = setting.period_lengths(names) / spread
    probe = _probe(joined, periods, stride or 1)
    if probe is None:
        raise InputError(
            f"model: a neural model needs at least {10 * FEWEST_WINDOWS} evenly spaced rows that hold every "
            "observed variable. Give more rows, a smaller `stride`, or a model with few parameters."
        )
    measured = probe.correlation < ALTERNATING

    def judged(probe: _Probe) -> strides.Trial:
        kind = "trajectory" if probe.exact else "filter" if measured else "transition"
        kind = kind if likelihood == "auto" else likelihood
        short, plenty = probe.motion.max() < SHORT_STEP, len(joined.time) > 2 * probe.stride * PLENTY_OF_ROWS
        too_close = {
            "trajectory": short,
            "filter": probe.explained.max() < SHORT_STEP,
            "transition": probe.correlation > WHITE
            or (plenty and (short or np.all(probe.explained < FAINT_DRIFT * probe.motion))),
            "euler": False,
        }[kind]
        return strides.Trial(probe.stride, bool(stride or not too_close), (kind, probe))

    def attempt(stride: int, last: strides.Trial) -> strides.Trial | None:
        wider, closer = _probe(joined, periods, stride), last.result[1]
        if wider is None or wider.motion.max() > LONG_STEP:
            return None
        # Rounding hides exactness at short strides, and the regression's limits hide it at long ones.
        return judged(
            wider._replace(exact=closer.exact or (closer.motion.max() < SHORT_STEP and wider.exact))
        )

    kind, probe = strides.choose(strides.sweep(judged(probe), attempt, lambda last: 2 * last.stride)).result
    noise = np.sqrt(probe.residual / probe.gap)
    rate = np.maximum(np.sqrt(probe.explained) / probe.gap, noise**2 / 2)
    substeps = int(np.clip(np.ceil(np.sqrt(probe.explained.max()) / LONGEST_SUBSTEP), 1, MOST_SUBSTEPS))
    # To three digits, so that the last bits of a linear solve cannot change the training.
    sizes = (
        np.array([float(f"{value:.3g}") for value in each]) for each in (rate, noise, probe.residual**0.5 / 2)
    )
    return Regime(kind, probe.stride, substeps, Scales(centre, spread, *sizes))


def _probe(joined: JoinedRuns, periods: np.ndarray, stride: int) -> _Probe | None:
    fitted, unseen = (thinned(joined.starts(3, stride, side), MOST_WINDOWS) for side in (False, True))
    if min(len(fitted), len(unseen)) < FEWEST_WINDOWS * np.sqrt(stride):
        return None
    rows = joined.windows(np.r_[fitted, unseen], 3, stride)
    z, steps, gaps = (
        embedded(rows.values[:, :2], periods, np),
        np.diff(rows.values, axis=1),
        rows.gaps[:, 1:, None],
    )
    size, count = z.shape[-1], min(FEATURES, len(fitted) // WINDOWS_FOR_A_FEATURE)
    random = np.random.default_rng(0)
    nonlinear = np.tanh(z @ random.normal(size=(size, count)) / np.sqrt(size) + random.normal(size=count))
    features = np.concatenate([np.ones_like(gaps), z, nonlinear], axis=-1) * gaps / gaps.mean()
    known = features[: len(fitted), 0]
    products, moments = known.T @ known, known.T @ steps[: len(fitted), 0]

    def residuals(used: int, ridge: float) -> np.ndarray:
        used += 1 + size
        penalty = np.diag(np.where(np.arange(used) > size, ridge, 1e-12)) * len(fitted)
        return steps - features[..., :used] @ np.linalg.solve(
            products[:used, :used] + penalty, moments[:used]
        )

    def typical(values: np.ndarray) -> np.ndarray:
        return np.median(np.abs(values[len(fitted) :]), axis=(0, 1))

    rough, fine = residuals(count // 4, 1e-3), residuals(count, 1e-8)
    falling = (typical(fine) < STILL_FALLING * typical(rough)) & (typical(fine) < typical(steps) / 5)
    # From signs, so that a few violent steps do not decide it.
    correlation = np.sin(np.pi / 2 * np.mean(np.sign(rough[:, 0] * rough[:, 1]), axis=0)).min()
    finest = np.sin(np.pi / 2 * np.mean(np.sign(fine[:, 0] * fine[:, 1]), axis=0)).min()
    exact = np.all(typical(fine) <= ROUNDING * typical(steps)) or (finest > SMOOTH and falling.all())
    correlation = min(correlation, finest)
    chance = 4 / np.sqrt(len(z))
    motion, residual = np.mean(steps**2, axis=(0, 1)), np.mean(rough**2, axis=(0, 1))
    return _Probe(
        stride,
        float(gaps.mean()),
        motion,
        np.maximum(motion - residual, 0),
        np.maximum(residual, 1e-8 * motion),
        correlation - np.clip(correlation, -chance, chance),
        bool(exact),
    )
