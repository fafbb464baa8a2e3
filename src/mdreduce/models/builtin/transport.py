"""Diffusion, viscosity and thermal conductivity, by the relations of Einstein, Green and Kubo."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
from jax.typing import ArrayLike

from mdreduce.config.section import Section
from mdreduce.core import units
from mdreduce.core.errors import InputError
from mdreduce.models.parameters import Parameter, Values
from mdreduce.models.setting import Setting, Trace
from mdreduce.models.spectral import Integral, only_variable

# Of the periodic images of a cubic box, in Yeh and Hummer's correction.
EWALD_CONSTANT = 2.837297
# The constants that describe the box, with their dimensions and an example of each.
STATE = {
    "volume": ("volume", 'volume: "6.475 nm^3"'),
    "kT": ("energy", 'temperature: "300 K"'),
    "viscosity": ("energy*time/volume", ""),
}
# κ·τ·L/kB is the heat capacity of a volume L·(mean free path)², so it is about 1 or more in dense matter.
LEAST_HEAT_CAPACITY = 3e-3


@dataclass(frozen=True, kw_only=True, eq=False)
class _Transport(Integral):
    class Options(Section):
        averaged: bool = False

    @classmethod
    def sort_keys(cls, setting: Setting) -> Setting:
        """A temperature becomes kT. Where the data have no unit of energy or volume, a constant's serves."""
        constants, known = dict(setting.constants), {**setting.units, "kB": "kB"}
        if {"temperature", "kT"} <= constants.keys():
            raise InputError("constants: give temperature or kT, not both.")
        for key in constants.keys() & {"temperature", "kT"}:
            number, unit = units.split(str(constants.pop(key)), f"constants.{key}")
            if key == "temperature" and not unit:
                reduced = (known.get("energy") or known.get("time", "")) in ("", "epsilon", "tau")
                unit = known.get("temperature") or ("" if reduced else "K")
            is_temperature = unit and (key == "temperature" or unit == "K")
            constants["kT"] = f"{number} {f'kB*({unit})' if is_temperature else unit}"
        for key, dimension in (("kT", "energy"), ("volume", "volume")):
            if key in constants and not known.get(dimension):
                known[dimension] = units.split(str(constants[key]), f"constants.{key}")[1]
                if dimension == "volume" and not known[dimension]:
                    known[dimension] = units.label("position^3", known)
        return replace(setting, constants=constants, units=known)


def _state(setting: Setting, run: Trace, name: str) -> float:
    """A constant of the box: the config's, else the run's own, else NaN."""
    if name not in setting.constants:
        return getattr(run, name, np.nan)
    unit = units.label(STATE[name][0], setting.units)
    return units.convert(setting.constants[name], unit, f"constants.{name}")


def _given(setting: Setting, *names: str) -> dict[str, Parameter]:
    return {
        name: Parameter(STATE[name][0], minimum=0, role="background")
        for name in names
        if name in setting.constants
    }


def _require_state(setting: Setting, purpose: str, variable: str) -> None:
    for name in ("volume", "kT"):
        if lacking := [run.name for run in setting.runs if np.isnan(_state(setting, run, name))]:
            what = "the volume" if name == "volume" else "the temperature, or kT,"
            raise InputError(
                f"constants: {purpose} needs {what} and the files of {lacking[0]} do not show it. Give it "
                f"as in `constants: {{{STATE[name][1]}}}`."
            )
    known = [name for name in ("energy", "volume") if setting.units.get(name)]
    unknown = [name for name in (variable, "time", "energy", "volume") if not setting.units.get(name)]
    if known and unknown:
        raise InputError(
            f"units: {purpose} combines {setting.units[known[0]]} with the unit of {unknown[0]}, which is "
            "unknown. Give that under the ensemble's `units`, or with the constant."
        )


def _has_dimension(setting: Setting, variable: str, *examples: str) -> bool:
    return any(units.factor(setting.units.get(variable, ""), example) for example in examples)


@dataclass(frozen=True, kw_only=True, eq=False)
class Diffusion(_Transport):
    """A particle's velocity along one axis is a steady signal, whose spectrum at zero is twice D."""

    class Options(_Transport.Options):
        observes: Literal["position", "velocity"] | None = None

    correction: float = np.nan
    """What a box of infinite size would add."""

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        options, variable = cls.Options.parse(setting.options, "options"), only_variable(setting)
        summed = (options.observes or _motion(setting, variable)) == "position"
        spec = Parameter(f"{variable}^2{'/' if summed else '*'}time", minimum=0, customary="m^2/s")
        corrected = "viscosity" in setting.constants
        derived = {"diffusion_coefficient_infinite": spec} if corrected else {}
        return cls(
            parameters={"diffusion_coefficient": spec, **_given(setting, "volume", "viscosity")},
            derived=derived,
            headline=("diffusion_coefficient", *derived),
            convention="Along each axis, the mean square displacement grows as 2·diffusion_coefficient·t. "
            "That is in this box; `constants.viscosity` gives the value for an infinite one.",
            variables=(variable,),
            summed=summed,
            instantaneous=not (summed or options.averaged),
            correction=_finite_size(setting, spec) if corrected else np.nan,
        )

    def derive(self, p: Values) -> Mapping[str, ArrayLike]:
        return dict.fromkeys(self.derived, p["diffusion_coefficient"] + self.correction)

    def require(self, setting: Setting) -> None:
        if self.derived:
            _require_state(setting, "the finite-size correction", self.variables[0])
        if self.summed:
            _require_unwrapped(setting, self.variables[0])


