"""Runs unlike the rest, judged on what does not depend on where a run starts."""

from collections.abc import Callable
from operator import methodcaller

import numpy as np

from mdreduce.screening import thresholds
from mdreduce.screening.conservation import energy_change, matters
from mdreduce.screening.evidence import Evidence, Fault, Found, Series, digits_to_tell_apart, having
from mdreduce.screening.settling import settles_elsewhere
from mdreduce.screening.statistics import (
    MOST_NOISE_ROWS,
    block_medians,
    innovation_sd,
    median,
    robust_sd,
    stands_out,
)
from mdreduce.screening.thresholds import FEWEST_RUNS


def outliers(runs: dict[int, Evidence], skip: list[str]) -> dict[int, Fault]:
    """The runs that differ from the others over the time that they have in common."""
    ends = {run: max(series.time[-1] for series in one.series) for run, one in runs.items() if one.series}
    if len(ends) < FEWEST_RUNS:
        return {}
    checks: dict[str, list[Callable[[dict[int, Evidence]], Found]]] = {
        "conservation": [_worse_conservation],
        "outlier": [_other_temperature, _other_potential_energy, _other_noise, settles_elsewhere],
    }
    faults: dict[int, Fault] = {}
    # The longest runs are compared first. Shorter ones follow, against all runs cut to their length.
    horizon, waiting = sorted(ends.values())[-max(FEWEST_RUNS, len(ends) // 2)], set(ends)
    while waiting:
        group = {run: runs[run].until(horizon) for run, end in ends.items() if end >= horizon}
        for check in (check for name, listed in checks.items() if name not in skip for check in listed):
            for run, fault in check(group):
                if run in waiting:
                    faults.setdefault(run, fault)
        waiting -= set(group)
        if waiting:
            longest = max(ends[run] for run in waiting)
            horizon = min(
                ends[run] for run in waiting if ends[run] >= min(thresholds.COMMON_SPAN * longest, longest)
            )
    return faults


def _worse_conservation(runs: dict[int, Evidence]) -> Found:
    energies = having(runs, lambda evidence: evidence.first("conserved_energy", "total_energy"))
    levels = {run: block_medians(energy.values, 8) for run, energy in energies.items()}
    conserving = [
        run for run, energy in energies.items() if energy.role != "total_energy" or runs[run].isolated
    ]
    if len(conserving) <= len(energies) / 2:
        return
    usual = median(np.array([max(np.ptp(levels[run]), energy.noise) for run, energy in energies.items()]))
    for run, energy in energies.items():
        offsets = levels[run] - levels[run][0]
        change = offsets[np.abs(offsets).argmax()]
        if abs(change) > thresholds.WORSE_CONSERVATION * usual and matters(
            change, thresholds.SUDDEN_LOSS, runs[run]
        ):
            reason = (
                f"does not conserve energy: {energy_change(change, energy, runs[run])}, "
                f"where the other runs hold it to {energy.show(usual)}"
            )
            yield run, Fault("conservation", energy.name, reason)


def _other_temperature(runs: dict[int, Evidence]) -> Found:
    temperatures = having(runs, lambda evidence: evidence.first("temperature"))
    if heats := temperatures or having(runs, lambda evidence: evidence.first("kinetic_energy")):
        yield from _other_level(heats, median(np.array([heat.level for heat in heats.values()])))


def _other_potential_energy(runs: dict[int, Evidence]) -> Found:
    kinetic = having(runs, lambda evidence: evidence.kinetic)
    scale = median(np.array([series.level for series in kinetic.values()])) if kinetic else 0
    if potentials := having(runs, lambda evidence: evidence.first("potential_energy")):
        yield from _other_level(potentials, scale)


def _other_level(series: dict[int, Series], scale: float) -> Found:
    """Runs that end at another level, unless they began further off and are on their way in."""
    early = np.array([median(one.values[: max(len(one.values) // 10, 4)]) for one in series.values()])
    late = np.array([median(one.values[-max(len(one.values) // 4, 4) :]) for one in series.values()])
    noise = np.array([one.noise for one in series.values()])
    noise = np.maximum(noise, median(noise))
    far, usual = stands_out(late)
    began, ended = np.abs(early - median(early)), np.abs(late - usual)
    matter = (ended > thresholds.OTHER_STATE * scale) | (ended - began > thresholds.PARTS_WAYS * scale)
    sigmas = thresholds.OUTLIER_SIGMAS if scale else thresholds.NO_YARDSTICK
    flagged = far & matter & (ended > thresholds.CLOSING_IN * began) & (ended > sigmas * noise)
    for (run, one), level, odd in zip(series.items(), late, flagged, strict=True):
        if odd:
            digits = digits_to_tell_apart(level, usual)
            reason = (
                f"is unlike the other runs: {one.name} settles at {one.show(level, digits)}, "
                f"against {usual:.{digits}g} ± {robust_sd(late):.2g}"
            )
            yield run, Fault("outlier", one.name, reason)


def _other_noise(runs: dict[int, Evidence]) -> Found:
    """The part of a variable that its past does not predict is thermal, so it stands in for temperature."""
    names = dict.fromkeys(one.name for evidence in runs.values() for one in evidence.series if not one.role)
    for name in names:
        if not (series := having(runs, methodcaller("named", name), thresholds.ROWS_TO_COMPARE)):
            continue
        # Noise depends on the spacing of rows, so only runs with the usual spacing are compared.
        spacing = {run: (one.time[-1] - one.time[0]) / (len(one.time) - 1) for run, one in series.items()}
        usual_spacing = sorted(spacing.values())[len(spacing) // 2]
        series = {
            run: one
            for run, one in series.items()
            if abs(spacing[run] / usual_spacing - 1) < thresholds.SAME_SPACING
        }
        if len(series) >= FEWEST_RUNS:
            knows_heat = any(runs[run].heat for run in series)
            yield from _odd_noise(series, thresholds.FAR_NOISIER if knows_heat else thresholds.NOISIER)


def _odd_noise(series: dict[int, Series], least_ratio: float) -> Found:
    noise = np.array([innovation_sd(_third(one, 2)) for one in series.values()])
    if not median(noise) > 0:
        return
    rows = min(min(len(one.values) for one in series.values()) // 3, MOST_NOISE_ROWS)
    far, centre = stands_out(
        np.log(np.maximum(noise, np.finfo(float).tiny)), thresholds.NOISE_ERROR / np.sqrt(rows)
    )
    typical = list(series.values())[int(np.argsort(noise)[len(noise) // 2])]
    for (run, one), ratio, odd in zip(series.items(), noise / np.exp(centre), far, strict=True):
        if odd and not thresholds.FROZEN < ratio < least_ratio and _is_thermal(one if ratio > 1 else typical):
            reason = (
                f"is unlike the other runs: the noise in {one.name} is {ratio:.2g} times theirs "
                f"({ratio * np.exp(centre):.2g} against {one.show(np.exp(centre), 2)})"
            )
            yield run, Fault("outlier", one.name, reason)


def _third(series: Series, which: int) -> np.ndarray:
    rows = len(series.values) // 3
    return series.values[which * rows : (which + 1) * rows]


def _is_thermal(series: Series) -> bool:
    """Whether the late noise is thermal, and so does not depend on the run's starting amplitude."""
    early, middle, late = (_third(series, which) for which in range(3))
    noise, spread = innovation_sd(late), robust_sd(late)

    def holds_since(earlier: np.ndarray, least_share: float) -> bool:
        return noise > thresholds.STEADY_NOISE * innovation_sd(earlier) and noise > least_share * spread

    # Either the noise held while the signal decayed, or nothing but noise is left.
    if robust_sd(early) > thresholds.DECAYED * spread and holds_since(early, thresholds.NOISE_SHARES[0]):
        return True
    steady = spread > thresholds.STEADY_SPREAD * robust_sd(middle)
    same_level = abs(median(late) - median(middle)) < spread / 2
    return steady and same_level and holds_since(middle, thresholds.NOISE_SHARES[1])
