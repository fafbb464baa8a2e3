import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mdreduce.report.paths import without_absolute_paths
from mdreduce.report.wording import interval, plus_minus, row_names, unit_text, with_symbols

quick = settings(derandomize=True, deadline=None, max_examples=200)
PLAIN = str.maketrans("−⁻⁰¹²³⁴⁵⁶⁷⁸⁹", "--0123456789")


def parsed(text):
    mantissa, _, power = text.partition("×10")
    return float(f"{mantissa}e{power or 0}".translate(PLAIN))


@pytest.mark.parametrize(
    ("numbers", "expected"),
    [
        ((0.0234567, 0.0217891, 0.0251234), ("0.0235", "0.0218 to 0.0251")),
        ((1.382149, 1.380251, 1.384049), ("1.3821", "1.3803 to 1.3840")),
        ((51133.0, 48000.4, 54321.0), ("51100", "48000 to 54300")),
        ((-2.4567e-7, -2.6e-7, -2.31e-7), ("−2.46×10⁻⁷", "−2.60×10⁻⁷ to −2.31×10⁻⁷")),
        ((0.02, 1.23e-6, 5678.0), ("0.020", "1.2×10⁻⁶ to 5700")),
        ((12.34, 5.0, math.inf), ("12.3", "5.0 to ∞")),
        ((768.0, 768.0, 768.0), ("768", "–")),
        ((math.nan, None, None), ("–", "–")),
    ],
)
def test_an_interval_is_rounded_at_the_second_digit_of_its_width(numbers, expected):
    assert interval(*numbers) == expected


@quick
@given(st.floats(-1e3, 1e3), st.floats(1e-6, 1e3), st.floats(1, 20), st.integers(-30, 30))
def test_rounding_moves_no_number_by_much_of_the_interval(centre, below, skew, exponent):
    values = np.array([centre, centre - below, centre + skew * below]) * 10.0**exponent
    estimate, bounds = interval(*values)
    shown = [parsed(text) for text in (estimate, *bounds.split(" to "))]
    assert shown == pytest.approx(values, rel=0, abs=0.051 * below * 10.0**exponent)


def test_a_score_has_the_digits_of_its_standard_deviation():
    assert plus_minus(0.123456, 0.00432) == "0.1235 ± 0.0043"


@pytest.mark.parametrize(
    ("unit", "expected"),
    [
        ("1/tau", "τ⁻¹"),
        ("epsilon*tau^2/sigma**2", "ε·τ²/σ²"),
        ("angstrom/ps", "Å/ps"),
        ("kcal/mol", "kcal/mol"),
        ("sigma/tau^1.5", "σ/τ^1.5"),
        ("1", ""),
    ],
)
def test_units_are_written_in_symbols(unit, expected):
    assert unit_text(unit) == expected


def test_long_names_stay_apart():
    names = [f"temperature0.30_amplitude0.2_seed{seed}_nve_production_run" for seed in range(12)]
    short = row_names(names)
    assert len(set(short)) == 12
    assert max(map(len, short)) <= 28


def test_paths_lose_the_folders_of_the_machine(tmp_path):
    study, outside = tmp_path / "my study", tmp_path / "Jane Doe" / "md runs"
    (study / "runs").mkdir(parents=True)
    outside.mkdir(parents=True)
    cases = {
        f"cannot read {study}/runs/log.lammps, line 3": "cannot read runs/log.lammps, line 3",
        f"File '{outside}/model.py' and {outside}.": "File '…/model.py' and ….",
        "model: /gone/from/here/model.py:Mine": "model: …/model.py:Mine",
    }
    for text, expected in cases.items():
        assert without_absolute_paths(text, study) == expected
    for text in ("1/ps and (kcal/mol)/ps", "a / b", "runs/{run}/log", "</script>"):
        assert without_absolute_paths(text, study) == text


def test_units_in_a_sentence_become_symbols_and_names_do_not():
    assert with_symbols("tau is 0.3 epsilon/kB at t = 5 tau: 2 taus") == "tau is 0.3 ε/kB at t = 5 τ: 2 taus"
