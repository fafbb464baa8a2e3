"""Sums of exponentials."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Annotated, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from pydantic import Field

from mdreduce.config.section import Section
from mdreduce.core.findings import Evidence, Finding, Repair
from mdreduce.core.series import cost_by_octave
from mdreduce.models.adaptive import BuiltIn
from mdreduce.models.bound import BoundModel
from mdreduce.models.builtin import direct
from mdreduce.models.builtin.epoch import epoch_note, find_epoch, since
from mdreduce.models.parameters import Parameter, Values
from mdreduce.models.setting import Setting, Trace

MOST_ROWS_TO_GUESS_FROM = 1000
# In a run. A slower decay is a straight line, whose amplitude and floor grow without bound.
FEWEST_E_FOLDS = 0.02
# In e-folds of a run. Such a decay bends by under 1% of its fall, as any drift does.
STRAIGHT = 0.08
MOST_REPAIRED_TERMS, RUNS_TRIED = 3, 3
# A further term matters if it gains this much log-likelihood in a run, and moves a rate by these e-folds.
LEAST_GAIN, LEAST_MOVE = 15, 0.05
ROUNDING = 1e-5


@dataclass(frozen=True, kw_only=True, eq=False)
class Relaxation(BuiltIn):
    """A sum of exponential decays, floor + Σ amplitude_i·exp(−rate_i·t), with the rates ascending.

    The stretched form raises each rate_i·t to the power `stretch`.
    """

    class Options(Section):
        terms: Annotated[int, Field(ge=1, le=6)] = 1
        stretched: bool = False

    alternatives = (
        "Try options.stretched, more options.terms, a `window` that starts after a fast stage, or model: "
        "oscillator if the data swing."
    )

    options: Options

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        options, epoch = cls.Options.parse(setting.options, "options"), setting.origin
        given = any(name.startswith("amplitude") for name in (*setting.constants, *setting.start))
        # A stretched decay has a different shape from each origin, and a given amplitude is one at zero.
        if not (options.stretched or given):
            variable = setting.observed[0]
            epoch = find_epoch(setting, lambda run: _guesses(*run.series(variable), options, {})[0]["rate_1"])
        power = "−(rate·t)^stretch" if options.stretched else "−rate·t"
        return cls(
            parameters={
                "rate": Parameter("1/time", minimum=0, shape=options.terms),
                **({"stretch": Parameter("1", start=1, minimum=0)} if options.stretched else {}),
                "amplitude": Parameter("value", role="initial", shape=options.terms),
                "floor": Parameter("value", role="background"),
            },
            convention=f"Each term falls as exp({power}), and the rates ascend.{epoch_note(epoch)}",
            independent_blocks=options.terms,
            starting_time=epoch,
            options=options,
        )

    def _exponents(self, t: Array, p: Values) -> Array:
        scaled = p["rate"] * t[..., None]
        if not self.options.stretched:
            return scaled
        return jnp.where(scaled == 0, 0, jnp.where(scaled == 0, 1, scaled) ** p["stretch"])

    def initial(self, p: Values) -> Array:
        return p["amplitude"]

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        if self.options.stretched:
            return -p["stretch"] * self._exponents(jnp.asarray(t), p) / t * x
        return -p["rate"] * x

    def solve(self, time: Array, p: Values) -> Array:
        return p["amplitude"] * jnp.exp(-self._exponents(time, p))

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        return {"value": p["floor"] + jnp.sum(x)}

    def starting_values(self, bound: BoundModel, run: Trace) -> Sequence[Values]:
        time, values = since(self.starting_time, run).series("value")
        return _guesses(time, values, self.options, bound.given_start | bound.constants)

    def richer_form(self) -> Repair | None:
        terms = self.options.terms + 1
        text = f"Fewer terms did not fit, so there are {terms}."
        return (
            Repair({"options": {"terms": terms}}, text)
            if terms <= MOST_REPAIRED_TERMS and not self.options.stretched
            else None
        )

    def examine_directly(self, bound: BoundModel) -> Sequence[Evidence]:
        runs = [
            since(self.starting_time, run).series("value") for run in bound.setting.sample[: direct.MOST_RUNS]
        ]
        evidence: list[Evidence] = []
        if self.options.terms == 1 and not self.options.stretched:
            rates = [direct.rate_from_area(*run) for run in runs]
            evidence += direct.pooled("rate_1", rates, "the curve against its own integral")
            e_folds = np.median(
                [rate * np.ptp(time) for (rate, _), (time, _) in zip(rates, runs, strict=True)]
            )
            if abs(e_folds) < STRAIGHT and not bound.constants:
                text = (
                    "The data are nearly a straight line. Fit longer runs, or hold floor under `constants`."
                )
                evidence.append(Finding(text, withholds=["rate_1"]))
        if (repair := self.richer_form()) and self._lacks_a_term(runs[:RUNS_TRIED], bound.constants):
            text = f"The data have more terms than the model. {self.alternatives}"
            evidence.append(Finding(text, withholds=bound.scalars(["rate"]), repair=repair))
        return evidence

    def _lacks_a_term(self, runs: Sequence[tuple[np.ndarray, np.ndarray]], held: dict[str, float]) -> bool:
        """Whether one more explains much, under noise of any spectrum, and moves the slowest rate."""
        forms, gains, moves = (
            [self.options, self.options.model_copy(update={"terms": self.options.terms + 1})],
            [],
            [],
        )
        for time, values in runs:
            fits = [_guesses(time, values, form, held)[0] for form in forms]
            errors = [
                values
                - _basis(time, fit, form.terms)
                @ [*(fit[f"amplitude_{i + 1}"] for i in range(form.terms)), fit["floor"]]
                for fit, form in zip(fits, forms, strict=True)
            ]
            if errors[0].std() < ROUNDING * values.std():
                return False
            # Differences keep slow noise from leaking into every frequency.
            gains.append(np.subtract(*(cost_by_octave(np.diff(each)).sum() for each in errors)))
            moves.append(abs(np.log(fits[1]["rate_1"] / fits[0]["rate_1"])))
        return bool(np.median(gains) > LEAST_GAIN and np.median(moves) > LEAST_MOVE)


def _basis(time: np.ndarray, p: Values, terms: int) -> np.ndarray:
    """Each term's decay, and a constant, as columns."""
    exponents = np.outer(time, [p[f"rate_{i + 1}"] for i in range(terms)]) ** p.get("stretch", 1)
    return np.c_[np.exp(-exponents), np.ones_like(time)]


