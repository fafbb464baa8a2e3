"""One damped mode."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from pydantic import PositiveFloat

from mdreduce.config.section import Section
from mdreduce.core.errors import InputError
from mdreduce.core.findings import Direct, Repair
from mdreduce.models.adaptive import BuiltIn
from mdreduce.models.bound import BoundModel
from mdreduce.models.builtin import direct, mechanics
from mdreduce.models.builtin.epoch import epoch_note, find_epoch, since
from mdreduce.models.builtin.mechanics import alignment_note, first_period, free_motion, speed
from mdreduce.models.builtin.position import position_scale
from mdreduce.models.builtin.ringing import Ringing, find_ringing
from mdreduce.models.parameters import Parameter, Values
from mdreduce.models.setting import Setting, Trace

ROWS_FOR_GUESS = 20_000
# Of a velocity's standard deviation. A mode has no mean velocity, so more is the whole system's drift.
LARGEST_MEAN = 0.05
CONVENTION = "The velocity falls as exp(−decay_rate·t), so the energy falls twice as fast; omega is angular."


@dataclass(frozen=True, kw_only=True, eq=False)
class Oscillator(BuiltIn):
    """One damped mode of velocity v, with energy = ½·mass·v² + floor and velocity = shape·v + noise.

    In a total energy the floor moves too: it is lower by heat_share·½·mass·(v² + w²).
    Its position is position_offset + position_scale·∫shape·v·dt + noise. The options make the decay rate
    decay_rate + damping_slope·A^power, with A the starting amplitude or the current one, √(v² + w²), and
    multiply the restoring force by 1 + cubic_stiffness·w².
    """

    class Options(Section):
        cubic_stiffness: bool = False
        amplitude_damping: Literal["starting", "current"] | None = None
        damping_power: PositiveFloat = 1.0
        moving_floor: bool | None = None

    alternatives = (
        "Try model: chain or modes for several waves, or the options amplitude_damping and cubic_stiffness."
    )

    options: Options
    source: str
    """The observed variable that shows the motion best."""
    scale_known: bool
    equipartition: bool

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        options = cls.Options.parse(setting.options, "options")
        if "damping_power" in setting.options and not options.amplitude_damping:
            raise InputError("options: damping_power needs amplitude_damping: starting or current. Add it.")
        observed, parameters = setting.observed, _parameters(setting, options)
        source = next((name for name in ("velocity", "position", "energy") if name in observed), observed[0])
        epoch = find_epoch(setting, lambda run: 2 * _ringing(run, source)[0].decay_rate)
        parameters |= mechanics.moving_floor(
            setting, options.moving_floor, lambda run: _ringing(since(epoch, run), "energy")[0]
        )
        notes = {
            " decay_rate is the limit at zero amplitude.": options.amplitude_damping,
            " With no mass or temperature known, kT is per unit mass.": mechanics.is_per_unit_mass(setting),
        }
        extras = [name for name in ("damping_slope", "cubic_stiffness") if name in parameters]
        return cls(
            parameters=parameters,
            derived={"quality_factor": Parameter("1", minimum=0)},
            headline=["decay_rate", *extras, "omega", "quality_factor"],
            convention=CONVENTION + "".join(note for note, true in notes.items() if true) + epoch_note(epoch),
            starting_time=epoch,
            options=options,
            source=source,
            scale_known={"mass", "shape"} <= set(setting.constants),
            equipartition=mechanics.uses_equipartition(setting),
        )

    @property
    def is_linear(self) -> bool:
        return not (self.options.cubic_stiffness or self.options.amplitude_damping == "current")

    def _steady_rate(self, p: Values) -> Any:
        """The part of the decay rate that does not change during a run."""
        if self.options.amplitude_damping != "starting":
            return p["decay_rate"]
        return p["decay_rate"] + p["damping_slope"] * p["amplitude"] ** self.options.damping_power

    def natural_frequency(self, p: Values) -> Any:
        return (p["omega"] ** 2 + self._steady_rate(p) ** 2) ** 0.5

    def _free_motion(self, t: ArrayLike, p: Values) -> Array:
        return jnp.stack(
            free_motion(t, p["omega"], self._steady_rate(p), p["amplitude"], p["phase"]), axis=-1
        )

    def _decay_rate(self, x: Array, p: Values) -> Array:
        if self.options.amplitude_damping != "current":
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

    def solve(self, time: Array, p: Values) -> Array | None:
        return self._free_motion(time, p) if self.is_linear else None

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        heat = p["heat_share"] * jnp.sum(x**2) if "heat_share" in self.parameters else 0
        v, w = x
        if "quadrature" in self.parameters:
            v, w = (1 - p["quadrature"]) * x + p["quadrature"] * jnp.stack([w, -v])
        seen = {
            "energy": p["mass"] * (x[0] ** 2 - heat) / 2 + p["floor"],
            "velocity": p["shape"] * v + p.get("velocity_offset", 0),
            "position": 0.0,
        }
        if "position_scale" in self.parameters:
            length = p["position_scale"] * p["shape"] / self.natural_frequency(p)
            seen["position"] = p["position_offset"] + length * w
        return seen

    def noise(self, p: Values) -> Mapping[str, ArrayLike]:
        noise = {"velocity": mechanics.other_modes(p, p["shape"] ** 2 / p["mass"], self.equipartition)}
        if "position_noise" in self.parameters:
            noise["position"] = jnp.square(p["position_noise"])
        return noise

    def derive(self, p: Values) -> Mapping[str, ArrayLike]:
        return {"quality_factor": p["omega"] / (2 * p["decay_rate"])}

    def starting_values(self, bound: BoundModel, run: Trace) -> Sequence[Values]:
        setting, constants, source = bound.setting, bound.constants, self.source
        run = since(self.starting_time, run)
        head = run.observed([source]).take(slice(ROWS_FOR_GUESS if setting.stochastic else None))
        values, guesses = head.values[source], []
        for ringing in _ringing(head, source):
            guess = {"omega": ringing.omega, "decay_rate": ringing.decay_rate, "phase": ringing.phase}
            if source == "energy":
                guess |= {"amplitude": np.sqrt(2 * ringing.size / constants["mass"]), "floor": ringing.floor}
                guess["heat_share"] = (1 - ringing.level) / 2
            else:
                gain = constants["shape"]
                if source == "position":
                    gain *= constants.get("position_scale", 1) / ringing.omega
                    guess["phase"] += np.pi / 2
                guess["amplitude"] = ringing.size / abs(gain)
                guess["phase"] += np.pi * (gain < 0)
                guess["velocity_offset"] = ringing.floor
                if setting.stochastic:
                    guess |= _thermal_guess(constants, run, values[len(values) // 2 :].var() / gain**2)
            if "position" in setting.observed:
                position = run.series("position")[1]
                guess["position_offset"] = position.mean()
                if source == "velocity":
                    guess["position_scale"] = ringing.omega * position.std() / (values.std() or 1)
            if source != "energy" and "energy" in setting.observed:
                time, energy = run.series("energy")
                v, w = free_motion(
                    time, ringing.omega, ringing.decay_rate, guess["amplitude"], guess["phase"], np
                )
                terms = [v**2, np.ones_like(v), *([v**2 + w**2] if "heat_share" in self.parameters else [])]
                half_mass, guess["floor"], *heat = np.linalg.lstsq(np.transpose(terms), energy)[0]
                guess |= {"mass": 2 * abs(half_mass), "heat_share": -sum(heat) / half_mass}
            guesses.append(guess)
        return guesses

    def align_to(self, p: Values, run: Trace, variable: str) -> tuple[Values, str]:
        if variable not in ("velocity", "position"):
            return p, ""
        time, measured = first_period(since(self.starting_time, run), variable, p["omega"])
        v, w = free_motion(time, p["omega"], self._steady_rate(p), p["amplitude"], p["phase"], np)
        if "quadrature" in self.parameters:
            # A potential energy swings as a kinetic one does, a quarter of a period later.
            own, other = (v, w) if variable == "velocity" else (w, v)
            if abs(np.corrcoef(other, measured)[0, 1]) > abs(np.corrcoef(own, measured)[0, 1]):
                p, v, w = {**p, "quadrature": 1.0}, w, -v
        if variable == "position":
            length, offset = np.polyfit(w, measured, 1)
            scale = length * self.natural_frequency(p) / p["shape"]
            return {**p, "position_scale": scale, "position_offset": offset}, alignment_note(False)
        scale = v @ measured / (v @ v)
        shape = np.copysign(p["shape"], scale) if self.scale_known else scale
        return {**p, "shape": shape}, alignment_note(self.scale_known)

    def richer_form(self) -> Repair | None:
        return mechanics.floor_repair(self.source, self.parameters)

    def examine_directly(self, bound: BoundModel) -> Sequence[Direct]:
        # An energy swings and falls twice as fast as the wave.
        power, runs = 2 if self.source == "energy" else 1, bound.setting.sample[: direct.MOST_RUNS]
        omega = np.median(
            [_ringing(since(self.starting_time, run), self.source)[0].omega for run in runs[:3]]
        )
        rates, omegas = np.swapaxes(
            [direct.envelope_slopes(*run.series(self.source), power * omega) / power for run in runs], 0, 1
        )
        found = [
            *direct.pooled("decay_rate", rates, "the slope of the envelope"),
            *direct.pooled("omega", omegas, "the slope of the phase"),
        ]
        # With amplitude_damping, decay_rate is an extrapolation that no run shows.
        return [] if self.options.amplitude_damping else found


def _parameters(setting: Setting, options: Oscillator.Options) -> dict[str, Parameter]:
    parameters = {
        "decay_rate": Parameter(
            "1/time", minimum=0, seen_as=None if options.amplitude_damping else "line width"
        ),
        "omega": Parameter(
            "1/time",
            minimum=0,
            angular=True,
            scope="condition" if options.amplitude_damping else None,
            seen_as="line place",
        ),
        **mechanics.initial_state(setting),
        **mechanics.backgrounds(setting, unit_mass=2),
        "shape": Parameter("1", fixed=1),
    }
    if options.amplitude_damping:
        parameters["damping_slope"] = Parameter(f"1/time/{speed(setting, options.damping_power)}", start=0)
    if options.cubic_stiffness:
        parameters["cubic_stiffness"] = Parameter(f"1/{speed(setting, 2)}", start=0)
    if mechanics.is_per_unit_mass(setting):
        parameters["mass"] = replace(parameters["mass"], fixed=1)
        parameters["kT"] = Parameter(speed(setting, 2), minimum=0, role="background", optional=True)
    if list(setting.observed) == ["energy"] and setting.validated:
        parameters["quadrature"] = Parameter("1", fixed=0, role="background")
    if "position" in setting.variables:
        parameters |= {
            "position_offset": Parameter("position", start=0, role="initial", optional=True),
            "position_scale": position_scale(setting),
            "position_noise": Parameter("position", minimum=0, role="background", optional=True),
        }
    elif "velocity" in setting.observed and _drifts(setting):
        parameters["velocity_offset"] = Parameter("velocity", start=0, role="initial")
    return parameters


def _drifts(setting: Setting) -> bool:
    halves = [np.array_split(run.series("velocity")[1], 2)[1] for run in setting.sample]
    return bool(np.median([abs(half.mean()) for half in halves]) > LARGEST_MEAN * setting.sizes["velocity"])


def _ringing(run: Trace, source: str) -> list[Ringing]:
    return find_ringing(*run.series(source), squared=source == "energy")


def _thermal_guess(constants: Values, run: Trace, variance: float) -> dict[str, float]:
    """The kT or the mass at which v has this variance."""
    if np.isfinite(kT := constants.get("kT", run.kT)):
        return {"mass": kT / variance}
    return {"kT": variance * constants.get("mass", 1), "mass": 1}
