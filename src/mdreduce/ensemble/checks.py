"""Faults that one run shows on its own. Every threshold is a ratio, so units and size do not matter."""

import numpy as np

from mdreduce.ensemble.evidence import (
    FEWEST_ROWS,
    HEAT,
    Evidence,
    Fault,
    Series,
    block_medians,
    departure,
    in_blocks,
    median,
    without_spikes,
)

# How far a variable must go, in multiples of its recent range, to count as a blow-up.
RUNAWAY, BURST, LAST_ROW, BEYOND_DOUBT = 10, 30, 100, 1000
# Changes in the total energy that matter, as fractions of the kinetic energy.
SUDDEN_LOSS, STEADY_DRIFT = 0.02, 0.05
# Steps that mark a change of phase: in the temperature, and in the potential over the kinetic energy.
TEMPERATURE_STEP, LATENT_HEAT = 0.04, 0.15
SLOW_SHIFT = 0.15
BLOCKS, PLATEAU = 16, 3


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
    best = max(ratios.values())
    calm = max(row for row, ratio in ratios.items() if ratio >= 0.7 * best)
    if not _is_blow_up(series, calm, peak, ratios[calm]):
        return None
    onset, margin = departure(series, calm)
    history = values[calm // 2 : calm]
    reason = (
        f"blows up after {evidence.at(onset)}: {series.name} goes from {median(history):.3g} to "
        f"{series.show(values[peak])}, {ratios[calm]:.3g} times its range before"
    )
    return Fault("blow_up", series.name, reason, onset, margin, could_be_meant=best < LAST_ROW)


def _outgrows_kinetic(series: Series, peak: int, evidence: Evidence) -> bool:
    """A well-conserved energy has so narrow a range that even a harmless change is many times it."""
    change = abs(series.values[peak] - series.values[0])
    if evidence.kinetic:
        return bool(change > median(evidence.kinetic.values[:FEWEST_ROWS]))
    return bool(change > 0.1 * abs(series.values[0]))


def _ratios(values: np.ndarray, peak: int) -> dict[int, float]:
    """For rows where a calm stretch might end, how far the peak lies from it, over its range."""
    lengths = np.unique(np.geomspace(1, peak, 20).astype(int))
    ratios = {}
    for calm in np.union1d(lengths, peak + 1 - lengths):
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
    values, history = series.values, series.values[calm // 2 : calm]
    steps, centre = np.diff(history), median(history)
    turns = np.count_nonzero(np.diff(np.sign(steps[steps != 0])))
    if turns < 4:
        # With no noise to judge by, growth that was under way from the start is the signal itself.
        return ratio >= BEYOND_DOUBT and abs(steps[-1]) <= abs(steps[0])
    if ratio >= BEYOND_DOUBT:
        return True
    high = np.abs(values[calm:] - centre) > 0.2 * abs(values[peak] - centre)
    if np.count_nonzero(high) < 3:
        # Heavy tails give lone spikes.
        return peak >= len(values) - 2 and ratio >= LAST_ROW
    if ratio < BURST and not high[-10:].any():
        return False
    if series.role in HEAT:
        return bool(values[peak] > 1.5 * history.max())
    # After a hop to another well the noise is as it was. In a blow-up it grows too.
    wild = np.abs(np.diff(values[calm - 1 :]))[high]
    return median(wild) > 5 * median(np.abs(steps)) and (np.count_nonzero(high) >= 5 or high[-1])


def conservation(evidence: Evidence) -> list[Fault]:
    """A total energy that was constant and then is not, or that drifts steadily with no thermostat."""
    energy = evidence.first("conserved_energy", "total_energy")
    fault = energy and (_sudden_loss(energy, evidence) or _steady_drift(energy, evidence))
    return [fault] if fault else []


def energy_change(change: float, energy: Series, evidence: Evidence) -> str:
    share = f" ({abs(change) / evidence.kinetic.level:.0%} of the kinetic energy)" if evidence.kinetic else ""
    return f"{energy.name} {'rises' if change > 0 else 'falls'} by {energy.show(abs(change))}{share}"


def matters(change: float, fraction: float, evidence: Evidence) -> bool:
    """Whether a change of energy is this fraction of the kinetic energy, or failing that above the noise."""
    if evidence.kinetic:
        return abs(change) >= fraction * evidence.kinetic.level
    return abs(change) > 2 * (evidence.exchanged or 0)


def _sudden_loss(energy: Series, evidence: Evidence) -> Fault | None:
    values = without_spikes(energy.values)[:-1]
    spread = np.maximum.accumulate(values) - np.minimum.accumulate(values)
    change = values[-1] - median(values[:FEWEST_ROWS])
    if abs(change) < 0.3 * spread[-1] or not matters(change, SUDDEN_LOSS, evidence):
        return None
    # Steady drift doubles the range when the time doubles, and a random walk does less.
    rows = np.arange(max(FEWEST_ROWS // 2 + 2, len(values) // 20), len(values))
    band = np.maximum(spread[rows], 1e-6 * abs(values[0]))
    growth = spread[np.minimum(2 * rows, len(values) - 1)] / np.where(band > 0, band, np.inf)
    if not growth.size or growth.max() < RUNAWAY:
        return None
    calm = int(rows[np.flatnonzero(growth >= 0.7 * growth.max())[-1]])
    onset, margin = departure(energy, calm)
    reason = (
        f"stops conserving energy after {evidence.at(onset)}: {energy_change(change, energy, evidence)}, "
        f"having stayed within {energy.show(spread[calm])}"
    )
    return Fault("conservation", energy.name, reason, onset, margin, could_be_meant=True)


def _steady_drift(energy: Series, evidence: Evidence) -> Fault | None:
    # A thermostat's conserved quantity drifts by more than the kinetic energy in a long, healthy run.
    if energy.role != "total_energy" or evidence.thermostatted or not evidence.exchanged:
        return None
    levels = block_medians(energy.values, 8)
    change = (levels[-1] - levels[0]) * 8 / 7
    if not matters(change, STEADY_DRIFT, evidence) or abs(change) < 2 * evidence.exchanged:
        return None
    place = np.linspace(-1, 1, len(energy.values))
    curve = np.polynomial.Polynomial.fit(place, energy.values, 2)
    scatter = np.std(energy.values - curve(place))
    first_half, second_half = np.diff(curve(np.array([-1.0, 0, 1]))) / change
    # A thermostat makes the total energy fluctuate, and what it removes or adds levels off.
    if scatter > min(0.3 * evidence.exchanged, abs(change) / 30) or second_half < 0.85 * first_half:
        return None
    reason = f"does not conserve energy: {energy_change(change, energy, evidence)}, steadily from the start"
    return Fault("conservation", energy.name, reason, could_be_meant=True)


def phase(evidence: Evidence) -> list[Fault]:
    """A step from one steady state to another, as latent heat gives."""
    heat, potential = evidence.heat, evidence.first("potential_energy")
    if heat and (step := _step(heat, TEMPERATURE_STEP * heat.level, 3)):
        if evidence.isolated is False:
            return [_stepped(heat, step, "changes temperature", evidence)]
        return [
            _stepped(
                heat, step, "melts or disorders" if step[2] < step[1] else "crystallises or orders", evidence
            )
        ]
    kinetic = evidence.kinetic
    if potential and (
        step := _step(potential, LATENT_HEAT * kinetic.level if kinetic else 0, 4 if kinetic else 6)
    ):
        return [
            _stepped(
                potential,
                step,
                "melts or disorders" if step[2] > step[1] else "crystallises or orders",
                evidence,
            )
        ]
    return []


def _stepped(series: Series, step: tuple[float, float, float], what: str, evidence: Evidence) -> Fault:
    onset, before, after = step
    digits = 3 + max(0, int(np.log10(max(abs(before), abs(after)) / abs(after - before))))
    reason = (
        f"{what} after {evidence.at(onset)}: {series.name} steps from {before:.{digits}g} to "
        f"{series.show(after, digits)}"
    )
    start, span = series.time[0], series.time[-1] - series.time[0]
    # After an early change there is no telling which state was meant, so nothing is kept.
    margin = span / BLOCKS if onset - start >= 0.4 * span else np.inf
    return Fault("phase", series.name, reason, onset, margin, could_be_meant=True)


def _step(series: Series, least: float, sigmas: float) -> tuple[float, float, float] | None:
    """The onset and the two levels of a lasting step between plateaus, sought on ever shorter openings."""
    rows, values = len(series.values), series.values
    final = median(values[-max(rows // 8, 4) :])
    while rows >= 4 * BLOCKS:
        levels = block_medians(values[:rows], BLOCKS)
        if np.ptp(levels) <= least:
            return None
        # The first blocks may still ring or relax from how the run was started.
        for skipped in (0, 1):
            if found := _plateaus(values[:rows], levels, skipped, least, sigmas):
                block, before, after = found
                if abs(final - before) >= 0.7 * abs(after - before):
                    return float(series.time[rows % BLOCKS + block * (rows // BLOCKS)]), before, after
        rows //= 2
    return None


def _plateaus(
    values: np.ndarray, levels: np.ndarray, skipped: int, least: float, sigmas: float
) -> tuple[int, float, float] | None:
    """The block where the first plateau ends, and the two levels."""
    before, after = median(levels[skipped : skipped + PLATEAU]), median(levels[-PLATEAU:])
    size = abs(after - before)
    if size <= least:
        return None
    progress = (levels[skipped:] - before) / (after - before)
    leaves = int(np.argmax(np.abs(progress) > 0.2))
    arrives = len(progress) - int(np.argmax(np.abs(progress[::-1] - 1) > 0.2))
    if (
        leaves < PLATEAU - skipped
        or arrives > len(progress) - 2
        or progress.min() < -0.2
        or progress.max() > 1.3
    ):
        return None
    blocks = in_blocks(values, BLOCKS)[skipped:]
    noise = max(median(blocks[:leaves].std(axis=1)), median(blocks[arrives:].std(axis=1)))
    wander = max(np.ptp(progress[:leaves]), np.ptp(progress[arrives:])) * size
    # On a plateau the noise is faster than the blocks. A slow swing or a random walk has no such stretch.
    plateau_noise = min(median(blocks[:leaves].std(axis=1)), median(blocks[arrives:].std(axis=1)))
    opening = np.ptp(progress[: PLATEAU - skipped]) * size
    if size < sigmas * noise or opening > 1.5 * plateau_noise or wander > 0.35 * size:
        return None
    return skipped + leaves - 1, before, after


def slow_shift(evidence: Evidence) -> tuple[float, Fault | None]:
    """How far the temperature of an isolated run moves after its start, and the fault if that is far."""
    heat = evidence.heat
    if not heat or len(heat.values) < 4 * BLOCKS or not evidence.isolated:
        return 0.0, None
    levels = block_medians(heat.values, BLOCKS)
    before, after = median(levels[1:3]), median(levels[-PLATEAU:])
    shift = abs(after - before) / before if before > 0 else 0.0
    if shift < SLOW_SHIFT or abs(after - before) < 6 * heat.noise:
        return shift, None
    # The energy under study may itself be what heats or cools the rest.
    studied = [series for series in evidence.series if series.name == "energy" and not series.role]
    if studied:
        released = np.ptp(block_medians(studied[0].values, BLOCKS)[1:])
        if not evidence.kinetic or released > 0.25 * shift * evidence.kinetic.level:
            return shift, None
    reason = (
        f"{'crystallises or orders' if after > before else 'melts or disorders'}: at constant total energy, "
        f"{heat.name} moves from {before:.3g} to {heat.show(after)} ({(after - before) / before:+.0%})"
    )
    return shift, Fault("phase", heat.name, reason)
