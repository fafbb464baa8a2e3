"""What models made of damped modes share.

A mode's state is (v, w): its velocity, and its displacement times its undamped frequency ω₀.
    dv = −(2γ·v + ω₀·w)·dt + √(4γ·kT/mass)·dW,    dw = ω₀·v·dt,    ω₀² = ω² + γ²
"""

from collections.abc import Callable, Container
from functools import partial
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.core.findings import Repair
from mdreduce.models.builtin.ringing import Ringing
from mdreduce.models.parameters import Parameter, Values
from mdreduce.models.setting import Setting, Trace
from mdreduce.numerics.elementary import cos_sin

MASS = "energy/velocity^2"
# A wave's own energy has a falling mean as large as its swing. Beyond this difference, the floor moves.
LARGEST_LEVEL_ERROR = 0.25
MOVING_FLOOR = Repair({"options": {"moving_floor": True}}, "A constant floor did not fit, so it moves.")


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


def is_massless(setting: Setting) -> bool:
    """Energy alone fixes only mass·v². With no mass given, v is measured in √energy."""
    return list(setting.observed) == ["energy"] and "mass" not in setting.constants


def is_per_unit_mass(setting: Setting) -> bool:
    """Without an energy, the noise fixes only kT/mass. With neither known, the mass is 1."""
    given = {"mass", "kT", "probe_mass"} & set(setting.constants)
    measured = all(np.isfinite(run.kT) for run in setting.runs)
    return not (given or measured or "energy" in setting.observed)


def speed(setting: Setting, power: float = 1) -> str:
    """The dimension of v to a power."""
    if list(setting.observed) == ["position"] and not setting.units.get("velocity"):
        return f"(position/time)^{power:g}"
    return f"energy^{power / 2:g}" if is_massless(setting) else f"velocity^{power:g}"


def initial_state(setting: Setting, suffix: str = "") -> dict[str, Parameter]:
    return {
        f"amplitude{suffix}": Parameter(speed(setting), minimum=0, role="initial"),
        f"phase{suffix}": Parameter("1", start=0, role="initial", circular=True),
    }


def backgrounds(setting: Setting, unit_mass: float) -> dict[str, Parameter]:
    """`unit_mass` is the mass at which a mode's energy is v²."""
    kinetic = not any(np.any(run.values.get("energy", 0) < 0) for run in setting.runs)
    background = partial(Parameter, role="background", optional=True)
    return {
        "floor": background("energy", start=0, unsigned=kinetic),
        "mass": background(MASS, minimum=0, fixed=unit_mass if is_massless(setting) else None),
        "velocity_noise": background("velocity", minimum=0),
        "probe_mass": background(MASS, minimum=0, fixed=np.inf),
    }


def floor_repair(source: str, parameters: Container[str]) -> Repair | None:
    return MOVING_FLOOR if source == "energy" and "heat_share" not in parameters else None


def moving_floor(
    setting: Setting, given: bool | None, ringing: Callable[[Trace], Ringing]
) -> dict[str, Parameter]:
    """`heat_share`, if the energy that the wave loses shows in the observed one, as in a system's total."""
    if given is None and "energy" in setting.observed:
        runs = setting.sample[:: -(-len(setting.sample) // 5)]
        given = abs(np.median([ringing(run).level for run in runs]) - 1) > LARGEST_LEVEL_ERROR
    wanted = given or "heat_share" in setting.constants
    return {"heat_share": Parameter("1", start=0, role="background", optional=True)} if wanted else {}


def uses_equipartition(setting: Setting) -> bool:
    """Whether the probe's mass tells how fast the other modes move it."""
    return "probe_mass" in setting.constants and "velocity_noise" not in setting.constants


def other_modes(p: Values, inverse_mass: Any, equipartition: bool) -> Array:
    """The variance that other modes add to the probe's velocity. The fitted ones add kT·`inverse_mass`."""
    if equipartition:
        return p["kT"] * jnp.maximum(1 / p["probe_mass"] - inverse_mass, 0)
    return jnp.square(p["velocity_noise"])
