"""Small networks of scaled variables z. Their heads decide how they go on beyond the data."""

from types import ModuleType
from typing import Any, ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

# Far from the data, growth levels off, so that no path escapes in a finite time.
LARGEST_EXPONENT, FARTHEST = 8, 8
# How slowly a nearly plain network bends, beside how fast its plain part moves.
BEND = 0.03


def _small(inputs: int, outputs: int, key: Array, bias: bool = False) -> eqx.nn.Linear:
    return jax.tree.map(lambda array: 0.3 * array, eqx.nn.Linear(inputs, outputs, bias, key=key))


class Network(eqx.Module):
    """Bounded. It computes in its weights' precision, and answers in its input's."""

    terms: ClassVar[int] = 1
    hidden: list[eqx.nn.Linear]
    last: eqx.nn.Linear
    direct: Any

    def __init__(self, inputs: int, outputs: int, width: int, depth: int, key: Array) -> None:
        keys = jax.random.split(key, depth + 2)
        self.hidden = [eqx.nn.Linear(width if i else inputs, width, key=keys[i]) for i in range(depth)]
        self.last = _small(width, outputs * self.terms, keys[-2], bias=True)
        self.direct = self.shortcuts(inputs, outputs, keys[-1])

    def __call__(self, z: Array) -> Array:
        features = given = z.astype(self.last.weight.dtype)
        for layer in self.hidden:
            features = jax.nn.silu(layer(features))
        return self.head(given, features).astype(z.dtype)

    def shortcuts(self, inputs: int, outputs: int, key: Array) -> Any:
        """Weights that lead straight from z to the head."""
        return ()

    def head(self, z: Array, features: Array) -> Array:
        return self.last(jnp.tanh(features))


class NearlyConstant(Network):
    def head(self, z: Array, features: Array) -> Array:
        return 3 * self.last(BEND / 3 * features)


class NearlyLinear(Network):
    def shortcuts(self, inputs: int, outputs: int, key: Array) -> Any:
        return _small(inputs, outputs, key)

    def head(self, z: Array, features: Array) -> Array:
        return self.direct(z) + self.last(BEND * features)


class Steep(Network):
    """A sum of sinh terms, which reaches steep walls, plus powers of each input, which are quick to learn."""

    degree: ClassVar[int] = 3

    def shortcuts(self, inputs: int, outputs: int, key: Array) -> Any:
        first, second = jax.random.split(key)
        return _small(inputs, outputs * self.terms, first), _small(self.degree * inputs, outputs, second)

    def powers(self, z: Any, xp: ModuleType = jnp) -> Any:
        near = z / xp.sqrt(1 + (z / FARTHEST) ** 2)
        return xp.concatenate([z, *(near**k / k for k in range(2, self.degree + 1))], axis=-1)

    def head(self, z: Array, features: Array) -> Array:
        exponents = self.last(features) + self.direct[0](z)
        growth = jnp.exp(LARGEST_EXPONENT * jnp.tanh(exponents / LARGEST_EXPONENT))
        return (growth - 1 / growth).reshape(self.terms, -1).sum(axis=0) / 2 + self.direct[1](self.powers(z))

    def through(self, z: np.ndarray, targets: np.ndarray) -> "Steep":
        """With only the powers and a constant, fitted to targets (rows, outputs) at z (rows, n)."""
        basis = np.c_[self.powers(z, np), np.ones(len(z))]
        products = np.einsum("ri,rj", basis, basis) + 1e-6 * len(z) * np.eye(basis.shape[1])
        best = np.linalg.solve(products, np.einsum("ri,rj", basis, targets))
        constant = np.tile(np.arcsinh(best[-1] / self.terms), self.terms)
        return eqx.tree_at(
            lambda net: (net.direct[1].weight, net.last.bias, net.last.weight, net.direct[0].weight),
            self,
            (best[:-1].T, constant, 0 * self.last.weight, 0 * self.direct[0].weight),
        )


class Additive(Steep):
    """For an energy, which is a sum of parts, and whose gradient is the force."""

    terms: ClassVar[int] = 5
    degree: ClassVar[int] = 2
