"""Numbers, units and names as a reader expects to see them."""

import math
import re
from collections.abc import Sequence
from decimal import Decimal
from os.path import commonprefix

SYMBOLS = {"epsilon": "ε", "sigma": "σ", "tau": "τ", "angstrom": "Å"}
SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
PLAIN_EXPONENTS = range(-4, 6)
MOST_DIGITS = 12
MISSING = "–"
PAST_TENSE = {"keep": "kept", "trim": "trimmed", "drop": "dropped"}
EXACT = {0.0: "0", math.inf: "∞", -math.inf: "−∞"}


def unit_text(unit: str) -> str:
    """A unit in symbols: ε/σ² for "epsilon/sigma^2", ps⁻¹ for "1/ps", and nothing for a pure number."""
    text = re.sub(r"^1/([A-Za-z]+)$", r"\1^-1", unit)
    text = re.sub(r"([A-Za-z]+)\^0\.5(?!\d)", r"√\1", text)
    text = re.sub(r"[A-Za-z]+", lambda word: SYMBOLS.get(word[0], word[0]), text)
    text = re.sub(r"\s*(?:\^|\*\*)\s*(-?\d+)(?![.\d])", lambda power: power[1].translate(SUPERSCRIPTS), text)
    return "" if text == "1" else re.sub(r"\s*\*+\s*", lambda sign: "^" if "**" in sign[0] else "·", text)


def with_symbols(sentence: str) -> str:
    """A sentence with the units that follow its numbers written as on the axes."""
    names = "|".join(SYMBOLS)
    return re.sub(rf"(?<=\d )(?:1/)?(?:{names})\b(?:[/*^]\w+)*", lambda unit: unit_text(unit[0]), sentence)


def power_of_ten(exponent: int) -> str:
    return "10" + str(exponent).translate(SUPERSCRIPTS)


def number(value: float | None, digits: int = 3) -> str:
    """A value to so many significant digits."""
    if value is None or math.isnan(value):
        return MISSING
    if value in EXACT:
        return EXACT[value]
    return _rounded(value, _exponent(value, digits) - digits + 1)


def exact(value: float) -> str:
    """A value that has no error, to at most six digits and with no trailing zeros."""
    return number(value, len(Decimal(f"{value:.6g}").normalize().as_tuple().digits))


def fixed(value: float | None, decimals: int = 2) -> str:
    """A score to so many decimal places."""
    if value is None or not abs(value) < 1e9:
        return number(value)
    return f"{value:z.{decimals}f}".replace("-", "−")


def interval(*numbers: float | None) -> tuple[str, str]:
    """From the three numbers, the estimate and "lower to upper", to two digits of the shorter side."""
    # JSON stores a number that is not finite as null.
    estimate, lower, upper = (math.nan if value is None else value for value in numbers)
    sides = [side for side in (estimate - lower, upper - estimate) if 0 < side < math.inf]
    if not sides:
        bounds = f"{number(lower)} to {number(upper)}" if lower < upper else MISSING
        return exact(estimate), bounds
    place = max(_exponent(min(sides), 2) - 1, _exponent(estimate or min(sides), 2) - MOST_DIGITS)
    # Nothing rounds to zero, and a bound that is orders of magnitude away gets just two digits.
    largest = 100 * max(abs(estimate), min(sides))
    middle, low, high = (
        _rounded(value, place) if 10.0**place <= abs(value) < largest else number(value, 2)
        for value in (estimate, lower, upper)
    )
    return middle, f"{low} to {high}"


def plus_minus(value: float | None, sd: float | None) -> str:
    """A value and its standard deviation, both rounded at the second digit of that."""
    if value is None or sd is None or not 0 < sd < math.inf:
        return number(value)
    return f"{interval(value, value - sd, value + sd)[0]} ± {number(sd, 2)}"


def _exponent(value: float, digits: int) -> int:
    return Decimal(f"{value:.{digits - 1}e}").adjusted()


def _rounded(value: float, place: int) -> str:
    """The value rounded to a multiple of 10^place, with a power of ten if it is very large or small."""
    rounded = Decimal(repr(float(value))).quantize(Decimal(1).scaleb(place))
    exponent = rounded.adjusted()
    if exponent in PLAIN_EXPONENTS:
        return f"{rounded:zf}".replace("-", "−")
    return f"{rounded.scaleb(-exponent):zf}×{power_of_ten(exponent)}".replace("-", "−")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def shortened(name: str, most: int = 60) -> str:
    """A name on one line, without its middle if it is too long for a figure."""
    name = " ".join(name.split())
    return name if len(name) <= most else f"{name[: most // 2 - 1]}…{name[-(most // 2) :]}"


def row_names(names: Sequence[str], most: int = 28) -> list[str]:
    """Names short enough for an axis. Long ones first lose what they share, so that they stay apart."""
    if len(names) > 1 and max(map(len, names)) > most:
        start = len(commonprefix(list(names)))  # noqa: RUF071
        end = len(commonprefix([name[start:][::-1] for name in names]))  # noqa: RUF071
        start, end = max(start - 4, 0), max(end - 4, 0)
        before, after = "…" if start else "", "…" if end else ""
        names = [before + name[start : len(name) - end] + after for name in names]
    return [shortened(name, most) for name in names]


def run_text(run: str) -> str:
    """The name after the word "run", unless it says so itself."""
    return run if "run" in run.casefold() else f"run {run}"
