"""The generalised Langevin equation: friction with memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from jax.typing import ArrayLike
from pydantic import Field

from mdreduce.config.section import Section
from mdreduce.core import strides
from mdreduce.core.curves import Axis, Line, curve
from mdreduce.core.errors import InputError
from mdreduce.models.adaptive import BuiltIn, Structure
from mdreduce.models.bound import BoundModel
from mdreduce.models.builtin import memory
from mdreduce.models.parameters import Parameter, Table, Values
from mdreduce.models.setting import Setting

# Doubling the lag multiplies the mean square change by 4 where a trace is smooth, and by 2 where it is rough.
ROUGH_ENOUGH = 3.2
FEWEST_ROWS = 32
MOST_ROWS_IN_A_TIMESCALE = 64


@dataclass(frozen=True, kw_only=True, eq=False)
class Gle(BuiltIn):
    """A velocity whose friction has memory: dv/dt = −∫K(t − s)·v(s)·ds + a random force.

    Hidden linear variables carry the kernel K. Each has the variance of v, thermal_speed², so the force's
    autocorrelation is thermal_speed²·K: the fluctuation–dissipation theorem.
    """

    class Options(Section):
        terms: int | None = Field(None, ge=1, le=8)
        oscillating: int | None = Field(None, ge=0, le=8)

    options: Options
    kinds: memory.Kinds

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        options = cls.Options.parse(setting.options, "options")
        oscillating = options.oscillating or 0
        terms = options.terms or max(1, oscillating)
        if oscillating > terms:
            raise InputError(f"options.oscillating: there are only {terms} terms. Give at most that many.")
        kinds = tuple(term < oscillating for term in range(terms))
        kernel = {
            name: Parameter(unit, minimum=0, role="background", angular=unit == "1/time", prior_width=1)
            for name, unit in memory.term_names(kinds)
        }
        return cls(
            parameters={
                "diffusion_coefficient": Parameter("velocity^2*time", minimum=0),
                "thermal_speed": Parameter("velocity", minimum=0, role="background"),
                "mean": Parameter("velocity", start=0, role="background"),
                **kernel,
            },
            derived={"friction": Parameter("1/time", minimum=0)},
            headline=("diffusion_coefficient", "friction"),
            convention="The mean square displacement grows as 2·diffusion_coefficient·t; friction is the "
            "kernel's integral.",
            options=options,
            kinds=kinds,
        )

    def initial(self, p: Values) -> Array:
        return jnp.zeros(1 + len(self.kinds) + sum(self.kinds))

    def initial_covariance(self, p: Values) -> Array:
        return p["thermal_speed"] ** 2 * jnp.eye(len(self.initial(p)))

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        return jnp.sum(memory.rates(self.kinds, p, jnp) * x, axis=1)

    def diffusion(self, t: Array, x: Array, p: Values) -> Array:
        damped = np.cumsum(1 + np.array(self.kinds))
        damping = -jnp.diagonal(memory.rates(self.kinds, p, jnp))[damped]
        return np.eye(len(x))[:, damped] * p["thermal_speed"] * jnp.sqrt(2 * damping)

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        return {"velocity": x[0] + p["mean"]}

    def derive(self, p: Values) -> Mapping[str, ArrayLike]:
        return {"friction": p["thermal_speed"] ** 2 / p["diffusion_coefficient"]}

    def select_structure(self, bound: BoundModel, stride: int | None) -> Structure:
        setting, spacing = bound.setting, bound.setting.spacing
        series = [
            _evenly_spaced(*run.series("velocity"), spacing) for run in setting.runs[: memory.MOST_PIECES]
        ]
        mean = float(np.concatenate(series).mean())
        rows = setting.timescale / spacing
        longest = stride or max(rows, np.median([len(values) for values in series]) / FEWEST_ROWS)

        def attempt(stride: int, _: strides.Trial | None = None) -> strides.Trial:
            last = strides.longer(stride) > longest
            if not last and _is_smooth(series, stride):
                return strides.Trial(stride, False)
            spectrum = memory.Spectrum([values[::stride] - mean for values in series], stride * spacing)
            tried, best = spectrum.search(setting.timescale, self.options.terms, self.options.oscillating)
            # Close rows spend the kernel's terms on its top, and leave none for the tail that sets D.
            roomy = spectrum.agrees(best) and best.hidden <= memory.MOST_HIDDEN - 2
            return strides.Trial(stride, last or roomy or strides.longer(stride) > rows, (tried, best))

        first = attempt(stride or max(1, int(rows / MOST_ROWS_IN_A_TIMESCALE)))
        stride, _, (tried, best), *_ = strides.choose(strides.sweep(first, attempt, strides.up_to(longest)))
        values = np.array([each.values["diffusion_coefficient"] for each in tried])
        factor = np.exp(2 * np.array([each.sd for each in tried]))
        by_terms = curve(
            "terms",
            "The diffusion coefficient against the kernel's terms, from the spectrum of one row in "
            f"{stride}.",
            np.arange(1, len(tried) + 1),
            (
                Axis("terms"),
                Axis("diffusion_coefficient", bound.unit_of(self.parameters["diffusion_coefficient"])),
            ),
            {
                "model": Line(
                    "estimate and 95% interval", values, (values / factor, values * factor), "points"
                )
            },
            len(best.kinds),
        )
        terms, oscillating = len(best.kinds), sum(best.kinds)
        return Structure(
            {"terms": terms, "oscillating": oscillating},
            stride,
            _in_order(best) | {"mean": mean},
            f"The kernel has {terms - oscillating} exponential and {oscillating} oscillating terms.",
            {"terms": by_terms},
        )

    def figure_curves(self, bound: BoundModel, values: Table) -> Mapping[str, xr.Dataset]:
        p = {name: float(np.median(column)) for name, column in values.items()}
        times = [value for name, value in p.items() if name.startswith("memory_time")]
        time = np.linspace(0, np.clip(3 * max(times), 5 * min(times), 30 * min(times)), 601)
        axes = (
            Axis("time", bound.unit_of(Parameter("time"))),
            Axis("memory kernel", bound.unit_of(Parameter("1/time^2"))),
        )
        caption = "The memory kernel K(t), per unit mass. Its integral is the friction."
        line = Line("model", memory.kernel(self.kinds, p, time))
        return {"memory kernel": curve("memory_kernel", caption, time, axes, {"model": line})}


def _evenly_spaced(time: np.ndarray, values: np.ndarray, spacing: float) -> np.ndarray:
    """Good enough to choose a kernel from. Long gaps are closed, not bridged."""
    time = np.r_[0, np.cumsum(np.minimum(np.diff(time), 4 * spacing))]
    return np.interp(spacing * np.arange(round(time[-1] / spacing) + 1), time, values)


def _is_smooth(series: Sequence[np.ndarray], stride: int) -> bool:
    """Whether rows this far apart still lie on a smooth curve, so that closer ones would add little."""

    def change(lag: int) -> float:
        return np.mean(np.concatenate([(values[lag:] - values[:-lag]) ** 2 for values in series[:16]]))

    return change(2 * stride) > ROUGH_ENOUGH * change(stride)


def _in_order(found: memory.Candidate) -> dict[str, float]:
    """The values with the terms renumbered: those that oscillate, then the others, each from fast to slow."""
    p = {"memory_weight_1": 1.0, **found.values}
    order = sorted(
        range(1, len(found.kinds) + 1), key=lambda term: (not found.kinds[term - 1], p[f"memory_time_{term}"])
    )
    values = {name: p[name] for name in ("diffusion_coefficient", "thermal_speed")}
    for name, _ in memory.term_names(tuple(sorted(found.kinds, reverse=True))):
        what, _, term = name.rpartition("_")
        values[name] = p[f"{what}_{order[int(term) - 1]}"]
        if what == "memory_weight":
            values[name] /= p[f"memory_weight_{order[0]}"]
    return values
