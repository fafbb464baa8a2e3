from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from metriplectic.own_models import SmallBath, TwoGases, setting
from ringdowns import traces
from scipy.integrate import solve_ivp

import mdreduce
from mdreduce import InputError
from mdreduce.models.bound import bind
from mdreduce.models.load import load_model
from mdreduce.prediction.paths import simulate_path

SEEN = ["position", "momentum"]
SPRING = {
    "friction": 1.0,
    "mass": 2.0,
    "stiffness": 3.0,
    "capacity": 4.0,
    "push": 1.0,
    "heat": 4.0,
    "k_B": 1.0,
}


@pytest.fixture(scope="module")
def spring():
    return bind(SmallBath, setting(SEEN))


@pytest.fixture(scope="module")
def coefficients(spring):
    def at(x, p):
        curvature = jax.hessian(spring.equations.energy)(x, p)
        return (
            spring.drift(0, x, p),
            spring.diffusion(0, x, p),
            jax.grad(spring.equations.energy)(x, p),
            curvature,
        )

    return jax.jit(at)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.tuples(*[st.floats(-3, 3)] * 2, *[st.floats(0.1, 10)] * 3))
def test_drift_and_diffusion_match_those_worked_out_by_hand(coefficients, numbers):
    q, momentum, heat, friction, k_B = numbers
    p = SPRING | {"friction": friction, "k_B": k_B}
    drift, kick, by_energy, curvature = jax.device_get(coefficients(np.array([q, momentum, heat]), p))
    v, temperature, more = momentum / 2, heat / 4, 1 + k_B / 4
    expected = [v, -3 * q - friction * v * more, friction * (v**2 * more - k_B * temperature / 2)]
    np.testing.assert_allclose(drift, expected, atol=1e-12)
    np.testing.assert_allclose(
        kick[:, 0], np.sqrt(2 * k_B * friction * temperature) * np.array([0, 1, -v]), atol=1e-12
    )
    # Itô's formula for dE.
    assert by_energy @ drift + np.trace(kick.T @ curvature @ kick) / 2 == pytest.approx(0, abs=1e-11)


class Unbalanced(SmallBath):
    def divergence(self, x, p):
        return jnp.zeros(3)


def test_a_long_run_holds_the_energy_and_reaches_equipartition(spring):
    time, start = np.arange(0, 1500, 0.5), spring.initial(SPRING)
    keys = jax.random.split(jax.random.key(0), 16)
    paths = jax.jit(jax.vmap(lambda key: simulate_path(spring, SPRING, time, start, key)))(keys)
    q, momentum, heat = np.asarray(paths).T
    np.testing.assert_allclose(1.5 * q**2 + momentum**2 / 4 + heat, 4.25, rtol=1e-7)
    assert np.mean(momentum**2 / 2 / (heat / 4)) == pytest.approx(1, abs=0.04)


def test_without_the_divergence_the_mode_is_a_third_too_hot():
    model = Unbalanced()

    # Only (q, p) move, and the bath holds the rest: the divergence is also what conserves the energy.
    def step(x, normal):
        x = jnp.append(x, 4.25 - model.energy(jnp.append(x, 0.0), SPRING))
        ratio = x[1] ** 2 / 2 / (x[2] / 4)
        moved = (
            x + 0.002 * model.drift(0, x, SPRING) + 0.002**0.5 * model.diffusion(0, x, SPRING)[:, 0] * normal
        )
        inside = model.energy(moved.at[2].set(0), SPRING) < 4.25
        return jnp.where(inside, moved, x)[:2], ratio

    normals = np.random.default_rng(0).normal(size=(50_000, 200))
    ratios = jax.lax.scan(jax.vmap(step), jnp.zeros((200, 2)), normals)[1]
    assert np.mean(np.asarray(ratios)[5000:]) == pytest.approx(4 / 3, abs=0.06)


def test_the_ode_leaves_out_the_divergence(spring):
    states = np.asarray(jax.jit(spring.solve)(np.linspace(0, 8, 50), SPRING))
    np.testing.assert_allclose(spring.equations.energy(states.T, SPRING), 4.25, rtol=1e-7)
    assert (np.diff(states[:, 2]) > 0).all()


