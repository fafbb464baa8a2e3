"""The temperature of everything but the wave. The engine's temperature counts the wave as heat too."""

from collections import ChainMap
from dataclasses import replace

import numpy as np

from mdreduce.core.units import thermal_energy_factor
from mdreduce.ensemble.clocks import SettingError
from mdreduce.ensemble.columns import Column, Columns


def bath_temperature(
    name: str, wave: str, found: dict[str, dict[str, Column]], columns: Columns
) -> dict[str, Column]:
    """T·(1 − wave/K) for each replica, with K the whole kinetic energy, on the rows that all three share."""
    key = f"variables.{name}"
    if "" not in found.get("temperature", {}):
        raise SettingError(f"{key}: it needs the system's temperature. Name that column `temperature`.")
    temperature, baths = found["temperature"][""], {}
    for tag, energy in found[wave].items():
        whole = found.get("kinetic_energy", {}).get("") or _equipartition(temperature, energy, columns, key)
        energy = energy.in_unit(whole.unit, key)
        time = np.intersect1d(np.intersect1d(temperature.time, whole.time), energy.time)
        if not len(time):
            raise SettingError(
                f"{key}: {wave} and the temperature share no times. Write them at the same steps."
            )
        hot, part, total = (
            one.values[np.searchsorted(one.time, time)] for one in (temperature, energy, whole)
        )
        with np.errstate(all="ignore"):
            values = np.where(total == 0, 0, hot * (1 - part / total))
        finite = np.isfinite(values)
        if finite.any() and (np.median(part[finite]) < 0 or np.median(values[finite]) <= 0):
            raise SettingError(
                f"{key}: {wave} is no part of the system's kinetic energy. Name the wave's kinetic energy, "
                "and check its unit and per_atom."
            )
        # A NaN here comes from one of the three columns, and is reported under that column's name.
        bath = Column(energy.name, time, values, temperature.unit, has_blanks=True)
        baths[tag] = bath.in_unit(columns.config.units.get(name, ""), f"units.{name}")
    return baths


def _equipartition(temperature: Column, energy: Column, columns: Columns, key: str) -> Column:
    """K = ½·f·k_B·T, for files that do not give it. Unless a log shows f, it is dimension·(atoms − 1)."""
    boltzmann = thermal_energy_factor(temperature.unit, energy.unit)
    if not (boltzmann and columns.atoms()):
        raise SettingError(
            f"{key}: it needs the system's kinetic energy. Name that column `kinetic_energy`, or give "
            "`atoms` and `units`."
        )
    attrs = ChainMap(*(source.data.attrs for source in columns.sources))
    degrees_of_freedom = attrs.get("degrees_of_freedom") or attrs.get("dimension", 3) * (columns.atoms() - 1)
    values = 0.5 * degrees_of_freedom * boltzmann * temperature.values
    return replace(temperature, values=values, unit=energy.unit)
