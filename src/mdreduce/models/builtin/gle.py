"""The generalised Langevin equation: friction with memory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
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
from mdreduce.core.findings import ModelError, Repair
from mdreduce.core.long_times import SpectrumAtZero
from mdreduce.models.adaptive import BuiltIn, Structure
from mdreduce.models.bound import BoundModel
from mdreduce.models.builtin import memory
from mdreduce.models.builtin.position import refuse_integrated
from mdreduce.models.parameters import Parameter, Table, Values
from mdreduce.models.setting import Setting

# Doubling the lag multiplies the mean square change by 4 where a trace is smooth, and by 2 where it is rough.
ROUGH_ENOUGH = 3.2
FEWEST_ROWS = 32
MOST_TAILS = 4
MOST_ROWS_IN_A_TIMESCALE = 64


@dataclass(frozen=True, kw_only=True, eq=False)
class Gle(BuiltIn):
    """A velocity whose friction has memory: dv/dt = −∫K(t − s)·v(s)·ds + a random force.

    Hidden linear variables carry the kernel K. Each has the variance of v, thermal_speed², so the force's
    autocorrelation is thermal_speed²·K: the fluctuation–dissipation theorem. Slow tails and a white part
    may be added to v.
    """

    class Options(Section):
        terms: int | None = Field(None, ge=1, le=8)
        oscillating: int | None = Field(None, ge=0, le=8)
        tails: int | None = Field(None, ge=0, le=MOST_TAILS)
        white: bool | None = None

    options: Options
    form: memory.Form
    spacing: float

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        options = cls.Options.parse(setting.options, "options")
        oscillating = options.oscillating or 0
        terms = options.terms or max(1, oscillating)
        if oscillating > terms:
            raise InputError(f"options.oscillating: there are only {terms} terms. Give at most that many.")
        form = memory.Form(
            tuple(term < oscillating for term in range(terms)), options.tails or 0, bool(options.white)
        )
        kernel = {
            name: Parameter(unit, minimum=0, role="background", angular=unit == "1/time", prior_width=1)
            for name, unit in form.names()
        }
        return cls(
            parameters={
                "diffusion_coefficient": Parameter("velocity^2*time", minimum=0, seen_as="integral"),
                "thermal_speed": Parameter("velocity", minimum=0, role="background"),
                "mean": Parameter("velocity", start=0, role="background"),
                **kernel,
            },
            derived={"friction": Parameter("1/time", minimum=0)},
            headline=("diffusion_coefficient", "friction"),
            convention="The mean square displacement grows as 2·diffusion_coefficient·t; friction is the "
            "kernel's integral.",
            options=options,
            form=form,
            spacing=setting.spacing,
        )

    def initial(self, p: Values) -> Array:
        return jnp.zeros(1 + self.form.hidden)

    def initial_covariance(self, p: Values) -> Array:
        return p["thermal_speed"] ** 2 * jnp.eye(len(self.initial(p)))

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        return jnp.sum(memory.rates(self.form, p, jnp) * x, axis=1)

    def diffusion(self, t: Array, x: Array, p: Values) -> Array:
        damped = np.cumsum([1 + each for each in self.form.oscillates] + [1] * self.form.tails)
        damping = -jnp.diagonal(memory.rates(self.form, p, jnp))[damped]
        return np.eye(len(x))[:, damped] * p["thermal_speed"] * jnp.sqrt(2 * damping)

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        tails = zip(memory.Parts.of(self.form, p).tails, x[1 + self.form.in_kernel :], strict=True)
        slow = sum(jnp.sqrt(variance) / p["thermal_speed"] * tail for (variance, _), tail in tails)
        return {"velocity": x[0] + slow + p["mean"]}

    def noise(self, p: Values) -> Mapping[str, ArrayLike]:
        return {"velocity": 2 * memory.Parts.of(self.form, p).white / self.spacing} if self.form.white else {}

    def derive(self, p: Values) -> Mapping[str, ArrayLike]:
        parts = memory.Parts.of(self.form, p)
        variance = p["thermal_speed"] ** 2 + sum(variance for variance, _ in parts.tails)
        return {"friction": variance / (p["diffusion_coefficient"] - parts.white)}

    def _larger(self, form: memory.Form, stride: int) -> tuple[list[memory.Form], bool]:
        """The forms with one more term that the options allow, and whether they ask for one of them."""
        asked, count, room = self.options, len(form.oscillates), memory.MOST_HIDDEN - form.hidden
        kinds = [False, True] if asked.oscillating is None else [count < asked.oscillating]
        terms = [form._replace(oscillates=(*form.oscillates, kind)) for kind in kinds]
        tail, white = form._replace(tails=form.tails + 1), form._replace(white=True)
        if count < (asked.terms or max(1, asked.oscillating or 0)):
            return terms, True
        if form.tails < (asked.tails or 0):
            return [tail], True
        if asked.white and not form.white:
            return [white], True
        if asked.terms:
            return [], False
        forms = [each for each in terms if each.hidden <= memory.MOST_HIDDEN]
        forms += [tail] if asked.tails is None and room > 0 and form.tails < MOST_TAILS else []
        # Between rows that are stepped over, what looks white has an integral that the rows cannot tell.
        return forms + ([white] if asked.white is None and stride == 1 and not form.white else []), False

    def select_structure(self, bound: BoundModel, stride: int | None) -> Structure:
        refuse_integrated(bound.setting)
        setting, spacing = bound.setting, bound.setting.spacing
        series = [
            _evenly_spaced(*run.series("velocity"), spacing) for run in setting.runs[: memory.MOST_PIECES]
        ]
        mean = float(np.concatenate(series).mean())
        rows = setting.timescale / spacing
        longest = stride or max(rows, np.median([len(values) for values in series]) / FEWEST_ROWS)

        level = SpectrumAtZero.suited_to(series)
        direct = level.measure(series) if level else None

        def miss(search: memory.Search) -> float:
            """From the spectrum at zero of all rows, in its standard deviations."""
            found = np.log(2 * search.best.values["diffusion_coefficient"] / spacing)
            return abs(found - direct.values[0]) / direct.sd[0] if direct else 0.0

        def attempt(stride: int, _: strides.Trial | None = None) -> strides.Trial:
            last = strides.longer(stride) > longest
            if not last and _is_smooth(series, stride):
                return strides.Trial(stride, False)
            spectrum = memory.Spectrum([values[::stride] - mean for values in series], stride * spacing)
            search = spectrum.search(setting.timescale, partial(self._larger, stride=stride))
            # Close rows spend the kernel's terms on its top, and leave none for the tail that sets D.
            roomy = spectrum.agrees(search.best) and search.best.form.hidden <= memory.MOST_HIDDEN - 2
            good = miss(search) < 1 or (roomy and miss(search) < 2)
            return strides.Trial(stride, last or good or strides.longer(stride) > rows, search)

        first = attempt(stride or max(1, int(rows / MOST_ROWS_IN_A_TIMESCALE)))
        trials = [trial for trial in strides.sweep(first, attempt, strides.up_to(longest)) if trial.result]
        stride, _, search, *_ = min(trials, key=lambda trial: miss(trial.result))
        # The spectrum at zero needs no choice of terms, so its error bounds the doubt.
        doubt = min(search.doubt, (2 + miss(search)) * direct.sd[0] if direct else np.inf)
        tried, form = search.steps, search.best.form
        values = np.array([each.values["diffusion_coefficient"] for each in tried])
        factor = np.exp(2 * np.array([each.sd for each in tried]))
        by_terms = curve(
            "terms",
            "The diffusion coefficient against the number of terms, from the spectrum of one row in "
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
            tried.index(search.best) + 1,
        )
        terms, oscillating = len(form.oscillates), sum(form.oscillates)
        added = [f"{form.tails} slow tail{'s' * (form.tails > 1)}"] * (form.tails > 0) + [
            "a white part"
        ] * form.white
        return Structure(
            {"terms": terms, "oscillating": oscillating, "tails": form.tails, "white": form.white},
            stride,
            _in_order(search.best) | {"mean": mean},
            f"The kernel has {terms - oscillating} exponential and {oscillating} oscillating terms."
            + (f" The velocity also has {' and '.join(added)}." if added else ""),
            {"terms": by_terms},
            [ModelError("diffusion_coefficient", doubt)],
        )

    def longer_memory(self, bound: BoundModel) -> Repair | None:
        tails = self.form.tails + 1
        text = "A slow tail was added, since the first fit missed the lowest frequencies."
        return Repair({"options": {"tails": tails}}, text) if tails <= MOST_TAILS else None

    def figure_curves(self, bound: BoundModel, values: Table) -> Mapping[str, xr.Dataset]:
        p = {name: float(np.median(column)) for name, column in values.items()}
        times = [value for name, value in p.items() if name.startswith("memory_time")]
        time = np.linspace(0, np.clip(3 * max(times), 5 * min(times), 30 * min(times)), 601)
        axes = (
            Axis("time", bound.unit_of(Parameter("time"))),
            Axis("memory kernel", bound.unit_of(Parameter("1/time^2"))),
        )
        caption = "The memory kernel K(t) per unit mass, without any tail or white part of the velocity."
        line = Line("model", memory.kernel(self.form, p, time))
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
    p, kinds = {"memory_weight_1": 1.0, **found.values}, found.form.oscillates
    order = sorted(range(1, len(kinds) + 1), key=lambda term: (not kinds[term - 1], p[f"memory_time_{term}"]))
    values = {name: p[name] for name in p if not name.startswith("memory")}
    for name, _ in memory.Form(tuple(sorted(kinds, reverse=True))).names():
        what, _, term = name.rpartition("_")
        values[name] = p[f"{what}_{order[int(term) - 1]}"]
        if what == "memory_weight":
            values[name] /= p[f"memory_weight_{order[0]}"]
    return values
