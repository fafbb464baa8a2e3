"""Metriplectic models as a user would write them."""

import jax.numpy as jnp
import numpy as np

from mdreduce import Metriplectic, Parameter
from mdreduce.models.setting import Setting, Trace


def setting(observed, **keys):
    time = np.linspace(0, 8, 9)
    return Setting([Trace("run", time, {name: 1 + np.cos(time) / 4 for name in observed})], observed, **keys)


class SmallBath(Metriplectic):
    """A spring and a bath, in the state (q, p, the bath's energy)."""

    parameters = {
        "friction": Parameter(start=1.0, minimum=0),
        "mass": Parameter(fixed=2.0),
        "stiffness": Parameter(fixed=3.0),
        "capacity": Parameter(fixed=4.0),
        "push": Parameter(start=1.0, role="initial"),
        "heat": Parameter(start=4.0, role="initial"),
    }

    def initial(self, p):
        return jnp.array([0.0, p["push"], p["heat"]])

    def energy(self, x, p):
        return p["stiffness"] * x[0] ** 2 / 2 + x[1] ** 2 / (2 * p["mass"]) + x[2]

    def entropy(self, x, p):
        return p["capacity"] * jnp.log(x[2])

    def poisson(self, x, p):
        return jnp.array([[0, 1, 0], [-1, 0, 0], [0, 0, 0]])

    def friction_factor(self, x, p):
        return jnp.sqrt(p["friction"] * x[2] / p["capacity"]) * jnp.array([0, 1, -x[1] / p["mass"]])

    def observe(self, t, x, p):
        return {"position": x[0], "momentum": x[1]}


class TwoGases(Metriplectic):
    """Two gases on either side of a wall that moves and conducts heat."""

    k_B = 0
    names = ("q", "p", "s1", "s2")
    parameters = {
        "conductance": Parameter(start=3.0, minimum=0),
        **{f"{name}_0": Parameter(name, role="initial") for name in names},
    }

    def initial(self, p):
        return jnp.array([p[f"{name}_0"] for name in self.names])

    def gases(self, x):
        return (jnp.exp(x[2:]) / jnp.array([x[0], 2 - x[0]])) ** (2 / 3)

    def energy(self, x, p):
        return x[1] ** 2 / 2 + self.gases(x).sum()

    def entropy(self, x, p):
        return x[2] + x[3]

    def poisson(self, x, p):
        return jnp.zeros((4, 4)).at[0, 1].set(1).at[1, 0].set(-1)

    def friction_factor(self, x, p):
        return jnp.sqrt(p["conductance"]) * jnp.r_[0, 0, jnp.array([1.5, -1.5]) / self.gases(x)]

    def observe(self, t, x, p):
        return dict(zip(self.names, x, strict=True))
