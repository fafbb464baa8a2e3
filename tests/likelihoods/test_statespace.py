import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import linalg, stats

from mdreduce.numerics.compilation import compiled
from mdreduce.numerics.statespace import StateSpace, combine, gaussian_nll, innovations, predict, update

ROWS, SEEN = 9, 2


def random_system(rng, size, rows=ROWS):
    root = rng.normal(size=(rows, size, size))
    transition = rng.normal(size=root.shape) / np.sqrt(size)
    return StateSpace(
        transition, root @ root.mT, rng.normal(size=(rows, SEEN, size)), rng.uniform(size=(rows, SEEN))
    )


def random_case(seed):
    """A time-varying and a time-invariant part, with values missing here and there."""
    rng = np.random.default_rng(seed)
    present = rng.uniform(size=(ROWS, SEEN)) < 0.7
    present[0, 0] = True
    values = np.where(present, rng.normal(size=present.shape), np.nan)
    return (random_system(rng, 6), random_system(rng, 2, rows=2)), values, present


def dense_covariance(system):
    transition, process, loading, noise = (a[np.minimum(np.arange(ROWS), len(a) - 1)] for a in system)
    size = transition.shape[-1]
    steps = np.eye(ROWS * size) - linalg.block_diag(*transition) @ np.eye(ROWS * size, k=-size)
    response = linalg.block_diag(*loading) @ np.linalg.inv(steps)
    return response @ linalg.block_diag(*process) @ response.T + np.diag(noise.ravel())


def dense_nll(parts, values, present):
    covariance = sum(map(dense_covariance, parts))[np.ix_(present.ravel(), present.ravel())]
    return -stats.multivariate_normal(cov=covariance).logpdf(values[present])


def nll(parts, values, present):
    return gaussian_nll(combine(*parts), values, present)


def nll_by_autodiff(parts, values, present):
    error, variance = innovations(combine(*parts), values, present)
    return jnp.sum(error**2 / variance + jnp.log(variance) + present * np.log(2 * np.pi)) / 2


def stacked(trees):
    return jax.tree.map(lambda *arrays: np.stack(arrays), *trees)


def assert_trees_close(found, expected):
    jax.tree.map(lambda a, b: assert_allclose(a, b, rtol=1e-8, atol=1e-10, equal_nan=False), found, expected)


fast = compiled(jax.value_and_grad(nll, (0, 1)))
slow = compiled(jax.value_and_grad(nll_by_autodiff, (0, 1)))


@settings(derandomize=True, deadline=None, max_examples=25)
@given(st.integers(0, 2**32))
def test_value_matches_the_dense_normal_and_gradient_matches_autodiff(seed):
    case = random_case(seed)
    assert fast(*case)[0] == pytest.approx(dense_nll(*case), rel=1e-9)
    assert_trees_close(fast(*case), slow(*case))


def test_innovations_are_those_of_the_cholesky_factor():
    parts, values, present = random_case(0)
    error, variance = compiled(innovations)(parts[0], values, present)
    factor = np.linalg.cholesky(dense_covariance(parts[0])[np.ix_(present.ravel(), present.ravel())])
    assert_allclose(variance[present], np.diag(factor) ** 2)
    assert_allclose(error[present], np.linalg.solve(factor, values[present]) * np.diag(factor))
    assert (error[~present] == 0).all() and (variance[~present] == 1).all()


def test_a_batch_with_one_shared_part_equals_its_runs_one_by_one():
    cases = [random_case(seed) for seed in range(3)]
    shared = cases[0][0][1]
    (own, _), values, present = stacked(cases)
    found = compiled(jax.vmap(jax.value_and_grad(nll, (0, 1)), ((0, None), 0, 0)))(
        (own, shared), values, present
    )
    singly = [fast((parts[0], shared), *data) for parts, *data in cases]
    assert_trees_close(found, stacked(singly))


def test_a_batch_that_differs_only_in_its_values_equals_its_runs_one_by_one():
    parts, values, present = random_case(4)
    runs = np.stack([values, 1 - values])
    found = compiled(jax.vmap(jax.value_and_grad(nll, (0, 1)), (None, 0, None)))(parts, runs, present)
    assert_trees_close(found, stacked([fast(parts, run, present) for run in runs]))


def test_hessian_of_a_batch_matches_differences_of_the_dense_value():
    (system, _), values, present = random_case(1)

    runs = np.stack([values, 2 * values])

    def parts(factor):
        return [system._replace(transition=system.transition * factor)]

    def total(factor):
        return jax.vmap(nll, (None, 0, None))(parts(factor), runs, present).sum()

    dense = [sum(dense_nll(parts(1 + step), run, present) for run in runs) for step in (-1e-4, 0, 1e-4)]
    found = compiled(jax.hessian(total))(1.0)
    assert found == pytest.approx(np.diff(dense, 2)[0] / 1e-8, rel=1e-4)


@pytest.mark.parametrize("unit", [1e-21, 1e9])
def test_units_only_shift_the_value(unit):
    parts, values, present = random_case(2)
    converted = tuple(p._replace(process=p.process * unit**2, noise=p.noise * unit**2) for p in parts)
    (value, (_, slope)), (found, (_, found_slope)) = (
        fast(parts, values, present),
        fast(converted, values * unit, present),
    )
    assert found == pytest.approx(value + present.sum() * np.log(unit))
    assert_allclose(found_slope * unit, slope)


def test_an_unstable_system_settles_on_the_riccati_solution():
    transition = 1.3 * np.array([[np.cos(1), np.sin(1)], [-np.sin(1), np.cos(1)]])
    loading = np.array([[0.7, 0.3]])
    system = StateSpace(transition[None], np.eye(2)[None], loading[None], np.ones((1, 1)))
    data = np.ones((3000, 1)), np.ones((3000, 1), bool)
    steady = linalg.solve_discrete_are(transition.T, loading.T, np.eye(2), np.eye(1))
    assert compiled(innovations)(system, *data)[1][-1] == pytest.approx((loading @ steady @ loading.T)[0] + 1)
    assert_trees_close(*(compiled(jax.grad(f))([system], *data) for f in (nll, nll_by_autodiff)))


def test_the_two_steps_alone_condition_a_normal():
    transition, process, loading, _ = (array[0] for array in random_system(np.random.default_rng(3), 3))
    prior = jax.jit(predict)(np.ones(3), np.eye(3), transition, process)
    assert_trees_close(prior, (transition.sum(1), transition @ transition.T + process))
    mean, covariance, _, _ = jax.jit(update)(*prior, loading[0], 0.5, 2.0, True)
    assert_allclose(
        covariance, np.linalg.inv(np.linalg.inv(prior[1]) + np.outer(loading[0], loading[0]) / 0.5)
    )
    assert_allclose(mean, covariance @ (np.linalg.solve(prior[1], prior[0]) + loading[0] * 2 / 0.5))
