"""Runs that stop conserving their energy, suddenly or by a steady drift."""

import numpy as np

from mdreduce.screening import thresholds
from mdreduce.screening.evidence import Evidence, Fault, Series, departure
from mdreduce.screening.statistics import block_medians, median, without_spikes
from mdreduce.screening.thresholds import BLOCKS, FEWEST_ROWS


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
    if not matters(change, thresholds.SUDDEN_LOSS, evidence):
        return None
    # Steady drift doubles the range when the time doubles, and a random walk does less.
    rows = np.arange(max(FEWEST_ROWS // 2 + 2, len(values) // 20), len(values))
    band = np.maximum(spread[rows], thresholds.PRINTED * abs(values[0]))
    growth = spread[np.minimum(2 * rows, len(values) - 1)] / np.where(band > 0, band, np.inf)
    if not growth.size or growth.max() < thresholds.RUNAWAY:
        return None
    calm = int(rows[np.flatnonzero(growth >= thresholds.ONSET_GROWTH * growth.max())[-1]])
    # An energy that fluctuated as much as its parts was never conserved.
    if energy.role == "total_energy" and spread[calm] > 2 * (evidence.exchanged or np.inf):
        return None
    onset, margin = departure(energy, calm)
    reason = (
        f"stops conserving energy after {evidence.at(onset)}: {energy_change(change, energy, evidence)}, "
        f"having stayed within {energy.show(spread[calm])}"
    )
    return Fault("conservation", energy.name, reason, onset, margin, could_be_intended=True)


def _steady_drift(energy: Series, evidence: Evidence) -> Fault | None:
    partner = evidence.kinetic or evidence.first("potential_energy")
    # A thermostat's conserved quantity drifts by more than the kinetic energy in a long, healthy run.
    if energy.role != "total_energy" or evidence.thermostatted or evidence.few_particles or not partner:
        return None
    levels = block_medians(energy.values, BLOCKS)
    change = levels[-1] - levels[0]
    if (
        not matters(change, thresholds.STEADY_DRIFT, evidence)
        or abs(change) < thresholds.ABOVE_NOISE * partner.noise
    ):
        return None
    if evidence.thermostatted is False and np.abs(np.diff(levels)).max() < thresholds.GRADUAL * abs(change):
        reason = (
            f"does not conserve energy: {energy_change(change, energy, evidence)}, although nothing in the "
            "input adds or removes any, so the timestep may be too large"
        )
        return Fault("conservation", energy.name, reason)
    # A thermostat makes the total energy rough or makes it wander, and what it adds or removes levels off.
    rough = _roughness(energy) > thresholds.ROUGH * _roughness(partner)
    wanders = np.abs(np.diff(levels)).sum() > thresholds.WANDERING * abs(change)
    late_share = (levels[-1] - median(levels[BLOCKS // 2 - 1 : BLOCKS // 2 + 1])) / change
    if rough or wanders or late_share < thresholds.LATE_SHARE:
        return None
    reason = f"does not conserve energy: {energy_change(change, energy, evidence)}, steadily from the start"
    return Fault("conservation", energy.name, reason, could_be_intended=True)


def _roughness(series: Series) -> float:
    return median(np.abs(np.diff(series.values, 2)))
