"""Variables that wrap."""

import numpy as np
import pytest
from ringdowns import traces

import mdreduce

RING = """import jax.numpy as jnp
from mdreduce import Model, Parameter

class Ring(Model):
    parameters = {"D": Parameter("angle^2/time", minimum=0)}
    def initial(self, p): return [0.0]
    def drift(self, t, x, p): return 0 * x
    def diffusion(self, t, x, p): return jnp.sqrt(2 * p["D"]) * jnp.ones((1, 1))
    def observe(self, t, x, p): return {"angle": x[0]}

class Rotor(Model):
    parameters = {"speed": Parameter("angle/time"), "first": Parameter("angle", role="initial")}
    def initial(self, p): return [p["first"]]
    def drift(self, t, x, p): return [p["speed"]]
    def solve(self, time, p): return p["first"] + p["speed"] * time[:, None]
    def observe(self, t, x, p): return {"angle": x[0] % 360}
"""


def wrapped(time, angles, start=0):
    data = traces(time, angle=(angles - start) % 360 + start)
    data["angle"].attrs["period"] = 360.0
    return data


@pytest.mark.parametrize(("step", "start"), [(15, -180), (100, 0)])
def test_diffusion_on_a_ring(tmp_path, step, start):
    (tmp_path / "ring.py").write_text(RING)
    angles = np.cumsum(np.random.default_rng(0).normal(0, step, (6, 3000)), axis=1)
    data = wrapped(np.arange(3000.0), angles, start)
    fit = mdreduce.fit(data, model="ring.py:Ring", observe="angle", root=tmp_path)
    assert fit.metrics["warnings"] == []
    assert fit["D"].lower < step**2 / 2 < fit["D"].upper < 0.55 * step**2
    assert fit.metrics["band_coverage"]["angle"] == pytest.approx(0.95, abs=0.02)
    np.testing.assert_allclose(fit.prediction["angle_md"], data["angle"], atol=1e-8)
    drawn = mdreduce.simulate(fit)["angle"]
    assert drawn.attrs["period"] == 360 and start <= drawn.min() < drawn.max() <= start + 360
    assert np.cos(np.radians(np.diff(drawn))).mean() == pytest.approx(
        np.exp(-(np.radians(step) ** 2) / 2), abs=0.03
    )


def test_a_path_that_turns_many_times(tmp_path):
    (tmp_path / "ring.py").write_text(RING)
    time = np.linspace(0, 10, 300)
    data = wrapped(time, 350 + 500 * time + np.random.default_rng(0).normal(0, 8, (1, 300)))
    fit = mdreduce.fit(data, model="ring.py:Rotor", observe="angle", root=tmp_path)
    assert fit["speed"].estimate == pytest.approx(500, abs=0.5)
    assert fit.metrics["r2"]["angle"] > 0.99


def test_networks_learn_a_periodic_drift():
    random, x, rows = np.random.default_rng(0), np.zeros(30), []
    for normal in random.normal(size=(6000, 30)):
        rows.append(x := x - 0.01 * np.sin(x) + np.sqrt(0.02) * normal)
    data = wrapped(0.1 * np.arange(600), np.degrees(rows[::10]).T)
    fit = mdreduce.fit(data, model="neural_sde", observe="angle", options={"steps": 300, "size": 200})
    angles = np.linspace(-360, 360, 25)
    drift = np.radians(mdreduce.evaluate(fit, angles)["drift"][:, 0])
    np.testing.assert_allclose(drift, -np.sin(np.radians(angles)), atol=0.25)
