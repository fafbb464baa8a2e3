"""SDEs as a user would write them."""

import jax.numpy as jnp

from mdreduce import Model, Parameter


class Spring(Model):
    """dx = −rate·x·dt + kick·dW"""

    parameters = {"rate": Parameter("1/time", minimum=0), "kick": Parameter("x/time^0.5", minimum=0)}

    def initial(self, p):
        return jnp.zeros(1)

    def drift(self, t, x, p):
        return -p["rate"] * x

    def diffusion(self, t, x, p):
        return p["kick"] * jnp.ones((1, 1))

    def observe(self, t, x, p):
        return {"x": x[0]}


class Wells(Spring):
    """dx = rate·(x − x³)·dt + kick·dW"""

    def drift(self, t, x, p):
        return p["rate"] * (x - x**3)


class Mode(Model):
    """The displacement of a damped oscillator, in noise."""

    parameters = {
        "friction": Parameter("1/time", start=0.1, minimum=0),
        "frequency": Parameter("1/time", start=1.0, minimum=0),
        "kick": Parameter("x/time^1.5", minimum=0, role="background"),
        "error": Parameter("x", minimum=0, role="background"),
    }

    def initial(self, p):
        return jnp.zeros(2)

    def drift(self, t, x, p):
        return jnp.stack([x[1], -p["friction"] * x[1] - p["frequency"] ** 2 * x[0]])

    def diffusion(self, t, x, p):
        return p["kick"] * jnp.array([[0.0], [1.0]])

    def observe(self, t, x, p):
        return {"x": x[0]}

    def noise(self, p):
        return {"x": p["error"] ** 2}
