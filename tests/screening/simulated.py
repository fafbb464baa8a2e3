"""Ensembles with known verdicts: many kinds of healthy run, and faults to put into them."""

import numpy as np
import xarray as xr
from scipy.signal import lfilter
from scipy.special import ndtr, stdtrit


def as_traces(runs, step=1.0):
    """Traces from one {name: values} for each run. Runs may differ in length."""
    rows = max(len(values) for run in runs for values in run.values())
    tables = {
        name: (
            ("run", "time"),
            [np.pad(run[name], (0, rows - len(run[name])), constant_values=np.nan) for run in runs],
        )
        for name in runs[0]
    }
    return xr.Dataset(
        tables, {"run": [f"r{index}" for index in range(len(runs))], "time": step * np.arange(rows)}
    )


def correlated(rng, rows, length, kicks=None):
    """AR(1) noise of unit variance. A complex `length` makes it oscillate."""
    memory = np.exp(-1 / length)
    kicks = rng.normal(size=rows) if kicks is None else kicks
    return lfilter([np.sqrt(1 - abs(memory) ** 2)], [1, -memory], kicks, zi=[memory * rng.normal()])[0]


def ring_down(rng, rows, amplitude, period=40, lifetime=0.3):
    """A mode's velocity, in units of its thermal motion."""
    rate = 1 / (lifetime * rows) + 2j * np.pi / period
    noise = correlated(rng, rows, 1 / rate, rng.normal(size=rows) + 1j * rng.normal(size=rows))
    return (amplitude * np.exp(-rate * np.arange(rows)) + noise).real


def md_run(rng, rows, atoms=1000, thermostat=None, amplitude=10.0, unit=1.0):
    """A solid with a wave in it, at kT = `unit`. `thermostat` is its coupling time in rows."""
    velocity = ring_down(rng, rows, amplitude)
    wave = 0.5 * velocity**2 + rng.gamma(3, 1, rows)
    total = 0.01 * np.sqrt(atoms) * rng.normal(size=rows)
    if thermostat:
        total = np.sqrt(3 * atoms) * correlated(rng, rows, thermostat)
    kinetic = 1.5 * atoms + total / 2 + np.sqrt(0.75 * atoms) * correlated(rng, rows, 1.5)
    energies = {"energy": wave, "kinetic_energy": kinetic, "total_energy": total - 20 * atoms}
    energies["potential_energy"] = energies["total_energy"] - kinetic
    run = {name: unit * values for name, values in energies.items()}
    return run | {
        "velocity": velocity + 0.5 * rng.normal(size=rows),
        "temperature": 300 * kinetic / (1.5 * atoms),
    }


def heated(run, rise, from_potential=False):
    """The run with its kinetic energy raised by the fraction `rise`, shape (rows,)."""
    extra = rise * run["kinetic_energy"].mean()
    potential = run["potential_energy"] + (-extra if from_potential else extra)
    kinetic = run["kinetic_energy"] * (1 + rise)
    total = run["total_energy"] + (0 if from_potential else 2 * extra)
    scaled = {name: run[name] * (1 + rise) for name in ("energy", "temperature")}
    velocity = run["velocity"] * np.sqrt(1 + rise)
    return scaled | {
        "velocity": velocity,
        "kinetic_energy": kinetic,
        "potential_energy": potential,
        "total_energy": total,
    }


def _md(rng, rows):
    keys = {"atoms": rng.choice([30, 1000, 10**6]), "thermostat": rng.choice([0, 0, 3, 100, 3000])}
    return lambda: md_run(rng, rows, amplitude=rng.choice([0, 5, 10, 40]), **keys)


def _cooling(rng, rows):
    lifetime = rows * rng.choice([0.03, 0.3, 1])
    decay = np.exp(-np.arange(rows) / lifetime)
    thermostat, names = rng.choice([0, 10]), [None, ["temperature"], ["potential_energy"]][rng.integers(3)]

    def run():
        start = rng.uniform(-0.5, 2) * decay
        whole = heated(md_run(rng, rows, thermostat=thermostat), start)
        return {name: whole[name] for name in names or whole}

    return run


