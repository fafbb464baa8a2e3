"""The time that a decay's amplitudes refer to."""

from collections.abc import Callable

import numpy as np

from mdreduce.models.setting import Setting, Trace

MOST_UNSEEN_E_FOLDS = 5


def find_epoch(setting: Setting, rate_in: Callable[[Trace], float]) -> float:
    """When the experiment begins, unless the rows begin so late that amplitudes there would be unbounded.

    `rate_in` gives a rough decay rate of a run that begins near zero.
    """
    runs = [run.observed(setting.observed) for run in setting.runs]
    first = float(min(run.time[0] for run in runs))
    if first - setting.origin <= MOST_UNSEEN_E_FOLDS * setting.spacing:
        return setting.origin
    rates = [max(rate_in(since(first, run)), 1 / np.ptp(run.time)) for run in runs[:3]]
    return first if np.median(rates) * (first - setting.origin) > MOST_UNSEEN_E_FOLDS else setting.origin


def since(epoch: float, run: Trace) -> Trace:
    return run._replace(time=run.time - epoch)


def epoch_note(epoch: float) -> str:
    return f" The rows begin late, so amplitudes are those at t = {epoch:g}." if epoch else ""
