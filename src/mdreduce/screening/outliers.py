"""Runs unlike the rest, judged on what does not depend on where a run starts."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mdreduce.screening.conservation import SUDDEN_LOSS, energy_change, matters
from mdreduce.screening.evidence import (
    FEWEST_ROWS,
    Evidence,
    Fault,
    Series,
    block_medians,
    digits_to_part,
    median,
    robust_sd,
)

FEWEST_RUNS = 3
# Differences that matter, as fractions of the temperature or the kinetic energy: throughout a run, and
# opening up in the course of it.
OTHER_STATE, PARTS_WAYS = 0.25, 0.12
# Ratios of noise that matter. Thermal noise grows as the square root of the temperature.
NOISIER, FAR_NOISIER, FROZEN = 1.45, 4.0, 0.01
MEMORY, MOST_NOISE_ROWS = 4, 2000

Found = Iterator[tuple[int, Fault]]


def outliers(runs: dict[int, Evidence], skip: list[str]) -> dict[int, Fault]:
    """The runs that differ from the others over the time that they have in common."""
    ends = {run: max(series.time[-1] for series in one.series) for run, one in runs.items() if one.series}
    if len(ends) < FEWEST_RUNS:
        return {}
    checks: dict[str, list[Callable[[dict[int, Evidence]], Found]]] = {
        "conservation": [_worse_conservation],
        "outlier": [_other_temperature, _other_potential_energy, _other_noise],
    }
    faults: dict[int, Fault] = {}
    # Each run is judged on a span that it lasts at least 0.7 of, and that enough others last too.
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
            horizon = min(ends[run] for run in waiting if ends[run] >= min(0.7 * longest, longest))
    return faults


def _stands_out(values: np.ndarray, least_spread: float = 0) -> tuple[np.ndarray, float]:
    """Which values lie far from the median for the spread, which few runs measure poorly; and the median."""
    centre = median(values)
    allowance = 6 * max(1, (10 / len(values)) ** 1.5)
    return np.abs(values - centre) > max(allowance * robust_sd(values), 6 * least_spread), centre


def _having(runs: dict[int, Evidence], pick: Callable[[Evidence], Series | None]) -> dict[int, Series]:
    found = {run: series for run, evidence in runs.items() if (series := pick(evidence))}
    return found if len(found) >= FEWEST_RUNS else {}


def _worse_conservation(runs: dict[int, Evidence]) -> Found:
    energies = _having(runs, lambda evidence: evidence.first("conserved_energy", "total_energy"))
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
        if abs(change) > 20 * usual and matters(change, SUDDEN_LOSS, runs[run]):
            reason = (
                f"does not conserve energy: {energy_change(change, energy, runs[run])}, "
                f"where the other runs hold it to {energy.show(usual)}"
            )
            yield run, Fault("conservation", energy.name, reason)


def _other_temperature(runs: dict[int, Evidence]) -> Found:
    role = (
        "temperature" if _having(runs, lambda evidence: evidence.first("temperature")) else "kinetic_energy"
    )
    if heats := _having(runs, lambda evidence: evidence.first(role)):
        yield from _other_level(heats, median(np.array([heat.level for heat in heats.values()])))


def _other_potential_energy(runs: dict[int, Evidence]) -> Found:
    kinetic = _having(runs, lambda evidence: evidence.kinetic)
    scale = median(np.array([series.level for series in kinetic.values()])) if kinetic else 0
    if potentials := _having(runs, lambda evidence: evidence.first("potential_energy")):
        yield from _other_level(potentials, scale)


def _other_level(series: dict[int, Series], scale: float) -> Found:
    """Runs that end at another level, unless they began further off and are on their way in."""
    early = np.array([median(one.values[: max(len(one.values) // 10, 4)]) for one in series.values()])
    late = np.array([median(one.values[-max(len(one.values) // 4, 4) :]) for one in series.values()])
    noise = np.array([one.noise for one in series.values()])
    noise = np.maximum(noise, median(noise))
    far, usual = _stands_out(late)
    began, ended = np.abs(early - median(early)), np.abs(late - usual)
    matter = (ended > OTHER_STATE * scale) | (ended - began > PARTS_WAYS * scale)
    flagged = far & matter & (ended > 0.8 * began) & (ended > (6 if scale else 15) * noise)
    for (run, one), level, odd in zip(series.items(), late, flagged, strict=True):
        if odd:
            digits = digits_to_part(level, usual)
            reason = (
                f"is unlike the other runs: {one.name} settles at {one.show(level, digits)}, "
                f"against {usual:.{digits}g} ± {robust_sd(late):.2g}"
            )
            yield run, Fault("outlier", one.name, reason)


def _other_noise(runs: dict[int, Evidence]) -> Found:
    """The part of a variable that its past does not predict is thermal, so it stands in for temperature."""
    names = dict.fromkeys(one.name for evidence in runs.values() for one in evidence.series if not one.role)
    for name in names:
        series = {
            run: one
            for run, evidence in runs.items()
            for one in evidence.series
            if one.name == name and len(one.values) >= 6 * FEWEST_ROWS
        }
        if len(series) < FEWEST_RUNS:
            continue
        # Noise depends on the spacing of rows, so only runs with the usual spacing are compared.
        spacing = {run: (one.time[-1] - one.time[0]) / (len(one.time) - 1) for run, one in series.items()}
        usual_spacing = sorted(spacing.values())[len(spacing) // 2]
        series = {run: one for run, one in series.items() if abs(spacing[run] / usual_spacing - 1) < 0.05}
        if len(series) >= FEWEST_RUNS:
            yield from _odd_noise(
                series, NOISIER if not any(runs[run].heat for run in series) else FAR_NOISIER
            )


def _odd_noise(series: dict[int, Series], least_ratio: float) -> Found:
    noise = np.array([_innovation(_third(one, 2)) for one in series.values()])
    if not median(noise) > 0:
        return
    rows = min(min(len(one.values) for one in series.values()) // 3, MOST_NOISE_ROWS)
    far, centre = _stands_out(np.log(np.maximum(noise, 1e-300)), least_spread=1.2 / np.sqrt(rows))
    typical = list(series.values())[int(np.argsort(noise)[len(noise) // 2])]
    for (run, one), ratio, odd in zip(series.items(), noise / np.exp(centre), far, strict=True):
        if odd and not FROZEN < ratio < least_ratio and _is_thermal(one if ratio > 1 else typical):
            reason = (
                f"is unlike the other runs: the noise in {one.name} is {ratio:.2g} times theirs "
                f"({ratio * np.exp(centre):.2g} against {one.show(np.exp(centre), 2)})"
            )
            yield run, Fault("outlier", one.name, reason)


def _third(series: Series, which: int) -> np.ndarray:
    rows = len(series.values) // 3
    return series.values[which * rows : (which + 1) * rows]


def _is_thermal(series: Series) -> bool:
    """Whether the late noise is free of the start: only noise is left, or it holds as the signal decays."""
    early, middle, late = (_third(series, which) for which in range(3))
    noise, spread = _innovation(late), robust_sd(late)
    if noise > 0.8 * _innovation(early) and 100 * noise > spread and robust_sd(early) > 1.5 * spread:
        return True
    steady = spread > 0.7 * robust_sd(middle) and abs(median(late) - median(middle)) < 0.5 * spread
    return steady and noise > 0.8 * _innovation(middle) and noise > 0.1 * spread


def _innovation(values: np.ndarray) -> float:
    """The scatter about a linear prediction from the last few rows."""
    values = values[-MOST_NOISE_ROWS:]
    if not np.ptp(values):
        return 0.0
    windows = sliding_window_view((values - values.mean()) / np.ptp(values), MEMORY + 1)
    moments = windows.T @ windows
    weights = np.linalg.solve(moments[:-1, :-1] + 1e-12 * np.eye(MEMORY), moments[:-1, -1])
    return robust_sd(windows[:, -1] - windows[:, :-1] @ weights) * float(np.ptp(values))
