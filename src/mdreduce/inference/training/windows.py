"""Short stretches of the runs to train on, and the part of the data that says when to stop."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from mdreduce.core.grid import with_missing_rows
from mdreduce.core.series import evenly_chosen
from mdreduce.likelihoods.protocol import Rows
from mdreduce.models.setting import Trace

# With fewer runs than this, whole runs would be too much to give up, and each gives its end instead.
FEWEST_RUNS_TO_SET_ASIDE = 10
SHARE_OF_RUNS, SHARE_OF_EACH = 0.1, 0.15


def validation_split(runs: Sequence[Trace], random: np.random.Generator) -> np.ndarray:
    """For each run, the time after which it is not trained on."""
    if len(runs) < FEWEST_RUNS_TO_SET_ASIDE:
        return np.array([np.quantile(run.time, 1 - SHARE_OF_EACH) for run in runs])
    validation = random.permutation(len(runs)) < max(2, SHARE_OF_RUNS * len(runs))
    return np.where(validation, -np.inf, np.inf)


class JoinedRuns(NamedTuple):
    """Runs end to end, with absent rows in their gaps."""

    time: np.ndarray
    values: np.ndarray
    """(rows, n), NaN where absent."""
    validation: np.ndarray
    end: np.ndarray
    """The last row of the same run, and on the same side of the split."""

    @classmethod
    def of(cls, runs: Sequence[Trace], variables: Sequence[str], cuts: np.ndarray) -> "JoinedRuns":
        parts, before = [], 0
        for run, cut in zip(runs, cuts, strict=True):
            time, index = with_missing_rows(run.time, bridge=True)
            values = np.full((len(time), len(variables)), np.nan)
            values[index] = np.stack([run.values[name] for name in variables], axis=1)
            validation = time > cut
            parts.append(
                (time, values, validation, before - 1 + np.where(validation, len(time), np.sum(~validation)))
            )
            before += len(time)
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def starts(self, length: int, stride: int, validation: bool) -> np.ndarray:
        """The rows that begin a window of `length` whole rows, `stride` apart."""
        starts = np.flatnonzero(
            (self.validation == validation) & (np.arange(len(self.end)) + (length - 1) * stride <= self.end)
        )
        whole = np.isfinite(self.values).all(axis=1)
        # A filter's long window bridges what is missing after its first rows.
        for row in range(min(length, 3)):
            starts = starts[whole[starts + row * stride]]
        return starts

    def windows(self, starts: np.ndarray, length: int, stride: int) -> Rows:
        """Stacked on a first axis, each with a clock of its own from 0."""
        rows = starts[:, None] + stride * np.arange(length)
        time, values = self.time[rows] - self.time[starts, None], self.values[rows]
        return Rows(time, np.diff(time, prepend=0), np.nan_to_num(values), np.isfinite(values))

    def later(self, starts: np.ndarray, random: np.random.Generator) -> np.ndarray:
        """For each start, the values at some later row of its run, or its own if that one is not whole."""
        ahead = (random.uniform(size=len(starts)) ** 2 * (self.end[starts] - starts)).astype(int)
        values = self.values[starts + 1 + ahead]
        return np.where(np.isfinite(values).all(axis=1, keepdims=True), values, self.values[starts])


def thinned(starts: np.ndarray, most: int) -> np.ndarray:
    return starts[evenly_chosen(len(starts), most)]


def in_pieces(function: Callable[[np.ndarray], Any], index: np.ndarray, size: int) -> np.ndarray:
    """`function(index)`, from calls of one size, which compile once and need little memory."""
    pieces = np.resize(index, (-(-len(index) // size), size))
    return np.concatenate([function(piece) for piece in pieces])[: len(index)]
