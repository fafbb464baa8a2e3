"""A velocity with friction and no memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from pydantic import Field

from mdreduce.config.section import Section
from mdreduce.core.errors import InputError
from mdreduce.models.adaptive import BuiltIn
from mdreduce.models.bound import BoundModel
from mdreduce.models.builtin.mechanics import MASS
from mdreduce.models.builtin.position import position_scale
from mdreduce.models.parameters import Parameter, Values
from mdreduce.models.setting import Setting, Trace

DEGREE, ROWS_FOR_GUESS = 3, 100_000
CONVENTION = (
    "The velocity's autocorrelation falls as exp(−friction·t), and with no force the mean square "
    "displacement grows as 2·diffusion_coefficient·t."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Langevin(BuiltIn):
    """A velocity with friction and no memory: dv = (force − friction·v)·dt + friction·√(2D)·dW.

    With a position x, the force per unit mass is Σ force_k·(x − centre)^k, or a Fourier series for an angle.
    """

    class Options(Section):
        degree: int | None = Field(None, ge=0, le=20)

    terms: int
    """Of the force. There are none unless the position is observed."""
    has_position: bool
    period: float
    """Of the position, or zero."""

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        degree = cls.Options.parse(setting.options, "options").degree
        if degree is not None and "position" not in setting.observed:
            raise InputError(
                "options.degree: a force needs a position. Observe `position`, or remove the option."
            )
        degree, (period,) = DEGREE if degree is None else degree, setting.period_lengths(["position"])
        terms = 1 + (2 * degree if period else degree) if "position" in setting.observed else 0
        hidden = list(setting.observed) == ["position"] and not setting.units.get("velocity")
        speed = "(position/time)" if hidden else "velocity"
        diffusion = {"diffusion_coefficient": Parameter(f"{speed}^2*time", minimum=0)}
        has_mass = "mass" in setting.constants
        parameters = {"friction": Parameter("1/time", minimum=0)}
        parameters |= {"mass": Parameter(MASS, minimum=0, role="background")} if has_mass else diffusion
        for k in range(terms):
            parameters[f"force_{k}"] = Parameter(f"{speed}/time/position^{0 if period else k}", start=0)
        centre = 0.0 if period or "position" not in setting.variables else _centre(setting)
        if "position" in setting.variables:
            parameters["position_scale"] = position_scale(setting)
            parameters["centre"] = Parameter("position", fixed=centre)
        if not terms:
            parameters["mean"] = Parameter("velocity", start=0, role="background")
        x = "(x − centre)" if "centre" in setting.constants else f"(x − {centre:g})" if centre else "x"
        series = f"force_0 + Σ force_(2k−1)·cos kθ + force_(2k)·sin kθ, with θ = 2π·{x}/{period:g}"
        force = f" The force per unit mass is {series if period else f'Σ force_k·{x}^k'}."
        return cls(
            parameters=parameters,
            derived=diffusion if has_mass else {},
            headline=["friction", "diffusion_coefficient"]
            if terms
            else ["diffusion_coefficient", "friction"],
            convention=CONVENTION + (force if terms else ""),
            terms=terms,
            has_position="position" in setting.variables,
            period=period,
        )

    def _basis(self, x: Any, xp: ModuleType = jnp) -> list[Any]:
        """What multiplies each force_k."""
        if not self.period:
            return [x**k if k else xp.ones_like(x) for k in range(self.terms)]
        angle = 2 * np.pi / self.period * x
        waves = [wave(k * angle) for k in range(1, self.terms // 2 + 1) for wave in (xp.cos, xp.sin)]
        return [xp.ones_like(x), *waves][: self.terms]

    def _diffusion_coefficient(self, p: Values) -> Array:
        return p["kT"] / (p["mass"] * p["friction"]) if self.derived else p["diffusion_coefficient"]

    def initial(self, p: Values) -> Array:
        return jnp.zeros(1 + self.has_position)

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        force = sum(p[f"force_{k}"] * term for k, term in enumerate(self._basis(x[-1])))
        acceleration = force - p["friction"] * x[0]
        if not self.has_position:
            return jnp.stack([acceleration])
        return jnp.stack([acceleration, p["position_scale"] * (x[0] + p.get("mean", 0))])

    def diffusion(self, t: Array, x: Array, p: Values) -> Array:
        return p["friction"] * jnp.sqrt(2 * self._diffusion_coefficient(p)) * np.eye(len(x), 1)

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        seen = {"velocity": x[0] + p.get("mean", 0)}
        return seen | {"position": x[1] + p["centre"]} if self.has_position else seen

    def derive(self, p: Values) -> Mapping[str, ArrayLike]:
        return {name: self._diffusion_coefficient(p) for name in self.derived}

    def starting_values(self, bound: BoundModel, run: Trace) -> Sequence[Values]:
        """From a regression of each change in the velocity on the state before it."""
        run, constants, guess = run.take(slice(ROWS_FOR_GUESS)), bound.constants, {}
        if self.terms:
            time, position = run.series("position")
            speed = np.gradient(position, time)
        if not self.terms or "velocity" in bound.setting.observed:
            time, velocity = run.series("velocity")
        else:
            velocity = speed / constants.get("position_scale", 1.0)
        if self.terms:
            position = np.interp(time, *run.series("position")) - constants["centre"]
            guess["position_scale"] = speed.std() / (velocity.std() or 1)
        else:
            guess["mean"] = velocity.mean()
            velocity = velocity - velocity.mean()
        gaps, variance = np.diff(time), velocity.var() or 1.0
        accelerations = np.diff(velocity) / gaps
        if self.terms:
            basis = np.stack(self._basis(position[:-1], np), axis=1)
            sizes = np.abs(basis).max(axis=0) + 1e-300
            forces = np.linalg.lstsq(basis / sizes, accelerations)[0] / sizes
            guess |= {f"force_{k}": force for k, force in enumerate(forces)}
            accelerations = accelerations - basis @ forces
        friction = max(np.sum((accelerations * gaps) ** 2) / (2 * variance * gaps.sum()), 1 / gaps.sum())
        guess |= {"friction": friction, "diffusion_coefficient": variance / friction}
        return [guess | {"kT": variance * constants.get("mass", 1)}]


def _centre(setting: Setting) -> float:
    """Zero, unless the positions lie so far from it that its powers could not be told apart."""
    positions = np.concatenate([run.series("position")[1] for run in setting.sample])
    if not len(positions) or abs(positions.mean()) <= 2 * positions.std():
        return 0.0
    return round(float(positions.mean()), 1 - int(np.log10(positions.std() or 1)))
