"""Whittle's likelihood of one run of a spectral model. It works in NumPy, so nothing is compiled."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
from scipy import fft

from mdreduce.likelihoods.protocol import Likelihood, Rows
from mdreduce.likelihoods.whittle import whittle
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Values
from mdreduce.models.spectral import SpectralModel

NODES = 48


class Spectral(Likelihood):
    """Besides the model's parameters, `p` has each variable's level and a table of its spectrum."""

    def __init__(self, model: BoundModel) -> None:
        self.equations = cast(SpectralModel, model.equations)
        answers = {name for name, spec in model.parameters.items() if spec.role == "dynamics"}
        super().__init__(model, answers, {})

    @cached_property
    def nodes(self) -> np.ndarray:
        """The frequencies of the table."""
        setting = self.model.setting
        longest = max(run.time[-1] - run.time[0] for run in setting.runs)
        return np.r_[0, np.geomspace(1 / longest, 0.5 / setting.spacing, NODES - 1)]

    def _keys(self, variable: str) -> list[str]:
        """Variables go by number, since a user's name may not suit a file."""
        return [f"spectrum_{self.observed.index(variable) + 1}_{node + 1}" for node in range(NODES)]

    def table(
        self, variable: str, frequency: np.ndarray, spectrum: np.ndarray, level: float
    ) -> dict[str, Any]:
        """The entries of `p` for this background and mean."""
        values = np.exp(np.interp(self.nodes, frequency, np.log(spectrum)))
        return dict(zip(self._keys(variable), values, strict=True)) | {self._level_key(variable): level}

    def _level_key(self, variable: str) -> str:
        return "mean" if "mean" in self.parameters else f"level_{self.observed.index(variable) + 1}"

    def level(self, p: Values, variable: str) -> float:
        return p[self._level_key(variable)]

    def spectrum(self, p: Values, variable: str, frequency: np.ndarray) -> np.ndarray:
        table = np.log([p[key] for key in self._keys(variable)])
        return self.equations.spectrum(
            p, variable, frequency, np.exp(np.interp(frequency, self.nodes, table))
        )

    def _transforms(self, p: Values, rows: Rows) -> Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """For each variable, its rows, their Fourier coefficients, and the variances of those."""
        found = []
        for k, variable in enumerate(self.observed):
            known = np.flatnonzero(rows.present[:, k])
            time, values = rows.time[known], rows.values[known, k]
            values = values - self.equations.transient(p, variable, time - time[0])
            if self.equations.summed:
                known, values = known[1:], np.diff(values) / np.diff(time)
            spacing = np.ptp(time) / (len(time) - 1)
            variance = self.spectrum(p, variable, fft.rfftfreq(len(known), spacing)) / spacing
            found.append((known, fft.rfft(values - values.mean(), norm="ortho"), variance))
        return found

    def nll(self, p: Values, rows: Rows, linearisation: Any = ()) -> Any:
        return sum(
            whittle(np.abs(x[1:]) ** 2, variance[1:], 1) for _, x, variance in self._transforms(p, rows)
        )

    def whitened(self, p: Values, rows: Rows, linearisation: Any = ()) -> Any:
        scores = np.full(rows.values.shape, np.nan)
        for k, (known, x, variance) in enumerate(self._transforms(p, rows)):
            scores[known, k] = fft.irfft(x / np.sqrt(variance), len(known), norm="ortho")
        return scores
