"""Runs that blow up."""

import numpy as np

from mdreduce.screening import thresholds
from mdreduce.screening.evidence import HEAT, Evidence, Fault, Series, departure
from mdreduce.screening.statistics import median
from mdreduce.screening.thresholds import FEWEST_ROWS


def blow_up(evidence: Evidence) -> list[Fault]:
    """Variables that leave a calm stretch for values far outside it."""
    ordered = sorted(evidence.series, key=lambda series: series.role != "temperature")
    return [fault for series in ordered if (fault := _blow_up(series, evidence))]


def _blow_up(series: Series, evidence: Evidence) -> Fault | None:
    values = series.values
    away = np.abs(values - values[0])
    peak = int(away.argmax())
    opening = np.ptp(values[: max(len(values) // 4, FEWEST_ROWS)])
    # Most series never get far beyond the range of their opening, and need no search.
    usual = min(thresholds.BEYOND_OPENING * opening, thresholds.JUMP * np.ptp(values[:FEWEST_ROWS]))
    if peak < FEWEST_ROWS or away[peak] <= usual:
        return None
    if series.role not in ("", *HEAT) and not _outgrows_kinetic(series, peak, evidence):
        return None
    if not (ratios := _ratios(values, peak)):
        return None
    # The latest stretch that the growth has not yet widened.
    calm = next(
        (row for row in sorted(ratios, reverse=True) if _is_calm(values[row // 2 : row])), min(ratios)
    )
    if not _is_blow_up(series, calm, peak, ratios[calm]):
        return None
    onset, margin = departure(series, calm)
    # Heating shows later in one degree of freedom than in a sum over all of them.
    if not series.role:
        margin *= 2
    history = values[calm // 2 : calm]
    reason = (
        f"blows up after {evidence.at(onset)}: {series.name} goes from {median(history):.3g} to "
        f"{series.show(values[peak])}, {ratios[calm]:.3g} times its range before"
    )
    # A kick lifts a conserved energy by any multiple of its narrow range, and then it is constant again.
    after = values[series.time > onset + margin]
    settles = len(after) >= FEWEST_ROWS and np.ptp(after) < thresholds.KICK * abs(values[peak] - history[0])
    is_kick = settles and series.role in ("total_energy", "conserved_energy")
    return Fault("blow_up", series.name, reason, onset, margin, is_kick or ratios[calm] < thresholds.JUMP)


def _is_calm(history: np.ndarray) -> bool:
    opening = history[: 2 * len(history) // 3]
    return bool(np.ptp(history) <= thresholds.CALM * np.ptp(opening))


def _outgrows_kinetic(series: Series, peak: int, evidence: Evidence) -> bool:
    """A well-conserved energy has so narrow a range that even a harmless change is many times it."""
    change = abs(series.values[peak] - series.values[0])
    if evidence.kinetic:
        return bool(change > median(evidence.kinetic.values[:FEWEST_ROWS]))
    return bool(change > thresholds.ENERGY_SHARE * abs(series.values[0]))


def _ratios(values: np.ndarray, peak: int) -> dict[int, float]:
    """For rows where a calm stretch might end, how far the peak lies from it, over its range."""
    lengths = np.unique(np.geomspace(1, peak, 16).astype(int))
    ratios = {}
    for calm in np.unique([*lengths, *(peak + 1 - lengths), *np.linspace(0, peak, 20).astype(int)]):
        history = values[calm // 2 : calm]
        if calm < FEWEST_ROWS:
            continue
        if abs(values[peak] - history[0]) <= thresholds.BEYOND_OPENING * np.ptp(values[:calm]):
            continue
        band = np.ptp(history) or abs(history[0])
        ratio = abs(values[peak] - history.mean()) / band if band else 0
        # A few early rows say little about the range that a healthy run will cover.
        if ratio >= (thresholds.RUNAWAY if calm >= len(values) // 4 else thresholds.BEYOND_DOUBT):
            ratios[int(calm)] = float(ratio)
    return ratios


def _is_blow_up(series: Series, calm: int, peak: int, ratio: float) -> bool:
    """Whether the excursion is none of the healthy kinds: a slow swing, a spike, a hop or a smooth rise."""
    values, history = series.values, series.values[calm // 2 : calm]
    steps, centre = np.abs(np.diff(history)), median(history)
    size = abs(values[peak] - centre)
    jumps = np.abs(np.diff(values[calm - 1 :]))
    if ratio >= thresholds.BEYOND_DOUBT and jumps.max() > thresholds.SUDDEN_SHARE * size:
        return True
    # A long, gradual rise from a short calm stretch is diffusion or a slow swing.
    if calm < peak / 4 and jumps.max() < thresholds.JUMP * np.ptp(history):
        return False
    # The smoother a history is, the less its range means, so the further the peak must lie.
    if _crosses_less(history, thresholds.SMOOTH * np.sqrt(len(history))) and ratio < thresholds.BURST:
        return False
    if _crosses_less(history, thresholds.NOISY_CROSSINGS) and (ratio < thresholds.JUMP or _speeds_up(steps)):
        return False
    high = np.abs(values[calm:] - centre) > thresholds.EXCURSION * size
    if np.count_nonzero(high) < thresholds.SPIKE_ROWS:
        return peak >= len(values) - 2 and ratio >= thresholds.JUMP
    lasts = bool(high[-thresholds.LAST_ROWS :].any())
    if series.role in HEAT:
        return bool(values[peak] > thresholds.HOTTER * history.max()) and (lasts or ratio >= thresholds.BURST)
    # After a hop to another well the noise is as it was. In a blow-up it grows too.
    during = jumps[high]
    latest = median(during[-max(len(during) // 3, 2) :])
    arriving = len(during) < thresholds.HOP_ROWS and latest < jumps[: np.argmax(high) + 1].max() / 2
    return lasts and latest > thresholds.GROWING_NOISE * median(steps) and not arriving


def _crosses_less(history: np.ndarray, count: float) -> bool:
    """Whether the history crosses its median fewer than `count` times, and less often than noise does."""
    sides = np.sign(history - median(history))
    crossings = int(np.count_nonzero(np.diff(sides[sides != 0])))
    return crossings < min(count, thresholds.CROSSINGS_PER_ROW * len(history))


def _speeds_up(steps: np.ndarray) -> bool:
    """Growth that was already speeding up in the calm stretch is the signal itself."""
    return median(steps[len(steps) // 2 :]) > median(steps[: len(steps) // 2])


def heating(evidence: Evidence) -> list[Fault]:
    """For a run that crashed: the rise in temperature that led there, however slight."""
    heat = evidence.heat
    if not heat or len(heat.values) < 2 * FEWEST_ROWS:
        return []
    calm = len(heat.values) // 2
    history, last = heat.values[calm // 2 : calm], median(heat.values[-3:])
    if last <= history.max() + thresholds.HEATING * np.ptp(history):
        return []
    onset, margin = departure(heat, calm)
    reason = (
        f"heats after {evidence.at(onset)}: {heat.name} goes from {median(history):.3g} to {heat.show(last)}"
    )
    return [Fault("blow_up", heat.name, reason, onset, margin)]
