"""Apply one compiled function to any number of runs, with the same result on any number of cores."""

from collections.abc import Callable
from threading import Semaphore
from typing import Any

import jax
import numpy as np

from mdreduce.numerics.compilation import THREADS, compiled
from mdreduce.numerics.threads import compile_ahead, in_parallel

WIDEST_BATCH, NARROW_BATCH = 8, 4
MOST_ROWS_IN_A_BATCH = 2**17
MOST_QUICK_ROWS = 2_000_000

# More calls at once than this could hang XLA's pool.
_CORES = Semaphore(THREADS)


def take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda array: array[index], tree)


class Batched:
    """`function(stored[index[i]], *arguments[i])` for every i, in batches of one fixed size."""

    def __init__(
        self,
        function: Callable[..., Any],
        runs: int,
        rows: int,
        calls: int = 1,
        vectorised: bool = True,
        networks: bool = False,
        example: tuple = (),
    ) -> None:
        """`calls` is about how often each run will be evaluated.

        If the runs of a batch are not `vectorised` but computed in turn, padding a wide batch is wasted work.
        With an `example` of the arguments, the function is compiled on a spare core before it is needed.
        """
        widest = max(1, min(WIDEST_BATCH if vectorised else NARROW_BATCH, MOST_ROWS_IN_A_BATCH // rows))
        self.size = min(widest, runs)
        self.function = compiled(jax.vmap(function), runs * rows * calls < MOST_QUICK_ROWS, networks)
        self._is_compiled = False
        self.example_result = self.prepare(*example) if example else None

    def prepare(self, stored: Any, *arguments: Any) -> Any:
        """Start compiling for calls with arrays like these. Returns zeros like one run's result."""
        shapes = compile_ahead(self.function, *take((stored, *arguments), np.zeros(self.size, int)))
        return jax.tree.map(lambda like: np.zeros((1, *like.shape[1:]), like.dtype), shapes)

    def __call__(self, stored: Any, index: np.ndarray, *arguments: Any) -> Any:
        def one_batch(start: int) -> Any:
            items = np.minimum(np.arange(start, start + self.size), len(index) - 1)
            cases = index[items]
            # A slice copies nothing.
            chosen = slice(cases[0], cases[-1] + 1) if (np.diff(cases) == 1).all() else cases
            with _CORES:
                return jax.device_get(self.function(take(stored, chosen), *take(arguments, items)))

        starts = range(0, len(index), self.size)
        # The first batch compiles the function. Other threads would only wait for that.
        batches = [] if self._is_compiled else [one_batch(0)]
        self._is_compiled = True
        batches += in_parallel(one_batch, starts[len(batches) :])
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(index)], *batches)
