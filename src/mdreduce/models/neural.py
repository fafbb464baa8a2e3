"""Dynamics learned by networks: freely, or with the structure of thermodynamics built in."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mdreduce.core.errors import InputError
from mdreduce.models.metriplectic import Metriplectic
from mdreduce.models.networks import Motion, NeuralModel, Scales
from mdreduce.models.perceptrons import Additive, FinelyAdditive, NearlyConstant, NearlyLinear, Network, Steep
from mdreduce.models.protocol import Values

# M's factor is a diagonal plus this many full columns. That spans every M up to five variables, and keeps
# the cost of ∇·M quadratic beyond.
FULL_COLUMNS = 4
# Keeps the projections smooth where a gradient vanishes. The degeneracies are exact for any value.
SOFTENING = 0.01
# At the start of training, dissipation is this share of the fastest rate.
DAMPING = 0.2
LARGEST_LEAK = 0.1


class NeuralSDE(NeuralModel):
    """The drift and the diffusion are networks over the observed variables."""

    def networks(self) -> dict[str, tuple[type[Network], int]]:
        size = len(self.observables)
        diffusion = {"diffusion": (Network, size * (size + 1) // 2)} if self.noisy else {}
        return {"drift": (Steep, size), **diffusion}

    def first_guess(self, states: np.ndarray, rates: np.ndarray) -> None:
        scales, networks = self.learned
        z = (states - scales.centre) / scales.spread
        networks["drift"] = networks["drift"].through(z, rates / (scales.spread * scales.rate))

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        z, scales, networks = self.scaled(x, p)
        return scales.spread * scales.rate * networks["drift"](z)

    def diffusion(self, t: Array, x: Array, p: Values) -> Array | None:
        if not self.noisy:
            return None
        z, scales, networks = self.scaled(x, p)
        entries = networks["diffusion"](z)
        factor = jnp.diag(jax.nn.softplus(entries[: len(z)]) / np.log(2)) + _below(entries[len(z) :], len(z))
        return (scales.spread * scales.noise)[:, None] * factor


class NeuralMetriplectic(NeuralModel, Metriplectic):
    """Energy E, entropy S and the operators L and M are networks, built to conserve E and produce S.

    With P(v) the projection across v, L = P(∇S)·A·P(∇S) for a learned skew A, and M = P(∇E)·B·Bᵀ·P(∇E).
    """

    singular = True
    guided = ("energy", "entropy")

    def prepare(self) -> None:
        super().prepare()
        if len(self.observables) < 2:
            raise InputError(
                "observe: one variable cannot move and keep its energy. Add the heat, or use neural_sde."
            )

    def networks(self) -> dict[str, tuple[type[Network], int]]:
        size = len(self.observables)
        # In a physicist's variables L is often constant and S linear, so the networks lean that way.
        return {
            "energy": (Additive if self.noisy or self.layout == 1 else FinelyAdditive, 1),
            "entropy": (NearlyLinear, 1),
            "poisson": (NearlyConstant, size * (size - 1) // 2),
            "friction": (Network, size * (1 + min(size - 1, FULL_COLUMNS))),
        }

    def energy(self, x: Array, p: Values) -> Array:
        z, _, networks = self.scaled(x, p)
        return networks["energy"](z)[0]

    def entropy(self, x: Array, p: Values) -> Array:
        z, scales, networks = self.scaled(x, p)
        return self._height(scales, networks) * networks["entropy"](z)[0]

    def _height(self, scales: Scales, networks: dict[str, Any]) -> Array:
        """S over its network."""
        steepness = 1 + 20 * networks["steepness"][0].astype(float) if self.noisy else 1
        return steepness * DAMPING * scales.rate.max() / self._kick(scales) ** 2

    def untrained(self, random: np.random.Generator, measured: bool = False) -> dict[str, Any]:
        # The noise fixes M, so S needs a quick factor that may change sign. L would vanish with the network.
        return super().untrained(random, measured) | ({"steepness": np.zeros(1)} if self.noisy else {})

    def _kick(self, scales: Scales) -> Array:
        """The size of M's factor. The noise sets it, and then the weaker the noise, the steeper is S."""
        return scales.noise.max() if self.noisy else jnp.sqrt(DAMPING * scales.rate.max())

    def guidance(self, p: Values, early: Array, late: Array, alone: bool) -> Array:
        """E is the same all along a run, and S rises. From random E and S, descent seldom finds either."""
        change, slope = self._rise("energy", p, early, late)
        cost = jnp.log(jnp.sqrt(change**2 + 1e-8).mean()) / 2 + slope
        if alone:
            change, slope = self._rise("entropy", p, early, late)
            cost += jnp.log(jax.nn.relu(-change).mean() / jnp.abs(change).mean() + 0.01) / 6 + slope
        return cost

    def _rise(self, name: str, p: Values, early: ArrayLike, late: ArrayLike) -> tuple[Array, Array]:
        """As a distance in z, which no rescaling can shrink; and a small cost that keeps the slope near 1."""
        both, _, networks = self.scaled(jnp.stack([early, late]), p)
        values, slopes = jax.vmap(jax.vmap(jax.value_and_grad(lambda z: networks[name](z)[0])))(both)
        log_slope = jnp.log(jnp.sum(slopes**2, axis=(0, 2)) / 2) / 2
        # The slope of E is a force, and must be free to vary.
        cost = log_slope.mean() ** 2 / 50 + (name == "entropy") * log_slope.var() / 20
        return (values[1] - values[0]) / jnp.exp(log_slope), cost

    def doubts(self, early: np.ndarray, late: np.ndarray) -> list[str]:
        leak = float(np.abs(jax.jit(lambda: self._rise("energy", {}, early, late)[0])()).mean())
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

    def flow(self, x: Array, p: Values) -> Array:
        return self._operators(x, p).flow()

    def divergence(self, x: Array, p: Values) -> Array:
        # Its slope in x is a small part of the drift's, and would take the networks' third derivatives.
        return super().divergence(jax.lax.stop_gradient(x), p)

    def motion(self, x: Array, p: Values) -> Motion:
        at = self._operators(x, p)
        slope = jax.jacfwd(self.flow)(*jax.lax.stop_gradient((x, p)))
        return Motion(
            at.flow() + p["k_B"] * self.divergence(x, p), jnp.sqrt(2 * p["k_B"]) * at.factor(), slope
        )

    def _operators(self, x: Array, p: Values) -> "_Operators":
        z, scales, networks = self.scaled(x, p)
        by_energy, slope, skew, entries = _outputs(networks, z)
        turned, square = jnp.sum(skew * slope, axis=1), jnp.sum(slope**2)
        projected = (square * skew + slope[:, None] * turned - turned[:, None] * slope) / (square + SOFTENING)
        return _Operators(
            scales.spread,
            by_energy,
            self._height(scales, networks) * slope,
            scales.rate.max() * projected,
            self._kick(scales) * entries,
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
        reversible = self.spread * jnp.sum(self.poisson * self.by_energy, axis=1)
        return reversible + self.friction_times(self.by_entropy / self.spread)

    def factor(self) -> Array:
        whole = jnp.c_[jnp.diag(self.entries[:, 0]), self.entries[:, 1:]]
        return self.spread[:, None] * jax.vmap(self._across, 1, 1)(whole)

    def friction_times(self, vector: Array) -> Array:
        diagonal, columns, vector = (
            self.entries[:, 0],
            self.entries[:, 1:],
            self._across(self.spread * vector),
        )
        through_columns = jnp.sum(columns * jnp.sum(columns * vector[:, None], axis=0), axis=1)
        return self.spread * self._across(diagonal**2 * vector + through_columns)

    def _across(self, vector: Array) -> Array:
        slope = self.by_energy
        square = jnp.sum(slope**2)
        return (square * vector - slope * jnp.sum(slope * vector)) / (square + SOFTENING)


# Jitted so that a fit's several functions trace the networks once.
@jax.jit
def _outputs(networks: dict[str, Any], z: Array) -> tuple[Array, Array, Array, Array]:
    """The slopes of the networks for E and S, the skew A, and the entries of B."""
    by_energy, by_entropy = (
        jax.grad(lambda z, n=name: networks[n](z)[0])(z) for name in ("energy", "entropy")
    )
    lower = _below(networks["poisson"](z), len(z))
    return by_energy, by_entropy, lower - lower.T, networks["friction"](z).reshape(len(z), -1)


def _below(entries: Array, size: int) -> Array:
    """A matrix with these entries below its diagonal."""
    rows = [jnp.pad(entries[i * (i - 1) // 2 : i * (i + 1) // 2], (0, size - i)) for i in range(size)]
    return jnp.stack(rows)
