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
    digits_to_part,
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
    # An energy that fluctuated as much as its parts was never conserved.
    if energy.role == "total_energy" and spread[calm] > 2 * (evidence.exchanged or np.inf):
        return None
    onset, margin = departure(energy, calm)
    reason = (
        f"stops conserving energy after {evidence.at(onset)}: {energy_change(change, energy, evidence)}, "
        f"having stayed within {energy.show(spread[calm])}"
    )
    return Fault("conservation", energy.name, reason, onset, margin, could_be_meant=True)


def _steady_drift(energy: Series, evidence: Evidence) -> Fault | None:
    partner = evidence.kinetic or evidence.first("potential_energy")
    # A thermostat's conserved quantity drifts by more than the kinetic energy in a long, healthy run.
    if energy.role != "total_energy" or evidence.thermostatted or evidence.few_particles or not partner:
        return None
    levels = block_medians(energy.values, BLOCKS)
    change = levels[-1] - levels[0]
    if not matters(change, STEADY_DRIFT, evidence) or abs(change) < 3 * partner.noise:
        return None
    if evidence.thermostatted is False and np.abs(np.diff(levels)).max() < 0.5 * abs(change):
        reason = (
            f"does not conserve energy: {energy_change(change, energy, evidence)}, although nothing in the "
            "input adds or removes any, so the timestep may be too large"
        )
        return Fault("conservation", energy.name, reason)
    # A thermostat makes the total energy rough or makes it wander, and what it adds or removes levels off.
    rough = _roughness(energy) > 0.5 * _roughness(partner)
    wanders = np.abs(np.diff(levels)).sum() > 1.2 * abs(change)
    late_share = (levels[-1] - median(levels[BLOCKS // 2 - 1 : BLOCKS // 2 + 1])) / change
    if rough or wanders or late_share < (0.42 if change > 0 else 0.47):
        return None
    reason = f"does not conserve energy: {energy_change(change, energy, evidence)}, steadily from the start"
    return Fault("conservation", energy.name, reason, could_be_meant=True)


def _roughness(series: Series) -> float:
    return median(np.abs(np.diff(series.values, 2)))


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


def phase(evidence: Evidence) -> list[Fault]:
    """A step from one steady state to another, as latent heat gives."""
    heat, kinetic, potential = evidence.heat, evidence.kinetic, evidence.first("potential_energy")
    if evidence.few_particles:
        return []
    # Under a thermostat only the potential energy can show it.
    if heat and evidence.isolated is not False and (step := _step(heat, TEMPERATURE_STEP * heat.level, 3)):
        return [_stepped(heat, step, evidence)]
    if not potential or (heat and np.ptp(block_medians(heat.values, 8)) > 0.1 * heat.level + 2 * heat.noise):
        return []
    step = _step(potential, LATENT_HEAT * kinetic.level, 4) if kinetic else _step(potential, 0, 6)
    return [_stepped(potential, step, evidence)] if step else []


def _stepped(series: Series, step: tuple[float, float, float], evidence: Evidence) -> Fault:
    onset, before, after = step
    digits = digits_to_part(before, after)
    what = "melts or disorders" if (after < before) == (series.role in HEAT) else "crystallises or orders"
    # Damage done in the first swings is hidden by them, and what shows is only its healing.
    if drive := _violent_start(evidence):
        what = f"is driven hard enough to disorder: {drive}, and the structure still changes"
    reason = (
        f"{what} after {evidence.at(onset)}: {series.name} steps from {before:.{digits}g} to "
        f"{series.show(after, digits)}"
    )
    start, span = series.time[0], series.time[-1] - series.time[0]
    # After an early change there is no telling which state was meant, so nothing is kept.
    margin = span / BLOCKS if onset - start >= 0.4 * span else np.inf
    return Fault("phase", series.name, reason, onset, margin, could_be_meant=True)


def _violent_start(evidence: Evidence) -> str:
    """Words for a wave that starts with as much energy as the heat and then loses it; else ""."""
    wave, kinetic = evidence.studied, evidence.kinetic
    if not wave or not kinetic or wave.unit != kinetic.unit or wave.level > 0.1 * kinetic.level:
        return ""
    start = wave.values[: max(len(wave.values) // 10, 1)].max()
    share = start / kinetic.level
    return f"{wave.name} starts at {wave.show(start, 4)} ({share:.0%} of the kinetic energy)" * bool(
        share > 0.5
    )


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
                if 0.7 <= (final - before) / (after - before) <= 1.5:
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
    if leaves < PLATEAU or arrives > len(progress) - 2 or not -0.2 < progress.min() < progress.max() < 1.3:
        return None
    # A relaxation is steepest at its start, and a step is not.
    if (levels[0] - before) / (after - before) < -0.15:
        return None
    rise = progress[2:] - progress[:-2]
    jitter = median(np.abs(np.diff(progress, 2)))
    if np.ptp(progress[:PLATEAU]) + jitter > 0.3 * rise.max():
        return None
    # On a plateau the noise is faster than the blocks. A slow swing or a random walk has no such stretch.
    scatter = in_blocks(values, BLOCKS)[skipped:].std(axis=1)
    noise = [median(scatter[:leaves]), median(scatter[arrives:])]
    wander = [np.std(progress[:PLATEAU]) * size, np.std(progress[-PLATEAU:]) * size]
    if size < sigmas * np.hypot(noise, wander).max() or wander[0] > noise[0] or max(wander) > size / 12:
        return None
    calm = np.flatnonzero(np.abs(progress[:leaves]) < 0.05)
    return skipped + int(calm[-1]), before, after


def slow_shift(evidence: Evidence) -> tuple[float, Fault | None]:
    """How far the temperature of an isolated run moves after its start, and the fault if that is far."""
    heat = evidence.heat
    if not heat or len(heat.values) < 4 * BLOCKS or evidence.few_particles or not evidence.isolated:
        return 0.0, None
    levels = block_medians(heat.values, BLOCKS)
    before, after = median(levels[1:3]), median(levels[-PLATEAU:])
    shift = abs(after - before) / before if before > 0 else 0.0
    if shift < SLOW_SHIFT or abs(after - before) < 6 * heat.noise:
        return shift, None
    # The energy under study may itself be what heats or cools the rest.
    if studied := evidence.studied:
        released = np.ptp(block_medians(studied.values, BLOCKS)[1:])
        if not evidence.kinetic or released > 0.25 * shift * evidence.kinetic.level:
            return shift, None
    reason = (
        f"{'crystallises or orders' if after > before else 'melts or disorders'}: at constant total energy, "
        f"{heat.name} moves from {before:.3g} to {heat.show(after)} ({(after - before) / before:+.0%})"
    )
    return shift, Fault("phase", heat.name, reason)
