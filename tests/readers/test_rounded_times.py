import numpy as np
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from readers.engine_files import AMBER_STEP, LAMMPS_START, LOOP, edr

from mdreduce.readers.rounding import even_times

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
HEADERS = {
    "xvg": '@ xaxis label "Time (ps)"\n@ s0 legend "x"\n',
    "plumed": "#! FIELDS time x\n",
    "table": "time x\n",
}
PRINTERS = {
    "six digits": lambda t: f"{t:g}",
    "two decimals": lambda t: f"{t:.2f}",
    "single": lambda t: f"{np.float32(t):.6f}",
    "single, six digits": lambda t: f"{np.float32(t):g}",
    "exponent": lambda t: f"{t:.5e}",
}


def rows(times, printer):
    return "".join(f"{printer(time)} {row}\n" for row, time in enumerate(times))


@pytest.mark.parametrize("header", HEADERS.values(), ids=HEADERS)
@pytest.mark.parametrize("printer", PRINTERS.values(), ids=PRINTERS)
@pytest.mark.parametrize(
    ("start", "spacing"), [(999.6, 0.004), (996.02, 0.005), (0, 0.0025), (9999, 0.025), (40000, 0.002)]
)
def test_every_row_is_kept_on_the_true_grid(read, header, printer, start, spacing):
    true = start + spacing * np.arange(801)
    data = read(header + rows(true, printer))
    assert_array_equal(data.x, np.arange(801))
    assert_allclose(np.diff(data.time), spacing, rtol=1e-7)
    assert_allclose(data.time, true, rtol=0, atol=1.001 * spacing)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(st.floats(1.2, 300), st.floats(0, 1e4), st.integers(50, 500))
def test_any_spacing_is_recovered_within_the_rounding(spacing, start, count):
    true = start + spacing * np.arange(count)
    printed = np.round(true) / 1000
    even = even_times(printed)
    if even is None:  # as well explained by a missing row or two
        assert np.count_nonzero(np.diff(np.round(true)) != round(spacing)) < max(3, count / 20)
    else:
        assert np.ptp(np.diff(even)) < 1e-9
        assert np.abs(even - printed).max() < 0.0005 + 2e-7 * printed[-1]


@pytest.mark.parametrize("lost", [[50], [1], [30, 70], [20, 21, 22, 60]])
@pytest.mark.parametrize("spacing", [1, 0.1, 0.25])
def test_missing_rows_are_not_smoothed_over(read, lost, spacing):
    true = np.delete(spacing * np.arange(100), lost)
    assert_allclose(read("time x\n" + rows(true, PRINTERS["six digits"])).time, true, atol=1e-12)


def test_missing_rows_among_rounded_times(read):
    true = np.delete(5000 + 0.02 * np.arange(300), [40, 41, 200])
    assert_allclose(read("time x\n" + rows(true, PRINTERS["single"])).time, true, rtol=1e-12)


def test_a_row_repeated_by_each_restart_is_no_rounding(read):
    true = np.concatenate([np.arange(start, start + 51) for start in (0, 50, 100, 150)])
    assert_array_equal(read("time x\n" + rows(true, str)).time, np.arange(201))


def test_uneven_times_stay(read):
    true = np.round(np.cumsum(np.random.default_rng(0).uniform(0.5, 1.5, 50)), 2)
    assert_array_equal(read("time x\n" + rows(true, str)).time, true)


def test_tied_rows_that_fit_no_grid_are_all_kept(read):
    true = np.concatenate([1000 + 0.004 * np.arange(100), 1000.4 + 0.002 * np.arange(100)])
    data = read("time x\n" + rows(true, PRINTERS["six digits"]))
    assert_allclose(data.time, true, rtol=0, atol=0.011)


@pytest.mark.parametrize(("every", "restarts"), [(5, 1), (1, 1), (5, 2), (1, 2)])
def test_amber_prints_three_decimals(read, every, restarts):
    steps = every * np.arange(1, 21)
    true = 0.0005 * every * np.arange(1, 20 * restarts + 1)
    records = zip(np.tile(steps, restarts), true, strict=True)
    data = read("".join(AMBER_STEP.format(s=s, t=t, T=300, k=t) for s, t in records))
    assert_allclose(np.diff(data.time), np.diff(true), rtol=1e-9)


def test_lammps_time_in_a_short_format(read):
    steps = 10**8 + np.arange(50)
    table = "".join(f"{step} {0.002 * step:.8g} 1\n" for step in steps)
    assert_allclose(read(f"{LAMMPS_START}Step Time Temp\n{table}{LOOP}").time, 0.002 * steps, rtol=1e-12)


def test_binary_files_in_single_precision(read, tmp_path):
    steps = 5 * 10**6 + np.arange(200)
    true = 0.002 * steps
    data = read(
        edr(version=1, real="f", values=[(s, t, s % 7, 300) for s, t in zip(steps, true, strict=True)])
    )
    assert_allclose(data.time, true, rtol=1e-12)
    xr.Dataset({"x": ("time", steps)}, {"time": true.astype("f4")}).to_netcdf(tmp_path / "a.nc")
    assert_allclose(np.diff(read((tmp_path / "a.nc").read_bytes()).time), np.diff(true), rtol=1e-7)
