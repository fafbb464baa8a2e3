"""Whether each line of a spectrum is resolved, and has the shape of one damped mode."""

from collections.abc import Iterator

import numpy as np
from scipy.special import chdtrc

from mdreduce.checks.outcome import Outcome
from mdreduce.checks.spectral import IMPROBABLE, USEFUL, WIDEST, time_text
from mdreduce.core.findings import Finding
from mdreduce.inference.spectral.line import LineFit
from mdreduce.inference.spectral.lines import LinesEstimate

# In half-widths from a line's centre: the zones in which its shape is compared with the data.
ZONES = np.array([-4, -2, -1, -0.4, 0.4, 1, 2, 4])
# No real line is exactly a Lorentzian. A misfit of this share moves the width little.
TOLERANCE = 0.05
# In e-folds over a run. Less is a steady tone, however little noise it has.
LEAST_DECAY = 1e-3


def check_lines(outcome: Outcome) -> Iterator[Finding]:
    found = outcome.found
    if not isinstance(found, LinesEstimate):
        return
    wanted, count = outcome.settings.options.get("lines"), found.survey.count
    if not count:
        yield Finding(
            f"No line stands out from the spectrum of {', '.join(found.setting.observed)}. Give longer runs, "
            "or use model: relaxation for a signal that does not swing.",
            fatal=True,
        )
    elif (wanted or count) != len(found.lines):
        yield Finding(f"The spectrum has {count} lines that stand out, and {len(found.lines)} are reported.")
    for number, line in found.lines.items():
        omega, rate = f"omega_{number}", f"decay_rate_{number}"
        duration = 2 * np.pi / line.fit.search.resolution
        spread = line.whole[1].spread if line.fit.peak.rate * duration > LEAST_DECAY else np.inf
        if spread > WIDEST:
            needed = duration * min((spread / USEFUL) ** 2, 100)
            yield Finding(
                f"The line at {omega} is too narrow or too faint for these runs to give its width. Runs of "
                f"{time_text(needed, found.setting)} or more may.",
                withholds=[rate],
            )
        elif _misfit(line.fit) < IMPROBABLE:
            yield Finding(
                f"The line at {omega} does not have the shape of one damped mode. It may be several that "
                "overlap, or its frequency may wander. Observe a variable that holds one mode alone.",
                withholds=[omega, rate],
            )


def _misfit(fit: LineFit) -> float:
    """The chance that a true shape fits this badly."""
    omega, ratio, counts = fit.residuals
    zone = np.searchsorted(ZONES, (omega - fit.peak.omega) / fit.width)
    number = np.bincount(zone, counts)
    means, number = np.bincount(zone, counts * ratio)[number > 0] / number[number > 0], number[number > 0]
    # Wilson and Hilferty's cube root makes a mean of powers normal.
    squares = 9 * (np.cbrt(means) - 1) ** 2 / (fit.dispersion / number + TOLERANCE**2)
    return float(chdtrc(max(len(means) - 3, 1), squares.sum()))
