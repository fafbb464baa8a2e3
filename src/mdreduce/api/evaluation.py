"""A fitted model's drift and diffusion, and its E, S, L and M, at any states."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array

from mdreduce.api.rebuild import count_of_states, given_states, rebuild
from mdreduce.core.results import Fit


def evaluate(
    fit: Fit,
    states: Any,
    *,
    time: float = 0.0,
    constants: Mapping[str, float | str] = {},
    root: str | Path | None = None,
) -> xr.Dataset:
    """The terms of dx = drift·dt + diffusion·dW on the dimension `point`, in the data's units.

    `states` is an array (points, n), or a dict of variables' values. `covariance` is diffusion·diffusionᵀ.
    A metriplectic model adds `energy`, `entropy`, their gradients, `poisson` (L) and `friction` (M).
    """
    process, values = rebuild(fit, root, constants)
    model = process.model
    p = {name: np.median(column) for name, column in values.items()}
    near, t = np.asarray(model.initial(p)), jnp.asarray(time, float)
    count = max(1, count_of_states(states, len(near)))
    table = {name: np.full(count, value) for name, value in p.items()}
    states = given_states(model, table, time, states, np.tile(near, (count, 1)), "states")

    def terms(x: Array) -> dict[str, Array]:
        factor = factor if (factor := model.diffusion(t, x, p)).size else jnp.zeros((len(x), 1))
        found = {
            "state": x,
            "drift": model.drift(t, x, p),
            "diffusion": factor,
            "covariance": factor @ factor.T,
        }
        return found | dict(model.hooks.further_terms(x, model.arguments(p)))

    variables = {
        name: (("point", "component", "wiener" if name == "diffusion" else "column")[: array.ndim], array)
        for name, array in jax.device_get(jax.jit(jax.vmap(terms))(states)).items()
    }
    return xr.Dataset(variables)
