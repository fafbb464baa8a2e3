"""Which parameters each part of a model depends on, found by setting each to NaN in turn."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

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
    motion: set[str]
    """What the drift, the diffusion and the observables depend on, at a given state."""
    linear: bool
    """As `Model.linear`, whether or not the model says so."""
    centred: bool
    """Whether the drift vanishes at x = 0, and no observable's slope depends on time."""
    slope: dict[str, np.ndarray]
    """By observable, its gradient (n,) at some state."""
    kicks: np.ndarray
    """The diffusion (n, k) there."""

    @property
    def size(self) -> int:
        return len(self.kicks)

    def shows_state(self, observables: Sequence[str]) -> bool:
        """Whether these are the state, in other linear coordinates."""
        slopes = np.array([self.slope[name] for name in observables])
        return (
            len(slopes) == self.size and not self.curved & set(observables) and not _dependent(slopes).any()
        )

    def undriven(self, observables: Sequence[str]) -> list[str]:
        """Those that are part of some sum that no noise drives."""
        dependent = _dependent(np.array([self.slope[name] for name in observables]) @ self.kicks)
        return [name for name, found in zip(observables, dependent, strict=True) if found]


def _dependent(matrix: np.ndarray) -> np.ndarray:
    """Which rows are zero or a sum of the others, whatever the units of the rows and columns."""
    matrix = np.nan_to_num(matrix)
    for axis in (0, 1):
        matrix = matrix / (np.abs(matrix).max(axis=axis, keepdims=True) + 1e-300)
    squares, axes = np.linalg.eigh(matrix @ matrix.T)
    return np.sum(axes[:, squares < 1e-13] ** 2, axis=1) > 1e-9


def _is_constant(function: Callable[..., Any], *arguments: Any) -> bool:
    """Whether no computation leads from the arguments to the result."""
    try:
        jax.eval_shape(jax.vmap(function, out_axes=None), *(np.zeros((2, *np.shape(a))) for a in arguments))
    except ValueError:
        return False
    return True


def influence(model: Model) -> Influence:
    names = list(model.parameters)
    base = np.array([model.constants.get(name, model.default(name)) for name in names])
    poisoned = np.where(np.eye(len(names) + 1, len(names), dtype=bool), np.nan, base)

    # A parameter that starts at zero would hide the terms that it multiplies.
    nudged = [
        value if name in model.constants else value or 0.01 for name, value in zip(names, base, strict=True)
    ]
    generic = dict(zip(names, np.array(nudged, float), strict=True))

    def parts(values: Array) -> dict:
        p: Values = dict(zip(names, values, strict=True))
        t, x = jnp.ones(()), model.state(p)
        # Clean, and away from zero, where a curvature could vanish by chance.
        probe = (model.state(dict(zip(names, base, strict=True))) + 1e-30) * 1.01
        seen = model.observables
        curvature = jax.hessian(lambda x: model.measure(t, x, p, seen))(probe)
        # Also away from zero by more than rounding, for what is measured and not only traced.
        other = probe + jnp.where(jnp.abs(probe) < 1e-20, 0.1 + np.arange(len(x)) / 7, 0)
        return {
            "motion": jnp.sum(model.rate(t, probe, p)) + jnp.sum(model.measure(t, probe, p, seen)),
            "at_rest": model.rate(t, jnp.zeros(len(x)), generic),
            "slope": dict(zip(seen, jax.jacfwd(model.measure, 1)(t, other, generic, seen), strict=True)),
            "kicks": model.diffusion(t, other, generic),
            "path": jnp.sum(x) + jnp.sum(model.noise_free.rate(t, x, p)),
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
    slope = {name: result[-1] for name, result in found["slope"].items()}
    origin, p = np.zeros(found["at_rest"].shape[1]), dict(zip(names, base, strict=True))
    linear = model.linear or (
        diffusion is not None
        and _is_constant(
            lambda t, x: (
                jax.jacfwd(model.rate, 1)(t, x, p),
                model.rate(t, jnp.asarray(origin), p),
                model.diffusion(t, x, p),
            ),
            0.0,
            origin,
        )
    )
    centred = (
        linear
        and not found["at_rest"][-1].any()
        and _is_constant(
            lambda t: jax.jacfwd(model.measure, 1)(t, jnp.asarray(origin), p, model.observables), 0.0
        )
    )
    return Influence(
        mean,
        noise,
        diffusion,
        curved,
        unused=set(names) - used - {"kT"},
        motion=needs(found["motion"]) | (diffusion or set()),
        linear=linear,
        centred=centred,
        slope=slope,
        kicks=np.zeros((len(origin), 0)) if diffusion is None else np.asarray(found["kicks"][-1]),
    )
