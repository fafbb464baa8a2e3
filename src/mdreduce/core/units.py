"""Name and convert units. pint is slow to load, so it is loaded only for a conversion between two units."""

import ast
import math
import re
from collections import Counter
from collections.abc import Mapping
from functools import cache
from typing import Any

from mdreduce.core.errors import InputError

BOLTZMANN = 1.380649e-23
AVOGADRO = 6.02214076e23
JOULES = {
    "J": 1.0,
    "erg": 1e-7,
    "eV": 1.602176634e-19,
    "kJ/mol": 1e3 / AVOGADRO,
    "kcal/mol": 4184 / AVOGADRO,
}
NUMBER_AND_UNIT = re.compile(r"\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*(.*?)\s*", re.DOTALL)

Powers = dict[str, float]


def label(dimension: str, units: Mapping[str, str]) -> str:
    """The unit of a dimension written over variable names: "velocity^2*time" gives "angstrom^2/ps".

    It is "" if the unit of one of the names is unknown, and "1" if everything cancels.
    """
    total: Counter[str] = Counter()
    for name, power in powers_of(dimension, names=list(units)).items():
        if not units.get(name):
            return ""
        total.update({base: power * inner for base, inner in powers_of(units[name], names=[]).items()})
    above = [_raised(base, power) for base, power in total.items() if power > 0]
    below = [_raised(base, -power) for base, power in total.items() if power < 0]
    numerator, denominator = "*".join(above) or "1", "*".join(below)
    if not below:
        return numerator
    return f"{numerator}/({denominator})" if len(below) > 1 else f"{numerator}/{denominator}"


def convert(quantity: float | str, unit: str, key: str, angular: bool = False) -> float:
    """A number as it is, or text such as "51133 amu" in `unit`. `key` names the setting in errors.

    An `angular` frequency refuses hertz, which would be converted without the factor 2π.
    """
    # Numbers are parsed as text too, so that NaN and infinity get the same message as "abc".
    number, given = split(str(quantity), key)
    if not given:
        return number
    if not unit:
        raise InputError(
            f"{key}: cannot convert {quantity!r}, since the data's units are unknown. "
            "Give them under the ensemble's `units`, or give a bare number in the data's units."
        )
    if angular and re.search("Hz|hertz", given):
        raise InputError(
            f"{key}: {quantity!r} counts cycles, but this frequency is angular. "
            f"Multiply by 2π, and give it in {unit}."
        )
    scale = factor(given, unit)
    if scale is None:
        raise InputError(
            f"{key}: cannot convert {quantity!r} to {unit}. Check the unit, or give a bare number in {unit}."
        )
    return number * scale


def split(quantity: str, key: str) -> tuple[float, str]:
    """The number and the unit of text such as "2 fs"."""
    found = NUMBER_AND_UNIT.fullmatch(quantity)
    if not found or not math.isfinite(float(found[1])):
        raise InputError(f'{key}: give a number, or a number and a unit such as "2 fs", not {quantity!r}.')
    if found[2].startswith(","):
        raise InputError(f"{key}: {quantity!r} has a comma. Write numbers as 1500 or 1.5.")
    return float(found[1]), f"1{found[2]}" if found[2].startswith("/") else found[2]


@cache
def factor(source: str, target: str) -> float | None:
    """How many `target` make one `source`, or None. Molar and per-particle units interconvert."""
    if source == target:
        return 1.0
    if not source or not target:
        return None
    if powers_of(source, []) == powers_of(target, []):
        return 1.0
    registry = _registry()
    try:
        one, wanted = (registry.Quantity(1.0, unit) for unit in (source, target))
        ratio = one / wanted
        ratio = ratio * registry.avogadro_constant ** ratio.dimensionality.get("[substance]", 0)
        return float(f"{ratio.to('dimensionless').magnitude:.15g}")
    except Exception:  # pint's parser lets tokenizer, type and assertion errors through.
        return None


def thermal_energy_factor(temperature_unit: str, energy_unit: str) -> float | None:
    """Boltzmann's constant in energy_unit per temperature_unit, or None if they do not determine it."""
    if not temperature_unit or not energy_unit:
        return None
    if temperature_unit == "K" and energy_unit in JOULES:
        return BOLTZMANN / JOULES[energy_unit]
    return factor(label("kB*temperature", {"kB": "kB", "temperature": temperature_unit}), energy_unit)


@cache
def _registry() -> Any:
    import pint

    registry: Any = pint.UnitRegistry(on_redefinition="ignore")
    registry.define("kB = boltzmann_constant")
    # Reduced units have no size in SI, so each is a dimension of its own.
    for name in ("epsilon", "sigma", "tau"):
        registry.define(f"{name} = [reduced_{name}]")
    return registry


def _raised(base: str, power: float) -> str:
    base = base if base.isidentifier() else f"({base})"
    return base if power == 1 else f"{base}^{power:g}"


def powers_of(expression: str, names: list[str]) -> Powers:
    """The power of each factor in a product. `names` may hold any character; so may a lone factor."""
    if not expression.strip():
        return {}
    stand_ins = {f"_{index}": name for index, name in enumerate(sorted(names, key=len, reverse=True))}
    text = expression
    for stand_in, name in stand_ins.items():
        text = re.sub(rf"(?<!\w){re.escape(name)}(?!\w)", stand_in, text)
    try:
        powers = _walk(ast.parse(text.strip().replace("^", "**"), mode="eval").body)
    except (SyntaxError, ValueError, TypeError, ArithmeticError):
        return {expression: 1}
    return {stand_ins.get(name, name): power for name, power in powers.items() if power}


def _walk(node: ast.expr) -> Powers:
    match node:
        case ast.Name(name):
            return {name: 1}
        case ast.Constant(1):
            return {}
        case ast.BinOp(left, ast.Pow(), right):
            return {name: power * _exponent(right) for name, power in _walk(left).items()}
        case ast.BinOp(left, ast.Mult() | ast.Div() as operator, right):
            powers = _walk(left)
            for name, power in _walk(right).items():
                powers[name] = powers.get(name, 0) + (power if isinstance(operator, ast.Mult) else -power)
            return powers
    raise ValueError("not a product of powers")


def _exponent(node: ast.expr) -> float:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
        return _exponent(node.left) / _exponent(node.right)
    return float(ast.literal_eval(node))
