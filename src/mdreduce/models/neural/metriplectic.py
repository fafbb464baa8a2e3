"""Dynamics learned by networks, with the structure of thermodynamics built in."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mdreduce.core.errors import InputError
from mdreduce.models.adaptive import LocalTerms
from mdreduce.models.bound import BoundModel
from mdreduce.models.metriplectic.protocol import Metriplectic
from mdreduce.models.neural.base import Architecture, NeuralModel, Scales, strictly_lower
from mdreduce.models.neural.networks import Additive, NearlyConstant, NearlyLinear, Network
from mdreduce.models.parameters import Parameter, Values
from mdreduce.numerics.linear import matvec

# M's factor is a diagonal plus this many full columns. That spans every M up to five variables, and keeps
# the cost of ∇·M quadratic beyond.
FULL_COLUMNS = 4
# Data without noise determine more terms of the energy, with which it holds further beyond the data.
NOISY_TERMS, NOISE_FREE_TERMS = 5, 24
# Keeps the projections smooth where a gradient vanishes. The degeneracies are exact for any value.
SOFTENING = 0.01
# At the start of training, dissipation is this share of the fastest rate.
DAMPING = 0.2
LARGEST_LEAK = 0.1


@dataclass(frozen=True, kw_only=True, eq=False)
class NeuralMetriplectic(NeuralModel, Metriplectic):
    """Energy E, entropy S and the operators L and M are networks, built to conserve E and produce S.

    With P(v) the projection across v, L = P(∇S)·A·P(∇S) for a learned skew A, and M = P(∇E)·B·Bᵀ·P(∇E).
    """

    singular = True
    pretrained = ("energy_network", "entropy_network")

    k_B: float = 1.0

    def in_regime(self, scales: Scales, noisy: bool, measured: bool) -> Self:
        model = super().in_regime(scales, noisy, measured)
        return replace(
            model, parameters={"k_B": Parameter(minimum=0, fixed=1.0), **model.parameters}, k_B=float(noisy)
        )

    def check_on(self, bound: BoundModel) -> None:
        """The conditions hold for any weights, so only the variables are checked."""
        if len(self.variables) < 2:
            raise InputError(
                "observe: one variable cannot move and keep its energy. Add the heat, or use neural_sde."
            )
        if self.periods.any():
            raise InputError("observe: neural_metriplectic takes no periodic variable. Use neural_sde.")

    def architectures(self) -> dict[str, Architecture]:
        size = len(self.variables)
        # In a physicist's variables L is often constant and S linear, so the networks lean that way.
        return {
            "energy_network": Architecture(Additive, 1, NOISY_TERMS if self.noisy else NOISE_FREE_TERMS),
            "entropy_network": Architecture(NearlyLinear, 1),
            "poisson_network": Architecture(NearlyConstant, size * (size - 1) // 2),
            "friction_network": Architecture(Network, size * (1 + min(size - 1, FULL_COLUMNS))),
        }

    def vectors(self) -> dict[str, np.ndarray]:
        # The noise fixes M, so the friction can only be learned through the size and the sign of S.
        return super().vectors() | ({"steepness_network": np.zeros(1)} if self.noisy else {})

    def energy(self, x: Array, p: Values) -> Array:
        return p["energy_network"](self.scaled(x))[0]

    def entropy(self, x: Array, p: Values) -> Array:
        return self._entropy_scale(p) * p["entropy_network"](self.scaled(x))[0]

    def _entropy_scale(self, p: Values) -> Array:
        """The factor between S and its network's output. Weaker noise needs a steeper S for one friction."""
        steepness = 1 + 20 * p["steepness_network"][0].astype(float) if self.noisy else 1
        return steepness * DAMPING * self.scales.rate.max() / self._factor_scale**2

    @property
    def _factor_scale(self) -> float:
        """The size of M's factor B."""
        return self.scales.noise.max() if self.noisy else (DAMPING * self.scales.rate.max()) ** 0.5

    def pair_loss(self, p: Values, early: Array, late: Array, pretraining: bool) -> Array:
        """E is the same all along a run, and S rises. From random E and S, descent seldom finds either."""
        change, penalty = self._change(p["energy_network"], early, late)
        loss = jnp.log(jnp.sqrt(change**2 + 1e-8).mean()) / 2 + penalty
        if pretraining:
            change, penalty = self._change(p["entropy_network"], early, late, even_gradient=True)
            loss += jnp.log(jax.nn.relu(-change).mean() / jnp.abs(change).mean() + 0.01) / 6 + penalty
        return loss

    def _change(
        self, network: Network, early: ArrayLike, late: ArrayLike, even_gradient: bool = False
    ) -> tuple[Array, Array]:
        """The network's change over its gradient, which no rescaling can shrink, and a small penalty that
        keeps that gradient near 1. The gradient of E is a force, so only its mean size is held."""
        both = self.scaled(jnp.stack([early, late]))
        values, gradients = jax.vmap(jax.vmap(jax.value_and_grad(lambda z: network(z)[0])))(both)
        log_norm = jnp.log(jnp.sum(gradients**2, axis=(0, 2)) / 2) / 2
        penalty = log_norm.mean() ** 2 / 50 + (log_norm.var() / 20 if even_gradient else 0)
        return (values[1] - values[0]) / jnp.exp(log_norm), penalty

    def pair_warnings(self, p: Values, early: np.ndarray, late: np.ndarray) -> list[str]:
        leak = float(np.abs(jax.jit(self._change)(p["energy_network"], early, late)[0]).mean())
        if leak < LARGEST_LEAK:
            return []
        return [
            f"The data do not conserve the learned energy: a run strays by {leak:.0%} of the data's "
            "spread. Observe where the heat goes too, or use neural_sde."
        ]

    def poisson(self, x: Array, p: Values) -> Array:
        at = self._operators(x, p)
        return at.spread[:, None] * at.spread * at.poisson

    def friction_factor(self, x: Array, p: Values) -> Array:
        return self._operators(x, p).factor()

    def friction_times(self, x: Array, p: Values, vector: Array) -> Array:
        return self._operators(x, p).friction_times(vector)

    def noise_free_drift(self, t: Array, x: Array, p: Values) -> Array:
        return self._operators(x, p).flow()

    def divergence(self, x: Array, p: Values) -> Array:
        # Its Jacobian is a small part of the drift's, and would take the networks' third derivatives.
        return super().divergence(jax.lax.stop_gradient(x), p)

    def local_terms(self, x: Array, p: Values) -> LocalTerms:
        at = self._operators(x, p)
        jacobian = jax.jacfwd(self.noise_free_drift, 1)(jnp.zeros(()), *jax.lax.stop_gradient((x, p)))
        drift = at.flow() + p["k_B"] * self.divergence(x, p)
        return LocalTerms(drift, jnp.sqrt(2 * p["k_B"]) * at.factor(), jacobian)

    def _operators(self, x: Array, p: Values) -> "_Operators":
        networks = [p[name] for name in self.architectures()]
        by_energy, by_entropy, skew, entries = _outputs(networks, self.scaled(x))
        turned, square = matvec(skew, by_entropy), jnp.sum(by_entropy**2)
        projected = square * skew + by_entropy[:, None] * turned - turned[:, None] * by_entropy
        return _Operators(
            self.scales.spread,
            by_energy,
            self._entropy_scale(p) * by_entropy,
            self.scales.rate.max() * projected / (square + SOFTENING),
            self._factor_scale * entries,
        )


