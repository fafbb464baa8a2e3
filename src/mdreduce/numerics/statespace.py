"""The Kalman recursion, and the likelihood it gives with a gradient from the disturbance smoother.

The private functions, `predict` and `update` accept one more axis at the end of every array, for a batch.
"""

from functools import partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from mdreduce.numerics.compilation import LONGEST_UNROLLED_LOOP, batch_last
from mdreduce.numerics.elementary import LOG_TWO_PI, log
from mdreduce.numerics.linear import cholesky, matvec

# A matrix, or the diagonal blocks of one.
Blocks = Array | tuple[Array, ...]


class StateSpace(NamedTuple):
    """x[k] = transition[k] x[k−1] + N(0, process[k]) and y[k] = loading[k] x[k] + N(0, diag noise[k]).

    x[−1] is zero, so process[0] is the initial covariance. An array with fewer rows than the data repeats
    its last row: two rows describe a stationary process on an even grid.
    """

    transition: Blocks  # (N, d, d)
    process: Blocks  # (N, d, d)
    loading: Array  # (N, K, d)
    noise: Array  # (N, K)


def combine(*systems: StateSpace) -> StateSpace:
    """The sum of independent processes. Its transition and process are tuples of the parts' blocks."""
    transition, process, loading, noise = zip(*systems, strict=True)
    return StateSpace(
        tuple(jax.tree.leaves(transition)),
        tuple(jax.tree.leaves(process)),
        jnp.concatenate(_same_rows(loading), axis=-1),
        reduce(jnp.add, _same_rows(noise)),
    )


def predict(mean: Array, covariance: Array, transition: Blocks, process: Blocks) -> tuple[Array, Array]:
    """Carry a state's mean (d,) and covariance (d, d) to the next row."""
    covariance = _matmul(transition, _transposed(_matmul(transition, covariance)))
    for block, span in _spans(process):
        margins = [(span.start, len(mean) - span.stop)] * 2 + [(0, 0)] * (block.ndim - 2)
        covariance += jnp.pad(block, margins)
    return _matmul(transition, mean[:, None])[:, 0], _symmetric(covariance)


def update(
    mean: Array, covariance: Array, loading: Array, noise: Array, value: Array, present: Array
) -> tuple[Array, Array, Array, Array]:
    """Condition on one scalar, value = loading·x + N(0, noise). Returns mean, covariance, error, variance."""
    return _update(mean, covariance, loading, noise, value, present)[:4]


def innovations(system: StateSpace, values: Array, present: Array) -> tuple[Array, Array]:
    """Each value's error of prediction from all before it, and its variance: (N, K), 0 and 1 if absent."""
    return _innovations(_filter(system, values, present)[1])


