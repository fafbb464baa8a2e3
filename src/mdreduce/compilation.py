"""How JAX is set up: double precision, and compiler options that suit long loops over small arrays."""

from collections.abc import Callable
from typing import Any

import jax

jax.config.update("jax_enable_x64", True)


def compiled(function: Callable[..., Any], **jit_options: Any) -> Callable[..., Any]:
    """`jax.jit` with tuned CPU options. Use it on the outermost function only: JAX refuses to nest options."""
    options = {
        "xla_cpu_prefer_vector_width": 512,
    }
    return jax.jit(
        function, compiler_options=options if jax.default_backend() == "cpu" else None, **jit_options
    )
