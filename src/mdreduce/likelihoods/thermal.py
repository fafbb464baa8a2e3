"""The thermal covariance: a model's own SDE, linearised about the solution m(t) of its ODE.

The deviation δ = x − m is Gaussian with covariance P(t), from P(0) = 0. To second order an observable is
    h(m) + H·δ + ½·δᵀGδ,
with mean h(m) + ½·tr(G·P). The products δᵢδⱼ follow a linear recursion of their own, uncorrelated with δ,
so the whole covariance is that of a small state-space system and costs O(N).
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.likelihoods.protocol import Rows
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Values
from mdreduce.numerics.linear import DOUBLINGS, discretise, matmul
from mdreduce.numerics.statespace import StateSpace, combine

SUBSTEPS = 4
DOUBLINGS_IN_A_SUBSTEP = 8
LONGEST_SHORT_GAP = 30
# A block of n states has n(n + 1)/2 products. Beyond this, stationary errors absorb their small covariance.
LARGEST_BLOCK_WITH_PRODUCTS = 4


class Linearised(NamedTuple):
    path: Array  # (N, K), h(m)
    transition: Array  # (N, n, n)
    process: Array  # (N, n, n)
    covariance: Array  # (N, n, n), P
    jacobian: Array  # (N, K, n), H
    hessian: Array  # (N, K, n, n), G

    @property
    def shift(self) -> Array:
        """What thermal motion adds to each observable's mean, (N, K)."""
        return jnp.sum(self.hessian * self.covariance[:, None], axis=(2, 3)) / 2


def linearise(
    model: BoundModel, p: Values, rows: Rows, variables: Sequence[str], about: Array | None = None
) -> Linearised:
    """The observables are expanded `about` the states (N, n), which are by default the solution for p."""
    setting = model.setting
    late = max(run.time[0] for run in setting.runs) > LONGEST_SHORT_GAP * setting.spacing
    doublings = DOUBLINGS if model.dependence.linear or model.implicit or late else DOUBLINGS_IN_A_SUBSTEP

    def step(t: Array, x: Array, gap: Array) -> tuple[Array, Array]:
        return discretise(
            jax.jacfwd(model.drift, 1)(t, x, p), model.noise_covariance(t, x, p), gap, doublings
        )

    time = rows.time
    if model.dependence.linear:
        states = model.solve(time, p)
        steps = jax.vmap(step, (None, None, 0))(time[0], states[0], rows.gaps)
        transition, process = (part[np.minimum(np.arange(len(time)), len(part) - 1)] for part in steps)
    else:
        gaps = jnp.diff(time, prepend=0)
        fine = time[:, None] - gaps[:, None] * np.r_[np.arange(SUBSTEPS - 0.5, 0, -1) / SUBSTEPS, 0]
        solved = model.solve(fine.ravel(), p).reshape(*fine.shape, -1)
        states = solved[:, -1]
        steps = jax.vmap(jax.vmap(step, (0, 0, None)))(fine[:, :-1], solved[:, :-1], gaps / SUBSTEPS)
        transition, process = jax.vmap(_compose)(*steps)

    def gain(covariance: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        covariance = matmul(matmul(row[0], covariance), row[0].T) + row[1]
        return covariance, covariance

    def seen(t: Array, x: Array) -> Array:
        return model.measure(t, x, p, variables)

    covariance = jax.lax.scan(gain, jnp.zeros_like(process[0]), (transition, process))[1]
    path, jacobian, hessian = (
        jax.vmap(function)(time, states if about is None else about)
        for function in (seen, jax.jacfwd(seen, 1), jax.hessian(seen, 1))
    )
    return Linearised(path, transition, process, covariance, jacobian, hessian)


def _compose(transitions: Array, processes: Array) -> tuple[Array, Array]:
    transition, process = transitions[0], processes[0]
    for later, gained in zip(transitions[1:], processes[1:], strict=True):
        transition, process = matmul(later, transition), matmul(matmul(later, process), later.T) + gained
    return transition, process


def thermal_system(motion: Linearised, blocks: int, nonlinear: bool) -> StateSpace:
    """The observables' thermal fluctuations about their mean."""
    first_order = StateSpace(motion.transition, motion.process, motion.jacobian, jnp.zeros_like(motion.path))
    block = motion.jacobian.shape[-1] // blocks
    if not nonlinear or block > LARGEST_BLOCK_WITH_PRODUCTS:
        return first_order
    i, j = (
        np.concatenate([index + block * part for part in range(blocks)]) for index in np.triu_indices(block)
    )
    once = np.where(i == j, 0.5, 1.0)

    def paired(a: Array, b: Array) -> Array:
        """Isserlis' theorem: the covariance of δᵢδⱼ with δₖδₗ is paired(P, P)."""
        return a[:, i[:, None], i] * b[:, j[:, None], j] + a[:, i[:, None], j] * b[:, j[:, None], i]

    total, gained = motion.covariance, motion.process
    products = StateSpace(
        paired(motion.transition, motion.transition) * once,
        paired(total, gained) + paired(gained, total - gained),
        motion.hessian[:, :, i, j] * once,
        first_order.noise,
    )
    return combine(first_order, products)
