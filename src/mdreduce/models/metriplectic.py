"""Models that conserve an energy and produce an entropy by construction (GENERIC)."""

from collections.abc import Mapping, Sequence
from copy import copy

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from jax.typing import ArrayLike

from mdreduce.models.protocol import Model, Parameter, Values
from mdreduce.models.setting import Setting, Trace
from mdreduce.models.thermodynamics import Balance, balance_of_observed_states, thermodynamic_curves


class Metriplectic(Model):
    """dx = (L·∇E + M·∇S + k_B·∇·M)·dt + √(2·k_B·M)·dW in Itô's sense, with L·∇S = 0 and M·∇E = 0.

    A model defines `parameters`, `initial`, `observe`, `energy`, `entropy`, `poisson` and `friction_factor`.
    To form no matrix, define `poisson_times` in place of `poisson`, and `friction_times` beside the factor.
    """

    k_B = 1.0
    """In the entropy's unit; 0 gives the noise-free ODE. `constants` may set it, or `parameters` fit it."""
    balance_units = ("", "")
    """The units of E and S on the figure."""

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.parameters = {"k_B": Parameter(minimum=0, fixed=self.k_B), **self.parameters}
        self.noisy = self.constants.get("k_B") != 0
        # The built-in models meet the conditions for any parameters.
        if not type(self).__module__.startswith("mdreduce."):
            from mdreduce.models.structure import check_structure

            check_structure(self)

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
        factor = self.factor(x, p)
        return jnp.sum(factor * jnp.sum(factor * vector[:, None], axis=0), axis=1)

    def divergence(self, x: Array, p: Values) -> Array:
        """Σⱼ ∂Mᵢⱼ/∂xⱼ, (n,), at the cost of n products with M."""

        def term(axis: Array) -> Array:
            return jax.jvp(lambda x: self.friction_times(x, p, axis), (x,), (axis,))[1]

        return jax.vmap(term)(jnp.eye(len(x))).sum(axis=0)

    def factor(self, x: Array, p: Values) -> Array:
        factor = jnp.asarray(self.friction_factor(x, p), float)
        if factor.ndim not in (1, 2) or len(factor) != len(x):
            raise ValueError(f"friction_factor must be an array of shape ({len(x)}, k), not {factor.shape}")
        return factor.reshape(len(x), -1)

    def gradients(self, x: Array, p: Values) -> tuple[Array, Array]:
        """∇E and ∇S."""
        return jax.grad(self.energy)(x, p), jax.grad(self.entropy)(x, p)

    def flow(self, x: Array, p: Values) -> Array:
        """L·∇E + M·∇S: the noise-free dx/dt, along which dE/dt = 0 and dS/dt ≥ 0."""
        by_energy, by_entropy = self.gradients(x, p)
        return self.poisson_times(x, p, by_energy) + self.friction_times(x, p, by_entropy)

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        return self.flow(x, p) + p["k_B"] * self.divergence(x, p) if self.noisy else self.flow(x, p)

    def diffusion(self, t: Array, x: Array, p: Values) -> Array | None:
        return jnp.sqrt(2 * p["k_B"]) * self.factor(x, p) if self.noisy else None

    def invariants(self, x: Array, p: Values) -> Array:
        return jnp.reshape(self.energy(x, p), 1)

    @property
    def noise_free(self) -> "Metriplectic":
        """The same model with k_B = 0. Without the noise that it balances, ∇·M would change E."""
        twin = copy(self)
        twin.noisy = False
        return twin

    def curves(self, runs: Sequence[Trace], values: Mapping[str, np.ndarray]) -> Mapping[str, xr.Dataset]:
        return thermodynamic_curves(self, runs, values)

    def measured_balance(self, runs: Sequence[Trace], time: np.ndarray, near: Array, p: Values) -> Balance:
        """What the MD shows of the figure's quantities. `near` are the model's states (runs, times, n)."""
        return balance_of_observed_states(self, runs, time, near, p)