def _motion(setting: Setting, variable: str) -> str:
    if variable in ("position", "velocity"):
        return variable
    if _has_dimension(setting, variable, "m", "sigma"):
        return "position"
    if _has_dimension(setting, variable, "m/s", "sigma/tau"):
        return "velocity"
    raise InputError(
        f"observe: neither the name nor the unit of {variable!r} says what it is. Name it position or "
        "velocity, or give `options: {observes: position}` or `{observes: velocity}`."
    )


def _finite_size(setting: Setting, spec: Parameter) -> float:
    kT, volume, viscosity = (
        np.mean([_state(setting, run, name) for run in setting.runs])
        for name in ("kT", "volume", "viscosity")
    )
    if min(volume, viscosity) <= 0:
        return np.nan
    scale = units.factor(*(units.label(each, setting.units) for each in ("volume^(2/3)/time", spec.unit)))
    return EWALD_CONSTANT * kT / (6 * np.pi * viscosity * np.cbrt(volume)) * (scale or 1)


def _require_unwrapped(setting: Setting, variable: str) -> None:
    """A wrapped position leaps across its whole range, in a step far longer than any that it diffuses."""
    columns = [run.series(variable)[1] for run in setting.runs]
    steps = np.abs(np.concatenate([np.diff(column) for column in columns]))
    if variable in setting.periods:
        if np.sqrt(np.mean(steps**2)) > setting.periods[variable].length / 10:
            raise InputError(
                f"observe: {variable} moves too far between rows to be unwrapped. Write rows more often, or "
                "write unwrapped positions."
            )
        return
    span = max(map(np.max, columns)) - min(map(np.min, columns))
    leaps = steps > 0.8 * span
    if leaps.any() and not np.any(steps[~leaps] > 0.5 * span):
        raise InputError(
            f"observe: {variable} leaps by about {span:.4g}, so it is wrapped in a box that the files do not "
            "show. Give the box's length as the variable's `period`, or write unwrapped positions."
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Viscosity(_Transport):
    """A shear stress is a steady signal. The viscosity is V/kT times its autocorrelation's integral."""

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        options, variable = cls.Options.parse(setting.options, "options"), only_variable(setting)
        pressures = "Pa", "epsilon/sigma^3"
        if setting.units.get(variable) and not _has_dimension(setting, variable, *pressures):
            raise InputError(
                f"observe: {variable} is in {setting.units[variable]}, which is no stress. Observe the "
                "off-diagonal components of the pressure tensor."
            )
        spec = Parameter(f"{variable}^2*time*volume/energy", minimum=0, customary="mPa*s")
        return cls(
            parameters={"viscosity": spec, **_given(setting, "volume")},
            headline=("viscosity",),
            convention="The shear viscosity, by Green and Kubo, from the off-diagonal pressure.",
            variables=(variable,),
            instantaneous=not options.averaged,
            may_drift=False,
        )

    def require(self, setting: Setting) -> None:
        _require_state(setting, "the viscosity", self.variables[0])

    def prefactor(self, setting: Setting, run: Trace) -> float:
        return _state(setting, run, "volume") / _state(setting, run, "kT")


@dataclass(frozen=True, kw_only=True, eq=False)
class ThermalConductivity(_Transport):
    """The box's heat current is a steady signal. κ is its autocorrelation's integral over V·kB·T²."""

    class Options(_Transport.Options):
        per_volume: bool | None = None

    per_volume: bool

    @classmethod
    def _per_volume(cls, setting: Setting) -> bool:
        given = cls.Options.parse(setting.options, "options").per_volume
        densities = "W/m^2", "epsilon/(sigma^2*tau)"
        return _has_dimension(setting, setting.observed[0], *densities) if given is None else given

    @classmethod
    def sort_keys(cls, setting: Setting) -> Setting:
        """A flux with no unit has the one that its engine's style implies."""
        variable = only_variable(setting)
        dimension = "energy*velocity" + "/position^3" * cls._per_volume(setting)
        unit = setting.units.get(variable) or units.label(dimension, setting.units)
        return super().sort_keys(replace(setting, units={**setting.units, variable: unit}))

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        options, variable = cls.Options.parse(setting.options, "options"), setting.observed[0]
        per_volume = cls._per_volume(setting)
        dimension = f"kB*{variable}^2*time{'*' if per_volume else '/'}volume/energy^2"
        unit = units.label(dimension, setting.units)
        if unit and not any(units.factor(unit, each) for each in ("W/(m*K)", "kB/(sigma*tau)")):
            raise InputError(
                f"observe: {variable} is in {setting.units[variable]}, which is no heat flux"
                f"{' per volume' * per_volume}. Correct it under the ensemble's `units`."
            )
        scale = units.factor(units.label("kB/(time*volume^(1/3))", setting.units), unit) or 0.0
        length = np.cbrt(_state(setting, setting.runs[0], "volume"))
        return cls(
            parameters={
                "thermal_conductivity": Parameter(dimension, minimum=0, customary="W/(m*K)"),
                **_given(setting, "volume"),
            },
            headline=("thermal_conductivity",),
            convention=f"By Green and Kubo, with {variable} taken as "
            + ("a flux per volume." if per_volume else "the whole box's, not divided by its volume."),
            variables=(variable,),
            instantaneous=not options.averaged,
            least=0.0 if per_volume else LEAST_HEAT_CAPACITY * scale / (setting.timescale * length),
            too_small=f"{variable} is too small to be the whole box's heat current. If it was divided by "
            "the volume, give `options: {per_volume: true}`; if by the atoms, give it `per_atom: true`.",
            per_volume=per_volume,
        )

    def require(self, setting: Setting) -> None:
        _require_state(setting, "the thermal conductivity", self.variables[0])

    def prefactor(self, setting: Setting, run: Trace) -> float:
        volume = _state(setting, run, "volume")
        return (volume if self.per_volume else 1 / volume) / _state(setting, run, "kT") ** 2
