"""Models as users write them."""

import jax.numpy as jnp

from mdreduce import Model, Parameter


class Logistic(Model):
    parameters = {
        "rate": Parameter("1/time", minimum=0),
        "level": Parameter("y", minimum=0),
        "first": Parameter("y", start=0.1, minimum=0, role="initial"),
    }
    derived = {"growth_time": Parameter("time")}

    def derive(self, p):
        return {"growth_time": 1 / p["rate"]}

    def initial(self, p):
        return [p["first"]]

    def drift(self, t, x, p):
        return p["rate"] * x * (1 - x / p["level"])

    def solve(self, time, p):
        return p["level"] / (1 + (p["level"] / p["first"] - 1) * jnp.exp(-p["rate"] * time[:, None]))

    def observe(self, t, x, p):
        return {"y": x[0]}


class Cooling(Model):
    """Newton's law, with a noise that drives the temperature."""

    parameters = {
        "rate": Parameter("1/time", minimum=0),
        "kick": Parameter("y/time^0.5", minimum=0),
        "first": Parameter("y", role="initial"),
    }

    def initial(self, p):
        return [p["first"]]

    def drift(self, t, x, p):
        return -p["rate"] * x

    def diffusion(self, t, x, p):
        return p["kick"] * jnp.ones((1, 1))

    def solve(self, time, p):
        return p["first"] * jnp.exp(-p["rate"] * time[:, None])

    def observe(self, t, x, p):
        return {"y": x[0]}
