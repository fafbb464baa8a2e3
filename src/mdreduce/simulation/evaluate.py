"""A fitted model's drift and diffusion, and its E, S, L and M, at any states."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array

from mdreduce.core.results import Fit
from mdreduce.models.metriplectic import Metriplectic
from mdreduce.simulation.rebuild import count_of_states, given_states, rebuild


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
    model, _, values = rebuild(fit, root, constants)
    p = {name: np.median(column) for name, column in values.items()}
    near, t = np.asarray(model.state(p)), jnp.asarray(time, float)
    count = max(1, count_of_states(states, len(near)))
    table = {name: np.full(count, value) for name, value in p.items()}
    states = given_states(model, table, time, states, np.tile(near, (count, 1)), "states")

    def terms(x: Array) -> dict[str, Array]:
        factor = model.diffusion(t, x, p)
        factor = jnp.zeros((len(x), 1)) if factor is None else jnp.asarray(factor, float)
        found = {
            "state": x,
            "drift": model.rate(t, x, p),
            "diffusion": factor,
            "covariance": factor @ factor.T,
        }
        if isinstance(model, Metriplectic):
            found |= {"energy": model.energy(x, p), "entropy": model.entropy(x, p)}
            found["energy_gradient"], found["entropy_gradient"] = model.gradients(x, p)
            for name, times in (("poisson", model.poisson_times), ("friction", model.friction_times)):
                found[name] = jax.vmap(times, (None, None, 0), 1)(x, p, jnp.eye(len(x)))
        return found

    variables = {
        name: (("point", "component", "wiener" if name == "diffusion" else "column")[: array.ndim], array)
        for name, array in jax.device_get(jax.jit(jax.vmap(terms))(states)).items()
    }
    return xr.Dataset(variables)
