"""Sums of exponentials."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Annotated

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from pydantic import Field

from mdreduce.config.section import Section
from mdreduce.models.epoch import Epoch
from mdreduce.models.protocol import Model, Parameter, Values
from mdreduce.models.setting import Setting, Trace

MOST_ROWS_TO_GUESS_FROM = 1000


class Relaxation(Model):
    """A sum of exponential decays, floor + Σ amplitude_i·exp(−rate_i·t), with the rates ascending.

    The stretched form raises each rate_i·t to the power `stretch`.
    """

    class Options(Section):
        terms: Annotated[int, Field(ge=1, le=6)] = 1
        stretched: bool = False

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        self.epoch = Epoch()
        # A stretched decay has a different shape from each origin, and a given amplitude is one at zero.
        if self.linear and not {*setting.constants, *setting.start} & set(self.amplitudes):
            self.epoch = Epoch.of(self.setting, lambda run: self.guess(run)[0]["rate_1"])
            self.convention += self.epoch.note

    def prepare(self) -> None:
        terms = range(1, self.options.terms + 1)
        self.rates, self.amplitudes = [f"rate_{i}" for i in terms], [f"amplitude_{i}" for i in terms]
        self.linear = not self.options.stretched
        self.parts = len(terms)
        self.parameters = {
            **dict.fromkeys(self.rates, Parameter("1/time", minimum=0)),
            **({"stretch": Parameter("1", start=1, minimum=0)} if self.options.stretched else {}),
            **dict.fromkeys(self.amplitudes, Parameter("value", role="initial")),
            "floor": Parameter("value", role="background"),
        }
        power = "−(rate·t)^stretch" if self.options.stretched else "−rate·t"
        self.convention = f"Each term falls as exp({power}), and the rates ascend."

    def _exponents(self, t: Array, p: Values) -> Array:
        scaled = jnp.stack([p[name] * t for name in self.rates], axis=-1)
        if not self.options.stretched:
            return scaled
        return jnp.where(scaled == 0, 0, jnp.where(scaled == 0, 1, scaled) ** p["stretch"])

    def initial(self, p: Values) -> Array:
        return jnp.stack([p[name] for name in self.amplitudes])

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        if self.options.stretched:
            return -p["stretch"] * self._exponents(t, p) / t * x
        return -self._exponents(jnp.ones(()), p) * x

    def solve(self, time: Array, p: Values) -> Array:
        return self.initial(p) * jnp.exp(-self._exponents(self.epoch.since(time), p))

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        return {"value": p["floor"] + jnp.sum(x)}

    def guess(self, run: Trace) -> Sequence[Mapping[str, float]]:
        """The best rates of a coarse grid, refined with the amplitudes solved for at each step."""
        from scipy.optimize import least_squares

        time, values = self.epoch.shifted(run).series("value")
        # Dense at the start, where the fast terms are.
        rows = np.unique(
            (np.linspace(0, 1, MOST_ROWS_TO_GUESS_FROM) ** 2 * (len(time) - 1)).round().astype(int)
        )
        time, values = time[rows], values[rows]
        held = self.given_start | self.constants
        target = values - held.get("floor", 0.0)
        free = [name for name in self.rates if name not in held]
        shaped = self.options.stretched and "stretch" not in held

        def solved(logs: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
            numbers = np.exp(np.clip(logs, -20, 20))
            guess = held | dict(zip(free, np.sort(numbers[: len(free)]) / time[-1], strict=True))
            guess |= {"stretch": min(numbers[-1], 5.0)} if shaped else {}
            basis = np.exp(-(np.outer(time, [guess[name] for name in self.rates]) ** guess.get("stretch", 1)))
            basis = basis if "floor" in held else np.c_[basis, np.ones_like(time)]
            weights = np.linalg.lstsq(basis, target, rcond=1e-9)[0]
            guess |= dict(zip([*self.amplitudes, "floor"], weights, strict=False))
            return guess, (target - basis @ weights) / self.setting.sizes["value"]

        grid = np.linspace(np.log(0.3), np.log(time[-1] / np.diff(time).min()), 6 + len(free))
        starts = [np.array([*logs, *[0.0] * shaped]) for logs in combinations(grid, len(free))]
        best = min(starts, key=lambda logs: np.sum(solved(logs)[1] ** 2))
        if not len(best):
            return [solved(best)[0]]
        refined = least_squares(
            lambda logs: solved(logs)[1], best, xtol=1e-10, ftol=1e-10, gtol=None, max_nfev=200
        )
        return [solved(refined.x)[0], solved(best)[0]]
