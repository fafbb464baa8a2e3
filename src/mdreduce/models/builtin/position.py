"""A position beside a velocity: the ratio of their units, which is which, and whether it was wrapped."""

import numpy as np

from mdreduce.core import units
from mdreduce.core.errors import InputError
from mdreduce.core.long_times import wanders
from mdreduce.models.parameters import Parameter
from mdreduce.models.setting import Setting

# A wrap spans nearly the whole range of the position, in a step far longer than the others.
SHARE_OF_RANGE, TIMES_USUAL_STEP = 0.8, 8


def position_scale(setting: Setting) -> Parameter:
    """The position's change for a unit of velocity × time. It is fitted if both are observed."""
    if "position" not in setting.periods:
        _refuse_wrapped(setting)
    travelled = units.label("velocity*time", setting.units)
    known = units.factor(travelled, setting.units.get("position", "")) or 1.0
    if {"position", "velocity"} <= set(setting.observed):
        return Parameter("position/velocity/time", start=known, minimum=0, role="background")
    return Parameter("position/velocity/time", role="background", fixed=known)


def refuse_integrated(setting: Setting) -> None:
    """For a model of a velocity, or of any other rate whose autocorrelation has an integral."""
    name = setting.observed[0]
    if name == "position" or name in setting.periods or units.factor(setting.units.get(name, ""), "m"):
        cause = "is a position"
    elif wanders([run.series(name)[1] for run in setting.sample]):
        cause = (
            "does not forget its past within these runs, as if it were a position or another sum over time"
        )
    else:
        return
    raise InputError(
        f"observe: {name} {cause}, and this model needs a velocity in a steady state. Observe one, or fit a "
        "position with model: diffusion or langevin."
    )


def _refuse_wrapped(setting: Setting) -> None:
    for run in setting.runs:
        time, position = run.series("position")
        if len(time) < 3:
            continue
        steps, gaps = np.abs(np.diff(position)), np.diff(time)
        usual = np.quantile(steps, 0.75) * np.maximum(gaps / np.median(gaps), 1)
        jumps = (steps > SHARE_OF_RANGE * np.ptp(position)) & (steps > TIMES_USUAL_STEP * usual)
        if jumps.any():
            row = jumps.argmax()
            raise InputError(
                f"observe: the position of run {run.name} jumps by {steps[row]:.4g} at time "
                f"{time[row + 1]:g}, as "
                "if wrapped into a periodic box. Give unwrapped positions, such as LAMMPS's xu, or "
                "state the variable's `period` if it is an angle."
            )