def _guesses(
    time: np.ndarray, values: np.ndarray, options: Relaxation.Options, held: dict[str, float]
) -> list[dict[str, float]]:
    """By variable projection: the best rates of a coarse grid, refined with the amplitudes solved for."""
    from scipy.optimize import least_squares

    # Dense at the start, where the fast terms are.
    rows = np.unique((np.linspace(0, 1, MOST_ROWS_TO_GUESS_FROM) ** 2 * (len(time) - 1)).round().astype(int))
    time, target = time[rows], values[rows] - held.get("floor", 0.0)
    rates, amplitudes = ([f"{name}_{i + 1}" for i in range(options.terms)] for name in ("rate", "amplitude"))
    free = [name for name in rates if name not in held]
    shaped = options.stretched and "stretch" not in held

    def solved(logs: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
        numbers = np.exp(np.clip(logs, np.log(FEWEST_E_FOLDS), 20))
        guess = held | dict(zip(free, np.sort(numbers[: len(free)]) / time[-1], strict=True))
        guess |= {"stretch": min(numbers[-1], 5.0)} if shaped else {}
        basis = _basis(time, guess, options.terms)[:, : -1 if "floor" in held else None]
        weights = np.linalg.lstsq(basis, target, rcond=1e-9)[0]
        guess |= dict(zip([*amplitudes, "floor"], weights, strict=False))
        return guess, (target - basis @ weights) / (values.std() or 1)

    grid = np.linspace(np.log(0.3), np.log(time[-1] / np.diff(time).min()), 6 + len(free))
    starts = [np.array([*logs, 0.0] if shaped else logs) for logs in combinations(grid, len(free))]
    best = min(starts, key=lambda logs: np.sum(solved(logs)[1] ** 2))
    if not len(best):
        return [solved(best)[0]]
    refined = least_squares(
        lambda logs: solved(logs)[1], best, xtol=1e-10, ftol=1e-10, gtol=1e-15, max_nfev=200
    )
    return [solved(refined.x)[0], solved(best)[0]]
