import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mdreduce import InputError
from mdreduce.core.expressions import DimensionError, parse

VALUES = {"a": 1.5, "b": 0.25}
UNITS = {"T": "K", "e": "eV", "g": "kJ/mol", "t": "ps", "phi": "degree", "x": "nm", "u": ""}


def combined(parts):
    return st.one_of(
        st.builds("{} {} {}".format, parts, st.sampled_from(["+", "-", "*", "/", "**"]), parts),
        st.builds(
            str.format, st.sampled_from(["({})", "-{}", "sin({})", "max({}, b)", "atan2(a, {})"]), parts
        ),
    )


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.recursive(st.sampled_from(["a", "b", "2.", ".5e1", "pi"]), combined, max_leaves=8))
def test_it_agrees_with_python(text):
    try:
        expected = eval(text, vars(math) | VALUES)
    except (ArithmeticError, TypeError, ValueError):
        return
    if isinstance(expected, float):
        assert parse(text).evaluate(VALUES) == pytest.approx(expected, rel=1e-9, abs=1e-9)
        assert parse(text.replace("**", "^")).evaluate(VALUES) == pytest.approx(expected, rel=1e-9, abs=1e-9)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.text("ab1.e`[]()+-*/^, _'é", max_size=12))
def test_any_text_is_parsed_or_refused(text):
    try:
        expression = parse(text, "key")
    except InputError as error:
        assert str(error).startswith("key: ")
    else:
        assert np.ndim(expression.evaluate(dict.fromkeys(expression.names, 2))) == 0


def test_names():
    names = parse("c_v[1][2] * d.x + `Kinetic En.` - `pi` * pi / lambda + d.x").names
    assert names == ["c_v[1][2]", "d.x", "Kinetic En.", "pi", "lambda"]
    with pytest.raises(InputError, match="Did you mean 'omega'"):
        parse("omga").evaluate({"omega": 1})


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("__import__('os')", "unknown function"),
        ("Kinetic En", "'En' at character 9.*backticks"),
        ("a +", "found its end"),
        ("sqrt(a, b)", r"expected '\)'"),
        ("min(a)", "expected ','"),
        ("1e999", "too large"),
        ("(" * 60 + "a" + ")" * 60, "limit of 50"),
        ("-" * 1500 + "a", "limit of 50"),
        ("+".join("a" * 300), "limit of 200"),
        ("a" * 3000, "limit of 2,000"),
    ],
)
def test_what_is_refused_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text)


def test_the_largest_expressions_are_quick_and_finite_in_depth():
    assert parse("+".join("x" * 201)).with_units(UNITS)[0].evaluate({"x": 1}) == 201
    assert parse("9^9^9^9").evaluate({}) == math.inf


@pytest.mark.parametrize(
    ("text", "value", "unit"),
    [
        ("T - 273.15", -243.15, "K"),
        ("2 - T", -28, "K"),
        ("g + e", 30 + 30 * 96.485332, "kJ/mol"),
        ("e / g", 96.485332, "1"),
        ("exp(-g / e)", math.exp(-1 / 96.485332), "1"),
        ("x^2 / (6 * t)", 5, "nm^2/ps"),
        ("sqrt(x * x) + x^(4/2) / x", 60, "nm"),
        ("1 / (2 * pi * t)", 1 / (60 * math.pi), "1/ps"),
        ("sin(phi)", 0.5, "1"),
        ("phi / 2", 15, "degree"),
        ("atan2(x, x)", math.pi / 4, "rad"),
        ("u * x", 900, ""),
        ("u - x", 0, "nm"),
    ],
)
def test_units_are_worked_out(text, value, unit):
    expression, found = parse(text).with_units(UNITS)
    assert (expression.evaluate(dict.fromkeys(UNITS, 30)), found) == (pytest.approx(value), unit)


@pytest.mark.parametrize("text", ["T + e", "log(x)", "x^u", "2^t", "max(x, t)", "x / x + t"])
def test_dimensions_must_match(text):
    with pytest.raises(DimensionError):
        parse(text).with_units(UNITS)
