"""Find the state of a model at which its variables have given values."""

from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.core.periods import minimum_image
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Values

NEWTON_STEPS = 8


def state_showing(
    model: BoundModel, p: Values, t: Any, wanted: Mapping[str, Any], near: Array
) -> tuple[Array, Array]:
    """By Gauss–Newton from `near`: the state (n,), and its largest miss over a variable's spread."""
    names, targets = list(wanted), jnp.stack(list(wanted.values()))
    sizes = np.array([model.setting.sizes.get(name, 1.0) for name in names])

    def miss(x: Array) -> Array:
        return (
            minimum_image(model.measure(t, x, p, names) - targets, model.setting.period_lengths(names), jnp)
            / sizes
        )

    def step(_: int, x: Array) -> Array:
        jacobian = jax.jacfwd(miss)(x)
        lengths = jnp.linalg.norm(jacobian, axis=0)
        lengths = jnp.where(lengths > 0, lengths, 1)
        return x - jnp.linalg.lstsq(jacobian / lengths, miss(x))[0] / lengths

    x = jax.lax.fori_loop(0, NEWTON_STEPS, step, near)
    return x, jnp.abs(miss(x)).max()