def sample_path(system: StateSpace, rows: int, key: Array) -> Array:
    """One draw (rows, K) of loading·x, without the noise."""
    size = system.loading.shape[-1]

    def advance(x: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        transition, process, loading, _ = row_of(system, row[0])
        mean, covariance = predict(x, jnp.zeros((size, size)), transition, process)
        x = mean + matvec(cholesky(covariance), row[1])
        return x, matvec(loading, x)

    return jax.lax.scan(advance, jnp.zeros(size), (jnp.arange(rows), jax.random.normal(key, (rows, size))))[1]


@jax.custom_jvp
def gaussian_nll(system: StateSpace, values: Array, present: Array) -> Array:
    """−log p(values), for `values` and `present` of shape (N, K). For a Hessian, use forward over reverse."""
    return batch_last(lambda *data: _nll(_filter(*data)[1], data[-1]))(system, values, present)


@partial(gaussian_nll.defjvp, symbolic_zeros=True)
def _gaussian_nll_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    moving = {
        i: dot for i, dot in enumerate(jax.tree.leaves(tangents[:2])) if not isinstance(dot, SymbolicZero)
    }

    def value_and_gradients(system: StateSpace, values: Array, present: Array) -> tuple[Array, list[Array]]:
        history = _filter(system, values, present)
        return _nll(history[1], present), _smooth(system, values, present, history, wanted=list(moving))

    nll, gradients = batch_last(value_and_gradients)(*primals)
    changes = (jnp.sum(gradient * dot) for gradient, dot in zip(gradients, moving.values(), strict=True))
    return nll, sum(changes, jnp.zeros(()))


class _Update(NamedTuple):
    mean: Array
    covariance: Array
    error: Array
    variance: Array
    gain: Array


def _update(
    mean: Array, covariance: Array, loading: Array, noise: Array, value: Array, present: Array
) -> _Update:
    shared = jnp.where(present, _dot(loading[:, None], covariance), 0)
    variance = jnp.where(present, _dot(loading, shared) + noise, 1)
    error = jnp.where(present, value - _dot(loading, mean), 0)
    gain = shared / variance
    return _Update(mean + gain * error, covariance - gain[:, None] * shared, error, variance, gain)


def _filter(system: StateSpace, values: Array, present: Array) -> tuple[list, list[_Update]]:
    """For all rows: each block's share of the state before the row, and each observable's update."""

    def step(state: tuple[Array, Array], index: Array) -> tuple:
        (transition, process, *model), *data = row_of((system, values, present), index)
        before = [(state[0][span], state[1][span]) for _, span in _spans(transition)]
        state, updates = predict(*state, transition, process), []
        for observable in zip(*model, *data, strict=True):
            updates.append(_update(*state, *observable))
            state = updates[-1][:2]
        return state, (before, updates)

    return jax.lax.scan(step, _zero_state(system, values, present), _indices(values))[1]


def _smooth(
    system: StateSpace, values: Array, present: Array, history: tuple, wanted: list[int]
) -> list[Array]:
    """The NLL's gradient in the `wanted` leaves of (system, values).

    `score` and `information` are minus the gradient, and the Hessian, of the later rows' NLL in the state's
    mean: r and N in Durbin and Koopman's book. The compiler drops whatever no wanted leaf needs.
    """

    def step(carry: tuple, row: tuple) -> tuple:
        (score, information), totals = carry
        index, (before, updates) = row
        transition, process, loading, seen = row_of((*system[:3], present), index)
        found = []
        for k, (mean, covariance, error, variance, gain) in reversed(list(enumerate(updates))):
            weighted_error = error / variance - _dot(gain, score)
            informed_gain = _dot(gain[:, None], information)
            precision = seen[k] / variance + _dot(gain, informed_gain)
            by_loading = (
                gain
                - weighted_error * mean
                - _dot((informed_gain + weighted_error * score)[:, None], covariance)
            )
            found.append((by_loading, (precision - weighted_error**2) / 2, weighted_error))
            score = score + loading[k] * weighted_error
            informed_gain = informed_gain - precision / 2 * loading[k]
            information = (
                information - loading[k][:, None] * informed_gain - informed_gain[:, None] * loading[k]
            )

        by_process = [(information[s, s] - score[s, None] * score[s]) / 2 for _, s in _spans(process)]
        backward = jax.tree.map(_transposed, transition)
        earlier, half = _matmul(backward, score[:, None])[:, 0], _matmul(backward, information)
        by_transition = [
            _transposed(_matmul(covariance, half[:, s] - earlier[:, None] * score[s])) - score[s, None] * mean
            for (_, s), (mean, covariance) in zip(_spans(transition), before, strict=True)
        ]
        gradients = [
            *by_transition,
            *by_process,
            *(jnp.stack(part[::-1]) for part in zip(*found, strict=True)),
        ]
        totals = [
            jax.lax.dynamic_update_index_in_dim(total, row_of(total, index) + gradients[i], index, 0)
            for i, total in zip(wanted, totals, strict=True)
        ]
        return ((earlier, _symmetric(_matmul(backward, _transposed(half)))), totals), None

    start = _zero_state(system, values, present)
    batch, leaves = start[0].shape[1:], jax.tree.leaves((system, values))
    totals = [jnp.zeros(leaves[i].shape[: leaves[i].ndim - len(batch)] + batch) for i in wanted]
    return jax.lax.scan(step, (start, totals), (_indices(values), history), reverse=True)[0][1]


def _innovations(updates: list[_Update]) -> tuple[Array, Array]:
    return jnp.stack([u.error for u in updates], axis=1), jnp.stack([u.variance for u in updates], axis=1)


def _nll(updates: list[_Update], present: Array) -> Array:
    error, variance = _innovations(updates)
    return jnp.sum(error**2 / variance + log(variance) + present * LOG_TWO_PI, axis=(0, 1)) / 2


def _zero_state(system: StateSpace, values: Array, present: Array) -> tuple[Array, Array]:
    size = system.loading.shape[2]
    # Runs that differ only in their values share one covariance.
    shared = (max(a.shape[-1] for a in jax.tree.leaves((system, present))),) * (values.ndim - 2)
    return jnp.zeros((size, *np.broadcast_shapes(shared, values.shape[2:]))), jnp.zeros((size, size, *shared))


def _indices(values: Array) -> Array:
    return jnp.arange(len(values), dtype=np.uint32)


def row_of(arrays: Any, index: Array) -> Any:
    """That row of each array, or the last of one that is shorter."""
    return jax.tree.map(lambda array: jax.lax.dynamic_index_in_dim(array, index, keepdims=False), arrays)


def _same_rows(arrays: tuple[Array, ...]) -> list[Array]:
    rows = max(map(len, arrays))
    return [jnp.pad(a, [(0, rows - len(a))] + [(0, 0)] * (a.ndim - 1), mode="edge") for a in arrays]


def _spans(matrix: Blocks) -> list[tuple[Array, slice]]:
    blocks = jax.tree.leaves(matrix)
    ends = accumulate(block.shape[1] for block in blocks)
    return [(block, slice(end - block.shape[1], end)) for block, end in zip(blocks, ends, strict=True)]


def _matmul(matrix: Blocks, other: Array) -> Array:
    """matrix @ other, as sums: a matrix product would be a library call at every row."""
    return jnp.concatenate(
        [_dot(_transposed(block)[:, :, None], other[span, None]) for block, span in _spans(matrix)]
    )


def _dot(a: Array, b: Array) -> Array:
    """Σ a[i]·b[i], in pieces short enough to be unrolled, which leaves a batch as the innermost loop."""
    longest = len(a) if a.shape[-1] == b.shape[-1] == 1 else LONGEST_UNROLLED_LOOP
    pieces = (slice(i, i + longest) for i in range(0, len(a), longest))
    return reduce(jnp.add, ((a[piece] * b[piece]).sum(0) for piece in pieces))


def _transposed(matrix: Array) -> Array:
    return matrix.swapaxes(0, 1)


def _symmetric(matrix: Array) -> Array:
    """Rounding's asymmetric part is not damped by the data, and would grow with an unstable transition."""
    return (matrix + _transposed(matrix)) / 2
