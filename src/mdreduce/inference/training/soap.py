"""Adam in the eigenvectors of each weight matrix's gradient covariances (SOAP; Vyas et al., 2024).

On small networks it gets much further than Adam in the same number of steps.
"""

from collections.abc import Sequence
from itertools import groupby
from math import prod
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

MOMENTUM, MEMORY = 0.95, 0.99
STEPS_ON_ONE_BASIS = 20
# For a larger matrix, OpenBLAS's eigh starts threads, which cost ten times the rest of a step.
LARGEST_FOR_EIGH = 64


class _Stack(NamedTuple):
    """Each array holds several matrices."""

    momentum: Any
    squares: Any
    """In the rotated basis."""
    covariances: tuple[Any, Any]
    bases: tuple[Any, Any]


def scale_by_soap(shapes: Sequence[tuple[int, ...]]) -> optax.GradientTransformation:
    """For one vector that holds matrices and vectors of these shapes, end to end."""
    places = _places(shapes)
    back = np.argsort(np.concatenate(places, axis=None))[: sum(map(prod, shapes))]

    def start(weights: Any) -> tuple:
        def stack(count: int, *shape: int) -> _Stack:
            zero = np.zeros((count, *shape), weights.dtype)
            rows, columns = (np.tile(np.eye(size, dtype=zero.dtype), (count, 1, 1)) for size in shape)
            return _Stack(zero, zero, (0 * rows, 0 * columns), (rows, columns))

        return np.zeros((), "f4"), [stack(*each.shape) for each in places]

    def update(gradient: Any, state: tuple, weights: Any = None) -> tuple:
        padded, count = jnp.pad(gradient, (0, 1)), state[0] + 1
        steps, stacks = [], []
        for each, old in zip(places, state[1], strict=True):
            g, (left, right) = padded[each], old.bases
            momentum = MOMENTUM * old.momentum + (1 - MOMENTUM) * g
            squares = MEMORY * old.squares + (1 - MEMORY) * (left.mT @ g @ right) ** 2
            steps.append(left @ (left.mT @ momentum @ right / (jnp.sqrt(squares) + 1e-12)) @ right.mT)
            covariances = MEMORY * old.covariances[0] + g @ g.mT, MEMORY * old.covariances[1] + g.mT @ g
            stacks.append(_Stack(momentum, squares, covariances, old.bases))
        stacks = jax.lax.cond(count % STEPS_ON_ONE_BASIS == 1, _rebased, list, stacks)
        unbias = jnp.sqrt(1 - MEMORY**count) / (1 - MOMENTUM**count)
        return unbias * jnp.concatenate(steps, axis=None)[back], (count, stacks)

    return optax.GradientTransformation(start, update)


def _places(shapes: Sequence[tuple[int, ...]]) -> list[np.ndarray]:
    """Indices that pad the matrices into two stacks, thin and thick, since each stack is slow to compile."""
    total = sum(map(prod, shapes))
    parts = np.split(np.arange(total), np.cumsum([prod(shape) for shape in shapes])[:-1])
    matrices = [np.atleast_2d(part.reshape(shape)) for part, shape in zip(parts, shapes, strict=True)]
    matrices = [each.T if len(each) > len(each.T) else each for each in matrices]
    thickest, stacks = max(map(len, matrices)), []
    for _, group in groupby(sorted(matrices, key=len), lambda each: len(each) == thickest):
        members = list(group)
        stacks.append(np.full((len(members), *np.max([each.shape for each in members], axis=0)), total))
        for place, each in zip(stacks[-1], members, strict=True):
            place[: len(each), : len(each.T)] = each
    return stacks


def _eigenvectors(covariances: Array) -> Array:
    if covariances.shape[-1] <= LARGEST_FOR_EIGH:
        return jnp.linalg.eigh(covariances)[1]
    return jax.lax.linalg.svd(covariances, algorithm=jax.lax.linalg.SvdAlgorithm.QR)[0]


def _rebased(stacks: list[_Stack]) -> list[_Stack]:
    def one(old: _Stack) -> _Stack:
        left, right = (_eigenvectors(each) for each in old.covariances)
        squares = (left.mT @ old.bases[0]) ** 2 @ old.squares @ (old.bases[1].mT @ right) ** 2
        return old._replace(squares=squares, bases=(left, right))

    return [one(stack) for stack in stacks]
