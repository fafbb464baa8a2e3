import hashlib

import numpy as np
import pytest
import xarray as xr
from ensemble.engine_files import ave_time, dump, lammps_block, lammps_log, write, xvg
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from mdreduce import InputError, load_ensemble, screen
from mdreduce.ensemble import check_ensemble, gather, load_batch, open_traces, run_times, save_traces
from mdreduce.ensemble.traces import Run, stack, unstack

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BAR = {"files": ["{run}/log", "{run}/v.dat"], "variables": {"energy": "v_wave", "velocity": "v_probe"}}
TABLE = {"files": "{run}.dat", "variables": {"energy": "e"}}


@pytest.fixture
def bar(tmp_path):
    """Runs that equilibrate, then restart the step count while Time goes on. Values equal their step."""
    for run, end in (("a", 240), ("b", 120), ("c", 240)):
        blocks = lammps_block(range(0, 1501, 500)), lammps_block(range(0, end + 1, 6), start=15)
        lammps_log(tmp_path / run / "log", *blocks)
        ave_time(tmp_path / run / "v.dat", range(10, end + 1, 10), range(10, end + 1, 10))
    return tmp_path


def column(traces, name, run=0):
    values = traces[name].values[run]
    return run_times(traces)[run][np.isfinite(values)], values[np.isfinite(values)]


def test_files_join_on_step_at_different_cadences(bar):
    traces = load_ensemble(**BAR, root=bar)
    for name, steps in (("energy", np.arange(0, 241, 6)), ("velocity", np.arange(10, 241, 10))):
        assert_allclose(column(traces, name), [0.01 * steps, steps])
    assert traces.sizes["time"] == len({*range(0, 241, 6), *range(0, 241, 10)})
    assert np.nanmax(run_times(traces), axis=1).tolist() == [2.4, 1.2, 2.4]


def test_units_come_from_the_style_and_energies_are_totals(bar):
    traces = load_ensemble(**BAR, root=bar)
    assert [traces[name].units for name in ("time", "energy", "velocity")] == ["tau", "epsilon", "sigma/tau"]
    assert [traces[name].values[0, 0] for name in ("temperature", "kinetic_energy", "total_energy")] == [
        2,
        300,
        -500,
    ]
    assert (traces.unit_style, traces.boltzmann) == ("lj", 1)


def test_origin_and_window(bar):
    time, steps = column(load_ensemble(**BAR, root=bar, time_origin=15.6, window=[0.3, 0.6]), "energy")
    assert_allclose([time, steps], [np.arange(30, 61, 6) / 100, np.arange(90, 121, 6)])
    with pytest.raises(InputError, match="Check window and time_origin"):
        load_ensemble(**BAR, root=bar, window=[50, None])


def test_one_block_number_serves_files_that_share_the_block(bar):
    xr.testing.assert_identical(load_ensemble(**BAR, root=bar, block=1), load_ensemble(**BAR, root=bar))
    with pytest.raises(InputError, match="one block for each file"):
        load_ensemble(**BAR, root=bar, block=0)


def test_a_timestep_is_asked_for_and_never_contradicted(bar):
    keys = {"files": "{run}/v.dat", "variables": {"velocity": "v_probe"}, "root": bar}
    with pytest.raises(InputError, match="Give `timestep`"):
        load_ensemble(**keys)
    traces = load_ensemble(**keys, timestep="2 fs", units="metal")
    assert (traces.time.units, traces.time.values[1]) == ("ps", 0.02)
    with pytest.raises(InputError, match=r"takes 0\.01"):
        load_ensemble(**BAR, root=bar, timestep=0.005)


def test_files_and_runs_in_different_units(tmp_path):
    for run, unit, scale in (("a", "ps", 1), ("b", "ns", 1e-3), ("c", "ps", 1)):
        xvg(tmp_path / f"{run}.e.xvg", unit, "Potential", "kJ/mol", [[scale * t, t] for t in range(0, 70, 7)])
        xvg(tmp_path / f"{run}.r.xvg", "ns", "size", "nm", [[t / 1000, t] for t in range(0, 70, 14)])
    variables = {"energy": "potential", "position": "size"}
    traces = load_ensemble(
        ["{run}.e.xvg", "{run}.r.xvg"], variables, root=tmp_path, units={"energy": "J/mol"}
    )
    assert (traces.time.units, "run_time" in traces.coords) == ("ps", False)
    assert_array_equal(traces.time, range(0, 70, 7))
    assert_allclose(traces.energy[1], 1000 * traces.time)
    assert_allclose(*column(traces, "position", run=1))


