"""Whether a spectrum supports its value at zero, and so a transport coefficient or the error of a mean."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc, gammainc, ndtri

from mdreduce.checks.outcome import Outcome
from mdreduce.core.findings import Finding
from mdreduce.inference.spectral.integral import IntegralEstimate
from mdreduce.inference.spectral.level import Level
from mdreduce.inference.spectral.mean import MeanEstimate
from mdreduce.models.setting import Setting
from mdreduce.numerics.periodogram import Periodogram

# A run must hold this many periods of the frequency at which the spectrum bends: 25 exponential lifetimes.
FEWEST_PERIODS = 4
# Standard deviations of the logarithm: beyond the first there is no result, and the second would do.
WIDEST, USEFUL = 0.45, 0.2
# Where the spectrum falls as 1/f², aliases add a third of its value at the Nyquist frequency to that at zero.
ALIASED_SHARE = 1 / 3
# The share of the result that aliases may hold: whatever the interval, and at most.
HARMLESS_ALIASING, MOST_ALIASING = 0.05, 0.15
CONVINCING = 3.7
IMPROBABLE = 1e-4


def check_integral(outcome: Outcome) -> Iterator[Finding]:
    found = outcome.found
    if not isinstance(found, IntegralEstimate):
        return
    level, equations, setting, name = found.level, found.equations, found.setting, found.name
    moving = "The motion is not yet diffusive" if equations.summed else "The integral has not converged"
    reasons = [
        _aliased(level, setting) if equations.instantaneous else "",
        _no_plateau(level, setting, moving) or _too_wide(level, setting, name) or _misfit(level),
        equations.too_small if level.interval.upper < equations.least else "",
    ]
    yield from (Finding(reason, withholds=[name]) for reason in reasons if reason)
    if not any(reasons):
        yield from _offsets(found)
        yield from _held_out(found, outcome)
        if equations.instantaneous and (share := _aliasing(level)) > level.interval.spread:
            yield Finding(
                f"What is quicker than the rows may add up to {share:.1%} to {name}. Write rows more often "
                "to rule that out."
            )
        if level.plateau.tail > 0.9:
            yield Finding(
                f"The autocorrelation has a long tail. {name} includes its continuation as t^(−3/2) beyond "
                "the length of the runs."
            )


def check_mean(outcome: Outcome) -> Iterator[Finding]:
    found = outcome.found
    if not isinstance(found, MeanEstimate):
        return
    level, setting, variable = found.level, found.setting, found.setting.observed[0]
    if found.equilibration.estimate > found.latest_cut:
        yield Finding(
            f"{variable} is still drifting at {time_text(found.latest_cut, setting)}, so it has no mean "
            f"yet. Run for {time_text(3 * found.equilibration.estimate, setting)} or more.",
            fatal=True,
        )
    elif reason := _no_plateau(
        level, setting, f"{variable} wanders too slowly for its mean to have an error"
    ):
        yield Finding(reason, fatal=True)
    elif reason := _aliased(level, setting) or _too_wide(level, setting, "correlation_time"):
        yield Finding(reason, withholds=["correlation_time"])


def time_text(value: float, setting: Setting) -> str:
    return f"{float(f'{value:.2g}'):g} {setting.units.get('time', '')}".strip()


def _no_plateau(level: Level, setting: Setting, meaning: str) -> str:
    if level.knee * level.duration >= FEWEST_PERIODS and level.plateau.endless < 0.5:
        return ""
    needed = max(2 * FEWEST_PERIODS / level.knee, 4 * level.duration)
    return (
        f"{meaning}: the spectrum has no plateau within runs of {time_text(level.duration, setting)}, "
        f"which are too short. If it has one at all, each run needs {time_text(needed, setting)} or more."
    )


def _too_wide(level: Level, setting: Setting, name: str) -> str:
    if (spread := level.interval.spread) <= WIDEST:
        return ""
    return (
        f"The runs are too short: they leave {name} open by a factor of "
        f"{level.interval.upper / level.interval.lower:.2g}. Runs of about "
        f"{time_text(level.duration * (spread / USEFUL) ** 2, setting)} each would give it to {USEFUL:.0%}."
    )


def _aliasing(level: Level) -> float:
    return float(ALIASED_SHARE * level.bands.power[-2:].mean() / level.interval.estimate)


def _aliased(level: Level, setting: Setting) -> str:
    share = _aliasing(level)
    if share <= np.clip(level.interval.spread, HARMLESS_ALIASING, MOST_ALIASING):
        return ""
    spacing = level.periodogram.spacing
    closer = spacing * min(np.sqrt(HARMLESS_ALIASING / 4 / share), 0.5)
    return (
        f"The rows are too far apart, at {time_text(spacing, setting)}, to resolve the autocorrelation's "
        f"decay. Write one every {time_text(closer, setting)} or less."
    )


def _score(ratio: np.ndarray, count: np.ndarray) -> np.ndarray:
    """The normal score of a mean of `count` powers, at this `ratio` to what was expected."""
    return ndtri(gammainc(count, count * ratio))


def _misfit(level: Level) -> str:
    """The many higher frequencies can outvote the lowest, which alone decide the answer."""
    low = slice(level.first_departure(1))
    count = np.cumsum(level.bands.counts[low])
    ratio = np.cumsum((level.bands.counts * level.bands.power / level.plateau.spectrum)[low]) / count
    # Only what lies beyond the estimate's own error counts.
    ratio = np.exp(np.sign(np.log(ratio)) * np.maximum(np.abs(np.log(ratio)) - level.interval.spread / 2, 0))
    if np.all(np.abs(_score(ratio, count / level.widening**2)) < CONVINCING):
        return ""
    return (
        "The lowest frequencies disagree with the fitted plateau, so something is too slow for these runs. "
        "Cut off any equilibration, or run several times longer."
    )


def _offsets(found: IntegralEstimate) -> Iterator[Finding]:
    """Each series' mean was left out of the fit. It is the power at zero frequency, and must agree."""
    level, (variable,) = found.level, found.equations.variables
    means = np.concatenate([stack.values.mean(axis=1) for stack in level.stacks])
    times = np.concatenate([np.full(len(stack.owners), stack.duration) for stack in level.stacks])
    common, worth = np.average(means, weights=times), level.periodogram.independent / len(means)
    scale = worth / level.interval.upper
    if len(means) > 1 and chdtrc(worth * len(means), scale * times @ (means - common) ** 2 / 2) < IMPROBABLE:
        yield Finding(
            f"Each series of {variable} keeps a mean{' velocity' * found.equations.summed} of its own, so "
            "something does not relax within the runs. Remove any drift, or run far longer.",
            withholds=[found.name],
        )
    elif chdtrc(1, scale * times.sum() * common**2) < IMPROBABLE:
        if found.equations.may_drift:
            yield Finding(f"There is a steady drift or offset in {variable}, which {found.name} leaves out.")
        else:
            yield Finding(
                f"The mean of {variable} is not zero. Observe off-diagonal components, of a fluid at rest.",
                withholds=[found.name],
            )


def _held_out(found: IntegralEstimate, outcome: Outcome) -> Iterator[Finding]:
    runs = outcome.predictor.runs[len(found.runs) :]
    if not runs:
        return
    level, bands = found.level, Periodogram(found.scaled_stacks(runs), found.level.periodogram.tapered).bands
    low = bands.take(slice(max(1, np.searchsorted(bands.frequency, level.knee))))
    expected = np.interp(low.frequency, level.bands.frequency, level.plateau.spectrum)
    ratio = np.average(low.power / expected, weights=low.counts)
    if abs(np.log(ratio)) > CONVINCING * np.hypot(low.counts.sum() ** -0.5, level.interval.spread):
        yield Finding(
            f"The held-out runs have {ratio:.2g} times the power that was fitted at low frequencies."
        )
