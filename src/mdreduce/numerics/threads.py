"""Keep the cores busy. XLA and NumPy release the interpreter's lock while they compile or compute."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

from jax.stages import Wrapped

from mdreduce.numerics.compilation import THREADS


@cache
def _pool(purpose: str) -> ThreadPoolExecutor:
    """One for each purpose, so that what is needed now never queues behind what is needed later."""
    return ThreadPoolExecutor(THREADS, purpose)


def in_parallel(function: Callable[[Any], Any], items: Iterable[Any]) -> list[Any]:
    """For many small calls, none of which starts threads of its own."""
    items = list(items)
    alone = len(items) == 1 or THREADS == 1
    return list(map(function, items) if alone else _pool("now").map(function, items))


def side_by_side(*tasks: Callable[[], Any]) -> list[Any]:
    """For a few long tasks, which may start threads of their own. Put the longest first."""
    pool = ThreadPoolExecutor(THREADS)
    try:
        return list(pool.map(lambda task: task(), tasks))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def ahead_of_need(task: Callable[[], Any]) -> None:
    """Start a call that is made only for what it compiles, if there is a core to spare."""
    if THREADS > 1:
        _pool("later").submit(task)


def compile_ahead(function: Wrapped, *arguments: Any) -> Any:
    """Trace in this thread, and compile on a spare core. Returns the result's shapes."""
    lowered = function.lower(*arguments)
    ahead_of_need(lowered.compile)
    return lowered.out_info
