"""Whittle's likelihood, in which the Fourier coefficients of a steady signal are independent. In NumPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

MOST_STEPS = 40
# In units of the negative log-likelihood.
CLOSE_ENOUGH = 0.005
LONGEST_STEP = 1.5

# From coordinates (fits, P) and the indices of those fits, to the spectrum (fits, bands) and the gradient of
# its logarithm (fits, P, bands).
Spectrum = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]


def whittle(power: np.ndarray, spectrum: np.ndarray, count: np.ndarray | float) -> np.ndarray:
    """The negative log-likelihood of mean powers of `count` coefficients each."""
    return np.sum(count * (power / spectrum + np.log(spectrum)), axis=-1)


class Maxima(NamedTuple):
    """Of many fits."""

    u: np.ndarray
    """(fits, P)"""
    information: np.ndarray
    """(fits, P, P), with the prior's."""
    cost: np.ndarray
    """(fits,), with the prior's, above that of a perfect fit."""
    spectrum: np.ndarray
    gradient: np.ndarray


def maximise(
    spectrum: Spectrum, power: np.ndarray, count: np.ndarray, centre: np.ndarray, width: np.ndarray
) -> Maxima:
    """Many fits at once, by Fisher scoring from the `centre` (fits, P) of normal priors with this `width`.

    `count` is (fits, bands), and zero where a fit leaves a band out.
    """
    perfect = whittle(power, power, count)

    def at(u: np.ndarray, fits: np.ndarray) -> Maxima:
        values, gradient = spectrum(u, fits)
        information = (gradient * count[fits, None]) @ gradient.mT + np.eye(u.shape[1]) / width[
            fits, None
        ] ** 2
        prior = np.sum(((u - centre[fits]) / width[fits]) ** 2, axis=1) / 2
        return Maxima(
            u, information, whittle(power, values, count[fits]) - perfect[fits] + prior, values, gradient
        )

    fits = np.arange(len(centre))
    best, reach = at(centre.copy(), fits), np.ones(len(centre))
    for _ in range(MOST_STEPS):
        excess = count[fits] * (power / best.spectrum[fits] - 1)
        score = (best.gradient[fits] @ excess[..., None])[..., 0] - (best.u - centre)[fits] / width[fits] ** 2
        # Levenberg's damping, which grows as the reach shrinks.
        damping = (1 / reach[fits] - 1)[:, None, None] * np.eye(centre.shape[1])
        step = np.linalg.solve(best.information[fits] + damping, score[..., None])[..., 0]
        going = np.sum(step * score, axis=1) > CLOSE_ENOUGH
        if not going.any():
            break
        fits, step = fits[going], step[going]
        step /= np.maximum(np.abs(step).max(axis=1, keepdims=True) / LONGEST_STEP, 1)
        tried = at(best.u[fits] + step, fits)
        better = tried.cost < best.cost[fits]
        for kept, new in zip(best, tried, strict=True):
            kept[fits[better]] = new[better]
        reach[fits] = np.where(better, np.minimum(reach[fits] * 3, 1), reach[fits] / 8)
    return best
