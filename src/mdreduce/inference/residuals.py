"""The first stage of a trajectory fit: least squares on each run, and what its residuals show."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mdreduce.core import strides
from mdreduce.core.errors import InputError
from mdreduce.core.findings import Finding
from mdreduce.core.series import autocorrelation, correlated_rows
from mdreduce.inference.optima import Search
from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.trajectory import LeastSquares
from mdreduce.models.parameters import Table, as_table
from mdreduce.models.setting import Trace
from mdreduce.numerics.batches import Batched

RUNS_THAT_CHOOSE = 8
FEWEST_THERMAL_ROWS, MOST_THERMAL_ROWS = 100, 10_000
# The best of many frequencies explains about 2·log(rows) noise variances by chance.
LEAST_SIGNAL = 20
# In log-likelihood. Far from zero, a variable's root is nearly linear in it, and its own scale is kept.
LEAST_GAIN_IN_A_ROW = 0.01


class Residuals(NamedTuple):
    squares: LeastSquares
    runs: list[Trace]
    rows: Rows
    function: Batched

    def at(self, index: np.ndarray, values: Table) -> np.ndarray:
        """The residuals (runs, N, K) of these runs at other values. NaN where absent."""
        p = {name: values[name] for name in self.squares.parameters}
        return np.where(self.rows.present[index], self.function(self.rows, index, p), np.nan)

    @property
    def _some(self) -> slice:
        return slice(None, None, -(-len(self.runs) // RUNS_THAT_CHOOSE))

    @property
    def sample(self) -> list[Trace]:
        return self.runs[self._some]

    def _beside_data(self) -> Iterator[list[tuple[np.ndarray, np.ndarray]]]:
        """For each run of the sample, each variable's values and residuals."""
        for run, residual in zip(self.squares.model.setting.runs[self._some], self.sample, strict=True):
            yield [(run.series(name)[1], residual.series(name)[1]) for name in self.squares.observed]

    def scatter(self, variable: str) -> float:
        return float(np.median([run.series(variable)[1].std() for run in self.runs]))

    def correlated_rows(self, stride: int) -> float:
        rows = [correlated_rows(errors[::stride]) for pairs in self._beside_data() for _, errors in pairs]
        return float(np.median(rows))

    def _columns(self, k: int) -> list[tuple[np.ndarray, np.ndarray]]:
        return [pairs[k] for pairs in self._beside_data()]

    def rows_in_a_radian(self, k: int = 0) -> float:
        """The rows over which the fitted path of a variable turns that far. Infinite if it is flat."""
        paths = [values - errors for values, errors in self._columns(k)]
        return float(
            np.median(
                [np.std(path) / speed if (speed := np.std(np.diff(path))) else np.inf for path in paths]
            )
        )

    def period(self) -> float:
        """The time in which the fitted path turns through 2π."""
        return 2 * np.pi * self.rows_in_a_radian(0) * self.squares.model.setting.spacing

    def splits(self) -> np.ndarray:
        """For each run, the time before which half of the information on a rate of decay lies."""
        name, found = self.squares.observed[0], []
        for run, residual in zip(self.squares.model.setting.runs, self.runs, strict=True):
            time, errors = residual.series(name)
            path = run.series(name)[1] - errors
            # A rate changes a path in proportion to the time, and to its distance from where it settles.
            information = np.cumsum(((time - time[0]) * (path - path[-len(path) // 10 :].mean())) ** 2)
            found.append(
                time[np.clip(np.searchsorted(information, information[-1] / 2), 1, 2 * len(time) // 3)]
            )
        return np.array(found)

    def on_root_scale(self, variable: str) -> list[Trace] | None:
        """The residuals of the variable's square root, if those are likelier by Box and Cox's criterion."""
        gain, runs = 0.0, []
        for run, residual in zip(self.squares.model.setting.runs, self.runs, strict=True):
            values, errors = run.series(variable)[1], residual.series(variable)[1]
            if values.min() <= 0 or not errors.std():
                return None
            roots = np.sqrt(values) - np.sqrt(np.maximum(values - errors, 0))
            gain += np.log(errors.std() / roots.std()) - np.log(2 * np.sqrt(values)).mean()
            column = residual.values[variable].copy()
            column[np.isfinite(column)] = roots
            runs.append(residual._replace(values={**residual.values, variable: column}))
        return runs if gain > LEAST_GAIN_IN_A_ROW * len(runs) else None

    def thermal_stride(self) -> int:
        return int(np.median([self._stride_for(k) for k in range(len(self.squares.observed))]))

    def _stride_for(self, k: int) -> int:
        """The shortest at which its residuals are no longer smooth, if that still resolves its path."""
        columns = [errors - errors.mean() for _, errors in self._columns(k)]
        rows = np.median([len(column) for column in columns])
        longest = max(1, int(min(self.rows_in_a_radian(k), rows / FEWEST_THERMAL_ROWS)))
        least = [np.minimum.accumulate(autocorrelation(column, longest + 1)) for column in columns]

        def attempt(stride: int, _: strides.Trial | None = None) -> strides.Trial:
            return strides.Trial(stride, np.median([each[: stride + 1][-1] for each in least]) < 1 / np.e)

        # A trial costs nothing here, so the strides grow slowly.
        first = attempt(max(1, int(min(longest, rows / MOST_THERMAL_ROWS))))
        return strides.choose(strides.sweep(first, attempt, strides.up_to(longest, growth=1.1))).stride

    def findings(self) -> list[Finding]:
        signals, shares = [], []
        for pairs in self._beside_data():
            gains = np.array([values.var() / (np.mean(errors**2) or 1e-300) - 1 for values, errors in pairs])
            shares.append(gains.max())
            signals.append(np.max(gains * [len(errors) / correlated_rows(errors) for _, errors in pairs]))
        if np.median(signals) > LEAST_SIGNAL or np.median(shares) > 0.25:
            return []
        return [
            Finding(
                "The parameters are not identified by the data: the model describes no more of them than it "
                "would of noise. Check the column and the block, or choose another model.",
                fatal=True,
            )
        ]


def least_squares(squares: LeastSquares) -> tuple[dict[str, np.ndarray], Residuals]:
    """Each run's best values from the model's guesses, and the residuals there."""
    model, runs = squares.model, squares.model.setting.runs
    guesses = [[model.complete(guess, run) for guess in model.guesses(run)] for run in runs]
    rows = squares.rows(runs)
    search = Search(squares, rows, guesses)
    residual = Batched(
        lambda rows, p: squares.residual(p, rows),
        len(runs),
        squares.length,
        example=(rows, as_table(guesses[0])),
    )
    cost = search.cheapest.cost
    if not np.isfinite(cost).all():
        raise InputError(
            f"model: it has no finite solution for run {runs[np.isinf(cost).argmax()].name} from any start. "
            "Check its equations and constants, and give values of the right size under `start`. If a run "
            "lasts over a thousand periods, fit a shorter `window`."
        )
    best = dict(search.likeliest(lambda optima: residual(rows, optima.run, optima.values)))
    found = np.where(rows.present, residual(rows, np.arange(len(runs)), best), np.nan)
    traces = [
        Trace(run.name, time, dict(zip(squares.observed, columns.T, strict=True))).observed(squares.observed)
        for run, time, columns in zip(runs, rows.time, found, strict=True)
    ]
    return best, Residuals(squares, traces, rows, residual)
