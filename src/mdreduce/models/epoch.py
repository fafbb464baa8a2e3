"""The time that a decay's amplitudes refer to."""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from mdreduce.models.setting import Setting, Trace

MOST_UNSEEN_E_FOLDS = 5


class Epoch(NamedTuple):
    """Zero, unless the rows begin so late that amplitudes at zero would be an unbounded extrapolation."""

    time: float = 0.0

    @classmethod
    def of(cls, setting: Setting, rate_in: Callable[[Trace], float]) -> "Epoch":
        """`rate_in` gives a rough decay rate of a run that begins near zero."""
        runs = [run.observed(setting.observed) for run in setting.runs]
        first = cls(float(min(run.time[0] for run in runs)))
        if first.time <= MOST_UNSEEN_E_FOLDS * setting.spacing:
            return cls()
        rates = [max(rate_in(first.shifted(run)), 1 / np.ptp(run.time)) for run in runs[:3]]
        return first if np.median(rates) * first.time > MOST_UNSEEN_E_FOLDS else cls()

    def since(self, t: Any, xp: ModuleType = jnp) -> Any:
        """The time since the epoch. Before it, the state stands still."""
        return xp.maximum(t - self.time, 0) if self.time else t

    def shifted(self, run: Trace) -> Trace:
        return run._replace(time=run.time - self.time)

    @property
    def note(self) -> str:
        return f" The rows begin late, so amplitudes are those at t = {self.time:g}." if self.time else ""