def test_k_b_of_zero_under_constants_gives_an_ode():
    assert bind(SmallBath, setting(SEEN, constants={"k_B": 0})).dependence.diffusion is None


def broken(**methods):
    return type("Broken", (SmallBath,), methods)


def negative_friction(self, x, p, vector):
    return -SmallBath.friction_times(self, x, p, vector)


FAULTS = {
    "skew symmetry": broken(poisson=lambda *_: jnp.array([[0, 1, 0], [1, 0, 0], [0, 0, 0]])),
    "L∇S = 0": broken(entropy=lambda self, x, p: jnp.log(x[2] + 1e-3 * p["stiffness"] * x[0] ** 2)),
    "M∇E = 0": broken(friction_factor=lambda self, x, p: jnp.array([0, 1, -1.001 * x[1] / p["mass"]])),
    "positivity": broken(friction_times=negative_friction, k_B=0),
    "positivity, M ≥ 0: M is not finite": broken(friction_factor=lambda self, x, p: jnp.sqrt(-x[2]) * x),
    "M = B·Bᵀ": broken(friction_times=lambda *arguments: -2 * negative_friction(*arguments)),
}
# The second has joules, kilograms and metres per second, as for one molecule.
SCALES = [{}, {"constants": {"mass": 1e-25, "stiffness": 1.0}, "start": {"push": 1e-23, "heat": 4e-21}}]


@pytest.mark.parametrize("scale", SCALES, ids=["reduced", "si"])
@pytest.mark.parametrize("condition", FAULTS)
def test_a_broken_condition_is_named_and_no_other(condition, scale):
    with pytest.raises(InputError, match=condition) as caught:
        bind(FAULTS[condition], setting(SEEN, **scale))
    assert "; and" not in str(caught.value)


@pytest.mark.parametrize("scale", SCALES, ids=["reduced", "si"])
def test_a_sound_model_passes_despite_rounding(scale):
    def projected(self, x, p):
        normal = jax.grad(self.energy)(x, p)
        return jnp.eye(3) - jnp.outer(normal, normal) / (normal @ normal)

    for model in (SmallBath, broken(friction_factor=projected)):
        assert bind(model, setting(SEEN, **scale)).dependence.diffusion


def test_a_mistake_in_a_file_is_worded_for_its_author(tmp_path):
    source = Path(__file__).with_name("own_models.py").read_text()
    (tmp_path / "mine.py").write_text(source.replace("def entropy", "def entropie"))
    with pytest.raises(InputError, match=r"mine\.py.*no method entropy"):
        load_model("mine.py:SmallBath", setting(SEEN), tmp_path)


def two_gases(t, x):
    q, p, s1, s2 = x
    e1, e2 = (np.exp(s1) / q) ** (2 / 3), (np.exp(s2) / (2 - q)) ** (2 / 3)
    flux = 22.5 * (1 / e1 - 1 / e2)
    return [p, 2 / 3 * (e1 / q - e2 / (2 - q)), flux / e1, -flux / e2]


def test_a_model_of_ones_own_is_fitted_and_drawn_beside_the_data():
    random, time = np.random.default_rng(0), np.linspace(0, 2, 41)
    starts = [[0.7, 0.3, 2.5, 1.6], [1.2, -0.4, 1.5, 2.4]]
    states = np.array(
        [solve_ivp(two_gases, (0, 2), x, t_eval=time, rtol=1e-10, atol=1e-10).y for x in starts]
    )
    noisy = states + 1e-3 * random.normal(size=states.shape)
    fit = mdreduce.fit(
        traces(time, **dict(zip(TwoGases.names, noisy.swapaxes(0, 1), strict=True))),
        model="own_models.py:TwoGases",
        observe=list(TwoGases.names),
        errors="gaussian",
        root=Path(__file__).parent,
    )
    assert fit["conductance"]["estimate"] == pytest.approx(10, rel=0.01)
    energy, entropy = (fit.curves[f"thermodynamics_{name}"] for name in ("energy", "entropy"))
    produced = states[:, 2:].sum(axis=1).mean(axis=0)
    for line in ("model", "md"):
        np.testing.assert_allclose(entropy[line], produced - produced[0], atol=5e-3)
    assert np.ptp(energy["model"].values) < 1e-6
    np.testing.assert_allclose(energy["md"], energy["model"], rtol=3e-3)
