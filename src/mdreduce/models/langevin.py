"""A velocity with friction and no memory."""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from pydantic import NonNegativeInt

from mdreduce.config.section import Section
from mdreduce.core.errors import InputError
from mdreduce.models.modes import MASS
from mdreduce.models.position import position_scale
from mdreduce.models.protocol import Model, Parameter, Values
from mdreduce.models.setting import Trace

DEGREE = 3


class Langevin(Model):
    """A velocity with friction and no memory: dv = (force − friction·v)·dt + friction·√(2D)·dW.

    With a position x, the force per unit mass is Σ force_k·(x − centre)^k.
    """

    convention = (
        "The velocity's autocorrelation falls as exp(−friction·t), and with no force the mean square "
        "displacement grows as 2·diffusion_coefficient·t."
    )
    stiff = False

    class Options(Section):
        degree: NonNegativeInt | None = None

    def prepare(self) -> None:
        setting, degree = self.setting, self.options.degree
        self.moves = "position" in (*setting.observed, *setting.validated)
        if degree is not None and "position" not in setting.observed:
            raise InputError(
                "options.degree: a force needs a position. Observe `position`, or remove the option."
            )
        self.terms = (DEGREE if degree is None else degree) + 1 if "position" in setting.observed else 0
        self.linear = self.terms <= 2
        hidden = list(setting.observed) == ["position"] and not setting.units.get("velocity")
        speed = "(position/time)" if hidden else "velocity"
        diffusion = Parameter(f"{speed}^2*time", minimum=0)
        parameters = {"friction": Parameter("1/time", minimum=0)}
        if "mass" in setting.constants:
            parameters["mass"] = Parameter(MASS, minimum=0, role="background")
            self.derived = {"diffusion_coefficient": diffusion}
        else:
            parameters["diffusion_coefficient"] = diffusion
        for k in range(self.terms):
            parameters[f"force_{k}"] = Parameter(f"{speed}/time/position^{k}", start=0)
        if self.moves:
            parameters["position_scale"] = position_scale(setting)
            parameters["centre"] = Parameter("position", fixed=self._centre())
        if not self.terms:
            parameters["mean"] = Parameter("velocity", start=0, role="background")
        self.parameters = parameters
        self.headline = ["diffusion_coefficient", "friction"]
        if self.terms:
            centre = self.constants["centre"]
            self.headline = ["friction", "diffusion_coefficient"]
            self.convention += (
                f" The force per unit mass is Σ force_k·{f'(x − {centre:g})' if centre else 'x'}^k."
            )

    def _centre(self) -> float:
        """Zero, unless the positions lie so far from it that its powers could not be told apart."""
        positions = np.concatenate([run.series("position")[1] for run in self.setting.sample])
        if not len(positions) or abs(positions.mean()) <= 2 * positions.std():
            return 0.0
        return round(float(positions.mean()), 1 - int(np.log10(positions.std() or 1)))

    def _diffusion_coefficient(self, p: Values) -> Array:
        return p["kT"] / (p["mass"] * p["friction"]) if self.derived else p["diffusion_coefficient"]

    def initial(self, p: Values) -> Array:
        return jnp.zeros(1 + self.moves)

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        force = sum(p[f"force_{k}"] * (x[1] ** k if k else 1) for k in range(self.terms))
        rates = [force - p["friction"] * x[0]]
        return jnp.stack([*rates, p["position_scale"] * (x[0] + p.get("mean", 0))] if self.moves else rates)

    def diffusion(self, t: Array, x: Array, p: Values) -> Array:
        return p["friction"] * jnp.sqrt(2 * self._diffusion_coefficient(p)) * np.eye(len(x), 1)

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        return {"velocity": x[0] + p.get("mean", 0)} | (
            {"position": x[1] + p["centre"]} if self.moves else {}
        )

    def derive(self, p: Values) -> Mapping[str, ArrayLike]:
        return {name: self._diffusion_coefficient(p) for name in self.derived}

    def guess(self, run: Trace) -> Sequence[Mapping[str, float]]:
        """From a regression of each change in the velocity on the state before it."""
        run = run.take(slice(100_000))
        guess, scale = {}, self.constants.get("position_scale", 1.0)
        if self.terms:
            time, position = run.series("position")
            speed = np.gradient(position, time)
        if not self.terms or "velocity" in self.setting.observed:
            time, velocity = run.series("velocity")
        else:
            velocity = speed / scale
        if self.terms:
            position = np.interp(time, *run.series("position")) - self.constants["centre"]
            guess["position_scale"] = speed.std() / (velocity.std() or 1)
        else:
            guess["mean"] = velocity.mean()
            velocity = velocity - velocity.mean()
        gaps, variance = np.diff(time), velocity.var() or 1.0
        rates = np.diff(velocity) / gaps
        if self.terms:
            powers = position[:-1, None] ** np.arange(self.terms)
            sizes = np.abs(powers).max(axis=0) + 1e-300
            forces = np.linalg.lstsq(powers / sizes, rates)[0] / sizes
            guess |= {f"force_{k}": force for k, force in enumerate(forces)}
            rates = rates - powers @ forces
        friction = max(np.sum((rates * gaps) ** 2) / (2 * variance * gaps.sum()), 1 / gaps.sum())
        guess |= {"friction": friction, "diffusion_coefficient": variance / friction}
        return [guess | {"kT": variance * self.constants.get("mass", 1)}]
