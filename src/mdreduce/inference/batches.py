"""Apply one compiled function to any number of runs, with the same result on any number of cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import jax
import numpy as np

from mdreduce.compilation import THREADS, compiled

WIDEST_BATCH = 8
MOST_ROWS_IN_A_BATCH = 2**17
MOST_BRIEF_ROWS = 2_000_000


@cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(THREADS)


def in_parallel(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """JAX releases the interpreter's lock, so threads over one compiled function keep the cores busy."""
    items = list(items)
    return [function(items[0])] if len(items) == 1 else list(_pool().map(function, items))


def take(tree: Any, index: Any) -> Any:
    return jax.tree.map(lambda array: array[index], tree)


class Batched:
    """`function(stored[index[i]], *arguments[i])` for every i, in batches of one fixed size."""

    def __init__(self, function: Callable[..., Any], runs: int, rows: int, calls: int = 1) -> None:
        """`calls` is about how often each run will be evaluated."""
        widest = max(1, min(WIDEST_BATCH, MOST_ROWS_IN_A_BATCH // rows))
        self.size = min(widest, runs)
        self.function = compiled(jax.vmap(function), brief=runs * rows * calls < MOST_BRIEF_ROWS)

    def __call__(self, stored: Any, index: np.ndarray, *arguments: Any) -> Any:
        def one_batch(start: int) -> Any:
            items = np.minimum(np.arange(start, start + self.size), len(index) - 1)
            return jax.device_get(self.function(take(stored, index[items]), *take(arguments, items)))

        batches = in_parallel(one_batch, range(0, len(index), self.size))
        return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(index)], *batches)
