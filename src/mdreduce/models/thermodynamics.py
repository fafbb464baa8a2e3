"""A metriplectic model's energy and entropy against time, beside those of the MD."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array

from mdreduce.core.curves import Axis, Line, curve
from mdreduce.models.protocol import Values
from mdreduce.models.setting import Trace

if TYPE_CHECKING:
    from mdreduce.models.metriplectic import Metriplectic

MOST_RUNS, MOST_TIMES = 32, 400
NEWTON_STEPS = 8
# By "energy", "entropy" and "wave", as far as each is known: (times,), or (runs, times).
Balance = dict[str, np.ndarray]


def thermodynamic_curves(
    model: "Metriplectic", runs: Sequence[Trace], values: Mapping[str, np.ndarray]
) -> dict[str, xr.Dataset]:
    """Means over the runs that last as long as the median one."""
    typical = sorted(runs, key=lambda run: run.time[-1])[(len(runs) - 1) // 2]
    time = typical.time[:: -(-len(typical.time) // MOST_TIMES)]
    chosen = np.flatnonzero([run.time[-1] >= time[-1] for run in runs])
    chosen = chosen[:: -(-len(chosen) // MOST_RUNS)]
    p = {name: np.asarray(values[name])[chosen] for name in model.parameters}
    runs = [runs[index] for index in chosen.tolist()]
    if model.setting.stochastic:  # whose likelihoods fit no initial state
        guesses = [model.complete(model.guess(run)[0], run) for run in runs]
        initial = [name for name, spec in model.parameters.items() if spec.role == "initial"]
        p |= {name: np.array([guess[name] for guess in guesses]) for name in initial}
    states = jax.jit(jax.vmap(lambda p: model.solve(jnp.asarray(time), p)))(p)
    fitted = balance_at(model, states, p)
    measured = model.measured_balance(runs, time, states, p)
    for balance in (measured, fitted):
        if "wave" in balance:
            balance["share"] = balance["wave"] / fitted["energy"]
        if "entropy" in balance:
            balance["entropy"] = balance["entropy"] - fitted["entropy"][:, :1]

    energy_unit, entropy_unit = model.balance_units
    panels = {
        "energy": (Axis("energy", energy_unit), "The total energy, which the model conserves."),
        "entropy": (Axis("entropy produced", entropy_unit), "The entropy, which the model never lowers."),
        "share": (Axis("wave's share of energy"), "The share of the energy that is not yet heat."),
    }
    curves: dict[str, xr.Dataset] = {}
    for name in (name for name in panels if name in fitted):
        lines = {"md": _mean("MD", measured[name], band=True)} if name in measured else {}
        lines["model"] = _mean("model", fitted[name])
        if name == "energy" and "wave" in fitted:
            lines["wave"] = _mean("model, wave only", fitted["wave"])
        axis, caption = panels[name]
        if not curves:
            caption += f" Each panel shows the noise-free model, as a mean over {len(chosen)} of the runs."
        axes = Axis("time", model.setting.units.get("time", "")), axis
        curves[f"thermodynamics_{name}"] = curve("thermodynamics", caption, time, axes, lines)
    return curves


def _mean(label: str, runs: np.ndarray, band: bool = False) -> Line:
    """With a band of two standard errors."""
    known = np.ma.masked_invalid(runs)
    mean = known.mean(axis=0).filled(np.nan)
    if not band or len(runs) == 1:
        return Line(label, mean)
    reach = (2 * known.std(axis=0, ddof=1) / np.sqrt(known.count(axis=0))).filled(np.nan)
    return Line(label, mean, (mean - reach, mean + reach))


def balance_at(model: "Metriplectic", states: Array, p: Values) -> Balance:
    """At states (runs, times, n), given each parameter's value in each run."""

    def at(x: Array, p: Values) -> dict:
        return {"energy": model.energy(x, p), "entropy": model.entropy(x, p), "wave": model.wave_energy(x, p)}

    found = jax.jit(jax.vmap(jax.vmap(at, (0, None))))(states, p)
    return {name: np.asarray(values) for name, values in found.items() if values is not None}


def balance_of_observed_states(
    model: "Metriplectic", runs: Sequence[Trace], time: np.ndarray, near: Array, p: Values
) -> Balance:
    """At the states that give the observed values, found from those `near` them. Empty if part is hidden."""
    observed = list(model.setting.observed)
    if len(observed) < near.shape[-1]:
        return {}
    spreads = np.array([model.setting.sizes[name] for name in observed])
    values = [[np.interp(time, *run.series(name), np.nan, np.nan) for name in observed] for run in runs]

    def invert(t: Array, x: Array, seen: Array, p: Values) -> Array:
        def miss(x: Array) -> Array:
            return (model.measure(t, x, p, observed) - seen) / spreads

        def step(_: int, x: Array) -> Array:
            slope = jax.jacfwd(miss)(x)
            return x - jnp.linalg.solve(slope.T @ slope, slope.T @ miss(x))

        return jax.lax.fori_loop(0, NEWTON_STEPS, step, x)

    states = jax.jit(jax.vmap(jax.vmap(invert, (0, 0, 0, None)), (None, 0, 0, 0)))(
        time, near, np.swapaxes(values, 1, 2), p
    )
    return balance_at(model, states, p) if np.isfinite(states).any() else {}
