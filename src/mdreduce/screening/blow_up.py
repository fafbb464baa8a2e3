"""Runs that blow up. Every threshold is a ratio, so units and size do not matter."""

import numpy as np

from mdreduce.screening.evidence import FEWEST_ROWS, HEAT, Evidence, Fault, Series, departure, median

# How far a variable must go, in multiples of its recent range, to count as a blow-up.
RUNAWAY, BURST, LAST_ROW, BEYOND_DOUBT = 10, 30, 100, 1000


def blow_up(evidence: Evidence) -> list[Fault]:
    """Variables that leave a calm stretch for values far outside it."""
    ordered = sorted(evidence.series, key=lambda series: series.role != "temperature")
    return [fault for series in ordered if (fault := _blow_up(series, evidence))]


def _blow_up(series: Series, evidence: Evidence) -> Fault | None:
    values = series.values
    away = np.abs(values - values[0])
    peak = int(away.argmax())
    opening = np.ptp(values[: max(len(values) // 4, FEWEST_ROWS)])
    # Most series never get far beyond their opening, which spares the search.
    if peak < FEWEST_ROWS or away[peak] <= min(1.5 * opening, LAST_ROW * np.ptp(values[:FEWEST_ROWS])):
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
    margin *= 1 if series.role else 2
    history = values[calm // 2 : calm]
    reason = (
        f"blows up after {evidence.at(onset)}: {series.name} goes from {median(history):.3g} to "
        f"{series.show(values[peak])}, {ratios[calm]:.3g} times its range before"
    )
    # A kick lifts a conserved energy by any multiple of its narrow range, and then it is constant again.
    after = values[series.time > onset + margin]
    settles = len(after) >= FEWEST_ROWS and np.ptp(after) < 0.05 * abs(values[peak] - history[0])
    is_kick = settles and series.role in ("total_energy", "conserved_energy")
    return Fault("blow_up", series.name, reason, onset, margin, is_kick or ratios[calm] < LAST_ROW)


def _is_calm(history: np.ndarray) -> bool:
    opening = history[: 2 * len(history) // 3]
    return bool(np.ptp(history) <= 1.3 * np.ptp(opening))


def _outgrows_kinetic(series: Series, peak: int, evidence: Evidence) -> bool:
    """A well-conserved energy has so narrow a range that even a harmless change is many times it."""
    change = abs(series.values[peak] - series.values[0])
    if evidence.kinetic:
        return bool(change > median(evidence.kinetic.values[:FEWEST_ROWS]))
    return bool(change > 0.1 * abs(series.values[0]))


def _ratios(values: np.ndarray, peak: int) -> dict[int, float]:
    """For rows where a calm stretch might end, how far the peak lies from it, over its range."""
    lengths = np.unique(np.geomspace(1, peak, 16).astype(int))
    ratios = {}
    for calm in np.unique([*lengths, *(peak + 1 - lengths), *np.linspace(0, peak, 20).astype(int)]):
        history = values[calm // 2 : calm]
        if calm < FEWEST_ROWS or abs(values[peak] - history[0]) <= 1.5 * np.ptp(values[:calm]):
            continue
        band = np.ptp(history) or abs(history[0])
        ratio = abs(values[peak] - history.mean()) / band if band else 0
        # A few early rows say little about the range that a healthy run will cover.
        if ratio >= (RUNAWAY if calm >= len(values) // 4 else BEYOND_DOUBT):
            ratios[int(calm)] = float(ratio)
    return ratios


def _is_blow_up(series: Series, calm: int, peak: int, ratio: float) -> bool:
    """Whether the excursion is none of the healthy kinds: a slow swing, a spike, a hop or a smooth rise."""
    values, history = series.values, series.values[calm // 2 : calm]
    steps, centre = np.abs(np.diff(history)), median(history)
    size = abs(values[peak] - centre)
    jumps = np.abs(np.diff(values[calm - 1 :]))
    if ratio >= BEYOND_DOUBT and jumps.max() > 0.25 * size:
        return True
    if calm < peak / 4 and jumps.max() < LAST_ROW * np.ptp(history):
        return False
    # The smoother a history is, the less its range means.
    sides = np.sign(history - centre)
    crossings = np.count_nonzero(np.diff(sides[sides != 0]))
    if crossings < min(2 * np.sqrt(len(history)), 0.45 * len(history)) and ratio < BURST:
        return False
    if crossings < min(12, 0.35 * len(history)):
        # Growth that was already speeding up is the signal itself.
        half = len(steps) // 2
        if ratio < LAST_ROW or median(steps[half:]) > (1.5 if crossings > 1 else 1) * median(steps[:half]):
            return False
    high = np.abs(values[calm:] - centre) > 0.2 * size
    if np.count_nonzero(high) < 3:
        return peak >= len(values) - 2 and ratio >= LAST_ROW
    lasts = bool(high[-10:].any())
    if series.role in HEAT:
        return bool(values[peak] > 1.5 * history.max()) and (lasts or ratio >= BURST)
    # After a hop to another well the noise is as it was. In a blow-up it grows too.
    wild = jumps[high]
    latest = median(wild[-max(len(wild) // 3, 2) :])
    slows_down = len(wild) < 20 and latest < 0.5 * jumps[: np.flatnonzero(high)[0] + 1].max()
    return lasts and latest > 5 * median(steps) and not slows_down


def heating(evidence: Evidence) -> list[Fault]:
    """For a run that crashed: the rise in temperature that led there, however slight."""
    heat = evidence.heat
    if not heat or len(heat.values) < 2 * FEWEST_ROWS:
        return []
    calm = len(heat.values) // 2
    history, last = heat.values[calm // 2 : calm], median(heat.values[-3:])
    if last <= history.max() + 0.5 * np.ptp(history):
        return []
    onset, margin = departure(heat, calm)
    reason = (
        f"heats after {evidence.at(onset)}: {heat.name} goes from {median(history):.3g} to {heat.show(last)}"
    )
    return [Fault("blow_up", heat.name, reason, onset, margin)]
