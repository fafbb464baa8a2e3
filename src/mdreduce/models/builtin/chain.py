"""A periodic bar of equal elements."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product
from types import ModuleType
from typing import Annotated, Any, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from pydantic import Field, PositiveInt

from mdreduce.config.section import Section
from mdreduce.core.errors import InputError
from mdreduce.core.findings import Repair
from mdreduce.models.adaptive import BuiltIn
from mdreduce.models.bound import BoundModel
from mdreduce.models.builtin import mechanics
from mdreduce.models.builtin.epoch import epoch_note, find_epoch, since
from mdreduce.models.builtin.mechanics import alignment_note, first_period, free_motion
from mdreduce.models.builtin.ringing import Ringing, find_lines, find_ringing, fit_ringing
from mdreduce.models.parameters import Parameter, Values
from mdreduce.models.setting import Setting, Trace

MOST_MODES = 5
# Thermal motion alone gives a mode this many kT about once in 3,000 runs.
EXCITED = 8


@dataclass(frozen=True, kw_only=True, eq=False)
class Chain(BuiltIn):
    """A periodic bar of equal elements, with elasticity, dispersion and momentum diffusion.

    With Δ the second difference over the squared spacing, the displacements u of the elements obey
        ü = sound_speed²·(Δu − dispersion·Δ²u) + viscosity·Δu̇.
    The standing wave sin(2πn·x/length) is an exact mode, on which −Δ is K² = (2·sin(πn/elements)/spacing)².
    So the state is the excited modes, with ω₀² = sound_speed²·K²·(1 + dispersion·K²) and γ = viscosity·K²/2.
    """

    class Options(Section):
        elements: Annotated[int, Field(ge=3, le=100_000)] = 24
        probe: PositiveInt | None = None
        modes: list[PositiveInt] = Field([], max_length=12)
        moving_floor: bool | None = None

    alternatives = "Name the excited modes under options.modes, or try model: modes."

    options: Options
    modes: Sequence[int]
    lines: Mapping[int, Ringing]
    """A typical spectral line of each mode that was seen, to start from."""
    source: str
    """The observed variable in which they were sought."""
    scale_known: bool
    equipartition: bool

    @classmethod
    def sort_keys(cls, setting: Setting) -> Setting:
        given = {**setting.constants, **setting.options}
        options = {key for key in (*cls.Options.model_fields, *setting.options) if key != "length"}
        return replace(
            setting,
            constants={key: value for key, value in given.items() if key not in options},
            options={key: value for key, value in given.items() if key in options},
        )

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        options = cls.Options.parse(setting.options, "options")
        elements, probe = options.elements, options.probe
        if "length" not in setting.constants:
            raise InputError("constants: model chain needs the bar's length. Add it, as in {length: 37.85}.")
        if (probe or 0) > elements or 2 * max(options.modes, default=0) >= elements:
            raise InputError(
                f"options: probe must be from 1 to {elements}, and each mode under {elements / 2:g}."
            )
        if len(setting.observed) > 1 and not probe:
            raise InputError(
                "options: to fit both energy and velocity, give probe, the element whose velocity it is."
            )
        source = "energy" if "energy" in setting.observed else setting.observed[0]
        epoch = find_epoch(
            setting, lambda run: 2 * find_ringing(*run.series(source), source == "energy")[0].decay_rate
        )
        runs = [since(epoch, run) for run in setting.runs[:: max(1, len(setting.runs) // 5)][:5]]
        lines = _excited_modes(runs, source, options)
        modes = sorted(set(options.modes)) or list(lines)
        parameters = {
            "sound_speed": Parameter("position/time", minimum=0),
            "viscosity": Parameter("position^2/time", minimum=0),
            "dispersion": Parameter("position^2", fixed=0 if len(modes) == 1 else None),
            "length": Parameter("position", minimum=0, role="background"),
            **mechanics.backgrounds(setting, unit_mass=4),
            **mechanics.moving_floor(
                setting,
                options.moving_floor,
                lambda run: find_ringing(*since(epoch, run).series("energy"), True)[0],
            ),
        }
        for n in modes:
            shape = np.sin(2 * np.pi * n * (probe - 0.5) / elements) if probe else 1.0
            parameters |= mechanics.initial_state(setting, f"_{n}") | {
                f"shape_{n}": Parameter("1", fixed=shape)
            }
        return cls(
            parameters=parameters,
            convention="viscosity is kinematic and longitudinal: a wave of number k decays at "
            f"viscosity·k²/2.{epoch_note(epoch)}",
            independent_blocks=len(modes),
            starting_time=epoch,
            options=options,
            modes=modes,
            lines=lines,
            source=source,
            scale_known=bool(probe) and "mass" in setting.constants,
            equipartition=mechanics.uses_equipartition(setting),
        )

    def _each(self, p: Values, name: str, xp: ModuleType = jnp) -> Any:
        return xp.stack([p[f"{name}_{n}"] for n in self.modes])

    def _rates(self, p: Values, xp: ModuleType = jnp) -> tuple[Any, Any]:
        """Each mode's ω and γ."""
        squared = _wavenumbers(self.modes, self.options.elements, p["length"]) ** 2
        decay = p["viscosity"] * squared / 2
        return xp.sqrt(p["sound_speed"] ** 2 * squared * (1 + p["dispersion"] * squared) - decay**2), decay

    def _free_motion(self, t: Any, p: Values, xp: ModuleType = jnp) -> tuple:
        return free_motion(
            t, *self._rates(p, xp), self._each(p, "amplitude", xp), self._each(p, "phase", xp), xp
        )

    def initial(self, p: Values) -> Array:
        return self.solve(jnp.zeros(1), p)[0]

    def solve(self, time: Array, p: Values) -> Array:
        states = self._free_motion(time[:, None], p)
        return jnp.stack(states, axis=-1).reshape(len(time), -1)

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        omega, decay = self._rates(p)
        natural, v, w = jnp.hypot(omega, decay), x[::2], x[1::2]
        return jnp.stack([-2 * decay * v - natural * w, natural * v], axis=-1).ravel()

    def diffusion(self, t: Array, x: Array, p: Values) -> Array:
        # A standing wave's mass is half the bar's.
        return jnp.eye(len(x))[:, ::2] * jnp.sqrt(8 * self._rates(p)[1] * p["kT"] / p["mass"])

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        v, heat = x[::2], p["heat_share"] * jnp.sum(x**2) if "heat_share" in self.parameters else 0
        return {
            "energy": p["mass"] * (jnp.sum(v**2) - heat) / 4 + p["floor"],
            "velocity": jnp.sum(self._each(p, "shape") * v),
        }

    def noise(self, p: Values) -> Mapping[str, ArrayLike]:
        inverse_mass = 2 * jnp.sum(self._each(p, "shape") ** 2) / p["mass"]
        return {"velocity": mechanics.other_modes(p, inverse_mass, self.equipartition)}

    def starting_values(self, bound: BoundModel, run: Trace) -> Sequence[Values]:
        constants, run = bound.constants, since(self.starting_time, run)
        squared = _wavenumbers(list(self.lines), self.options.elements, constants["length"]) ** 2
        omega, decay = np.array([line[:2] for line in self.lines.values()]).T
        speeds = (omega**2 + decay**2) / squared
        bend, speed = np.polyfit(squared, speeds, 1) if len(squared) > 1 else (0.0, speeds[0])
        guess = {
            "sound_speed": np.sqrt(speed),
            "viscosity": np.median(2 * decay / squared),
            "dispersion": bend / speed,
        }
        omegas, decays = self._rates(guess | bound.given_start | constants, np)
        from_energy, shapes = self.source == "energy", self._each(constants, "shape", np)
        lines = fit_ringing(*run.series(self.source), omegas, decays, squared=from_energy)
        sizes, phases = np.array([(line.size, line.phase) for line in lines]).T
        if "velocity" not in bound.setting.observed:
            amplitudes = np.sqrt(4 * sizes / constants["mass"])
        else:
            waves = fit_ringing(*run.series("velocity"), omegas, decays, squared=False)
            heights, phases = np.array([(wave.size, wave.phase) for wave in waves]).T
            amplitudes, phases = heights / np.maximum(np.abs(shapes), 0.1), phases + np.pi * (shapes < 0)
            guess |= {"mass": 4 * sizes.sum() / np.sum(amplitudes**2)} if from_energy else {}
        for n, amplitude, phase in zip(self.modes, amplitudes, phases, strict=True):
            guess |= {f"amplitude_{n}": amplitude, f"phase_{n}": phase}
        return [guess | {"floor": lines[0].floor, "heat_share": (1 - lines[0].level) / 2}]

    def richer_form(self) -> Repair | None:
        return mechanics.floor_repair(self.source, self.parameters)

    def align_to(self, p: Values, run: Trace, variable: str) -> tuple[Values, str]:
        if variable != "velocity":
            return p, ""
        time, measured = first_period(since(self.starting_time, run), variable, self._rates(p, np)[0][0])
        waves = self._free_motion(time[:, None], p, np)[0]
        if self.options.probe:
            choices = np.array(list(product((1, -1), repeat=len(self.modes)))) * self._each(p, "shape", np)
            paths = choices @ waves.T
            if not self.scale_known:
                choices *= (paths @ measured / (np.sum(paths**2, axis=1) + 1e-300))[:, None]
            shapes = choices[np.sum((choices @ waves.T - measured) ** 2, axis=1).argmin()]
        else:
            shapes = np.linalg.lstsq(waves, measured)[0]
        found = {f"shape_{n}": shape for n, shape in zip(self.modes, shapes, strict=True)}
        return {**p, **found}, alignment_note(self.scale_known)


def _wavenumbers(modes: Sequence[int], elements: int, length: Any) -> Any:
    return 2 * np.sin(np.pi * np.array(modes) / elements) * elements / length


def _excited_modes(runs: Sequence[Trace], source: str, options: Chain.Options) -> dict[int, Ringing]:
    """The modes that ring in most runs, and a typical line of each. The lowest is taken for mode 1."""
    allowed = sorted(set(options.modes)) or list(range(1, (options.elements + 1) // 2))
    wavenumbers, squared = _wavenumbers(allowed, options.elements, 1), source == "energy"
    ratios = wavenumbers / wavenumbers[0]
    seen: dict[int, list[Ringing]] = {}
    for run in runs:
        least = EXCITED * np.nan_to_num(run.kT) if squared else 0
        lines = find_lines(*run.series(source), squared, least, min(MOST_MODES, len(allowed)))
        nearest = {
            allowed[np.abs(ratios - line.omega / lines[0].omega).argmin()]: line for line in lines[::-1]
        }
        for n, line in nearest.items():
            seen.setdefault(n, []).append(line)
    return {
        n: Ringing(*np.median(lines, axis=0))
        for n, lines in sorted(seen.items())
        if 2 * len(lines) > len(runs)
    }
