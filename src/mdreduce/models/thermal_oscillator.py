"""One mode that gives its energy to a finite heat bath."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mdreduce.core.errors import InputError
from mdreduce.core.units import thermal_energy_factor
from mdreduce.models.metriplectic import Metriplectic
from mdreduce.models.modes import first_period
from mdreduce.models.oscillator import Oscillator
from mdreduce.models.protocol import Parameter, Values
from mdreduce.models.setting import Trace
from mdreduce.models.thermodynamics import Balance

BATH = "bath_temperature"


class ThermalOscillator(Metriplectic):
    """One damped mode whose lost energy warms a finite bath, in metriplectic form.

    The state is the oscillator's (v, w), and the total energy over `mass`, counted from the bath's at the
    start. The bath holds what the wave has lost, at starting_temperature + heat/heat_capacity. S is in k_B.
    """

    stiff = False
    Options = Oscillator.Options  # type: ignore[assignment]

    def prepare(self) -> None:
        setting, units = self.setting, self.setting.units
        self.sees_bath, capacity_given = BATH in setting.observed, "heat_capacity" in setting.constants
        of_wave = [name for name in setting.observed if name != BATH]
        if not of_wave:
            raise InputError(f"observe: {BATH} alone does not show the wave. Add energy or velocity.")
        if BATH in setting.validated and not capacity_given:
            raise InputError(
                f"validate: predicting {BATH} needs heat_capacity. Give it under `constants`, or observe "
                f"{BATH} instead."
            )
        self.mode = Oscillator(replace(setting, observed=of_wave))
        self.convention = self.mode.convention
        if capacity_given and self.mode.per_unit_mass:
            raise InputError(
                "constants: heat_capacity needs the wave's energy. Give mass too, or observe energy."
            )
        # Where neither the data nor a constant tell its size, the bath is infinite.
        self.finite = capacity_given or self.sees_bath
        self.linear = self.mode.linear and not self.finite
        degrees = BATH if units.get(BATH) or self.sees_bath else "temperature"
        energy_unit = "" if self.mode.per_unit_mass else units.get("energy", "")
        self.boltzmann = thermal_energy_factor(units.get(degrees, ""), energy_unit)
        self.balance_units = energy_unit, "kB"

        parameters, derived = dict(self.mode.parameters), dict(self.mode.derived)
        capacity = Parameter(f"energy/{degrees}", minimum=0)
        if capacity_given:
            parameters["heat_capacity"] = replace(capacity, role="background")
        elif self.sees_bath:
            # One run's rise can be zero within its noise, so heat capacities would have no mean over runs.
            parameters["warming"] = Parameter(f"{degrees}/{self.mode.speed(2)}")
            if "energy" in setting.observed or "mass" in setting.constants:
                derived["heat_capacity"] = capacity
        if self.sees_bath or (capacity_given and "energy" in setting.observed):
            derived["temperature_rise"] = Parameter(degrees, role="initial")
        if BATH in (*setting.observed, *setting.validated):
            parameters["starting_temperature"] = Parameter(
                degrees, minimum=0, role="initial" if self.sees_bath else "background"
            )
        self.parameters, self.derived = parameters, derived
        self.headline = [*self.mode.headline, *(name for name in derived if name not in self.mode.derived)]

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
        """kT at the start, and its slope in `_heat`."""
        if not self.sees_bath:
            return p["kT"], (self.boltzmann or 1.0) * self._warming(p)
        boltzmann = self.boltzmann or p["kT"] / p["starting_temperature"]
        return boltzmann * p["starting_temperature"], boltzmann * self._warming(p)

    def _entropy_of(self, heat: ArrayLike, p: Values) -> Array:
        """∫ mass·d(heat)/kT, in a form that holds for an infinite bath too."""
        kT, slope = self._bath(p)
        rise = slope * heat / kT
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
        kT, slope = self._bath(p)
        warmed = {**p, "kT": jnp.abs(kT + slope * self._heat(x, p)) if self.finite else kT}
        return jnp.pad(self.mode.diffusion(jnp.zeros(()), x[:2], warmed), [(0, 1), (0, 0)]) / np.sqrt(2)

    # The temperature cancels from M·∇S, so the mode moves as the oscillator does, and has its closed form.
    def flow(self, x: Array, p: Values) -> Array:
        return jnp.append(self.mode.drift(jnp.zeros(()), x[:2], p), 0.0)

    def divergence(self, x: Array, p: Values) -> Array:
        return jnp.zeros(3) if self.linear else super().divergence(x, p)

    def initial(self, p: Values) -> Array:
        start = self.mode.initial(p)
        return jnp.append(start, self._wave(start, p))

    def solve(self, time: Array, p: Values) -> Array:
        of_mode = {name: p[name] for name in self.mode.parameters}
        return jnp.c_[self.mode.solve(time, of_mode), jnp.full(len(time), self.initial(p)[2])]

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

    def guess(self, run: Trace) -> Sequence[Mapping[str, float]]:
        if self.setting.stochastic != self.mode.setting.stochastic:
            self.mode.setting = replace(self.mode.setting, stochastic=self.setting.stochastic)
        guesses = [dict(guess) for guess in self.mode.guess(run)]
        if self.sees_bath:
            time, measured = run.series(BATH)
            for guess in guesses:
                terms = np.c_[np.ones_like(time), _mean_heat(self.mode.epoch.since(time, np), guess)]
                sizes = np.abs(terms).max(axis=0) + 1e-300
                start, warming = np.linalg.lstsq(terms / sizes, measured)[0] / sizes
                guess["starting_temperature"] = start
                guess |= {"warming": warming} if "warming" in self.parameters else {}
        return guesses

    def align(self, p: Values, run: Trace, variable: str) -> tuple[Values, str]:
        if variable != BATH:
            return self.mode.align(p, run, variable)
        time, measured = first_period(run, BATH, p["omega"])
        note = "The starting value comes from the first period of each trace; the rest is predicted."
        heat = _mean_heat(self.mode.epoch.since(time, np), p)
        return {**p, "starting_temperature": np.mean(measured - self._warming(p) * heat)}, note

    def measured_balance(self, runs: Sequence[Trace], time: np.ndarray, near: Array, p: Values) -> Balance:
        """From means over a period, in which the wave's energy is half kinetic."""

        def mean(variable: str, power: int = 1) -> np.ndarray:
            pairs = zip((run.series(variable) for run in runs), 2 * np.pi / p["omega"], strict=True)
            return np.array([_running_mean(t, values**power, time, period) for (t, values), period in pairs])

        each = {name: values[:, None] for name, values in p.items()}
        if "energy" in self.setting.observed:
            wave = 2 * (mean("energy") - each["floor"])
        elif "velocity" not in self.setting.observed:
            return {}
        else:
            # What the other modes add to the probe shows in what the fit leaves unexplained.
            left = [
                np.nanmean((np.interp(time, *run.series("velocity")) - fitted) ** 2)
                for run, fitted in zip(runs, each["shape"] * np.asarray(near)[..., 0], strict=True)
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
    return -np.expm1(-2 * p["decay_rate"] * time) * p["amplitude"] ** 2 / 2


def _running_mean(time: np.ndarray, values: np.ndarray, centres: np.ndarray, width: float) -> np.ndarray:
    """NaN where the window leaves the run."""
    area = np.r_[0, np.cumsum(np.diff(time) * (values[1:] + values[:-1]) / 2)]
    before, after = (np.interp(centres + side * width / 2, time, area, np.nan, np.nan) for side in (-1, 1))
    return (after - before) / width
