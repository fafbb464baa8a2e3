"""How JAX is set up: double precision, and a CPU compiler tuned for long loops over small arrays.

Import this before JAX computes anything, since XLA reads its environment once. The tuning only affects speed,
so an option that the installed XLA lacks is left out.
"""

import os
from collections.abc import Callable, Mapping
from functools import cache, wraps
from threading import RLock
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_batching import custom_vmap

# Loops up to this long are unrolled. Longer ones, such as over a batch of 8, are left to be vectorised.
LONGEST_UNROLLED_LOOP = 7
_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
THREADS = int(os.environ.get("PJRT_NPROC", 0)) or _CORES or 1

_CPU_OPTIONS = {
    "xla_cpu_prefer_vector_width": 512,
    # Handing sums to the YNNPACK library would keep the loops around them from being native code.
    "xla_cpu_experimental_ynn_fusion_type": "",
}
# About half the time to compile, and up to twice the time to run.
_QUICK_OPTIONS = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 1}
# A native loop multiplies large matrices slowly, so loops over networks stay interpreted.
_NETWORK_OPTIONS = {"xla_disable_hlo_passes": "small-while-loop-hoisting"}
# A user's model need not be safe to run in two threads at once.
_TRACING = RLock()


def _start_xla() -> None:
    """Show XLA the settings that it takes from the environment only, then put the environment back."""
    # XLA interprets a loop one operation at a time unless the loop is "small". With this threshold, every
    # loop that calls no library becomes one native function.
    backend = (
        f"xla_cpu_small_while_loop_byte_threshold={10**9},-unroll-full-max-count={LONGEST_UNROLLED_LOOP}"
    )
    before = {name: os.environ.get(name) for name in ("XLA_FLAGS", "PJRT_NPROC")}
    if "xla_backend_extra_options" not in (flags := before["XLA_FLAGS"] or ""):
        os.environ["XLA_FLAGS"] = f"--xla_backend_extra_options={backend} {flags}".strip()
    # A batched LAPACK call waits on XLA's thread pool from inside it. One spare thread prevents a deadlock.
    if THREADS > 1:
        os.environ["PJRT_NPROC"] = str(THREADS + 1)
    try:
        _accepts()
    finally:
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})


@cache
def _accepts(*options: tuple[str, Any]) -> bool:
    try:
        jax.jit(lambda: None).lower().compile(dict(options))
    except jax.errors.JaxRuntimeError:
        return False
    return True


def supported(options: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the compiler's options that this version of XLA knows."""
    return {name: value for name, value in options.items() if _accepts((name, value))}


jax.config.update("jax_enable_x64", True)
_start_xla()


def compiled(
    function: Callable[..., Any], quick: bool = False, networks: bool = False, **jit_options: Any
) -> jax.stages.Wrapped:
    """`jax.jit` with tuned CPU options. For the outermost function only: JAX refuses to nest options.

    A `quick` function spends less time running than being compiled. Set `networks` if it evaluates any.
    """
    options = _CPU_OPTIONS | (_QUICK_OPTIONS if quick else {}) | (_NETWORK_OPTIONS if networks else {})

    @wraps(function)
    def traced_alone(*arguments: Any, **keys: Any) -> Any:
        with _TRACING:
            return function(*arguments, **keys)

    on_cpu = jax.default_backend() == "cpu"
    return jax.jit(traced_alone, compiler_options=supported(options) if on_cpu else None, **jit_options)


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
