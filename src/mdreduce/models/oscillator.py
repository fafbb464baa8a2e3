"""One damped mode."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from pydantic import PositiveFloat

from mdreduce.config.section import Section
from mdreduce.core.errors import InputError
from mdreduce.models.epoch import Epoch
from mdreduce.models.modes import Modes, alignment_note, first_period, free_motion
from mdreduce.models.position import position_scale
from mdreduce.models.protocol import Parameter, Values
from mdreduce.models.ringing import Ringing, find_ringing
from mdreduce.models.setting import Trace

ROWS_FOR_GUESS = 20_000
# Of a velocity's spread. A mode has no mean velocity, so more than this is the whole system's drift.
LARGEST_MEAN = 0.05


class Oscillator(Modes):
    """One damped mode of velocity v, with energy = ½·mass·v² + floor and velocity = shape·v + noise.

    Its position is position_offset + position_scale·∫shape·v·dt + noise. The options make the decay rate
    decay_rate + damping_slope·A^power, with A the starting amplitude or the current one, √(v² + w²), and
    multiply the restoring force by 1 + cubic_stiffness·w².
    """

    convention = (
        "The velocity falls as exp(−decay_rate·t), so the energy falls twice as fast; omega is angular."
    )

    stiff = False

    class Options(Section):
        cubic_stiffness: bool = False
        amplitude_damping: Literal["starting", "current"] | None = None
        damping_power: PositiveFloat = 1.0

    def prepare(self) -> None:
        self.scale_known = {"mass", "shape"} <= set(self.setting.constants)
        self.amplitude_damping = self.options.amplitude_damping
        if "damping_power" in self.setting.options and not self.amplitude_damping:
            raise InputError("options: damping_power needs amplitude_damping: starting or current. Add it.")
        self.linear = not (self.options.cubic_stiffness or self.amplitude_damping == "current")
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
            self.convention += " decay_rate is the limit at zero amplitude."
        if self.options.cubic_stiffness:
            parameters["cubic_stiffness"] = Parameter(f"1/{self.speed(2)}", start=0)
        if self.per_unit_mass:
            parameters["mass"] = replace(parameters["mass"], fixed=1)
            parameters["kT"] = Parameter(self.speed(2), minimum=0, role="background")
            self.convention += " With no mass or temperature known, kT is per unit mass."
        if "position" in (*self.setting.observed, *self.setting.validated):
            parameters |= {
                "position_offset": Parameter("position", start=0, role="initial"),
                "position_scale": position_scale(self.setting),
                "position_noise": Parameter("position", minimum=0, role="background"),
            }
        elif "velocity" in self.setting.observed and self._drifts():
            parameters["velocity_offset"] = Parameter("velocity", start=0, role="initial")
        self.parameters = parameters
        self.derived = {"quality_factor": Parameter("1", minimum=0)}
        extras = [name for name in ("damping_slope", "cubic_stiffness") if name in parameters]
        self.headline = ["decay_rate", *extras, "omega", "quality_factor"]
        self.epoch = Epoch.of(self.setting, lambda run: 2 * self._ringing(run)[0].decay_rate)
        self.convention += self.epoch.note

    def _drifts(self) -> bool:
        halves = [np.array_split(run.series("velocity")[1], 2)[1] for run in self.setting.sample]
        return (
            np.median([abs(half.mean()) for half in halves]) > LARGEST_MEAN * self.setting.sizes["velocity"]
        )

    @property
    def _source(self) -> str:
        """The observed variable that shows the motion best."""
        observed = self.setting.observed
        return next((name for name in ("velocity", "position", "energy") if name in observed), observed[0])

    def _series(self, run: Trace) -> tuple[np.ndarray, np.ndarray]:
        rows = slice(ROWS_FOR_GUESS if self.setting.stochastic else None)
        time, values = run.series(self._source)
        return time[rows], values[rows]

    def _ringing(self, run: Trace) -> list[Ringing]:
        return find_ringing(*self._series(run), squared=self._source == "energy")

    def _steady_rate(self, p: Values) -> Any:
        """The part of the decay rate that does not change during a run."""
        if self.amplitude_damping != "starting":
            return p["decay_rate"]
        return p["decay_rate"] + p["damping_slope"] * p["amplitude"] ** self.options.damping_power

    def natural_frequency(self, p: Values) -> Any:
        return (p["omega"] ** 2 + self._steady_rate(p) ** 2) ** 0.5

    def _free_motion(self, t: ArrayLike, p: Values) -> Array:
        return jnp.stack(
            free_motion(t, p["omega"], self._steady_rate(p), p["amplitude"], p["phase"]), axis=-1
        )

    def _decay_rate(self, x: Array, p: Values) -> Array:
        if self.amplitude_damping != "current":
            return self._steady_rate(p)
        return p["decay_rate"] + p["damping_slope"] * jnp.sum(x**2) ** (self.options.damping_power / 2)

    def initial(self, p: Values) -> Array:
        return self._free_motion(0.0, p)

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        v, w = x
        natural = self.natural_frequency(p)
        restoring = w * (1 + p["cubic_stiffness"] * w**2) if self.options.cubic_stiffness else w
        return jnp.stack([-2 * self._decay_rate(x, p) * v - natural * restoring, natural * v])

    def diffusion(self, t: Array, x: Array, p: Values) -> Array:
        kick = jnp.sqrt(4 * jnp.abs(self._decay_rate(x, p)) * p["kT"] / p["mass"])
        return jnp.array([[kick], [0.0]])

    def solve(self, time: Array, p: Values) -> Array:
        time = self.epoch.since(time)
        return self._free_motion(time, p) if self.linear else super().solve(time, p)

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        seen = {
            "energy": p["mass"] * x[0] ** 2 / 2 + p["floor"],
            "velocity": p["shape"] * x[0] + p.get("velocity_offset", 0),
            "position": 0.0,
        }
        if "position_scale" in self.parameters:
            length = p["position_scale"] * p["shape"] / self.natural_frequency(p)
            seen["position"] = p["position_offset"] + length * x[1]
        return seen

    def noise(self, p: Values) -> Mapping[str, ArrayLike]:
        noise = {"velocity": self.other_modes(p, p["shape"] ** 2 / p["mass"])}
        return noise | (
            {"position": jnp.square(p["position_noise"])} if "position_noise" in self.parameters else {}
        )

    def derive(self, p: Values) -> Mapping[str, ArrayLike]:
        return {"quality_factor": p["omega"] / (2 * p["decay_rate"])}

    def guess(self, run: Trace) -> Sequence[Mapping[str, float]]:
        observed, constants = self.setting.observed, self.constants
        run, source = self.epoch.shifted(run), self._source
        from_energy = source == "energy"
        _, values = self._series(run)
        guesses = []
        for ringing in self._ringing(run):
            guess = {"omega": ringing.omega, "decay_rate": ringing.decay_rate, "phase": ringing.phase}
            if from_energy:
                guess |= {"amplitude": np.sqrt(2 * ringing.size / constants["mass"]), "floor": ringing.floor}
            else:
                gain = constants["shape"]
                if source == "position":
                    gain *= constants.get("position_scale", 1) / ringing.omega
                    guess["phase"] += np.pi / 2
                guess["amplitude"] = ringing.size / abs(gain)
                guess["phase"] += np.pi * (gain < 0)
                if self.setting.stochastic:
                    guess |= self._thermal_guess(run, values[len(values) // 2 :].var() / gain**2)
            if "velocity_offset" in self.parameters:
                guess["velocity_offset"] = ringing.floor
            if "position" in observed:
                position = run.series("position")[1]
                guess["position_offset"] = position.mean()
                if source == "velocity":
                    guess["position_scale"] = ringing.omega * position.std() / (values.std() or 1)
            if not from_energy and "energy" in observed:
                time, energy = run.series("energy")
                v, _ = free_motion(
                    time, ringing.omega, ringing.decay_rate, guess["amplitude"], guess["phase"], np
                )
                slope, guess["floor"] = np.polyfit(v**2, energy, 1)
                guess["mass"] = 2 * abs(slope)
            guesses.append(guess)
        return guesses

    def _thermal_guess(self, run: Trace, variance: float) -> dict[str, float]:
        """The kT or the mass at which v has this variance."""
        kT = self.constants.get("kT", run.kT)
        return (
            {"mass": kT / variance}
            if np.isfinite(kT)
            else {"kT": variance * self.constants.get("mass", 1), "mass": 1}
        )

    def align(self, p: Values, run: Trace, variable: str) -> tuple[Values, str]:
        if variable not in ("velocity", "position"):
            return p, ""
        time, measured = first_period(self.epoch.shifted(run), variable, p["omega"])
        v, w = free_motion(time, p["omega"], self._steady_rate(p), p["amplitude"], p["phase"], np)
        if variable == "position":
            length, offset = np.polyfit(w, measured, 1)
            scale = length * self.natural_frequency(p) / p["shape"]
            return {**p, "position_scale": scale, "position_offset": offset}, alignment_note(
                scale_known=False
            )
        scale = v @ measured / (v @ v)
        shape = np.copysign(p["shape"], scale) if self.scale_known else scale
        return {**p, "shape": shape}, alignment_note(self.scale_known)
