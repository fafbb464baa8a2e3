"""Recover evenly spaced times from times that were rounded for printing or stored in single precision.

A rounded time stands for an interval. If one straight line in the step, or in the row number, passes through
the interval of every row, that line is the clock.
"""

from collections.abc import Callable

import numpy as np

ROWS_SAMPLED = 2000
# Fewer rows than this lie near a line by chance.
FEWEST_ROWS, FEWEST_ROWS_WITH_STEPS = 10, 5
# An exact clock with the odd repeated or missing row also fits a line. Rounding shows in more rows than this.
RARE_SHARE = 0.05
MOST_DIGITS = 15
DOUBLE_ERROR = 4 * np.finfo(float).eps


def even_times(
    time: np.ndarray, step: np.ndarray | None = None, no_repeats: bool = False
) -> np.ndarray | None:
    """The evenly spaced times that round to `time`, or None if there are none.

    `time` is finite and never falls. With `no_repeats`, two rows are known never to be the same instant.
    """
    if len(time) < 2 or time[0] == time[-1]:
        return None
    gaps = np.diff(time)
    rates = gaps if step is None else gaps / np.diff(step)
    if np.ptp(rates) <= 1e-9 * rates[0] + DOUBLE_ERROR * max(abs(time[0]), abs(time[-1])):
        return time
    if len(time) < (FEWEST_ROWS if step is None else FEWEST_ROWS_WITH_STEPS) and gaps.all():
        return None
    error = rounding_error(time)
    if step is not None:
        return _line_within(time, error, (step - step[0]).astype(float))
    rows = _row_numbers(gaps, error)
    line = _line_within(time, error, rows)
    if line is None or (no_repeats and not gaps.all()):
        return line
    matches_most = np.median(np.abs(line - time)) <= 1e-6 * (line[1] - line[0])
    return line if matches_most or not _may_be_exact(gaps, rows[-1] > len(gaps)) else None


def rounding_error(time: np.ndarray) -> np.ndarray:
    """The most that each time can be off, given the decimals and significant digits that the times use."""
    sample = time[:: len(time) // ROWS_SAMPLED + 1 | 1]
    sample = np.concatenate([sample, time[:50], time[-50:]])
    decimals = _finest_unit(sample, lambda digits: 10.0**-digits, range(2 * MOST_DIGITS))
    relative = _finest_unit(sample, lambda digits: _decade(sample) * 10.0**-digits, range(2, MOST_DIGITS))
    printed = 0.5 * np.maximum(10.0**-decimals, _decade(time) * 10.0**-relative)
    single = np.finfo(np.float32).eps * np.abs(time)
    with np.errstate(over="ignore"):
        was_single = (np.abs(time.astype(np.float32) - time) <= printed + DOUBLE_ERROR * np.abs(time)).all()
    # Times may have been single precision before a change of unit. Then allow too little to hide a lost row.
    return printed + (single if was_single else np.minimum(single, np.ptp(time) / len(time) / 8))


def spread_ties(time: np.ndarray) -> np.ndarray:
    """Times that rise strictly, for rounded ones that fit no line: equal ones share the gap to the next."""
    distinct, first = np.unique(time, return_index=True)
    end = distinct[-1] + 2 * rounding_error(time)[-1]
    return np.interp(np.arange(len(time)), [*first, len(time)], [*distinct, end])


def roundest(value: float, fits: Callable[[float], bool]) -> float:
    """`value` rounded to the fewest significant digits that still fit."""
    candidates = (float(f"{value:.{digits}g}") for digits in range(1, MOST_DIGITS))
    return next(filter(fits, candidates), value)


def _decade(time: np.ndarray) -> np.ndarray:
    """The power of ten of each time's leading digit."""
    return 10.0 ** np.floor(np.log10(np.maximum(np.abs(time), 1e-200)))


def _finest_unit(time: np.ndarray, unit_of: Callable[[int], float | np.ndarray], choices: range) -> int:
    """The first of `choices` for which every time is a whole number of units."""
    for digits in choices:
        counts = time / unit_of(digits)
        if (np.abs(counts - np.rint(counts)) <= DOUBLE_ERROR * np.abs(counts)).all():
            return digits
    return choices[-1]


def _row_numbers(gaps: np.ndarray, error: np.ndarray) -> np.ndarray:
    """Each row's place on the grid. A gap too long for rounding counts as missing rows."""
    slack = error[1:] + error[:-1]
    median = np.quantile(gaps, 0.5, method="lower")
    ordinary = gaps <= median + 1.01 * slack.max()
    spacing = gaps[ordinary].mean() or gaps.mean()
    counts = np.where(gaps > 1.01 * (spacing + slack), np.maximum(np.rint(gaps / spacing), 1), 1)
    return np.concatenate([[0], np.cumsum(counts)])


def _may_be_exact(gaps: np.ndarray, rows_are_missing: bool) -> bool:
    """Whether an exact clock with some rows missing or repeated explains the gaps more simply."""
    multiples = gaps / gaps[gaps > 0].min()
    whole = np.rint(multiples)
    if np.median(whole) > 2 or not np.allclose(multiples, whole, rtol=0, atol=1e-4):
        return False
    return rows_are_missing or int(np.count_nonzero(whole != 1)) < max(3, RARE_SHARE * len(gaps))


def _line_within(time: np.ndarray, error: np.ndarray, x: np.ndarray) -> np.ndarray | None:
    """start + slope·x within `error` of every time, with the roundest slope that allows; `x` starts at 0."""
    lower, upper = time - error, time + error
    if time[0] >= 0:
        lower = np.maximum(lower, 0)  # a time just below 0 would have been printed with its sign

    def starts(slope: float) -> tuple[float, float]:
        return (lower - slope * x).max(), (upper - slope * x).min()

    # The slopes that fit form an interval. The two rows that a slope misses most say on which side it lies.
    least, most = (lower[-1] - upper[0]) / x[-1], (upper[-1] - lower[0]) / x[-1]
    for _ in range(40):
        slope = (least + most) / 2
        below, above = lower - slope * x, upper - slope * x
        high, low = below.argmax(), above.argmin()
        if below[high] <= above[low]:
            break
        bound = (lower[high] - upper[low]) / (x[high] - x[low])
        least, most = (bound, most) if high > low else (least, bound)
        if least > most:
            return None
    else:
        return None
    if slope <= 0:
        return None
    slope = roundest(slope, lambda one: bool(np.less_equal(*starts(one))))
    earliest, latest = starts(slope)
    # Engines mostly write at whole multiples of the interval.
    start = min(max(time[0], earliest), latest)
    multiples = (slope * rounded(start / slope) for rounded in (np.rint, np.floor, np.ceil))
    return next((one for one in multiples if earliest <= one <= latest), start) + slope * x
