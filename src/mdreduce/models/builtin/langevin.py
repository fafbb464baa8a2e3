"""A velocity with friction and no memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from pydantic import Field

from mdreduce.config.section import Section
from mdreduce.core.errors import InputError
from mdreduce.core.findings import Evidence, Finding
from mdreduce.core.long_times import wanders
from mdreduce.models.adaptive import BuiltIn
from mdreduce.models.bound import BoundModel
from mdreduce.models.builtin.mechanics import MASS
from mdreduce.models.builtin.position import position_scale
from mdreduce.models.parameters import Parameter, Values
from mdreduce.models.setting import Setting, Trace

DEGREE, ROWS_FOR_GUESS = 3, 100_000
# Successive steps of a free particle correlate this much if friction × spacing is 2.3.
LEAST_INERTIA = 0.3
CONVENTION = (
    "The velocity's autocorrelation falls as exp(−friction·t), and with no force the mean square "
    "displacement grows as 2·diffusion_coefficient·t."
)


@dataclass(frozen=True, kw_only=True, eq=False)
class Langevin(BuiltIn):
    """A velocity with friction and no memory: dv = (force − friction·v)·dt + friction·√(2D)·dW.

    With a position x, the force per unit mass is Σ force_k·(x − centre)^k, or a Fourier series for an angle.
    If v is forgotten within a row, only dx = drift·dt + √(2D)·dW shows, with drift = force/friction.
    """

    class Options(Section):
        degree: int | None = Field(None, ge=0, le=20)
        overdamped: bool | None = None

    options: Options
    terms: int
    """Of the force. There are none unless the position is observed."""
    has_position: bool
    period: float
    """Of the position, or zero."""

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        options = cls.Options.parse(setting.options, "options")
        degree, overdamped = options.degree, bool(options.overdamped)
        if overdamped and list(setting.variables) != ["position"]:
            raise InputError("options.overdamped: such a model has no velocity. Fit only `position`.")
        if degree is not None and "position" not in setting.observed:
            raise InputError(
                "options.degree: a force needs a position. Observe `position`, or remove the option."
            )
        degree, (period,) = DEGREE if degree is None else degree, setting.period_lengths(["position"])
        terms = 1 + (2 * degree if period else degree) if "position" in setting.observed else 0
        hidden = list(setting.observed) == ["position"] and not setting.units.get("velocity")
        speed = "(position/time)" if hidden else "velocity"
        diffusion = {
            "diffusion_coefficient": Parameter(
                f"{speed}^2*time", minimum=0, seen_as=_shows_diffusion(setting)
            )
        }
        has_mass = "mass" in setting.constants
        friction = {"friction": Parameter("1/time", minimum=0)}
        if has_mass:
            parameters, derived = (
                friction | {"mass": Parameter(MASS, minimum=0, role="background")},
                diffusion,
            )
        else:
            parameters, derived = (diffusion, friction) if overdamped else (friction | diffusion, {})
        term, unit = ("drift", speed) if overdamped else ("force", f"{speed}/time")
        for k in range(terms):
            parameters[f"{term}_{k}"] = Parameter(f"{unit}/position^{0 if period else k}", start=0)
        centre = 0.0 if period or "position" not in setting.variables else _centre(setting)
        if "position" in setting.variables:
            parameters["position_scale"] = position_scale(setting)
            parameters["centre"] = Parameter("position", fixed=centre)
        if not terms:
            parameters["mean"] = Parameter("velocity", start=0, role="background")
        x = "(x − centre)" if "centre" in setting.constants else f"(x − {centre:g})" if centre else "x"
        series = f"force_0 + Σ force_(2k−1)·cos kθ + force_(2k)·sin kθ, with θ = 2π·{x}/{period:g}"
        force = f" The force per unit mass is {series if period else f'Σ force_k·{x}^k'}."
        if overdamped:
            force = force.replace("force per unit mass", "mean velocity, or force/friction,").replace(
                "force_", "drift_"
            )
        return cls(
            parameters=parameters,
            derived=derived,
            options=options,
            headline=["friction", "diffusion_coefficient"]
            if terms and not overdamped
            else ["diffusion_coefficient", "friction"],
            convention=CONVENTION + (force if terms else ""),
            terms=terms,
            has_position="position" in setting.variables,
            period=period,
        )

    def options_for_data(self, bound: BoundModel) -> Mapping[str, Any]:
        """Inertia shows as a correlation between successive steps, beyond what the force explains."""
        setting = bound.setting
        if self.options.overdamped is not None or list(setting.variables) != ["position"]:
            return {}
        positions = [
            run.series("position")[1][:ROWS_FOR_GUESS] - bound.constants["centre"] for run in setting.sample
        ]
        before = np.concatenate([x[1:-1] for x in positions])
        steps = np.concatenate([np.c_[np.diff(x)[:-1], np.diff(x)[1:]] for x in positions])
        basis = np.stack(self._basis(before, np), axis=1)
        earlier, later = (steps - basis @ _regression(basis, steps)).T
        inertial = earlier @ later >= LEAST_INERTIA * np.linalg.norm(earlier) * np.linalg.norm(later)
        return {} if inertial else {"overdamped": True}

    def cautions(self) -> Sequence[Evidence]:
        if not (self.options.overdamped and "friction" in self.derived):
            return ()
        text = (
            "The velocity is forgotten within about a row, so the positions do not show the friction. Save "
            "them more often, observe the velocity too, or give `mass` under `constants`."
        )
        return [Finding(text, withholds=["friction"])]

    def _basis(self, x: Any, xp: ModuleType = jnp) -> list[Any]:
        """What multiplies each force_k."""
        if not self.period:
            return [x**k if k else xp.ones_like(x) for k in range(self.terms)]
        angle = 2 * np.pi / self.period * x
        waves = [wave(k * angle) for k in range(1, self.terms // 2 + 1) for wave in (xp.cos, xp.sin)]
        return [xp.ones_like(x), *waves][: self.terms]

    @property
    def _term(self) -> str:
        return "drift" if self.options.overdamped else "force"

    def _diffusion_coefficient(self, p: Values) -> Array:
        return p["kT"] / (p["mass"] * p["friction"]) if "mass" in p else p["diffusion_coefficient"]

    def initial(self, p: Values) -> Array:
        return jnp.zeros(1 if self.options.overdamped else 1 + self.has_position)

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        force = sum(p[f"{self._term}_{k}"] * term for k, term in enumerate(self._basis(x[-1])))
        if self.options.overdamped:
            return jnp.stack([p["position_scale"] * force])
        acceleration = force - p["friction"] * x[0]
        if not self.has_position:
            return jnp.stack([acceleration])
        return jnp.stack([acceleration, p["position_scale"] * (x[0] + p.get("mean", 0))])

    def diffusion(self, t: Array, x: Array, p: Values) -> Array:
        gain = p["position_scale" if self.options.overdamped else "friction"]
        return gain * jnp.sqrt(2 * self._diffusion_coefficient(p)) * np.eye(len(x), 1)

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        if self.options.overdamped:
            return {"position": x[0] + p["centre"]}
        seen = {"velocity": x[0] + p.get("mean", 0)}
        return seen | {"position": x[1] + p["centre"]} if self.has_position else seen

    def derive(self, p: Values) -> Mapping[str, ArrayLike]:
        if "friction" in self.derived:
            return {"friction": jnp.asarray(np.nan)}
        return {name: self._diffusion_coefficient(p) for name in self.derived}

    def starting_values(self, bound: BoundModel, run: Trace) -> Sequence[Values]:
        """From a regression of each change in the velocity on the state before it."""
        run, constants, guess = run.take(slice(ROWS_FOR_GUESS)), bound.constants, {}
        if self.options.overdamped:
            return [self._overdamped_start(constants, run)]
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
            forces = _regression(basis, accelerations)
            guess |= {f"force_{k}": force for k, force in enumerate(forces)}
            accelerations = accelerations - basis @ forces
        friction = max(np.sum((accelerations * gaps) ** 2) / (2 * variance * gaps.sum()), 1 / gaps.sum())
        guess |= {"friction": friction, "diffusion_coefficient": variance / friction}
        return [guess | {"kT": variance * constants.get("mass", 1)}]

    def _overdamped_start(self, constants: Values, run: Trace) -> Values:
        """With no drift: one run may visit too little of the range to show any."""
        time, position = run.series("position")
        diffusion = np.sum(np.diff(position / constants["position_scale"]) ** 2) / (2 * np.ptp(time)) or 1.0
        kT = np.nan_to_num(constants.get("kT", run.kT), nan=1)
        return {
            "diffusion_coefficient": diffusion,
            "friction": kT / constants.get("mass", 1) / diffusion,
            "kT": kT,
        }


def _regression(basis: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Least squares, whatever the sizes of the columns."""
    sizes = np.abs(basis).max(axis=0) + 1e-300
    return (np.linalg.lstsq(basis / sizes, values)[0].T / sizes).T


def _shows_diffusion(setting: Setting) -> Literal["integral", "spreading"] | None:
    """A force that confines the motion, or has barriers, hides D from the long times."""
    if "position" not in setting.observed:
        return "integral"
    free = "position" not in setting.periods and wanders(
        [run.series("position")[1] for run in setting.sample]
    )
    in_own_units = list(setting.observed) == ["position"] and position_scale(setting).fixed == 1
    return "spreading" if free and in_own_units else None


def _centre(setting: Setting) -> float:
    """Zero, unless the positions lie so far from it that its powers could not be told apart."""
    positions = np.concatenate([run.series("position")[1] for run in setting.sample])
    if not len(positions) or abs(positions.mean()) <= 2 * positions.std():
        return 0.0
    return round(float(positions.mean()), 1 - int(np.log10(positions.std() or 1)))
