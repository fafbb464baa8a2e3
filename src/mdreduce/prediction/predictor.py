"""Free-running predictions of runs, fitted or not, with their bands."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import xarray as xr
from scipy.special import ndtri

from mdreduce.core.periods import Period, minimum_image
from mdreduce.ensemble.traces import Run, stack
from mdreduce.inference.pool import UPPER
from mdreduce.likelihoods.protocol import Likelihood, pack
from mdreduce.models.parameters import Table, as_table
from mdreduce.models.setting import Setting, Trace, where_true
from mdreduce.numerics.batches import take
from mdreduce.prediction.forecast import Forecaster
from mdreduce.prediction.processes import process_for


@dataclass(frozen=True)
class Predicted:
    """One variable of one run, at each of its rows. If it is periodic, `md` and `sample` are unwrapped."""

    time: np.ndarray
    md: np.ndarray
    mean: np.ndarray
    variance: np.ndarray
    sample: np.ndarray
    period: Period | None = None

    def take(self, rows: np.ndarray | slice) -> "Predicted":
        columns = {name: getattr(self, name)[rows] for name in ("time", "md", "mean", "variance", "sample")}
        return replace(self, **columns)

    def known(self) -> "Predicted":
        return self.take(where_true(np.isfinite(self.md)))

    @property
    def error(self) -> np.ndarray:
        return minimum_image(self.md - self.mean, self.period.length if self.period else 0)

    @property
    def half_width(self) -> np.ndarray:
        """Of the 95% band, which covers at most that share of a period."""
        widest = (UPPER - 0.5) * self.period.length if self.period else np.inf
        return np.minimum(ndtri(UPPER) * np.sqrt(self.variance), widest)


class Predictor:
    def __init__(self, likelihood: Likelihood, runs: Sequence[Trace], seed: int) -> None:
        """`runs` are all that will be predicted, so that one compiled function serves them."""
        self.process = process = process_for(likelihood)
        self.model, self.runs, self.seed = likelihood.model, runs, seed
        self.length = max(len(run.time) for run in runs)
        self.predict = process.predictions(len(runs), self.length, seed)
        self.forecaster = Forecaster(process, runs, seed) if process.forecasts else None

    def prepare(self, values: Table) -> None:
        """Start compiling for values like these."""
        setting = self.model.setting
        self.predict.prepare(
            pack(setting.runs[:1], setting.observed, self.length), dict(values), np.arange(1)
        )
        if self.forecaster:
            self.forecaster.prepare(values)

    def aligned(self, runs: Sequence[Trace], values: Table) -> tuple[Table, dict[str, str]]:
        """The values with what only the start of each validated trace can tell, and notes on that."""
        points, notes = [], {}
        for index, run in enumerate(runs):
            p = take(dict(values), index)
            for name in self.model.setting.validated:
                if len(run.series(name)[0]) and not self.process.forecasts:
                    p, notes[name] = self.model.hooks.align_to(p, run, name)
            points.append(p)
        return as_table(points), {name: note for name, note in notes.items() if note}

    def __call__(self, runs: Sequence[Trace], values: Table) -> dict[str, list[Predicted]]:
        setting, index = self.model.setting, np.arange(len(runs))
        found = self.predict(pack(runs, setting.observed, self.length), index, dict(values), index)
        predicted = {}
        for k, name in enumerate(self.process.variables):
            period, each = setting.periods.get(name), []
            for i, run in enumerate(runs):
                mean, variance, sample = (part[i, : len(run.time), k] for part in found)
                sample = np.unwrap(sample, period=period.length) if period else sample
                each.append(Predicted(run.time, run.values[name], mean, variance, sample, period))
            predicted[name] = each if self.process.explains_scatter(name) else self._widened(each)
        return predicted

    def _widened(self, predicted: list[Predicted]) -> list[Predicted]:
        """With the variance that the other runs' residuals show to be missing, or a lone run's own."""
        known = [run.known() for run in predicted]
        excess = np.array([np.sum(run.error**2 - run.variance) for run in known])
        counts = np.array([len(run.md) for run in known])
        others = counts < counts.sum()
        missing = np.maximum(
            (excess.sum() - excess * others) / np.maximum(counts.sum() - counts * others, 1), 0
        )
        random = np.random.default_rng(self.seed)
        return [
            replace(
                run,
                variance=run.variance + added,
                sample=run.sample + np.sqrt(added) * random.normal(size=len(run.md)),
            )
            for run, added in zip(predicted, missing, strict=True)
        ]


def as_dataset(
    runs: Sequence[Trace], predicted: Mapping[str, list[Predicted]], setting: Setting
) -> xr.Dataset:
    """Laid out like an ensemble's traces. The runs after the fitted ones are held out."""
    stacked = []
    for index, run in enumerate(runs):
        values, attrs = {}, {"time": setting.attributes("time")}
        for name, each in predicted.items():
            one = each[index]
            mean, md = (
                (one.period.wrap(one.mean), one.period.wrap(one.md)) if one.period else (one.mean, one.md)
            )
            columns = {"": mean, "_lower": mean - one.half_width, "_upper": mean + one.half_width, "_md": md}
            for suffix, column in columns.items():
                values[name + suffix], attrs[name + suffix] = column, setting.attributes(name)
        stacked.append(Run(run.name, run.time, values, attrs, {"last_time": run.time[-1]}))
    dataset = stack(stacked)
    records = set(dataset.coords) - {"run", "time", "run_time", "last_time"}
    held_out = np.arange(len(runs)) >= len(setting.runs)
    return dataset.drop_vars(records).assign_coords(held_out=("run", held_out.astype("i1")))
