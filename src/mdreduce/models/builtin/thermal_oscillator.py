"""One mode that gives its energy to a finite heat bath."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from jax.typing import ArrayLike

from mdreduce.core.errors import InputError
from mdreduce.core.findings import Direct, Repair
from mdreduce.core.units import thermal_energy_factor
from mdreduce.models.adaptive import BuiltIn
from mdreduce.models.bound import BoundModel
from mdreduce.models.builtin.mechanics import first_period, is_per_unit_mass, speed
from mdreduce.models.builtin.oscillator import Oscillator
from mdreduce.models.metriplectic.protocol import Metriplectic, with_k_b
from mdreduce.models.metriplectic.thermodynamics import Balance, thermodynamic_curves
from mdreduce.models.parameters import Parameter, Table, Values
from mdreduce.models.setting import Setting, Trace

BATH = "bath_temperature"


@dataclass(frozen=True, kw_only=True, eq=False)
class ThermalOscillator(BuiltIn, Metriplectic):
    """One damped mode whose lost energy warms a finite bath, in metriplectic form.

    The state is the oscillator's (v, w), and the total energy over `mass`, counted from the bath's at the
    start. The bath holds what the wave has lost, at starting_temperature + heat/heat_capacity. S is in k_B.
    """

    Options = Oscillator.Options  # type: ignore[assignment]

    alternatives = Oscillator.alternatives

    mode: Oscillator
    sees_bath: bool
    finite: bool
    """Where neither the data nor a constant tell its size, the bath is infinite."""
    boltzmann: float | None
    balance_units: tuple[str, str]

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        sees_bath, capacity_given = BATH in setting.observed, "heat_capacity" in setting.constants
        of_wave = replace(setting, observed=[name for name in setting.observed if name != BATH])
        if not of_wave.observed:
            raise InputError(f"observe: {BATH} alone does not show the wave. Add energy or velocity.")
        if BATH in setting.validated and not capacity_given:
            raise InputError(
                f"validate: predicting {BATH} needs heat_capacity. Give it under `constants`, or observe "
                f"{BATH} instead."
            )
        if capacity_given and is_per_unit_mass(of_wave):
            raise InputError(
                "constants: heat_capacity needs the wave's energy. Give mass too, or observe energy."
            )
        mode, units = Oscillator.for_data(of_wave), setting.units
        degrees = BATH if units.get(BATH) or sees_bath else "temperature"
        energy_unit = "" if is_per_unit_mass(of_wave) else units.get("energy", "")

        parameters, derived = dict(mode.parameters), dict(mode.derived)
        capacity = Parameter(f"energy/{degrees}", minimum=0)
        if capacity_given:
            parameters["heat_capacity"] = replace(capacity, role="background")
        elif sees_bath:
            # One run's rise can be zero within its noise, so heat capacities would have no mean over runs.
            parameters["warming"] = Parameter(f"{degrees}/{speed(of_wave, 2)}")
            if "energy" in setting.observed or "mass" in setting.constants:
                derived["heat_capacity"] = capacity
        if sees_bath or (capacity_given and "energy" in setting.observed):
            derived["temperature_rise"] = Parameter(degrees, role="initial")
        if BATH in setting.variables:
            parameters["starting_temperature"] = Parameter(
                degrees, minimum=0, role="initial" if sees_bath else "background", optional=True
            )
        model = cls(
            parameters=parameters,
            derived=derived,
            headline=[*mode.headline, *(name for name in derived if name not in mode.derived)],
            convention=mode.convention,
            starting_time=mode.starting_time,
            mode=mode,
            sees_bath=sees_bath,
            finite=capacity_given or sees_bath,
            boltzmann=thermal_energy_factor(units.get(degrees, ""), energy_unit),
            balance_units=(energy_unit, "kB"),
        )
        return with_k_b(model, setting)

    def check_on(self, bound: BoundModel) -> None:
        """The conditions hold for any parameters."""

    # Energies are kept per unit mass, so that the path needs no mass that only the noise can tell.
    def _wave(self, x: Array, p: Values) -> Array:
        v, w = x[:2]
        return (v**2 + w**2 + p.get("cubic_stiffness", 0.0) * w**4 / 2) / 2

    def _heat(self, x: Array, p: Values) -> Array:
        return x[2] - self._wave(x, p)

    def _warming(self, p: Values) -> Array:
        """mass/heat_capacity."""
        return p["mass"] / p["heat_capacity"] if "heat_capacity" in self.parameters else p.get("warming", 0.0)

    def _bath(self, p: Values) -> tuple[Array, Array]:
        """kT at the start, and its derivative in `_heat`."""
        if not self.sees_bath:
            return p["kT"], (self.boltzmann or 1.0) * self._warming(p)
        boltzmann = self.boltzmann or p["kT"] / p["starting_temperature"]
        return boltzmann * p["starting_temperature"], boltzmann * self._warming(p)

    def _entropy_of(self, heat: ArrayLike, p: Values) -> Array:
        """∫ mass·d(heat)/kT, in a form that holds for an infinite bath too."""
        kT, kT_per_heat = self._bath(p)
        rise = kT_per_heat * heat / kT
        small = jnp.abs(rise) < 1e-5
        safe = jnp.where(small, 1.0, rise)
        return p["mass"] * heat / kT * jnp.where(small, 1 - rise / 2 + rise**2 / 3, jnp.log1p(safe) / safe)

    def wave_energy(self, x: Array, p: Values) -> Array:
        return p["mass"] * self._wave(x, p)

    def energy(self, x: Array, p: Values) -> Array:
        return p["mass"] * x[2]

    def entropy(self, x: Array, p: Values) -> Array:
        return self._entropy_of(self._heat(x, p), p)

    def poisson(self, x: Array, p: Values) -> Array:
        turn = self.mode.natural_frequency(p) / p["mass"]
        by_v, by_w, _ = jax.grad(self._wave)(x, p)
        return turn * jnp.array([[0, -1, -by_w], [1, 0, by_v], [by_w, -by_v, 0]])

    def friction_factor(self, x: Array, p: Values) -> Array:
        kT, kT_per_heat = self._bath(p)
        warmed = {**p, "kT": jnp.abs(kT + kT_per_heat * self._heat(x, p)) if self.finite else kT}
        return jnp.pad(self.mode.diffusion(jnp.zeros(()), x[:2], warmed), [(0, 1), (0, 0)]) / np.sqrt(2)

    # The temperature cancels from M·∇S, so the mode moves as the oscillator does, and has its closed form.
    def noise_free_drift(self, t: Array, x: Array, p: Values) -> Array:
        return jnp.append(self.mode.drift(t, x[:2], p), 0.0)

    def divergence(self, x: Array, p: Values) -> Array:
        return jnp.zeros(3) if self.mode.is_linear and not self.finite else super().divergence(x, p)

    def initial(self, p: Values) -> Array:
        start = self.mode.initial(p)
        return jnp.append(start, self._wave(start, p))

    def solve(self, time: Array, p: Values) -> Array | None:
        states = self.mode.solve(time, p)
        return None if states is None else jnp.c_[states, jnp.full(len(time), self.initial(p)[2])]

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        start = p.get("starting_temperature", p["kT"] / (self.boltzmann or 1.0))
        return {**self.mode.observe(t, x[:2], p), BATH: start + self._warming(p) * self._heat(x, p)}

    def noise(self, p: Values) -> Mapping[str, ArrayLike]:
        return self.mode.noise(p)

    def derive(self, p: Values) -> Mapping[str, ArrayLike]:
        found = dict(self.mode.derive(p))
        if "temperature_rise" in self.derived:
            found["temperature_rise"] = self._warming(p) * self.initial(p)[2]
        if "heat_capacity" in self.derived:
            found["heat_capacity"] = p["mass"] / p["warming"]
        return found

    def starting_values(self, bound: BoundModel, run: Trace) -> Sequence[Values]:
        guesses = [dict(guess) for guess in self.mode.starting_values(bound, run)]
        if self.sees_bath:
            time, measured = run.series(BATH)
            for guess in guesses:
                terms = np.c_[np.ones_like(time), _mean_heat(time - self.starting_time, guess)]
                sizes = np.abs(terms).max(axis=0) + 1e-300
                start, warming = np.linalg.lstsq(terms / sizes, measured)[0] / sizes
                guess |= {"starting_temperature": start, "warming": warming}
        return guesses

    def align_to(self, p: Values, run: Trace, variable: str) -> tuple[Values, str]:
        if variable != BATH:
            return self.mode.align_to(p, run, variable)
        time, measured = first_period(run, BATH, p["omega"])
        note = "The starting value comes from the first period of each trace; the rest is predicted."
        heat = _mean_heat(time - self.starting_time, p)
        return {**p, "starting_temperature": np.mean(measured - self._warming(p) * heat)}, note

    def richer_form(self) -> Repair | None:
        return self.mode.richer_form()

    def examine_directly(self, bound: BoundModel) -> Sequence[Direct]:
        return self.mode.examine_directly(bound)

    def figure_curves(self, bound: BoundModel, values: Table) -> Mapping[str, xr.Dataset]:
        return thermodynamic_curves(bound, values, self._measured_balance)

    def _measured_balance(
        self, bound: BoundModel, runs: Sequence[Trace], time: np.ndarray, states: Array, p: Values
    ) -> Balance:
        """From means over a period, in which the wave's energy is half kinetic."""

        def mean(variable: str, power: int = 1) -> np.ndarray:
            pairs = zip((run.series(variable) for run in runs), 2 * np.pi / p["omega"], strict=True)
            return np.array([_running_mean(t, values**power, time, period) for (t, values), period in pairs])

        each = {name: values[:, None] for name, values in p.items()}
        if "energy" in bound.setting.observed:
            wave = 2 * (mean("energy") - each["floor"])
        elif "velocity" not in bound.setting.observed:
            return {}
        else:
            # What the other modes add to the probe shows in what the fit leaves unexplained.
            left = [
                np.nanmean((np.interp(time, *run.series("velocity")) - fitted) ** 2)
                for run, fitted in zip(runs, each["shape"] * np.asarray(states)[..., 0], strict=True)
            ]
            wave = each["mass"] * (mean("velocity", 2) - np.c_[left]) / each["shape"] ** 2
        if not self.sees_bath:
            return {"wave": wave}
        # By the mean capacity: one run's own is too uncertain to divide by.
        heat = (mean(BATH) - each["starting_temperature"]) / np.mean(self._warming(p))
        entropy = np.asarray(self._entropy_of(heat, each))
        return {"wave": wave, "energy": wave + each["mass"] * heat, "entropy": entropy}


def _mean_heat(time: np.ndarray, p: Values) -> np.ndarray:
    """Per unit mass, without its ripple."""
    return -np.expm1(-2 * p["decay_rate"] * np.maximum(time, 0)) * p["amplitude"] ** 2 / 2


def _running_mean(time: np.ndarray, values: np.ndarray, centres: np.ndarray, width: float) -> np.ndarray:
    """NaN where the window leaves the run."""
    area = np.r_[0, np.cumsum(np.diff(time) * (values[1:] + values[:-1]) / 2)]
    before, after = (np.interp(centres + side * width / 2, time, area, np.nan, np.nan) for side in (-1, 1))
    return (after - before) / width
