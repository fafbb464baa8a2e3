"""A user's model, for the benchmarks that need an ODE with no closed form."""

import jax.numpy as jnp

from mdreduce import Model, Parameter


class Duffing(Model):
    """A damped mass on a spring that stiffens."""

    parameters = {
        "friction": Parameter("1/time", minimum=0, start=0.1),
        "stiffness": Parameter("1/time^2", minimum=0, start=1.1),
        "hardening": Parameter("1/time^2/position^2", minimum=0, start=0.4),
        "x0": Parameter("position", role="initial"),
        "v0": Parameter("position/time", start=0, role="initial"),
    }

    def initial(self, p):
        return jnp.array([p["x0"], p["v0"]])

    def drift(self, t, x, p):
        return jnp.array([x[1], -p["friction"] * x[1] - p["stiffness"] * x[0] - p["hardening"] * x[0] ** 3])

    def observe(self, t, x, p):
        return {"position": x[0]}
