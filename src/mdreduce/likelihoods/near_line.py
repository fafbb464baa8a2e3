"""The likelihood of only the frequencies near one spectral line, for a trace that holds other modes too."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.fft import next_fast_len

from mdreduce.likelihoods.filter import Filter
from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Parameter, Values
from mdreduce.numerics.statespace import StateSpace, innovations

BACKGROUND = "line_background"
# The periods over which the innovations are faded in and out.
RAMP = 3
MEAN_SQUARE_OF_HANN = 3 / 8


class NearLine(Filter):
    """For a linear model of two states and one observed variable, on every row of an even grid.

    The Kalman filter's innovations are free of the starting state, so a run may ring down. Their Fourier
    coefficients are independent, and only those within the band are scored. There the other modes are white
    noise of their own size, `line_background`. The model's `noise` measures all that lies outside.
    """

    band: tuple[float, float]

    def __init__(self, model: BoundModel, band: tuple[float, float]) -> None:
        self.band = band
        background = Parameter(model.setting.observed[0], minimum=0, role="background", prior_width=3)
        Stochastic.__init__(self, model, own={BACKGROUND: background})

    def nll(self, p: Values, rows: Rows, linearisation: Any = ()) -> Array:
        system, values, present = self._system(p, rows)
        system = system._replace(noise=jnp.reshape(p[BACKGROUND] ** 2, (1, 1)))
        error, variance = (part[:, 0] for part in innovations(system, values, present))
        counts = present[:, 0] & self._counts(len(error))
        length = next_fast_len(len(error), real=True)
        turns = 2 * np.pi * np.fft.rfftfreq(length)
        inside = (turns > self.band[0]) & (turns < self.band[1])
        # Each frequency but the first and the last stands for its negative too.
        weights = np.where((turns > 0) & (turns < np.pi), 2.0, 1.0) / length
        outside = weights * ~inside

        def power(series: Array) -> Array:
            coefficients = jnp.fft.rfft(jnp.where(counts, series, 0), length)
            return coefficients.real**2 + coefficients.imag**2

        # Other lines would leak into the band from the run's abrupt ends and its uncertain first state.
        place, total = jnp.cumsum(counts), jnp.maximum(counts.sum(), 1)
        ramp = min(RAMP * 4 * np.pi / sum(self.band), len(error) / 8)
        ends = counts * jnp.sin(np.pi / 2 * jnp.clip(jnp.minimum(place, total + 1 - place) / ramp, 0, 1)) ** 2
        # The innovations' log variances add up to the log spectrum over all frequencies. Take off the rest.
        beyond = jnp.sum(outside[~inside] * jnp.log(_spectrum(system, turns[~inside])))
        spread = jnp.sum(ends**2 * (jnp.log(variance) - beyond))
        cost = (spread + jnp.sum(weights * inside * power(ends * error / jnp.sqrt(variance)))) / 2
        # A sharp line outside the band would gain without bound, by falling on one of the frequencies there.
        cost += counts.sum() * _distance_outside(system, self.band) ** 2
        if not self.fitted_noise:
            return cost
        # The taper keeps the line of a ring-down, which starts abruptly, from leaking out of the band.
        taper = jnp.sin(np.pi * place / total) ** 2
        rest = jnp.sum(outside * power(taper * values[:, 0])) / MEAN_SQUARE_OF_HANN
        noise = self.noise(p)[0]
        return cost + (counts.sum() * outside.sum() * jnp.log(noise) + rest / noise) / 2


def _trace_and_determinant(system: StateSpace) -> tuple[Array, Array]:
    step = system.transition[-1]
    return jnp.trace(step), step[0, 0] * step[1, 1] - step[0, 1] * step[1, 0]


def _distance_outside(system: StateSpace, band: tuple[float, float]) -> Array:
    """From the band to the model's frequency, in widths of the band on the axis of cos(turn)."""
    trace, determinant = _trace_and_determinant(system)
    cosine, (high, low) = trace / (2 * jnp.sqrt(jnp.abs(determinant))), np.cos(np.minimum(band, np.pi))
    return (cosine - jnp.clip(cosine, low, high)) / (high - low)


def _spectrum(system: StateSpace, turns: np.ndarray) -> Array:
    """h·(z − Φ)⁻¹·Q·(z − Φ)⁻ᴴ·hᵀ + noise at z = e^(i·turn), with the 2 × 2 inverse written out."""
    transition, process, loading = system.transition[-1], system.process[-1], system.loading[0, 0]
    trace, determinant = _trace_and_determinant(system)
    lagged, cosine, sine = loading @ transition - trace * loading, np.cos(turns), np.sin(turns)
    above = (
        loading @ process @ loading + lagged @ process @ lagged + 2 * cosine * (loading @ process @ lagged)
    )
    below = ((1 + determinant) * cosine - trace) ** 2 + ((1 - determinant) * sine) ** 2
    return above / below + system.noise[0, 0]
