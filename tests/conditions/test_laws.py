"""Laws across conditions, against NumPy's and SciPy's own fits and against simulation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.stats import linregress, t

from mdreduce import InputError
from mdreduce.api.laws import Units, fit_law, form_of
from mdreduce.api.meta_regression import Points, straight_line
from mdreduce.config.laws import Law

T = np.array([250.0, 300, 350, 400, 500])
EV_PER_K = 8.617333262e-5


def fitted(y, x=T, error=0.01, unit="K", **law):
    sd = error * np.abs(y)
    rows = pd.DataFrame({"T": x, "estimate": y, "sd": sd, "lower": y - 1.96 * sd, "upper": y + 1.96 * sd})
    return fit_law(form_of(Law.parse(law), Units("1/ps", {"T": unit}, "eV"), "laws.y"), rows, "1/ps")


@pytest.mark.parametrize(
    ("y", "law", "expected"),
    [
        (2 + 0.1 * T, {"linear": "T"}, {"intercept": (2, "1/ps"), "slope": (0.1, "1/(ps*K)")}),
        (2 + 90 / T, {"linear": "1/T", "at": "inf"}, {"slope": (90, "K/ps"), "at(T=inf)": (2, "1/ps")}),
        (3 * T**-1.5, {"power": "T", "at": 100}, {"exponent": (-1.5, "1"), "at(T=100)": (0.003, "1/ps")}),
        (
            5 * np.exp(-0.2 / (EV_PER_K * T)),
            {"arrhenius": "T", "units": {"activation_energy": "kJ/mol"}},
            {"prefactor": (5, "1/ps"), "activation_energy": (19.29707, "kJ/mol")},
        ),
        (
            5 * np.exp(-0.2 / (EV_PER_K * T)),
            {"expression": "A * exp(-E / (kB * T))"},
            {"A": (5, "1/ps"), "E": (0.2, "eV")},
        ),
        (
            1e-9 * np.exp(-400 / (T - 150)),
            {"expression": "A * exp(-B / (T - T0))"},
            {"A": (1e-9, "1/ps"), "B": (400, "K"), "T0": (150, "K")},
        ),
    ],
)
def test_each_law_gives_its_coefficients_with_their_units(y, law, expected):
    table = fitted(y, **law).table
    for name, (value, unit) in expected.items():
        row = table.loc[name]
        assert (row.estimate, row.unit) == (pytest.approx(value, rel=1e-5), unit)
        assert row.lower < value < row.upper


def test_celsius_is_made_absolute():
    table = fitted(np.exp(-0.2 / (EV_PER_K * T)), T - 273.15, unit="degC", arrhenius="T").table
    assert table.estimate["activation_energy"] == pytest.approx(0.2)


@pytest.mark.parametrize("law", [{"linear": "T"}, {"expression": "intercept + slope * T"}])
def test_points_on_the_line_keep_their_own_errors(law):
    y = 0.1 * T
    covariance = np.polyfit(T, y, 1, w=1 / (0.01 * y), cov="unscaled")[1]
    table = fitted(y, **law).table
    assert_allclose(table.upper - table.estimate, 1.96 * np.sqrt(np.diag(covariance))[::-1], rtol=1e-3)


@settings(derandomize=True, deadline=None, max_examples=20)
@given(st.integers(0, 999), st.integers(3, 12))
def test_with_small_errors_the_interval_is_that_of_ordinary_regression(seed, count):
    x, y = np.random.default_rng(seed).standard_normal((2, count))
    found, plain = straight_line(x, Points(y, np.full(count, 1e-6), np.full(count, 9))), linregress(x, y)
    assert found.coefficients[1] == pytest.approx(plain.slope)
    assert found.errors(np.eye(2))[1][1] == pytest.approx(plain.stderr * t.ppf(0.975, count - 2), rel=1e-4)


@pytest.mark.parametrize(("count", "scatter"), [(3, 1), (4, 2.5), (8, 0)])
def test_intervals_cover(count, scatter):
    random, x, hits = np.random.default_rng(0), np.arange(count), []
    for _ in range(800):
        sd = np.sqrt(random.chisquare(9, count) / 9)
        y = np.hypot(1, scatter) * random.standard_normal(count)
        found = straight_line(x, Points(y, sd, np.full(count, 9)))
        hits.append(abs(found.coefficients[1]) < found.errors(np.eye(2))[1][1])
    assert 0.92 <= np.mean(hits) <= 0.98


@pytest.mark.parametrize(
    ("y", "law", "reason"),
    [
        (np.array([1, 2, 3, 2, 1.0]), {"linear": "T"}, "does not fit: the points miss it"),
        (np.array([1, 3, np.nan, np.nan, 1.0]), {"power": "T"}, "does not fit"),
        (1 + (T / 1000) ** 2, {"linear": "T", "error": 1e-4}, "curve away"),
        (np.array([1, 2, np.nan, np.nan, np.nan]), {"linear": "T"}, "3 or more conditions"),
        (T - 320, {"power": "T"}, "above zero"),
        (T, {"expression": "a * b * T"}, "do not determine"),
    ],
)
def test_a_law_that_cannot_be_trusted_is_no_result(y, law, reason):
    found = fitted(y, **law)
    assert reason in found.problem
    assert found.table.estimate.isna().all() and found.band is None


def test_scatter_widens_the_interval_and_is_mentioned():
    found = fitted(T * np.array([1.03, 0.97, 1.02, 0.98, 1.01]), error=0.002, power="T")
    assert "scatter beyond" in found.warning
    assert found.table.upper["exponent"] - found.table.lower["exponent"] > 0.2


def test_wrong_units_are_refused():
    with pytest.raises(InputError, match="no temperature"):
        fitted(T, unit="bar", arrhenius="T")
    with pytest.raises(InputError, match="cannot convert eV to 'K'"):
        fitted(T, arrhenius="T", units={"activation_energy": "K"})
