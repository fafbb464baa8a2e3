"""One damped mode."""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from pydantic import PositiveFloat

from mdreduce.config.section import Section
from mdreduce.models.modes import Modes, alignment_note, first_period, free_motion
from mdreduce.models.protocol import Parameter, Values
from mdreduce.models.ringing import find_ringing
from mdreduce.models.setting import Trace


class Oscillator(Modes):
    """One damped mode of velocity v, with energy = ½·mass·v² + floor and velocity = shape·v + noise.

    With amplitude A = √(v² + w²), the options make the decay rate decay_rate + damping_slope·A^power and
    multiply the restoring force by 1 + cubic_stiffness·w².
    """

    convention = (
        "The velocity falls as exp(−decay_rate·t), so the energy falls twice as fast; omega is angular."
    )

    stiff = False

    class Options(Section):
        cubic_stiffness: bool = False
        amplitude_damping: bool = False
        damping_power: PositiveFloat = 1.0

    def prepare(self) -> None:
        self.scale_known = {"mass", "shape"} <= set(self.setting.constants)
        self.amplitude_damping = self.options.amplitude_damping or "damping_power" in self.setting.options
        self.linear = not (self.options.cubic_stiffness or self.amplitude_damping)
        parameters = {
            "decay_rate": Parameter("1/time", minimum=0),
            "omega": Parameter("1/time", minimum=0),
            **self.initial_state(),
            **self.backgrounds(unit_mass=2),
            "shape": Parameter("1", fixed=1),
        }
        if self.amplitude_damping:
            parameters["damping_slope"] = Parameter(
                f"1/time/{self.speed(self.options.damping_power)}", start=0
            )
        if self.options.cubic_stiffness:
            parameters["cubic_stiffness"] = Parameter(f"1/{self.speed(2)}", start=0)
        self.parameters = parameters
        self.derived = {"quality_factor": Parameter("1", minimum=0)}
        extras = [name for name in ("damping_slope", "cubic_stiffness") if name in parameters]
        self.headline = ["decay_rate", *extras, "omega", "quality_factor"]

    def _free_motion(self, t: ArrayLike, p: Values) -> Array:
        return jnp.stack(free_motion(t, p["omega"], p["decay_rate"], p["amplitude"], p["phase"]), axis=-1)

    def _decay_rate(self, x: Array, p: Values) -> Array:
        if not self.amplitude_damping:
            return p["decay_rate"]
        return p["decay_rate"] + p["damping_slope"] * jnp.sum(x**2) ** (self.options.damping_power / 2)

    def initial(self, p: Values) -> Array:
        return self._free_motion(0.0, p)

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        v, w = x
        natural = jnp.hypot(p["omega"], p["decay_rate"])
        restoring = w * (1 + p["cubic_stiffness"] * w**2) if self.options.cubic_stiffness else w
        return jnp.stack([-2 * self._decay_rate(x, p) * v - natural * restoring, natural * v])

    def diffusion(self, t: Array, x: Array, p: Values) -> Array:
        kick = jnp.sqrt(4 * jnp.abs(self._decay_rate(x, p)) * p["kT"] / p["mass"])
        return jnp.array([[kick], [0.0]])

    def solve(self, time: Array, p: Values) -> Array:
        return self._free_motion(time, p) if self.linear else super().solve(time, p)

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        return {"energy": p["mass"] * x[0] ** 2 / 2 + p["floor"], "velocity": p["shape"] * x[0]}

    def noise(self, p: Values) -> Mapping[str, ArrayLike]:
        return {"velocity": self.other_modes(p, p["shape"] ** 2 / p["mass"])}

    def derive(self, p: Values) -> Mapping[str, ArrayLike]:
        return {"quality_factor": p["omega"] / (2 * p["decay_rate"])}

    def guess(self, run: Trace) -> Sequence[Mapping[str, float]]:
        observed, constants = self.setting.observed, self.constants
        from_energy = "velocity" not in observed
        guesses = []
        for ringing in find_ringing(
            *run.series("energy" if from_energy else "velocity"), squared=from_energy
        ):
            guess = {"omega": ringing.omega, "decay_rate": ringing.decay_rate, "phase": ringing.phase}
            if from_energy:
                guess |= {"amplitude": np.sqrt(2 * ringing.size / constants["mass"]), "floor": ringing.floor}
            else:
                guess["amplitude"] = ringing.size / abs(constants["shape"])
                guess["phase"] += np.pi * (constants["shape"] < 0)
            if not from_energy and "energy" in observed:
                time, energy = run.series("energy")
                v, _ = free_motion(
                    time, *(guess[k] for k in ("omega", "decay_rate", "amplitude", "phase")), np
                )
                slope, guess["floor"] = np.polyfit(v**2, energy, 1)
                guess["mass"] = 2 * abs(slope)
            guesses.append(guess)
        return guesses

    def align(self, p: Values, run: Trace, variable: str) -> tuple[Values, str]:
        if variable != "velocity":
            return p, ""
        time, measured = first_period(run, variable, p["omega"])
        v, _ = free_motion(time, p["omega"], p["decay_rate"], p["amplitude"], p["phase"], np)
        scale = v @ measured / (v @ v)
        shape = np.copysign(p["shape"], scale) if self.scale_known else scale
        return {**p, "shape": shape}, alignment_note(self.scale_known)
