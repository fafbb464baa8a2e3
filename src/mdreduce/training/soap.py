"""Adam in the eigenvectors of each weight matrix's gradient covariances (SOAP; Vyas et al., 2024).

On small networks it gets much further than Adam in the same number of steps.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import Array

MOMENTUM, MEMORY = 0.95, 0.99
STEPS_ON_ONE_BASIS = 20


class _Matrix(NamedTuple):
    momentum: Array
    squares: Array
    """In the rotated basis."""
    covariances: tuple[Array, Array]
    bases: tuple[Array, Array]


def scale_by_soap() -> optax.GradientTransformation:
    def start(weights: Any) -> tuple:
        def matrix(zero: Array) -> _Matrix:
            rows, columns = (jnp.eye(size, dtype=zero.dtype) for size in zero.shape)
            return _Matrix(zero, zero, (0 * rows, 0 * columns), (rows, columns))

        return jnp.zeros((), "f4"), [matrix(0 * jnp.atleast_2d(leaf)) for leaf in jax.tree.leaves(weights)]

    def update(gradients: Any, state: tuple, weights: Any = None) -> tuple:
        (leaves, tree), count = jax.tree.flatten(gradients), state[0] + 1
        unbias = jnp.sqrt(1 - MEMORY**count) / (1 - MOMENTUM**count)
        steps, matrices = [], []
        for leaf, old in zip(leaves, state[1], strict=True):
            g, (left, right) = jnp.atleast_2d(leaf), old.bases
            momentum = MOMENTUM * old.momentum + (1 - MOMENTUM) * g
            squares = MEMORY * old.squares + (1 - MEMORY) * (left.T @ g @ right) ** 2
            step = left @ (left.T @ momentum @ right / (jnp.sqrt(squares) + 1e-12)) @ right.T
            steps.append(unbias * step.reshape(leaf.shape))
            covariances = MEMORY * old.covariances[0] + g @ g.T, MEMORY * old.covariances[1] + g.T @ g
            matrices.append(_Matrix(momentum, squares, covariances, old.bases))
        matrices = jax.lax.cond(count % STEPS_ON_ONE_BASIS == 1, _rebased, list, matrices)
        return jax.tree.unflatten(tree, steps), (count, matrices)

    return optax.GradientTransformation(start, update)


def _rebased(matrices: list[_Matrix]) -> list[_Matrix]:
    def one(old: _Matrix) -> _Matrix:
        left, right = (jnp.linalg.eigh(covariance)[1] for covariance in old.covariances)
        squares = (left.T @ old.bases[0]) ** 2 @ old.squares @ (old.bases[1].T @ right) ** 2
        return old._replace(squares=squares, bases=(left, right))

    return [one(matrix) for matrix in matrices]
