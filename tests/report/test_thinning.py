import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from mdreduce.report.thinning import BINS, envelope, thinned

quick = settings(derandomize=True, deadline=None, max_examples=40)


@quick
@given(st.integers(1, 30_000), st.integers(0, 2**16))
def test_a_thinned_line_keeps_its_ends_and_its_spikes(rows, seed):
    x, y = np.arange(rows, dtype=float), np.random.default_rng(seed).standard_cauchy(rows)
    few_x, few_y = thinned(x, y)
    assert len(few_x) <= 2 * BINS + 2
    assert (few_x[0], few_x[-1], few_y.min(), few_y.max()) == (0, rows - 1, y.min(), y.max())
    assert (np.diff(few_x) > 0).all()
    assert (few_y == y[few_x.astype(int)]).all()


def test_a_line_breaks_at_a_gap_but_not_between_sparse_rows():
    x = np.arange(20_000.0)
    y = np.where((x % 3 == 0) & ((x < 9000) | (x > 12_000)), np.sin(x), np.nan)
    few_x, _ = thinned(x, y)
    (gap,) = np.flatnonzero(np.isnan(few_x))
    assert (few_x[gap - 1], few_x[gap + 1]) == (8997, 12_003)
    assert not np.isnan(thinned(np.geomspace(1, 1e6, 50), np.ones(50))[0]).any()


@quick
@given(st.integers(1, 30), st.integers(0, 2**16))
def test_the_envelope_is_the_range_of_the_runs(runs, seed):
    values = np.random.default_rng(seed).normal(size=(runs, 50))
    x, low, high = envelope(np.tile(np.arange(50.0), (runs, 1)), values, values)
    np.testing.assert_array_equal([x, low, high], [np.arange(50), values.min(axis=0), values.max(axis=0)])
