"""Refuse a metriplectic model whose L and M break one of its conditions."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.core.errors import InputError
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Values

STATES = 16
JITTER = 0.2
# A sum counts as zero below these shares of its own terms, and of the largest term in the whole matrix.
TOLERANCE, ROUNDING = 1e-7, 1e-13


class Operators(NamedTuple):
    """At one state, or stacked."""

    poisson: np.ndarray
    friction: np.ndarray
    factored: np.ndarray
    """B·Bᵀ, or M again if the model needs no factor."""
    by_energy: np.ndarray
    by_entropy: np.ndarray


def check_structure(model: BoundModel) -> None:
    """Raise an `InputError` that names each condition broken near the first guesses."""
    states, sizes, found = _probe(model)
    broken: dict[str, int] = {}
    for index in reversed(range(STATES)):
        at = Operators(*(part[index] for part in found))
        if all(np.isfinite(part).all() for part in at):
            broken |= dict.fromkeys(_broken(at, sizes), index)
    inside = np.isfinite(found.by_energy + found.by_entropy).all(axis=1)
    if inside.any() and not np.isfinite((found.friction + found.factored)[inside]).all(axis=(1, 2)).any():
        broken["positivity, M ≥ 0: M is not finite, as when its factor is the scale of a negative number"] = 0
    if broken:
        state = ", ".join(f"{value:.4g}" for value in states[min(broken.values())])
        name = type(model.equations).__name__
        raise InputError(
            f"model: {name} breaks {'; and '.join(broken)}. This shows at x = ({state}). "
            "Correct E, S, L or M."
        )


def _probe(model: BoundModel) -> tuple[np.ndarray, np.ndarray, Operators]:
    """The states (STATES, n), each component's size (n,), and the structure there."""
    random = np.random.default_rng(0)
    runs = model.setting.runs[:: max(1, len(model.setting.runs) // 4)][:4]
    guesses = [model.complete(model.guesses(run)[0], run) for run in runs]
    values = {name: np.resize([guess[name] for guess in guesses], STATES) for name in model.parameters}
    # A start of 0 or 1 could hide a missing factor.
    for name, spec in model.parameters.items():
        if name not in model.known:
            least, jitter = spec.minimum or 0.0, JITTER * random.uniform(-1, 1, STATES)
            extent = np.abs(values[name] - least)
            values[name] = values[name] + jitter * np.where(
                extent > 0, extent, model.setting.size_of(spec.unit)
            )

    @jax.jit
    @jax.vmap
    def evaluate(offset: Array, p: Values) -> tuple:
        t, x = jnp.zeros(()), model.initial(p) + offset
        at = model.hooks.further_terms(x, model.arguments(p))
        noisy = model.dependence.diffusion is not None
        factored = model.noise_covariance(t, x, p) / (2 * p["k_B"]) if noisy else at["friction"]
        operators = at["poisson"], at["friction"], factored, at["energy_gradient"], at["entropy_gradient"]
        return x, model.noise_free.drift(t, x, p), operators

    offsets = np.zeros((STATES, jax.eval_shape(model.initial, guesses[0]).size))
    starts, rates, _ = jax.device_get(evaluate(offsets, values))
    sizes = np.abs(np.nan_to_num(starts)).max(axis=0)
    extent = np.abs(np.nan_to_num(rates, posinf=0, neginf=0)).max(axis=0) * model.setting.sizes["time"] / 100
    sizes = np.where(sizes > 0, sizes, np.where(extent > 0, extent, sizes.max() or 1.0))
    offsets[1:] = JITTER * sizes * random.uniform(-1, 1, offsets[1:].shape)
    states, _, found = jax.device_get(evaluate(offsets, values))
    return states, sizes, Operators(*found)


def _broken(at: Operators, sizes: np.ndarray) -> list[str]:
    poisson, friction, factored = (matrix / np.outer(sizes, sizes) for matrix in at[:3])
    # With a unit diagonal, the eigenvalues do not depend on the components' units.
    scale = np.sqrt(np.abs(np.diag(friction)) + ROUNDING / TOLERANCE * (np.abs(friction).max() or 1.0))
    holds = {
        "skew symmetry, L = −Lᵀ": _cancel(np.stack([poisson, poisson.T], axis=-1)),
        "symmetry, M = Mᵀ": _cancel(np.stack([friction, -friction.T], axis=-1)),
        "positivity, M ≥ 0": np.linalg.eigvalsh(friction / np.outer(scale, scale))[0] > -TOLERANCE,
        "M = B·Bᵀ, for B from friction_factor": _cancel(np.stack([friction, -factored], axis=-1)),
        "the degeneracy condition L∇S = 0": _annuls(poisson, at.by_entropy * sizes),
        "the degeneracy condition M∇E = 0": _annuls(friction, at.by_energy * sizes),
    }
    return [condition for condition, true in holds.items() if not true]


def _annuls(matrix: np.ndarray, vector: np.ndarray) -> bool:
    return _cancel(matrix * vector, np.abs(matrix).max() * np.abs(vector).max())


def _cancel(terms: np.ndarray, largest: float = 0.0) -> bool:
    """Whether the terms on the last axis add up to zero."""
    allowed = TOLERANCE * np.abs(terms).sum(axis=-1) + ROUNDING * max(largest, np.abs(terms).max())
    return bool((np.abs(terms.sum(axis=-1)) <= allowed).all())
