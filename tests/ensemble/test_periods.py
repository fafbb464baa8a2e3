import numpy as np
import pytest
from ensemble.engine_files import write
from numpy.testing import assert_allclose

from mdreduce import InputError, load_ensemble
from mdreduce.ensemble import gather, load_batch, open_traces, save_traces
from mdreduce.ensemble.traces import unstack

ROWS = [[0, 170], [1, -175], [2, 178]]


def colvar(path, low, high):
    write(path, f"#! FIELDS time phi\n#! SET min_phi {low}\n#! SET max_phi {high}", [[0, 3], [1, -3]])


def test_a_period_reaches_the_stored_traces(tmp_path):
    write(tmp_path / "a", "time phi1 phi2", np.array(ROWS)[:, [0, 1, 1]])
    traces = load_ensemble("a", {"phi": {"column": "phi*", "period": 360}}, root=tmp_path)
    save_traces(traces, tmp_path / "traces.nc")
    runs = unstack(gather([open_traces(tmp_path / "traces.nc")]))
    assert [run.periods for run in runs] == [{"phi": 360.0}] * 2
    assert_allclose(runs[0].values["phi"], [170, -175, 178])


@pytest.mark.parametrize(
    ("low", "high", "period"), [("-pi", "pi", 2 * np.pi), ("0", "2*pi", 2 * np.pi), ("-3.5", "+3.5", 7)]
)
def test_a_colvar_gives_its_periods(tmp_path, low, high, period):
    colvar(tmp_path / "COLVAR", low, high)
    assert load_ensemble("COLVAR", {"phi": "phi"}, root=tmp_path).phi.period == pytest.approx(period)
    typed = {"phi": {"column": "phi", "period": f"{period / np.pi} * pi"}}
    assert load_ensemble("COLVAR", typed, root=tmp_path).phi.period == pytest.approx(period)
    with pytest.raises(InputError, match="period is 360, but the file"):
        load_ensemble("COLVAR", {"phi": {"column": "phi", "period": 360}}, root=tmp_path)


def test_a_period_is_converted_with_its_variable(tmp_path):
    for run, unit in (("a", "deg"), ("b", "rad"), ("c", "rad")):
        write(tmp_path / run, f"time phi({unit})", ROWS)
    config = {"files": "{run}", "variables": {"phi": {"column": "phi", "period": "360 degree"}}}
    traces = gather(load_batch(config, [run], tmp_path) for run in "abc")
    assert (traces.phi.units, traces.phi.period) == ("rad", pytest.approx(2 * np.pi))
    assert not any(traces.problem.values)
    with pytest.raises(InputError, match="could be in either"):
        load_ensemble("a", {"phi": {"column": "phi", "period": 360}}, root=tmp_path, units={"phi": "rad"})


def test_a_run_with_another_period_is_left_out(tmp_path):
    for run, high in (("a", 4), ("b", 5), ("c", 5)):
        colvar(tmp_path / run, -3, high)
    with pytest.warns(UserWarning, match="a is left out: its phi has the period 7"):
        assert load_ensemble("{run}", {"phi": "phi"}, root=tmp_path).phi.period == 8


@pytest.mark.parametrize("period", [0, -1, "-1 rad", "round"])
def test_a_period_is_a_positive_number(period):
    with pytest.raises(InputError, match="period"):
        load_ensemble("a", {"phi": {"column": "phi", "period": period}})
