import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import constants

from mdreduce import InputError
from mdreduce.core.unit_styles import UNIT_STYLES
from mdreduce.core.units import convert, factor, label, thermal_energy_factor

UNITS = {"time": "ps", "energy": "kcal/mol", "velocity": "angstrom/ps", "my (v)": "nm", "unknown": ""}


@pytest.mark.parametrize(
    ("dimension", "expected"),
    [
        ("1/time", "1/ps"),
        ("velocity^2*time", "angstrom^2/ps"),
        ("energy/velocity^2", "kcal*ps^2/(mol*angstrom^2)"),
        ("velocity/time^(1/2)", "angstrom/ps^1.5"),
        ("my (v)^-2", "1/nm^2"),
        ("time/time", "1"),
        ("unknown/unknown", "1"),
        ("1", "1"),
        ("unknown/time", ""),
        ("absent", ""),
    ],
)
def test_label(dimension, expected):
    assert label(dimension, UNITS) == expected


def test_a_unit_that_is_no_product_stays_whole():
    assert label("x^2/time", {"x": "%", "time": "ps"}) == "(%)^2/ps"


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.sampled_from(sorted(UNIT_STYLES)), st.integers(-3, 3), st.integers(-3, 3))
def test_a_label_means_what_pint_reads_in_the_product(style, a, b):
    units = UNIT_STYLES[style]
    tidy = label(f"energy^{a}*velocity^{b}*time", units._asdict())
    assert factor(f"({units.energy})^{a}*({units.velocity})^{b}*{units.time}", tidy) == pytest.approx(1)


def test_convert():
    mass = 51133 * constants.atomic_mass / (constants.eV * 1e-24 / 1e-20)
    assert convert("51133 amu", "eV*ps^2/angstrom^2", "mass") == pytest.approx(mass)
    # LAMMPS's own constant for real units.
    assert convert("1 amu", "kcal*fs^2/(mol*angstrom^2)", "mass") == pytest.approx(48.88821291**2, rel=1e-6)
    assert convert("1 eV", "kJ/mol", "kT") == pytest.approx(96.485332)
    assert convert("2 /ns", "1/ps", "rate") == pytest.approx(0.002)
    assert convert("1e-3", "", "rate") == convert(0.001, "eV", "rate") == 0.001


@pytest.mark.parametrize(
    ("text", "unit"),
    [
        ("3 kg", "ps"),
        ("3 wombats", "ps"),
        ("3 (", "ps"),
        ("2 ps^(1/0)", "ps"),
        ("1 ps^[1]", "ps"),
        ("ps", "ps"),
        ("3 ps", ""),
        ("3 ps", "tau"),
        (None, "ps"),
        ([1], "ps"),
        (float("nan"), "ps"),
    ],
)
def test_what_cannot_be_converted_names_the_key(text, unit):
    with pytest.raises(InputError, match=r"^constants\.x: "):
        convert(text, unit, "constants.x")


@pytest.mark.parametrize("text", ["0,1", "1,5 ps", "51,133 ps"])
def test_a_comma_in_a_number_is_named(text):
    with pytest.raises(InputError, match="has a comma"):
        convert(text, "1", "constants.x")


def test_a_frequency_in_cycles_is_not_taken_for_an_angular_one():
    with pytest.raises(InputError, match="counts cycles"):
        convert("2 THz", "1/ps", "start.w", angular=True)
    assert convert("2 rad/ns", "1/ps", "start.w", angular=True) == pytest.approx(0.002)
    assert convert("2 THz", "1/ps", "start.omega_damping") == pytest.approx(2)


def test_boltzmann_constant():
    assert thermal_energy_factor("K", "kcal/mol") == pytest.approx(constants.R / 4184)
    assert thermal_energy_factor("K", "hartree") == pytest.approx(3.166811563e-6)
    assert thermal_energy_factor("epsilon/kB", "epsilon") == 1
    assert thermal_energy_factor("K", "epsilon") is thermal_energy_factor("", "eV") is None


def test_usual_work_does_not_load_pint():
    code = (
        "import sys, mdreduce.config.ensemble, mdreduce.ensemble.discovery;"
        "from mdreduce.core.units import *;"
        "label('1/t', {'t': 'ps'}), convert('2 ps^-1', '1/ps', ''), thermal_energy_factor('K', 'eV'),"
        "thermal_energy_factor('epsilon/kB', 'epsilon');"
        "assert not {'pint', 'xarray', 'pandas', 'jax'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
