"""Find damped oscillations in a trace, with no starting values and in any units."""

from typing import NamedTuple

import numpy as np
from scipy import fft

# Beyond this many e-folds a ring-down adds nothing to a matched filter.
E_FOLDS = 7
MANY_SWINGS = 12


class Ringing(NamedTuple):
    """floor + size·e^(−decay_rate·t)·cos(omega·t + phase), or with both factors squared for an energy."""

    omega: float
    decay_rate: float
    size: float
    phase: float
    floor: float
    explained: float
    """The share of the trace's variance."""
    level: float = 1.0
    """An energy's falling mean over the height of its swing. It is 0 if what the wave loses stays as heat."""


def find_ringing(time: np.ndarray, values: np.ndarray, squared: bool) -> list[Ringing]:
    """The best match of a bank of damped matched filters, then its rivals at other frequencies."""
    spacing = max(float(np.median(np.diff(time))), np.ptp(time) / (4 * len(time)))
    even = np.arange(round(np.ptp(time) / spacing) + 1) * spacing
    signal = np.interp(even, time - time[0], values)
    signal -= signal.mean()
    rates = np.geomspace(0.25 / even[-1], 0.5 / spacing, max(3, round(2 * np.log(2 * len(even)))))
    peaks, sharp_peaks = zip(*(_best_peaks(even, signal, rate, squared) for rate in rates), strict=True)
    first = max(peaks)[0]
    rivals: list[tuple[float, float]] = []

    def is_distinct(frequency: float, rate: float) -> bool:
        return all(abs(frequency - other) > rate + other_rate for other, other_rate in rivals)

    for score, frequency, rate in sorted(peaks, reverse=True):
        if is_distinct(frequency, rate) and score >= 0.7 * first and len(rivals) < 3:
            rivals.append((frequency, rate))
    # Slow wander can outscore a weak wave, so the best that swings many times needs less to be a rival.
    score, frequency, rate = max(sharp_peaks)
    if is_distinct(frequency, rate) and score >= 0.2 * first:
        rivals.append((frequency, rate))
    power = 2 if squared else 1
    found = [
        fit_ringing(time, values, [frequency / power], [rate / power], squared)[0]
        for frequency, rate in rivals
    ]
    return sorted(found, key=lambda ringing: -ringing.explained)


def _best_peaks(
    time: np.ndarray, signal: np.ndarray, rate: float, squared: bool
) -> list[tuple[float, float, float]]:
    """For this envelope, the best of all frequencies and the best of those that swing many times.

    Each is the sum of squares that it explains, the frequency and the rate.
    """
    rows = min(len(time), int(E_FOLDS / (rate * time[1])) + 2)
    envelope, head = np.exp(-rate * time[:rows]), signal[:rows]
    power = envelope @ envelope
    trend, trend_power = 0.0, 0.0
    if squared:
        # An energy swings about a falling mean, whose own spectrum would hide the peak.
        level = envelope.sum() / len(time)
        trend, trend_power = envelope @ head, power - len(time) * level**2
        head = head - trend / trend_power * (envelope - level)
    length = fft.next_fast_len(4 * rows, real=True)
    strength = np.abs(fft.rfft(head * envelope, length))
    frequencies = 2 * np.pi * fft.rfftfreq(length, time[1])
    peaks = []
    for swings in (1, MANY_SWINGS):
        strength[frequencies < swings * max(rate, 2 * np.pi / time[-1])] = 0
        peak = strength.argmax()
        # An energy's swing is as large as its falling mean, so a trend with no swing counts for little.
        score = min(max(trend, 0), 3 * strength[peak]) + strength[peak]
        peaks.append((score**2 / (trend_power + power / 2), frequencies[max(peak, 1)], rate))
    return peaks


def ringing_basis(time: np.ndarray, omegas: list[float], rates: list[float], squared: bool) -> np.ndarray:
    """As columns: a constant, then each mode's cosine, its sine and, for an energy, its envelope."""
    power = 2 if squared else 1
    columns = [np.ones_like(time)]
    for omega, rate in zip(omegas, rates, strict=True):
        envelope, angle = np.exp(-power * rate * (time - time[0])), power * omega * time
        columns += [envelope * np.cos(angle), envelope * np.sin(angle), envelope][: power + 1]
    return np.stack(columns, axis=1)


def fit_ringing(
    time: np.ndarray, values: np.ndarray, omegas: list[float], rates: list[float], squared: bool
) -> list[Ringing]:
    """Each mode's size and phase by linear least squares, given its frequency and decay rate."""
    power = 2 if squared else 1
    basis = ringing_basis(time, omegas, rates, squared)
    weights = np.linalg.lstsq(basis, values)[0]
    explained = 1 - np.var(values - basis @ weights) / (np.var(values) or 1)
    return [
        Ringing(
            omega,
            rate,
            size=power * np.hypot(cosine, sine) * np.exp(min(power * rate * time[0], 30)),
            phase=np.arctan2(-sine, cosine) / power,
            floor=weights[0],
            explained=explained,
            level=level[0] / (np.hypot(cosine, sine) or 1) if level else 1.0,
        )
        for omega, rate, (cosine, sine, *level) in zip(
            omegas, rates, weights[1:].reshape(len(omegas), -1), strict=True
        )
    ]


def find_lines(time: np.ndarray, values: np.ndarray, squared: bool, least: float, most: int) -> list[Ringing]:
    """Up to `most` modes, by frequency. Each later one must swing, and exceed `least` and a tenth of any."""
    from scipy.optimize import least_squares

    def misfit(logs: np.ndarray) -> np.ndarray:
        omegas, rates = np.exp(logs).reshape(2, -1)
        basis = ringing_basis(time, omegas, rates, squared)
        return (values - basis @ np.linalg.lstsq(basis, values)[0]) / values.std()

    lines: list[Ringing] = []
    rest = values
    while len(lines) < most:
        new = find_ringing(time, rest, squared)[0]
        # Thermal motion of a mode already found shows as a second line at its frequency.
        if any(abs(new.omega - line.omega) < 0.2 * min(new.omega, line.omega) for line in lines):
            break
        start = np.log([[line.omega, line.decay_rate] for line in (*lines, new)]).T.ravel()
        bounds = np.repeat([0.1, 2.0], len(lines) + 1)
        logs = least_squares(
            misfit, start, bounds=(start - bounds, start + bounds), x_scale="jac", max_nfev=20
        ).x
        omegas, rates = np.exp(logs).reshape(2, -1)
        trial = fit_ringing(time, values, omegas, rates, squared)
        late = misfit(logs)[len(time) // 2 :].std() * values.std()
        # If `least` is unknown, kT is taken from the energy's late scatter.
        needed = max(least or 4 * late * squared, max(line.size for line in trial) / 10)
        if lines and (trial[-1].size < needed or trial[-1].omega < 2 * trial[-1].decay_rate):
            break
        lines, rest = trial, misfit(logs) * values.std()
    return sorted(lines)
