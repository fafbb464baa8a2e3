import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from mdreduce.likelihoods.copula import BLOCK_ROWS, Exponential, copula_nll, whiten
from mdreduce.numerics.compilation import compiled
from mdreduce.numerics.kernels import KERNELS

rng = np.random.default_rng(0)
ROWS, PADDING = 30, 4
GAPS = rng.uniform(0.1, 1, ROWS)
PRESENT = np.arange(ROWS + PADDING) < ROWS
# The correlation as the copula takes it, and as a function of lag/length.
CORRELATIONS = {
    "none": (lambda gaps, length: None, lambda x: x == 0),
    "uneven": (Exponential, lambda x: np.exp(-x)),
    "even": (lambda gaps, length: Exponential(gaps[1], length), lambda x: np.exp(-x)),
    "matern32": (KERNELS["matern32"], lambda x: (1 + 3**0.5 * x) * np.exp(-(3**0.5) * x)),
}


def exact_score(z, nu):
    return z if nu is None else np.sign(z) * stats.norm.isf(stats.t.sf(np.abs(z), nu))


def dense(residual, scale, nu, matrix):
    """The NLL and the whitened scores."""
    x = exact_score(residual / scale, nu)
    marginal = stats.norm(scale=scale) if nu is None else stats.t(nu, scale=scale)
    log_copula = stats.multivariate_normal(cov=matrix).logpdf(x) - stats.norm.logpdf(x).sum()
    return -marginal.logpdf(residual).sum() - log_copula, np.linalg.solve(np.linalg.cholesky(matrix), x)


@pytest.mark.parametrize("heavy_tailed", [True, False])
@pytest.mark.parametrize("name", CORRELATIONS)
def test_value_gradient_and_scores_match_dense_scipy_in_any_units(name, heavy_tailed):
    gaps = np.full(ROWS, 0.4) if name == "even" else GAPS
    lags = np.abs(np.subtract.outer(np.cumsum(gaps), np.cumsum(gaps)))
    z = np.r_[
        0, np.random.default_rng(1).standard_t(3, ROWS - 4), 0, [1e12, -1e5] if heavy_tailed else [6, -5]
    ]
    build, kernel = CORRELATIONS[name]

    def ours(point, unit):
        (scale, nu, length), residual = point[:3], jnp.r_[point[3:] * unit, [np.nan] * PADDING]
        model = scale * unit, nu if heavy_tailed else None, build(np.pad(gaps, (0, PADDING)), length)
        return copula_nll(residual, PRESENT, *model), whiten(residual, PRESENT, *model)

    def reference(point):
        scale, nu, length = point[:3]
        return dense(point[3:], scale, nu if heavy_tailed else None, kernel(lags / length))

    point = np.r_[0.8, 3.3, 1.2, z]
    size = np.maximum(np.abs(point), 1)
    slopes = [
        (reference(point + step)[0] - reference(point - step)[0]) / 2e-5 for step in np.diag(1e-5 * size)
    ]
    evaluate, (expected, scores) = compiled(jax.value_and_grad(ours, has_aux=True)), reference(point)
    for unit in (1.0, 1e-21, 1e9):
        (value, white), gradient = evaluate(point, unit)
        assert value - ROWS * np.log(unit) == pytest.approx(expected, abs=1e-6 * ROWS)
        assert_allclose(white, np.pad(scores, (0, PADDING)), atol=1e-7)
        assert_allclose(gradient * size, slopes, rtol=1e-5, atol=1e-6)


def test_a_run_long_enough_for_blocks_matches_the_markov_factorisation():
    rows = 4 * BLOCK_ROWS + 77
    generator = np.random.default_rng(2)
    gaps, residuals = generator.uniform(0.1, 1, rows), generator.standard_t(4, (2, rows))
    lengths = np.array([rows, rows - BLOCK_ROWS - 5])
    present = np.arange(rows) < lengths[:, None]

    def ours(parameters, residual, present):
        scale, nu, length = parameters
        return copula_nll(residual, present, scale, nu, Exponential(gaps * present, length))

    def reference(parameters, residual):
        scale, nu, length = parameters
        x, rho = exact_score(residual / scale, nu), np.exp(-gaps[1 : len(residual)] / length)
        steps = stats.norm.logpdf(x[1:], rho * x[:-1], np.sqrt(1 - rho**2)) - stats.norm.logpdf(x[1:])
        return -stats.t.logpdf(residual, nu, scale=scale).sum() - steps.sum()

    point, move, push = (
        np.array([0.9, 4.5, 0.6]),
        np.array([1e-6, 3e-6, -2e-6]),
        1e-6 * generator.normal(size=rows),
    )
    found = compiled(jax.vmap(jax.value_and_grad(ours, (0, 1)), (None, 0, 0)))(point, residuals, present)
    for residual, end, value, by_point, by_residual in zip(
        residuals, lengths, found[0], *found[1], strict=True
    ):
        ahead, behind = (reference(point + s * move, (residual + s * push)[:end]) for s in (1, -1))
        assert value == pytest.approx(reference(point, residual[:end]), abs=1e-4)
        assert by_point @ move + by_residual @ push == pytest.approx((ahead - behind) / 2, rel=1e-6)
