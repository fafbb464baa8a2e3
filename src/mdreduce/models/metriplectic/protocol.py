"""A model given by its energy, its entropy and two operators."""

from collections.abc import Mapping
from typing import Self, TypeVar

import jax
import jax.numpy as jnp
import xarray as xr
from jax import Array
from jax.typing import ArrayLike

from mdreduce.core.errors import InputError
from mdreduce.models.adaptive import AdaptiveModel
from mdreduce.models.bound import BoundModel
from mdreduce.models.metriplectic.structure import check_structure
from mdreduce.models.metriplectic.thermodynamics import thermodynamic_curves
from mdreduce.models.parameters import Parameter, Table, Values
from mdreduce.models.protocol import with_attributes
from mdreduce.models.setting import Setting


class Metriplectic(AdaptiveModel):
    """dx = (L·∇E + M·∇S + k_B·∇·M)·dt + √(2·k_B·M)·dW in Itô's sense, with L·∇S = 0 and M·∇E = 0.

    A model defines `parameters`, `initial`, `observe`, `energy`, `entropy`, `poisson` and `friction_factor`.
    To form no matrix, define `poisson_times` in place of `poisson`, and `friction_times` beside the factor.
    """

    k_B: float = 1.0
    """In the entropy's unit; 0 gives the noise-free ODE. `constants` may set it, or `parameters` fit it."""
    balance_units: tuple[str, str] = ("", "")
    """The units of E and S on the figure."""

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        return with_k_b(super().for_data(setting), setting)

    def check_on(self, bound: BoundModel) -> None:
        check_structure(bound)

    def energy(self, x: Array, p: Values) -> Array:
        """E, a scalar."""
        raise TypeError("it has no method energy(self, x, p)")

    def entropy(self, x: Array, p: Values) -> Array:
        """S, a scalar."""
        raise TypeError("it has no method entropy(self, x, p)")

    def poisson(self, x: Array, p: Values) -> Array:
        """L (n, n), skew-symmetric."""
        raise TypeError("it has no method poisson(self, x, p)")

    def friction_factor(self, x: Array, p: Values) -> Array:
        """B (n, k), with M = B·Bᵀ."""
        raise TypeError("it has no method friction_factor(self, x, p)")

    def wave_energy(self, x: Array, p: Values) -> ArrayLike | None:
        """The part of E that is not yet heat, for the figure."""
        return None

    def poisson_times(self, x: Array, p: Values, vector: Array) -> Array:
        """L·vector, (n,)."""
        matrix = jnp.asarray(self.poisson(x, p), float)
        if matrix.shape != (len(x), len(x)):
            raise ValueError(f"poisson must be an array of shape ({len(x)}, {len(x)}), not {matrix.shape}")
        return jnp.sum(matrix * vector, axis=1)

    def friction_times(self, x: Array, p: Values, vector: Array) -> Array:
        """M·vector, (n,)."""
        factor = _factor(self, x, p)
        return jnp.sum(factor * jnp.sum(factor * vector[:, None], axis=0), axis=1)

    def divergence(self, x: Array, p: Values) -> Array:
        """Σⱼ ∂Mᵢⱼ/∂xⱼ, (n,), at the cost of n products with M."""

        def term(axis: Array) -> Array:
            return jax.jvp(lambda x: self.friction_times(x, p, axis), (x,), (axis,))[1]

        return jax.vmap(term)(jnp.eye(len(x))).sum(axis=0)

    def noise_free_drift(self, t: Array, x: Array, p: Values) -> Array:
        """L·∇E + M·∇S, along which dE/dt = 0 and dS/dt ≥ 0. Without the noise, ∇·M would change E."""
        by_energy, by_entropy = jax.grad(self.energy)(x, p), jax.grad(self.entropy)(x, p)
        return self.poisson_times(x, p, by_energy) + self.friction_times(x, p, by_entropy)

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        flow = self.noise_free_drift(t, x, p)
        return flow + p["k_B"] * self.divergence(x, p) if self.k_B else flow

    def diffusion(self, t: Array, x: Array, p: Values) -> Array | None:
        return jnp.sqrt(2 * p["k_B"]) * _factor(self, x, p) if self.k_B else None

    def invariants(self, x: Array, p: Values) -> Array:
        return self.energy(x, p)

    def further_terms(self, x: Array, p: Values) -> Mapping[str, Array]:
        terms = {}
        for name, function in (("energy", self.energy), ("entropy", self.entropy)):
            terms[name], terms[f"{name}_gradient"] = jax.value_and_grad(function)(x, p)
        for name, product in (("poisson", self.poisson_times), ("friction", self.friction_times)):
            terms[name] = jax.vmap(product, (None, None, 0), 1)(x, p, jnp.eye(len(x)))
        return terms

    def figure_curves(self, bound: BoundModel, values: Table) -> Mapping[str, xr.Dataset]:
        return thermodynamic_curves(bound, values)


Some = TypeVar("Some", bound=Metriplectic)


def with_k_b(model: Some, setting: Setting) -> Some:
    """With k_B among its parameters, and with no noise if that is held at zero."""
    spec = model.parameters.get("k_B", Parameter(minimum=0, fixed=model.k_B))
    k_B = setting.constants.get("k_B", spec.fixed)
    if isinstance(k_B, int | float) and k_B < 0:
        raise InputError(f"k_B: give 0 or a number above it, not {k_B:g}.")
    k_B = 0.0 if k_B == 0 else model.k_B or 1.0
    return with_attributes(model, parameters={"k_B": spec, **model.parameters}, k_B=k_B)


def _factor(model: Metriplectic, x: Array, p: Values) -> Array:
    factor = jnp.asarray(model.friction_factor(x, p), float)
    if factor.ndim not in (1, 2) or len(factor) != len(x):
        raise ValueError(f"friction_factor must be an array of shape ({len(x)}, k), not {factor.shape}")
    return factor.reshape(len(x), -1)
