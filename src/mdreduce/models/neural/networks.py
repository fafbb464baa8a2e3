"""Small networks of scaled variables z. Their heads decide how they go on beyond the data."""

from functools import partial, reduce
from types import ModuleType
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Polynomial
from numpy.random import Generator

# Far from the data, growth levels off, so that no path escapes in a finite time.
LARGEST_EXPONENT, FARTHEST = 8, 8
# A nearly constant or nearly linear network learns its nonlinear part this much more slowly than the rest.
BEND = 0.03
# The size of the head's weights before training.
SMALL = 0.3


class Layer(NamedTuple):
    weight: Any
    bias: Any

    @classmethod
    def drawn(
        cls, inputs: int, outputs: int, random: Generator, gain: float = 1, bias: bool = True
    ) -> "Layer":
        entries = gain / np.sqrt(inputs) * random.uniform(-1, 1, (outputs, inputs + 1))
        return cls(entries[:, 1:], entries[:, 0] if bias else None)

    def __call__(self, x: Array) -> Array:
        product = jax.lax.dot(x, self.weight, dimension_numbers=(((0,), (1,)), ((), ())))
        return product if self.bias is None else product + self.bias


def _shortcut(inputs: int, outputs: int, random: Generator) -> Layer:
    return Layer.drawn(inputs, outputs, random, SMALL, bias=False)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _silu(x: Array, order: int = 0) -> Array:
    """x·σ(x), or its derivative of this order. Nested automatic derivatives would be far longer."""
    sigmoid = jax.lax.logistic(x)
    # Each derivative of σ is a polynomial in σ.
    last, this = Polynomial([0]), Polynomial([0, 1])
    for _ in range(order):
        last, this = this, this.deriv() * Polynomial([0, 1, -1])
    plain, times_x = (
        reduce(lambda total, c: total * sigmoid + c, terms.coef[::-1].tolist())
        for terms in (order * last, this)
    )
    return plain + x * times_x


_silu.defjvp(lambda order, x, dx: (_silu(x[0], order), _silu(x[0], order + 1) * dx[0]))


class Network(eqx.Module):
    """Bounded. It computes in its weights' precision, and answers in its input's."""

    hidden: list[Layer]
    last: Layer
    direct: Any
    terms: int = eqx.field(static=True)
    """How many numbers the head sums for each output."""

    def __init__(
        self, inputs: int, outputs: int, width: int, depth: int, terms: int, random: Generator
    ) -> None:
        self.terms = terms
        self.hidden = [Layer.drawn(width if i else inputs, width, random) for i in range(depth)]
        self.last = Layer.drawn(width, outputs * self.terms, random, SMALL)
        self.direct = self.shortcuts(inputs, outputs, random)

    def __call__(self, z: Array) -> Array:
        features = given = z.astype(self.last.weight.dtype)
        for layer in self.hidden:
            features = _silu(layer(features))
        return self.head(given, features).astype(z.dtype)

    def shortcuts(self, inputs: int, outputs: int, random: Generator) -> Any:
        """Weights that lead straight from z to the head."""
        return ()

    def head(self, z: Array, features: Array) -> Array:
        return self.last(jnp.tanh(features))


class NearlyConstant(Network):
    def head(self, z: Array, features: Array) -> Array:
        return 3 * self.last(BEND / 3 * features)


class NearlyLinear(Network):
    def shortcuts(self, inputs: int, outputs: int, random: Generator) -> Any:
        return _shortcut(inputs, outputs, random)

    def head(self, z: Array, features: Array) -> Array:
        return self.direct(z) + self.last(BEND * features)


class Steep(Network):
    """A sum of sinh terms, which reaches steep walls, plus powers of each input, which are quick to learn."""

    degree: ClassVar[int] = 3

    def shortcuts(self, inputs: int, outputs: int, random: Generator) -> Any:
        return _shortcut(inputs, outputs * self.terms, random), _shortcut(
            self.degree * inputs, outputs, random
        )

    def powers(self, z: Any, xp: ModuleType = jnp) -> Any:
        near = z / xp.sqrt(1 + (z / FARTHEST) ** 2)
        return xp.concatenate([z, *(near**k / k for k in range(2, self.degree + 1))], axis=-1)

    def head(self, z: Array, features: Array) -> Array:
        exponents = self.last(features) + self.direct[0](z)
        growth = jnp.exp(LARGEST_EXPONENT * jnp.tanh(exponents / LARGEST_EXPONENT))
        return (growth - 1 / growth).reshape(self.terms, -1).sum(axis=0) / 2 + self.direct[1](self.powers(z))

    def fitted_to(self, z: np.ndarray, targets: np.ndarray) -> "Steep":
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

    degree: ClassVar[int] = 2
