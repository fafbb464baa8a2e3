"""A steady Gaussian signal with a given spectrum, or its integral over time. It is drawn by FFT, in NumPy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import fft

from mdreduce.core.errors import InputError
from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.spectral import Spectral
from mdreduce.models.parameters import Table, Values
from mdreduce.numerics.batches import take
from mdreduce.prediction.process import Draw, Prediction, Process

MOST_STEPS = 20_000_000


class StationaryProcess(Process):
    likelihood: Spectral

    def __init__(self, likelihood: Spectral) -> None:
        super().__init__(likelihood)
        self.time_step = likelihood.model.setting.spacing
        self.summed = likelihood.equations.summed

    def _one(
        self, p: Values, variable: str, elapsed: np.ndarray, start: float, random: np.random.Generator
    ) -> Prediction:
        """At the step nearest to each time. A sum begins at `start`."""
        steps = np.rint(elapsed / self.time_step).astype(int)
        if steps[-1] > MOST_STEPS:
            raise InputError(f"time: it spans over {MOST_STEPS:,} rows of the fitted data. Give less.")
        # The signal is periodic, so a longer one is drawn to keep its ends apart.
        length = 2 * fft.next_fast_len(int(0.6 * steps[-1]) + 32, real=True)
        power = self.likelihood.spectrum(p, variable, fft.rfftfreq(length, self.time_step)) / self.time_step
        coefficients = random.normal(size=2 * len(power)).view(complex) * np.sqrt(power / 2)
        coefficients[[0, -1]] *= np.sqrt(2)
        signal, level = fft.irfft(coefficients, norm="ortho"), self.likelihood.level(p, variable)
        if not self.summed:
            variance = (2 * power.sum() - power[0] - power[-1]) / length
            mean = level + self.likelihood.equations.transient(p, variable, elapsed)
            return Prediction(mean, np.full(len(steps), variance), mean + signal[steps])
        correlation = fft.irfft(power)
        variance = np.r_[0, np.cumsum(2 * np.cumsum(correlation) - correlation[0])] * self.time_step**2
        mean = start + level * elapsed
        return Prediction(mean, variance[steps], mean + np.r_[0, np.cumsum(signal)][steps] * self.time_step)

    def predict(self, p: Values, rows: Rows, variables: Sequence[str], key: Any) -> Prediction:
        """`key` is a NumPy generator."""
        elapsed, starts = rows.time - rows.time[0], rows.values[0]
        each = [
            self._one(p, name, elapsed, start, key) for name, start in zip(variables, starts, strict=True)
        ]
        return Prediction(*np.moveaxis(np.array(each), 0, -1))

    def predictions(self, runs: int, length: int, seed: int) -> "_InTurn":
        return _InTurn(self, seed)

    def explains_scatter(self, variable: str) -> bool:
        return True

    def beginnings(
        self, values: Table, like: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        runs = self.model.setting.runs
        states = np.array([[run.series(name)[1][0] for name in self.variables] for run in runs])
        return np.array([run.time[0] for run in runs])[like], states[like]

    def simulate(
        self, values: Table, time: np.ndarray, origins: np.ndarray, starts: np.ndarray, seed: int, how: Draw
    ) -> np.ndarray:
        if not (how.as_fitted or self.summed):
            raise InputError("start: this model describes a steady state, which has no start. Remove it.")
        index = np.arange(len(starts))
        rows = Rows(np.broadcast_to(time, (len(index), len(time))), index, starts[:, None], index)
        return _InTurn(self, seed)(rows, index, values, index).sample


class _InTurn:
    """Like `Batched`, with nothing to compile."""

    def __init__(self, process: StationaryProcess, seed: int) -> None:
        self.process, self.seed = process, seed

    def prepare(self, rows: Rows, *arguments: Any) -> None:
        pass

    def __call__(self, rows: Rows, index: np.ndarray, values: Table, streams: np.ndarray) -> Prediction:
        each = [
            self.process.predict(
                {name: column[place] for name, column in values.items()},
                take(rows, run),
                self.process.variables,
                np.random.default_rng([self.seed, stream]),
            )
            for place, (run, stream) in enumerate(zip(index, streams, strict=True))
        ]
        return Prediction(*map(np.array, zip(*each, strict=True)))
