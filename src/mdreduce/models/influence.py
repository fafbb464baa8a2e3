"""Which parameters each part of a model depends on, found by setting each to NaN in turn."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.models.protocol import Model, Values


class Influence(NamedTuple):
    mean: dict[str, set[str]]
    """By observable, what its path along the ODE depends on."""
    noise: dict[str, set[str]]
    """By observable, what `Model.noise` depends on."""
    diffusion: set[str] | None
    """None for an ODE."""
    curved: set[str]
    """The observables that are not linear in the state."""
    unused: set[str]


def influence(model: Model) -> Influence:
    names = list(model.parameters)
    base = np.array([model.constants.get(name, model.default(name)) for name in names])
    poisoned = np.where(np.eye(len(names) + 1, len(names), dtype=bool), np.nan, base)

    def parts(values: Array) -> dict:
        p: Values = dict(zip(names, values, strict=True))
        t, x = jnp.ones(()), model.state(p)
        # Clean, and away from zero, where a curvature could vanish by chance.
        probe = (model.state(dict(zip(names, base, strict=True))) + 1e-30) * 1.01
        seen = model.observables
        curvature = jax.hessian(lambda x: model.measure(t, x, p, seen))(probe)
        return {
            "path": jnp.sum(x) + jnp.sum(model.rate(t, x, p)),
            "mean": dict(zip(seen, model.measure(t, probe, p, seen), strict=True)),
            "noise": dict(model.noise(p)),
            "diffusion": model.diffusion(t, probe, p),
            "curvature": dict(zip(seen, jnp.abs(curvature).sum((1, 2)), strict=True)),
        }

    found = jax.tree.map(np.asarray, jax.jit(jax.vmap(parts))(poisoned))

    def needs(result: np.ndarray) -> set[str]:
        broken = np.isnan(result.reshape(len(poisoned), -1)).any(axis=1)
        return {name for name, is_broken in zip(names, broken, strict=False) if is_broken}

    mean = {name: needs(found["path"]) | needs(result) for name, result in found["mean"].items()}
    noise = {name: needs(result) for name, result in found["noise"].items()}
    diffusion = None if found["diffusion"] is None else needs(np.asarray(found["diffusion"]))
    used = set().union(*mean.values(), *noise.values(), diffusion or ())
    curved = {name for name, result in found["curvature"].items() if result[-1] != 0}
    return Influence(mean, noise, diffusion, curved, set(names) - used - {"kT"})
