"""Runs that melt, crystallise or otherwise change their structure."""

import numpy as np

from mdreduce.screening import thresholds
from mdreduce.screening.evidence import HEAT, Evidence, Fault, Series, digits_to_tell_apart
from mdreduce.screening.statistics import block_medians, in_blocks, median
from mdreduce.screening.thresholds import BLOCKS, PLATEAU


def phase(evidence: Evidence) -> list[Fault]:
    """A step from one steady state to another, as latent heat gives."""
    heat, kinetic, potential = evidence.heat, evidence.kinetic, evidence.first("potential_energy")
    if evidence.few_particles:
        return []
    in_heat, in_potential, without_kinetic = thresholds.STEP_SIGMAS
    # Under a thermostat only the potential energy can show it.
    if heat and evidence.isolated is not False:
        step = _step(heat, thresholds.TEMPERATURE_STEP * heat.level, in_heat)
        if step:
            return [_stepped(heat, step, evidence)]
    if not potential or (heat and not _is_steady(heat)):
        return []
    if kinetic:
        step = _step(potential, thresholds.LATENT_HEAT * kinetic.level, in_potential)
    else:
        step = _step(potential, 0, without_kinetic)
    return [_stepped(potential, step, evidence)] if step else []


def _is_steady(heat: Series) -> bool:
    return (
        np.ptp(block_medians(heat.values, 8)) <= thresholds.STEADY_TEMPERATURE * heat.level + 2 * heat.noise
    )


def _stepped(series: Series, step: tuple[float, float, float], evidence: Evidence) -> Fault:
    onset, before, after = step
    digits = digits_to_tell_apart(before, after)
    what = "melts or disorders" if (after < before) == (series.role in HEAT) else "crystallises or orders"
    # The first swings hide the damage that they do, so the step that shows is only the later healing.
    if drive := _violent_start(evidence):
        what = f"is driven hard enough to disorder: {drive}, and the structure still changes"
    reason = (
        f"{what} after {evidence.at(onset)}: {series.name} steps from {before:.{digits}g} to "
        f"{series.show(after, digits)}"
    )
    start, span = series.time[0], series.time[-1] - series.time[0]
    # After an early change there is no telling which state was meant, so nothing is kept.
    margin = span / BLOCKS if onset - start >= thresholds.EARLY_CHANGE * span else np.inf
    return Fault("phase", series.name, reason, onset, margin, could_be_intended=True)


def _violent_start(evidence: Evidence) -> str:
    """Words for a wave that starts with as much energy as the heat and then loses it; else ""."""
    wave, kinetic = evidence.studied, evidence.kinetic
    if (
        not wave
        or not kinetic
        or wave.unit != kinetic.unit
        or wave.level > thresholds.SPENT_WAVE * kinetic.level
    ):
        return ""
    start = wave.values[: max(len(wave.values) // 10, 1)].max()
    share = start / kinetic.level
    if share <= thresholds.VIOLENT_START:
        return ""
    return f"{wave.name} starts at {wave.show(start, 4)} ({share:.0%} of the kinetic energy)"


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
                if thresholds.LASTING[0] <= (final - before) / (after - before) <= thresholds.LASTING[1]:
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
    leaves = int(np.argmax(np.abs(progress) > thresholds.ON_PLATEAU))
    arrives = len(progress) - int(np.argmax(np.abs(progress[::-1] - 1) > thresholds.ON_PLATEAU))
    overshoots = progress.min() <= -thresholds.ON_PLATEAU or progress.max() >= thresholds.LASTING[1]
    if leaves < PLATEAU or arrives > len(progress) - 2 or overshoots:
        return None
    # A relaxation is steepest at its start, and a step is not.
    rise = progress[2:] - progress[:-2]
    jitter = median(np.abs(np.diff(progress, 2)))
    if np.ptp(progress[:PLATEAU]) + jitter > thresholds.SHARPNESS * rise.max():
        return None
    # The step must stand above the noise within blocks, and above the wander from block to block.
    scatter = in_blocks(values, BLOCKS)[skipped:].std(axis=1)
    noise = [median(scatter[:leaves]), median(scatter[arrives:])]
    wander = [np.std(progress[:PLATEAU]) * size, np.std(progress[-PLATEAU:]) * size]
    if size < sigmas * np.hypot(noise, wander).max() or max(wander) > thresholds.FLAT * size:
        return None
    calm = np.flatnonzero(np.abs(progress[:leaves]) < thresholds.BEFORE_ONSET)
    return skipped + int(calm[-1]), before, after


def slow_shift(evidence: Evidence) -> tuple[float, Fault | None]:
    """How far the temperature of an isolated run moves after its start, and the fault if that is far."""
    heat = evidence.heat
    if not heat or len(heat.values) < 4 * BLOCKS or evidence.few_particles or not evidence.isolated:
        return 0.0, None
    levels = block_medians(heat.values, BLOCKS)
    before, after = median(levels[1:3]), median(levels[-PLATEAU:])
    shift = abs(after - before) / before if before > 0 else 0.0
    if shift < thresholds.SLOW_SHIFT or abs(after - before) < thresholds.OUTLIER_SIGMAS * heat.noise:
        return shift, None
    # The energy under study may itself be what heats or cools the rest.
    if studied := evidence.studied:
        released = np.ptp(block_medians(studied.values, BLOCKS)[1:])
        if not evidence.kinetic or released > thresholds.RELEASED * shift * evidence.kinetic.level:
            return shift, None
    reason = (
        f"{'crystallises or orders' if after > before else 'melts or disorders'}: at constant total energy, "
        f"{heat.name} moves from {before:.3g} to {heat.show(after)} ({(after - before) / before:+.0%})"
    )
    return shift, Fault("phase", heat.name, reason)
