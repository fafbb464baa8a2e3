"""One fit's negative log-posterior as a single JAX function of its whitened coordinates z."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.inference.curvature import Whitening
from mdreduce.inference.objective import Case, Problem
from mdreduce.likelihoods.protocol import Rows
from mdreduce.numerics.batches import take
from mdreduce.numerics.linear import matvec


def arguments_for(problem: Problem, u: np.ndarray, whitening: Whitening, group: int) -> tuple:
    """What `potential` needs of one fit, on the device. A clock that all runs share is given once."""
    cases, times = take(problem.cases, problem.members[group]), problem.cases.rows.time
    if problem.members.shape[1] > 1 and np.all(times == times[0]):
        cases = cases._replace(rows=cases.rows._replace(time=cases.rows.time[0], gaps=cases.rows.gaps[0]))
    return jax.device_put((cases, u[group], take(whitening, [group])))


def potential(problem: Problem, cases: Case, mode: Array, whitening: Whitening) -> Callable[[Array], Array]:
    """Summed over batches of runs, whose intermediate arrays stay in the cache."""
    runs, size = mode.shape
    batches = -(-runs // problem.objective.gradient.size)
    width, split = -(-runs // batches), whitening.shared_factor.shape[-1]
    of_study = [index for index in problem.shared if not problem.per_condition[index]]
    # What is common to all runs is not mapped over, so it is computed once.
    clock = None if cases.rows.time.ndim == 1 else 0
    axes = Case._make([Rows(clock, clock, 0, 0), *[0] * (len(Case._fields) - 1)])
    costs = jax.vmap(problem.objective.cost, (axes, [None if i in of_study else 0 for i in range(size)]))

    def cost(z: Array, first: Array) -> Array:
        start = jnp.minimum(first, runs - width)

        def cut(axis: int | None, tree: Any) -> Any:
            if axis is None:
                return tree
            return jax.tree.map(lambda array: jax.lax.dynamic_slice_in_dim(array, start, width, axis), tree)

        theirs = jnp.r_[z[:split], cut(0, z[split:].reshape(runs, len(problem.own))).ravel()]
        shared, own = cut(1, whitening).parts(theirs[None], jnp)
        common = matvec(whitening.shared_factor[0, 0], z[:split])
        u = {
            index: mode[0, index] + common[k]
            if index in of_study
            else cut(0, mode)[:, index] + shared[0, :, k]
            for k, index in enumerate(problem.shared)
        }
        u |= {index: cut(0, mode)[:, index] + own[0, :, k] for k, index in enumerate(problem.own)}
        batch = jax.tree.map(cut, axes, cases, is_leaf=lambda axis: axis is None)
        return jnp.sum(costs(batch, [u[i] for i in range(size)]), where=start + np.arange(width) >= first)

    def value_and_gradient(z: Array) -> tuple[Array, Array]:
        def add(totals: tuple, first: Any) -> tuple[tuple, None]:
            return jax.tree.map(jnp.add, totals, jax.value_and_grad(cost)(z, first)), None

        return jax.lax.scan(add, (jnp.zeros(()), jnp.zeros_like(z)), width * np.arange(batches))[0]

    # Reverse mode over the sum would keep every batch's intermediate arrays.
    @jax.custom_vjp
    def total(z: Array) -> Array:
        return value_and_gradient(z)[0]

    total.defvjp(value_and_gradient, lambda gradient, cotangent: (cotangent * gradient,))
    return total
