"""Models of a steady signal that are stated, and fitted, by its spectrum."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from mdreduce.core.errors import InputError
from mdreduce.models.adaptive import BuiltIn
from mdreduce.models.parameters import Values
from mdreduce.models.setting import Setting, Trace

MOST_LINES = 64


@dataclass(frozen=True, kw_only=True, eq=False)
class SpectralModel(BuiltIn):
    """The spectrum is a smooth background, which the fit tabulates, and any lines."""

    variables: tuple[str, ...]
    summed: bool = False
    """Whether the variable is the steady signal's integral over time, as a position is a velocity's."""

    def require(self, setting: Setting) -> None:
        """Raise an `InputError` if these runs lack what a fit needs. `simulate` needs less."""

    def spectrum(self, p: Values, variable: str, frequency: np.ndarray, background: np.ndarray) -> np.ndarray:
        """Two-sided, at frequencies that count cycles, given the fit's table there."""
        return background

    def transient(self, p: Values, variable: str, elapsed: np.ndarray) -> np.ndarray:
        """What a run's start adds to the mean, at these times since its first row."""
        return np.zeros(len(elapsed))

    def signal(self, run: Trace, variable: str) -> tuple[np.ndarray, np.ndarray]:
        """The times and values of what is steady."""
        time, values = run.series(variable)
        return (time[1:], np.diff(values) / np.diff(time)) if self.summed else (time, values)

    def initial(self, p: Values) -> Array:
        return jnp.zeros(len(self.variables))

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        return jnp.zeros_like(x)

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        return dict(zip(self.variables, x, strict=True))

    def further_terms(self, x: Array, p: Values) -> Mapping[str, Array]:
        raise InputError(
            "fit: this model is a spectrum, and has no drift to evaluate. Use mdreduce.simulate."
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class Integral(SpectralModel):
    """A transport coefficient: a prefactor times the autocorrelation's integral from zero to infinity."""

    instantaneous: bool = True
    """Whether each row is of one instant, and not the mean since the row before."""
    may_drift: bool = True
    """Whether the coefficient keeps its meaning if the signal's mean is not zero."""
    least: float = 0.0
    """A coefficient below this shows that the signal is not what the prefactor takes it for."""
    too_small: str = ""
    """What to say then."""

    def prefactor(self, setting: Setting, run: Trace) -> float:
        return 1.0

    def spectrum(self, p: Values, variable: str, frequency: np.ndarray, background: np.ndarray) -> np.ndarray:
        """The table is for a coefficient of one."""
        return p[self.headline[0]] * background


@dataclass(frozen=True, kw_only=True, eq=False)
class Mean(SpectralModel):
    """The level of a signal once it has settled. Its spectrum at zero gives the error."""


def resonance(omega: Any, centre: float, rate: float, spacing: float) -> Any:
    """The spectrum, but for a factor, of a damped oscillator that is seen at this spacing."""
    loss = np.sinh(rate * spacing / 2) ** 2
    above, below = (loss + np.sin((omega + sign * centre) * spacing / 2) ** 2 for sign in (1, -1))
    return 1 / (above * below)


def line_key(name: str, variable: int, line: int) -> str:
    """Where `p` holds the `variance`, `cosine` or `sine` of a line in a variable, counted from zero."""
    return f"{name}_{variable + 1}_{line}"


@dataclass(frozen=True, kw_only=True, eq=False)
class Lines(SpectralModel):
    """Damped oscillators with the parameters omega_i and decay_rate_i."""

    lines: int

    def _lines_in(self, p: Values, variable: str) -> Iterator[list[float]]:
        k = self.variables.index(variable)
        for n in range(1, self.lines + 1):
            keys = [line_key(name, k, n) for name in ("variance", "cosine", "sine")]
            if keys[0] in p:
                yield [p[key] for key in (f"omega_{n}", f"decay_rate_{n}", *keys)]

    def spectrum(self, p: Values, variable: str, frequency: np.ndarray, background: np.ndarray) -> np.ndarray:
        """The frequencies are those of a transform. Each line keeps its variance there."""
        total = background
        for omega, rate, variance, *_ in self._lines_in(p, variable):
            shape = resonance(2 * np.pi * frequency, omega, max(rate, frequency[1]), 0.5 / frequency[-1])
            total = total + variance * shape / (2 * frequency[1] * shape.sum())
        return total

    def transient(self, p: Values, variable: str, elapsed: np.ndarray) -> np.ndarray:
        total = np.zeros(len(elapsed))
        for omega, rate, _, cosine, sine in self._lines_in(p, variable):
            total += np.exp(-rate * elapsed) * (
                cosine * np.cos(omega * elapsed) + sine * np.sin(omega * elapsed)
            )
        return total


def only_variable(setting: Setting) -> str:
    if len(setting.observed) > 1:
        raise InputError(
            "observe: this model takes one variable. To pool components, list their columns under one "
            "variable, as in `stress: [Pres-XY, Pres-XZ, Pres-YZ]`."
        )
    return setting.observed[0]