class _Operators(NamedTuple):
    """At one state. The fields are in terms of z, and the methods in terms of x."""

    spread: Array
    by_energy: Array
    by_entropy: Array
    poisson: Array
    entries: Array
    """B's diagonal, then its full columns."""

    def flow(self) -> Array:
        reversible = self.spread * matvec(self.poisson, self.by_energy)
        return reversible + self.friction_times(self.by_entropy / self.spread)

    def factor(self) -> Array:
        whole = jnp.c_[jnp.diag(self.entries[:, 0]), self.entries[:, 1:]]
        return self.spread[:, None] * jax.vmap(self._projected, 1, 1)(whole)

    def friction_times(self, vector: Array) -> Array:
        diagonal, columns = self.entries[:, 0], self.entries[:, 1:]
        vector = self._projected(self.spread * vector)
        through_columns = matvec(columns, jnp.sum(columns * vector[:, None], axis=0))
        return self.spread * self._projected(diagonal**2 * vector + through_columns)

    def _projected(self, vector: Array) -> Array:
        """Across ∇E."""
        normal = self.by_energy
        square = jnp.sum(normal**2)
        return (square * vector - normal * jnp.sum(normal * vector)) / (square + SOFTENING)


# Jitted so that a fit's several functions trace the networks once.
@jax.jit
def _outputs(networks: list[Any], z: Array) -> tuple[Array, Array, Array, Array]:
    """The gradients of the networks for E and S, the skew A, and the entries of B."""
    energy, entropy, poisson, friction = networks
    lower = strictly_lower(poisson(z), len(z))
    by_energy, by_entropy = jax.grad(lambda z: energy(z)[0])(z), jax.grad(lambda z: entropy(z)[0])(z)
    return by_energy, by_entropy, lower - lower.T, friction(z).reshape(len(z), -1)
