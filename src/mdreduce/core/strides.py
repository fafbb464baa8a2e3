"""Choose how many rows to step over. Every kind of fit chooses its stride here.

MD is smooth at short times and a model's noise is not, so rows that are too close mislead. Rows that are too
far apart no longer resolve the motion. The fit is tried at longer and longer strides, and the shortest one
that can be trusted is used.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

GROWTH = 1.6
# The stride after the plateau's first is taken if it widens the error bar by less than this factor.
CHEAP_LOSS = 1.35


class Trial(NamedTuple):
    """A fit at one stride."""

    stride: int
    adequate: bool
    """Whether the model describes rows this far apart."""
    result: Any = None
    estimates: np.ndarray = np.empty(0)
    """The quantities whose plateau also shows that a stride is long enough. There may be none."""
    sd: np.ndarray = np.empty(0)


def longer(stride: int, growth: float = GROWTH) -> int:
    return max(stride + 1, round(growth * stride))


def up_to(longest: float, growth: float = GROWTH) -> Callable[[Trial], int | None]:
    """A `next_stride` that ends at this one."""
    return lambda last: min(longer(last.stride, growth), int(longest)) if last.stride < int(longest) else None


def sweep(
    first: Trial,
    attempt: Callable[[int, Trial], Trial | None],
    next_stride: Callable[[Trial], int | None],
    extra: int = 0,
) -> list[Trial]:
    """Trials until one is adequate, and `extra` more adequate ones.

    `attempt` takes a stride and the trial before. Either function ends the sweep by returning None.
    """
    trials = [first]
    while sum(trial.adequate for trial in trials) <= extra and (stride := next_stride(trials[-1])):
        if (trial := attempt(stride, trials[-1])) is None:
            break
        trials.append(trial)
    return trials


def plateau(trials: Sequence[Trial]) -> Trial | None:
    """The first trial that is adequate, or whose estimates no longer stride would change."""
    for index, trial in enumerate(trials):
        later = trials[index + 1 :]
        if trial.adequate or (later and len(trial.estimates) and all(_agree(trial, t) for t in later)):
            return trial
    return None


def choose(trials: Sequence[Trial]) -> Trial:
    """Where the plateau begins, or the longest stride if there is none.

    Some bias may be left at the plateau's edge, so the next stride is taken if that costs little precision.
    """
    settled = plateau(trials) or trials[-1]
    later = [trial for trial in trials if trial.stride > settled.stride]
    if settled is not trials[0] and later and later[0].sd[0] < CHEAP_LOSS * settled.sd[0]:
        return later[0]
    return settled


def bias_left(trials: Sequence[Trial], used: Trial) -> np.ndarray:
    """In each estimate, relative to it, if the bias falls as 1/stride.

    It may fall faster, so this is the least of what the last few shorter strides imply.
    """
    implied = [
        np.abs(trial.estimates / used.estimates - 1) * trial.stride / (used.stride - trial.stride)
        for trial in trials
        if trial.stride < used.stride
    ]
    return np.nan_to_num(np.min(implied[-3:], axis=0)) if implied else np.zeros(len(used.estimates))


def _agree(short: Trial, long: Trial) -> bool:
    """Nested estimates differ by the root of the difference of their variances. A bias of one sd may pass."""
    allowed = np.sqrt(4 * np.maximum(long.sd**2 - short.sd**2, 0) + long.sd**2)
    return bool(np.all(np.abs(short.estimates - long.estimates) < allowed))