def test_parts_of_a_restarted_run_join_but_replicas_do_not(tmp_path):
    lammps_log(tmp_path / "log.1", lammps_block(range(0, 50, 10), wave=[1] * 5))
    lammps_log(tmp_path / "log.2", lammps_block(range(30, 70, 10), wave=[2] * 4))
    assert load_ensemble("log.*", {"energy": "v_wave"}, root=tmp_path).energy.values.tolist() == [
        [1, 1, 1, 2, 2, 2, 2]
    ]
    lammps_log(tmp_path / "log.2", lammps_block(range(0, 50, 10), wave=[2] * 5))
    with pytest.raises(InputError, match=r"put {run} in files"):
        load_ensemble("log.*", {"energy": "v_wave"}, root=tmp_path)


def test_a_short_table_without_units_is_kept(tmp_path):
    write(tmp_path / "a.dat", "time e", [[1, 109], [2, 149], [3, 149], [5, 191], [7, 213], [10, 224]])
    traces = load_ensemble(**TABLE, root=tmp_path, time_origin=0)
    assert (traces.time.values.tolist(), traces.energy.units) == ([1, 2, 3, 5, 7, 10], "")
    assert screen(traces).values.tolist() == [["a", "keep", "", 1, 10, ""]]


def test_runs_on_different_clocks_take_no_more_room(tmp_path):
    for run in range(8):
        write(tmp_path / f"{run}.dat", "time e", [[row * (1 + run / 97), row] for row in range(20 + run)])
    traces = load_ensemble(**TABLE, root=tmp_path)
    assert traces.sizes["time"] == 27
    assert_allclose(run_times(traces)[3], [*np.arange(23) * (1 + 3 / 97), *[np.nan] * 4])


@settings(derandomize=True, max_examples=25, deadline=None)
@given(st.lists(st.sets(st.integers(0, 8), min_size=1), min_size=1, max_size=4))
def test_stacking_loses_nothing(clocks):
    attrs = {"time": {"units": ""}, "x": {"units": ""}}
    times = [np.array(sorted(clock), dtype=float) for clock in clocks]
    runs = unstack(stack([Run(str(i), time, {"x": time + i}, attrs) for i, time in enumerate(times)]))
    for i, (run, time) in enumerate(zip(runs, times, strict=True)):
        assert_array_equal([run.time, run.values["x"]], [time, time + i])


def test_an_unreadable_or_missing_file_drops_only_its_run(bar):
    (bar / "a/log").write_bytes(b"")
    (bar / "b/v.dat").unlink()
    with pytest.warns(UserWarning, match="is left out"):
        verdicts = screen(load_ensemble(**BAR, root=bar), keep="*")
    assert verdicts.status.tolist() == ["drop", "drop", "keep"]
    assert verdicts.reason.tolist()[:2] == ["a/log: is empty.", "b/v.dat is missing."]
    check_ensemble(BAR, bar)
    (bar / "c/log").write_bytes(b"")
    with pytest.raises(InputError, match=r"No run can be used\. a/log: is empty"):
        load_ensemble(**BAR, root=bar)


def test_a_run_that_stopped_while_equilibrating_is_dropped(bar):
    lammps_log(bar / "b/log", lammps_block(range(0, 1001, 500)))
    verdicts = screen(load_ensemble("{run}/log", {"energy": "v_wave"}, root=bar), skip="copy")
    assert verdicts.status.tolist() == ["keep", "drop", "keep"]


def test_nan_is_a_fault_but_an_empty_cell_is_not(tmp_path):
    for run, cell in (("blank", ""), ("failed", "-nan")):
        rows = "".join(f"{row},{cell if row == 60 else 1},2\n" for row in range(100))
        (tmp_path / f"{run}.dat").write_text(f"time,e,f\n{rows}")
    verdicts = screen(load_ensemble(**TABLE, root=tmp_path))
    assert verdicts[["status", "end"]].values.tolist() == [["keep", 99], ["trim", 57]]


