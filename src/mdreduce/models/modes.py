"""What models made of damped modes share.

A mode's state is (v, w): its velocity, and its displacement times its undamped frequency ω₀.
    dv = −(2γ·v + ω₀·w)·dt + √(4γ·kT/mass)·dW,    dw = ω₀·v·dt,    ω₀² = ω² + γ²
"""

from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.models.protocol import Model, Parameter, Values
from mdreduce.models.setting import Trace
from mdreduce.numerics.elementary import cos_sin

MASS = "energy/velocity^2"


def free_motion(t: Any, omega: Any, rate: Any, amplitude: Any, phase: Any, xp: ModuleType = jnp) -> tuple:
    """(v, w) with v = amplitude·e^(−rate·t)·cos(omega·t + phase)."""
    envelope, angle = amplitude * xp.exp(-rate * t), omega * t + phase
    cosine, sine = cos_sin(angle) if xp is jnp else (np.cos(angle), np.sin(angle))
    return envelope * cosine, envelope * (omega * sine - rate * cosine) / xp.hypot(omega, rate)


def first_period(run: Trace, variable: str, omega: float) -> tuple[np.ndarray, np.ndarray]:
    """The times and values of a variable's first period, and never fewer than four rows."""
    time, values = run.series(variable)
    rows = max(4, np.searchsorted(time, time[0] + 2 * np.pi / omega, side="right"))
    return time[:rows], values[:rows]


def alignment_note(scale_known: bool) -> str:
    taken = "sign comes" if scale_known else "sign and scale come"
    return f"The {taken} from the first period of each trace; the rest is predicted."


class Modes(Model):
    """Modes seen through their kinetic `energy`, and through the `velocity` of one probe."""

    @property
    def massless(self) -> bool:
        """Energy alone fixes only mass·v². With no mass given, v is measured in √energy."""
        return list(self.setting.observed) == ["energy"] and "mass" not in self.setting.constants

    @property
    def per_unit_mass(self) -> bool:
        """Without an energy, the noise fixes only kT/mass. With neither known, the mass is 1."""
        setting = self.setting
        known = {"mass", "kT", "probe_mass"} & set(setting.constants) or all(
            np.isfinite(run.kT) for run in setting.runs
        )
        return not known and "energy" not in setting.observed

    def speed(self, power: float = 1) -> str:
        """The dimension of v to a power."""
        if list(self.setting.observed) == ["position"] and not self.setting.units.get("velocity"):
            return f"(position/time)^{power:g}"
        return f"energy^{power / 2:g}" if self.massless else f"velocity^{power:g}"

    def initial_state(self, suffix: str = "") -> dict[str, Parameter]:
        return {
            f"amplitude{suffix}": Parameter(self.speed(), minimum=0, role="initial"),
            f"phase{suffix}": Parameter("1", start=0, role="initial", circular=True),
        }

    def backgrounds(self, unit_mass: float) -> dict[str, Parameter]:
        """`unit_mass` is the mass at which a mode's energy is v²."""
        kinetic = not any(np.any(run.values.get("energy", 0) < 0) for run in self.setting.runs)
        return {
            "floor": Parameter("energy", start=0, role="background", unsigned=kinetic),
            "mass": Parameter(MASS, minimum=0, role="background", fixed=unit_mass if self.massless else None),
            "velocity_noise": Parameter("velocity", minimum=0, role="background"),
            "probe_mass": Parameter(MASS, minimum=0, role="background", fixed=np.inf),
        }

    def other_modes(self, p: Values, mobility: Any) -> Array:
        """The variance that other modes add to the probe's velocity. The fitted ones add kT·`mobility`."""
        given = self.setting.constants
        if "probe_mass" in given and "velocity_noise" not in given:
            return p["kT"] * jnp.maximum(1 / p["probe_mass"] - mobility, 0)
        return jnp.square(p["velocity_noise"])
