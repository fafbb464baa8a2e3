"""How JAX is set up: double precision, and a CPU compiler tuned for long loops over small arrays.

Import this before JAX computes anything, since XLA reads its flags once.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from threading import RLock
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

# Loops up to this long are unrolled. Longer ones, such as over a batch of 8, are left to be vectorised.
LONGEST_UNROLLED_LOOP = 7
# XLA interprets a loop one operation at a time unless the loop is "small". With this threshold every loop
# that calls no library becomes one native function. Neither setting can be given per function.
_BACKEND = f"xla_cpu_small_while_loop_byte_threshold={10**9},-unroll-full-max-count={LONGEST_UNROLLED_LOOP}"
if "xla_backend_extra_options" not in os.environ.get("XLA_FLAGS", ""):
    os.environ["XLA_FLAGS"] = (
        f"--xla_backend_extra_options={_BACKEND} {os.environ.get('XLA_FLAGS', '')}".strip()
    )

# A batched LAPACK call waits on XLA's pool from inside it. With as many such calls under way as the pool has
# threads, they would wait for ever, so the pool gets one more than we use.
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
THREADS = int(os.environ.get("PJRT_NPROC", 0)) or _CORES or 1
if THREADS > 1:
    os.environ["PJRT_NPROC"] = str(THREADS + 1)

jax.config.update("jax_enable_x64", True)

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Handing sums to the YNNPACK library would keep the loops around them from being native.
    "xla_cpu_experimental_ynn_fusion_type": "",
}
# About half the time to compile, and up to twice the time to run.
_BRIEF_OPTIONS = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
_FURTHER_OPTIONS: ContextVar[dict[str, str]] = ContextVar("further_options")
# A user's model may keep what it is given on `self`, so only one thread runs it at a time.
_TRACING = RLock()


@contextmanager
def matrix_products() -> Iterator[None]:
    """What is `compiled` within keeps its loops interpreted: a native loop multiplies matrices slowly."""
    token = _FURTHER_OPTIONS.set({"xla_disable_hlo_passes": "small-while-loop-hoisting"})
    try:
        yield
    finally:
        _FURTHER_OPTIONS.reset(token)


def compiled(function: Callable[..., Any], brief: bool = False, **jit_options: Any) -> jax.stages.Wrapped:
    """`jax.jit` with tuned CPU options. For the outermost function only: JAX refuses to nest options.

    A function is `brief` if it will spend less time running than being compiled.
    """
    options = _CPU_OPTIONS | (_BRIEF_OPTIONS if brief else {}) | _FURTHER_OPTIONS.get({})

    @wraps(function)
    def traced_alone(*arguments: Any, **keys: Any) -> Any:
        with _TRACING:
            return function(*arguments, **keys)

    return jax.jit(
        traced_alone, compiler_options=options if jax.default_backend() == "cpu" else None, **jit_options
    )


def recomputed(step: Callable[..., Any]) -> Callable[..., Any]:
    """A loop's small step, run again for its gradient. That is faster than storing all that it computed."""
    return jax.checkpoint(step, prevent_cse=False)


def batch_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under `vmap`, call `function` once with the batch as the last axis of every array, in and out.

    `vmap` puts the batch first, where SIMD lanes cannot run across it. An argument that is not batched gets
    a last axis of length 1.
    """
    mapped = custom_vmap(function)

    @mapped.def_vmap
    def _rule(_size: int, batched: list, *arguments: Any) -> tuple[Any, Any]:
        if not any(jax.tree.leaves(batched)):  # only tangents are batched, as in a Hessian
            result = function(*arguments)
            return result, jax.tree.map(lambda _: False, result)
        moved = jax.tree.map(
            lambda a, has: jnp.moveaxis(a, 0, -1) if has else a[..., None], arguments, (*batched,)
        )
        result = jax.tree.map(lambda a: jnp.moveaxis(a, -1, 0), function(*moved))
        return result, jax.tree.map(lambda _: True, result)

    return mapped