def test_an_engine_error_trims_the_run(bar):
    log = bar / "a/log"
    log.write_text(log.read_text().rsplit("Loop", 1)[0] + "ERROR: Lost atoms\n")
    verdict = screen(load_ensemble(**BAR, root=bar)).iloc[0]
    assert verdict.status == "trim" and 2 < verdict.end < 2.4 and "Lost atoms" in verdict.reason


def test_saved_batches_give_the_same_ensemble_and_the_same_bytes(bar):
    (bar / "a/v.dat").unlink()
    for run in "abc":
        save_traces(load_batch(BAR, [run], bar), bar / f"{run}.nc")
    save_traces(gather(open_traces(bar / f"{run}.nc") for run in "abc"), bar / "batched.nc")
    save_traces(load_ensemble(**BAR, root=bar), bar / "whole.nc")
    assert (bar / "batched.nc").read_bytes() == (bar / "whole.nc").read_bytes()
    saved = open_traces(bar / "whole.nc").sel(run="c")
    assert saved.files.item() == "c/log\nc/v.dat"
    assert saved.sha256.item().split()[0] == hashlib.sha256((bar / "c/log").read_bytes()).hexdigest()


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"variables": {"energy": "v_wav"}}, "variables.energy: no column 'v_wav'.*Did you mean 'v_wave'"),
        ({"variables": {"time": "Time"}}, "uses itself"),
        ({"variables": {"energy": {"kinetic_energy": "v"}}}, "needs mass"),
        ({"units": "metl"}, "Did you mean 'metal'"),
        ({"units": "metal"}, "is in lj units"),
        ({"units": {"enrgy": "eV"}}, "Did you mean 'energy'"),
        ({"window": [5, 1]}, "start must come before"),
        ({"timestpe": 1}, "Did you mean 'timestep'"),
        ({"block": [0, 0, 0]}, "one for each"),
        ({"screen": {"keep": "a", "drop": "a"}}, "two verdicts"),
    ],
)
def test_a_wrong_setting_is_caught_before_loading(bar, keys, message):
    with pytest.raises(InputError, match=message):
        check_ensemble(BAR | keys, bar)


def test_preparation_on_the_same_clock_is_trimmed_off(tmp_path):
    for run, start, end in (("a", 40, 200), ("b", 50, 210), ("killed", 30, 0)):
        stages = "fix 2 all nvt temp 1 1 1\n" + lammps_block(range(start + 1))
        stages += "unfix 2\n" + lammps_block(range(start, end)) if end else ""
        lammps_log(tmp_path / run, stages)
    traces = load_ensemble("{run}", {"energy": "v_wave"}, root=tmp_path)
    verdicts = screen(traces)
    assert verdicts.status.tolist() == ["trim", "trim", "drop"]
    assert_allclose(verdicts.start[:2], [0.4, 0.5])
    assert set(screen(traces, skip="preparation").status) == {"keep"}
    assert (
        screen(load_ensemble("a", {"energy": "v_wave"}, root=tmp_path, time_origin=0.4)).status[0] == "keep"
    )


@pytest.mark.parametrize("clock", ["step", "time"])
@pytest.mark.parametrize("order", [0, 1])
def test_runs_stacked_in_one_table_are_not_taken_for_one(tmp_path, clock, order):
    rows = sorted(
        ((run, step, run + step / 7) for run in (1, 2, 3) for step in range(9)), key=lambda r: r[order]
    )
    write(tmp_path / "all.dat", f"run {clock} e", rows)
    with pytest.raises(InputError, match=r"'run'\. Give each its own"):
        load_ensemble("all.dat", {"energy": "e"}, root=tmp_path, timestep=1)


def test_a_closing_run_0_is_not_taken_for_the_experiment(tmp_path):
    lammps_log(tmp_path / "log", lammps_block(range(50)), lammps_block([0]))
    with pytest.raises(InputError, match="block: -2"):
        load_ensemble("log", {"energy": "v_wave"}, root=tmp_path)
    assert load_ensemble("log", {"energy": "v_wave"}, root=tmp_path, block=-2).sizes["time"] == 50


def test_a_dump_in_a_known_style_is_converted_and_not_relabelled(tmp_path):
    dump(tmp_path / "dump", "vx", [[[1.0]], [[2.0]]])
    units = {"style": "metal", "velocity": "m/s"}
    traces = load_ensemble("dump", {"velocity": "vx"}, root=tmp_path, units=units, timestep=1)
    assert_allclose(traces.velocity, [[100, 200]])
