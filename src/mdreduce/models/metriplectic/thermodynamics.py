"""A metriplectic model's energy and entropy against time, beside those of the MD."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array

from mdreduce.core.curves import Axis, Line, curve
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Table, Values
from mdreduce.models.setting import Trace
from mdreduce.models.states import state_showing

if TYPE_CHECKING:
    from mdreduce.models.metriplectic.protocol import Metriplectic

MOST_RUNS, MOST_TIMES = 32, 400
# By "energy", "entropy" and "wave", as far as each is known: (times,), or (runs, times).
Balance = dict[str, np.ndarray]
# What the MD shows of them, given the runs, the times, the model's states (runs, times, n) and its values.
Measure = Callable[[BoundModel, Sequence[Trace], np.ndarray, Array, Values], Balance]


def thermodynamic_curves(
    model: BoundModel, values: Table, measure: Measure | None = None
) -> dict[str, xr.Dataset]:
    """Means over the runs that last as long as the median one."""
    runs = model.setting.runs
    typical = sorted(runs, key=lambda run: run.time[-1])[(len(runs) - 1) // 2]
    time = typical.time[:: -(-len(typical.time) // MOST_TIMES)]
    chosen = np.flatnonzero([run.time[-1] >= time[-1] for run in runs])
    chosen = chosen[:: -(-len(chosen) // MOST_RUNS)]
    p = {name: np.asarray(values[name])[chosen] for name in model.parameters}
    runs = [runs[index] for index in chosen.tolist()]
    if model.setting.stochastic:  # an SDE's likelihood fits no initial state
        guesses = [model.complete(model.guesses(run)[0], run) for run in runs]
        initial = [name for name, spec in model.parameters.items() if spec.role == "initial"]
        p |= {name: np.array([guess[name] for guess in guesses]) for name in initial}
    states = jax.jit(jax.vmap(lambda p: model.solve(jnp.asarray(time), p)))(p)
    fitted = balance_at(model, states, p)
    measured = (measure or _at_observed_states)(model, runs, time, states, p)
    for balance in (measured, fitted):
        if "wave" in balance:
            balance["share"] = balance["wave"] / fitted["energy"]
        if "entropy" in balance:
            balance["entropy"] = balance["entropy"] - fitted["entropy"][:, :1]

    energy_unit, entropy_unit = cast("Metriplectic", model.equations).balance_units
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
    half_width = (2 * known.std(axis=0, ddof=1) / np.sqrt(known.count(axis=0))).filled(np.nan)
    return Line(label, mean, (mean - half_width, mean + half_width))


def balance_at(model: BoundModel, states: Array, p: Values) -> Balance:
    """At states (runs, times, n), given each parameter's value in each run."""

    def at(x: Array, p: Values) -> dict:
        own, p = cast("Metriplectic", model.equations), model.arguments(p)
        return {"energy": own.energy(x, p), "entropy": own.entropy(x, p), "wave": own.wave_energy(x, p)}

    found = jax.jit(jax.vmap(jax.vmap(at, (0, None))))(states, p)
    return {name: np.asarray(values) for name, values in found.items() if values is not None}


def _at_observed_states(
    model: BoundModel, runs: Sequence[Trace], time: np.ndarray, near: Array, p: Values
) -> Balance:
    """At the states that give the observed values, found from those `near` them. Empty if part is hidden."""
    observed = list(model.setting.observed)
    if len(observed) < near.shape[-1]:
        return {}
    values = [[np.interp(time, *run.series(name), np.nan, np.nan) for name in observed] for run in runs]

    def invert(t: Array, x: Array, seen: Array, p: Values) -> Array:
        return state_showing(model, p, t, dict(zip(observed, seen, strict=True)), x)[0]

    states = jax.jit(jax.vmap(jax.vmap(invert, (0, 0, 0, None)), (None, 0, 0, 0)))(
        time, near, np.swapaxes(values, 1, 2), p
    )
    return balance_at(model, states, p) if np.isfinite(states).any() else {}