def _wave_only(rng, rows):
    def run():
        velocity = ring_down(rng, rows, size * rng.choice([1, 1, 1, 0.2, 5]), period, lifetime)
        return {"energy": velocity**2 + floor * rng.gamma(3, 1, rows), "velocity": velocity}

    size, period, lifetime, floor = map(rng.choice, ([0, 10, 100], [8, 40, 300], [0.05, 0.3, 5], [0, 1]))
    return run


def _relaxing(rng, rows):
    time, noise, rate = np.linspace(0, 1, rows), rng.choice([0, 1e-3, 0.1]), rng.choice([1, 5, 30])
    shape = [
        np.exp(-rate * time),
        1 / (1 + np.exp(rate * (0.6 - time))),
        np.exp(-rate * time) * np.cos(30 * time),
    ]
    shape = shape[rng.integers(3)]
    return lambda: {"energy": 2 + rng.normal() * shape + noise * rng.normal(size=rows)}


def _heavy_tailed(rng, rows):
    nu, length = rng.choice([2, 3, 5]), rng.choice([0.1, 3, 20])
    decay = 10 * np.exp(-np.linspace(0, 3, rows))
    return lambda: {
        "energy": rng.uniform(0, 2) * decay + correlated(rng, rows, length, rng.standard_t(nu, rows))
    }


def _copula(rng, rows):
    nu, length, scale = rng.choice([2, 3, 5]), rng.choice([3, 30, 200]), rng.choice([0.01, 0.3])
    signal = 10 * np.exp(-np.linspace(0, 6, rows)) * np.cos(np.arange(rows) / 12) ** 2
    return lambda: {"energy": signal + scale * stdtrit(nu, ndtr(correlated(rng, rows, length)))}


def _hopping(rng, rows):
    def run():
        well = (-1.0) ** (rng.integers(2) + np.cumsum(rng.random(rows) < hops / rows))
        return {
            "position": lfilter([0.3], [1, -0.7], well, zi=[0.7 * well[0]])[0]
            + width * correlated(rng, rows, 3)
        }

    hops, width = rng.choice([0.5, 3, 20]), rng.choice([0.02, 0.1, 0.3])
    return run


def _diffusing(rng, rows):
    def run():
        velocity = correlated(rng, rows, length)
        return {"velocity": velocity, "position": np.cumsum(velocity)}

    length = rng.choice([1, 30, 300])
    return run


HEALTHY = {
    "md": _md,
    "cooling": _cooling,
    "wave_only": _wave_only,
    "relaxing": _relaxing,
    "heavy_tailed": _heavy_tailed,
    "copula": _copula,
    "hopping": _hopping,
    "diffusing": _diffusing,
}


def healthy_ensemble(kind, rng):
    rows = rng.choice([6, 30, 200, 1000])
    make = HEALTHY[kind](rng, rows)
    runs = [make() for _ in range(rng.choice([1, 2, 3, 5, 20]))]
    if rng.random() < 0.3:
        runs[0] = {name: values[: max(4, int(rows * rng.random()))] for name, values in runs[0].items()}
    return as_traces(runs)


def with_fault(kind, run, onset):
    """The run with a fault that begins at row `onset`."""
    rows = len(run["energy"])
    since = np.maximum(np.arange(rows) - onset, 0) / (rows - 1 - onset)
    if kind == "runaway":
        return heated(run, np.expm1(6 * since))
    if kind == "explosion":
        return heated(run, np.where(since > 0, 1e9, 0))
    if kind == "drift":
        return heated(run, 0.1 * since)
    latent = np.minimum(since * (rows - onset) / (0.05 * rows), 1)
    if kind == "melting":
        return heated(run, -0.2 * latent, from_potential=True)
    if kind == "freezing":
        return heated(run, 0.3 * latent, from_potential=True)
    if kind == "thermostatted_melting":
        heat = 0.6 * run["kinetic_energy"].mean() * latent
        return run | {name: run[name] + heat for name in ("potential_energy", "total_energy")}
    assert kind == "hot"
    return heated(run, np.full(rows, 1.8))
