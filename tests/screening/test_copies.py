import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from screening.simulated import as_traces, correlated, heated, md_run

from mdreduce import fit, load_ensemble, screen
from mdreduce.screening import copies
from mdreduce.screening.copies import drop_copies_between, is_copy


def series(count, rows=300, seed=0):
    rng = np.random.default_rng(seed)
    return [correlated(rng, rows, 5) for _ in range(count)]


def dropped(values, **keys):
    """Each copy with the run that it is said to be a copy of."""
    verdicts = screen(as_traces([{"y": one} for one in values]), **keys)
    return {row.run: row.reason.split()[4].rstrip(":") for row in verdicts[is_copy(verdicts)].itertuples()}


def printed(values, form):
    return np.array([float(form % value) for value in values])


def test_of_identical_files_the_first_is_kept(tmp_path):
    one, other = series(2)
    for name, values in {"a": one, "b": one, "c": other, "d": one}.items():
        np.savetxt(tmp_path / f"{name}.dat", np.c_[np.arange(300), values], header="time y")
    verdicts = screen(load_ensemble(f"{tmp_path}/{{run}}.dat", {"y": "y"}))
    assert verdicts.status.tolist() == ["keep", "drop", "keep", "drop"]
    assert verdicts.reason[3].startswith("is a copy of a: ")


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    st.sampled_from(["%.3g", "%.2f", "%.4e", "%g", "%.17g"]),
    st.sampled_from([1, 300, 1e7]),
    st.sampled_from([slice(None), slice(40), slice(100, None)]),
    st.integers(0, 100),
)
def test_a_copy_with_fewer_digits_or_rows_gives_way_to_its_original(form, scale, rows, seed):
    original, *others = (printed(scale * one, "%.8g") for one in series(4, seed=seed))
    others = [printed(one, form) for one in others]
    assert dropped([original, *others, printed(original, form)[rows]]) == {"r4": "r0"}


def test_the_longest_then_the_most_precise_copy_is_kept():
    (one,) = series(1)
    assert dropped([one[:200], printed(one, "%.3f"), one.astype(np.float32), one]).keys() == {
        "r0",
        "r1",
        "r3",
    }
    assert dropped([one[:200], printed(one, "%.3f")]) == {"r0": "r1"}


def test_a_copy_in_other_units_is_found():
    (one,) = series(1)
    assert len(dropped([one, printed(one / 4.184, "%g") * 4.184])) == 1


def test_runs_that_start_together_or_hardly_differ_are_no_copies():
    one, *others = series(4)
    diverging = [one + np.exp((np.arange(300) - 299) / 3) * other for other in others]
    assert dropped([one, *diverging]) == {}
    ring_down = np.exp(-np.arange(300) / 100) * np.cos(np.arange(300) / 3)
    assert dropped([printed(ring_down + 1e-3 * noise, "%.3f") for noise in others]) == {}


def test_constant_and_shared_columns_make_no_copies():
    shared, *own = series(4)
    assert dropped([np.full(300, 1.234567)] * 3) == dropped([1.0 * (np.arange(300) > 100)] * 3) == {}
    for runs in (
        [{"ramp": shared, "y": one} for one in own],
        [{"y": np.zeros(300), "temperature": 300 + shared}] * 3,
    ):
        assert set(screen(as_traces(runs)).status) == {"keep"}


def test_copies_do_not_outvote_the_other_runs():
    rng = np.random.default_rng(0)
    hot, *healthy = (md_run(rng, 1000) for _ in range(6))
    verdicts = screen(as_traces([heated(hot, np.full(1000, 1.8))] * 8 + healthy))
    assert verdicts.status.tolist() == ["drop"] * 8 + ["keep"] * 5
    assert verdicts.reason[0].startswith("is unlike the other runs")


def test_the_config_decides_which_copy_stays():
    values = series(1) * 3
    assert dropped(values, drop="r0") == {"r2": "r1"}
    assert dropped(values, keep="r2") == {"r0": "r2", "r1": "r2"}
    assert dropped(values, skip="copy") == {}


@pytest.mark.parametrize("form", ["%.17g", "%.2f"])
def test_each_run_is_compared_with_few_others(form, monkeypatch):
    compared, compare = [], copies._are_copies
    monkeypatch.setattr(copies, "_are_copies", lambda *pair: compared.append(1) or compare(*pair))
    values = [printed(np.r_[np.arange(20) / 7, one], form) for one in series(400, rows=20)]
    assert len(dropped(values + values[:100])) == 100
    assert len(compared) < 110


def test_a_run_counts_once_in_the_ensembles_of_one_fit():
    one, two, three = ({"y": values} for values in series(3))
    ensembles = {"cold": as_traces([one, two]), "hot": as_traces([three, two])}
    before = {name: screen(traces) for name, traces in ensembles.items()}
    after, (sentence,) = drop_copies_between(ensembles, before, ["y"])
    assert [table.status.tolist() for table in after.values()] == [["keep", "keep"], ["keep", "drop"]]
    assert "hot/r1 is a copy of cold/r1" in sentence
    assert set(before["hot"].status) == {"keep"}


def test_replicas_that_share_the_observed_column_count_once_in_a_fit_to_it():
    shared, *own = series(4)
    traces = as_traces([{"energy": shared, "velocity": one} for one in own])
    for observed, expected in (("energy", ["keep", "drop", "drop"]), ("velocity", ["keep"] * 3)):
        after, _ = drop_copies_between({"a": traces}, {"a": screen(traces)}, [observed])
        assert after["a"].status.tolist() == expected
    same = traces[["energy"]]
    assert not drop_copies_between({"a": same}, {"a": screen(same, skip="copy")}, ["energy"])[1]


def test_copies_do_not_narrow_a_fit():
    rng = np.random.default_rng(0)
    runs = [{"y": np.exp(-np.arange(60) / 10) + 0.02 * rng.normal(size=60)} for _ in range(3)]
    keys = {"model": "relaxation", "observe": "y", "errors": "gaussian"}
    plain, padded = (fit(as_traces(some), **keys)["rate_1"] for some in (runs, runs + runs[:1] * 5))
    assert padded.sd == plain.sd
    both = fit({"a": as_traces(runs), "b": as_traces(runs[1:])}, **keys)
    assert both.description["runs"] == ["a/r0", "a/r1", "a/r2"]
    assert "b/r0 is a copy of a/r1" in " ".join(both.metrics["warnings"])
