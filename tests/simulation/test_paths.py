import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.linalg import expm, solve_continuous_lyapunov

from mdreduce import InputError, Model
from mdreduce.models.bound import bind
from mdreduce.models.setting import Setting, Trace
from mdreduce.numerics.linear import cholesky
from mdreduce.prediction.paths import simulate_path


def model_of(drift, diffusion=None, size=1, **attributes):
    methods = {
        "initial": lambda self, p: jnp.zeros(size),
        "stiff": False,
        "observe": lambda self, t, x, p: {"x": x[0]},
        "drift": lambda self, t, x, p: drift(t, x),
        "diffusion": lambda self, t, x, p: diffusion and diffusion(t, x),
    }
    run = Trace("run", np.arange(2.0), {"x": np.arange(2.0)})
    return bind(type("Trial", (Model,), methods | attributes), Setting([run], ["x"])).with_solver()


def sampler(model, start, runs, **keys):
    def draw(time):
        seeds = jax.random.split(jax.random.key(0), runs)
        return jax.vmap(lambda key: simulate_path(model, {}, time, np.array(start), key, **keys))(seeds)

    return draw


def paths(model, time, start, runs, **keys):
    return np.asarray(jax.jit(sampler(model, start, runs, **keys))(np.asarray(time, float)))


@pytest.mark.parametrize(("method", "order"), [("euler", 0.5), ("milstein", 1.0)])
def test_strong_order_on_geometric_brownian_motion_with_two_noises(method, order):
    # The last two components record the Wiener paths, which give the exact solution.
    loads = np.array([0.6, -0.5])
    model = model_of(
        lambda t, x: jnp.array([0.3 * x[0], 0, 0]), lambda t, x: jnp.vstack([loads * x[0], np.eye(2)]), size=3
    )
    draw = jax.jit(sampler(model, [1.0, 0, 0], 4000, method=method))
    counts, errors = np.array([16, 64, 256]), []
    for count in counts:
        end = np.asarray(draw(np.minimum(np.arange(257) / count, 1)))[:, -1]
        errors.append(np.abs(end[:, 0] - np.exp(0.3 - loads @ loads / 2 + end[:, 1:] @ loads)).mean())
    assert -np.polyfit(np.log(counts), np.log(errors), 1)[0] == pytest.approx(order, abs=0.08)


def test_the_noise_of_successive_steps_is_independent_and_normal():
    walk = model_of(lambda t, x: 0 * x**2, lambda t, x: jnp.eye(3), size=3)
    draws = np.diff(paths(walk, np.arange(5), np.zeros(3), 400_000), axis=1).reshape(-1, 12)
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01
    assert stats.kurtosis(draws.ravel()) == pytest.approx(0, abs=0.02)
    np.testing.assert_allclose(np.corrcoef(np.c_[draws, draws**2].T), np.eye(24), atol=0.015)


def test_one_milstein_step_has_the_law_of_the_levy_area():
    area = model_of(lambda t, x: 0 * x, lambda t, x: jnp.array([[1, 0], [0, 1], [-x[1], x[0]]]), size=3)
    end = paths(area, [0, 1], [0.0, 0, 0], 20_000, method="milstein")[:, -1, 2]
    for frequency in (0.5, 1, 2):
        assert np.cos(frequency * end).mean() == pytest.approx(1 / np.cosh(frequency), abs=0.012)


@pytest.mark.parametrize("linear", [True, False])
def test_auto_gives_a_sharp_oscillator_its_mean_and_covariance_on_coarse_uneven_rows(linear):
    units = np.array([1e-9, 1e6])
    rates, push, kick = np.array([[0, 1], [-4, -0.02]]), np.array([0, 2.0]), np.array([[0], [0.2]])
    model = model_of(
        lambda t, x: units * (rates @ (x / units) + push) + (0 if linear else 0 * x**2),
        lambda t, x: units[:, None] * kick,
        size=2,
    )
    assert model.dependence.linear == linear
    time = np.r_[np.arange(3.0, 20), 20, 20, 33.3]
    end = paths(model, time, units * [3, 0], 1500)[:, -1] / units
    carry, settled = expm(rates * 30.3), solve_continuous_lyapunov(rates, -kick @ kick.T)
    assert end.mean(axis=0) == pytest.approx([0.5, 0] + carry @ [2.5, 0], abs=0.05)
    assert end.var(axis=0) == pytest.approx(np.diag(settled - carry @ settled @ carry.T), rel=0.1)


def test_auto_samples_a_double_well_from_rows_far_apart():
    model = model_of(lambda t, x: x - x**3, lambda t, x: jnp.sqrt(0.5 + 0.5 * x**2)[:, None])
    drawn = paths(model, 2.0 * np.arange(60), [3**-0.5], 200)[:, 5:]
    x = np.linspace(-4, 4, 801)
    density = (1 + x**2) ** 3 * np.exp(-2 * x**2)
    assert np.mean(drawn**2) == pytest.approx(np.average(x**2, weights=density), rel=0.03)


@pytest.mark.parametrize("stiff", [False, True])
def test_without_diffusion_the_path_solves_the_ode_from_any_time(stiff):
    model = model_of(lambda t, x: -t * x**2, stiff=stiff)
    time = np.linspace(1, 5, 6)
    assert paths(model, time, [2.0], 1)[0, :, 0] == pytest.approx(2 / time**2, rel=1e-5)


def test_an_invariant_is_held_and_the_distribution_is_not_biased():
    """Brownian motion on a sphere is uniform, whatever the units of the axes."""
    units = np.array([1e-6, 1, 1e5])
    model = model_of(
        lambda t, x: -x,
        lambda t, x: units[:, None] * jnp.cross(np.eye(3), x / units),
        size=3,
        invariants=lambda self, x, p: jnp.sum((x / units) ** 2)[None],
    )
    drawn = paths(model, np.arange(60), units * [1, 0, 0], 100)[:, 3:] / units
    assert np.abs(np.sum(drawn**2, axis=-1) - 1).max() < 1e-10
    assert np.mean(drawn**4, axis=(0, 1)) == pytest.approx([1 / 5] * 3, abs=0.012)


def test_cholesky_factor_of_a_singular_covariance():
    factor = np.random.default_rng(0).normal(size=(4, 2)) * [[0], [1e-8], [1], [1e8]]
    found = np.asarray(cholesky(jnp.asarray(factor @ factor.T)))
    assert found @ found.T == pytest.approx(factor @ factor.T, rel=1e-9, abs=0)


def test_a_nonlinear_model_has_no_exact_simulation():
    with pytest.raises(InputError, match="only a linear model"):
        paths(model_of(lambda t, x: -(x**3)), [0, 1], [1.0], 1, method="exact")
