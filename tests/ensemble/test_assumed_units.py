"""Units, clocks and scales that one file of a run must not take from another unchecked."""

import numpy as np
import pytest
from ensemble.engine_files import ave_time, lammps_block, lammps_log, write
from numpy.testing import assert_allclose

from mdreduce import InputError, load_ensemble

STEPS = np.arange(0, 2001, 100)


@pytest.mark.parametrize(
    ("style", "timestep", "per_step"), [("real", 2, 0.002), ("real", 2, 2), ("metal", 0.002, 2)]
)
def test_a_colvar_is_put_on_the_logs_clock(tmp_path, style, timestep, per_step):
    lammps_log(tmp_path / "log", lammps_block(STEPS, timestep), units=style, timestep=timestep)
    write(tmp_path / "COLVAR", "#! FIELDS time d", np.c_[per_step * STEPS, STEPS])
    files = ["log", "COLVAR"]
    traces = load_ensemble(files, {"position": "d"}, root=tmp_path, units={"position": "nm"})
    assert_allclose(traces.time, timestep * STEPS)
    assert_allclose(traces.position[0], STEPS)
    with pytest.raises(InputError, match=r"PLUMED's units.*position: nm"):
        load_ensemble(files, {"position": "d"}, root=tmp_path)


def test_a_colvar_alone_does_not_take_the_engines_units(tmp_path):
    write(tmp_path / "COLVAR", "#! FIELDS time d", [[0, 1], [1, 2]])

    def units(given):
        traces = load_ensemble("COLVAR", {"position": "d"}, root=tmp_path, units=given)
        return traces.time.units, traces.position.units

    assert [units(given) for given in ({}, "lj", "gromacs")] == [("", ""), ("tau", "sigma"), ("ps", "nm")]
    with pytest.raises(InputError, match=r"PLUMED's units.*time: ps"):
        units("real")


def log(path, commands, speed=""):
    path.write_text(
        f"LAMMPS (2 Aug 2023)\n{commands}\nrun 10\nStep Temp c_x\n0 2 1\n10 2 1\n"
        f"Loop time of 1 on 1 procs for 10 steps with 100 atoms\n{speed}"
    )


def test_a_restarted_log_without_units_still_shows_its_timestep(tmp_path):
    log(
        tmp_path / "log",
        "read_restart a",
        "Performance: 17.280 ns/day, 1.389 hours/ns, 100.000 timesteps/s\n",
    )
    for units, end in (({}, (0.02, "ps")), ("real", (20, "fs"))):
        time = load_ensemble("log", {"y": "Temp"}, root=tmp_path, units=units).time
        assert (time[-1], time.units) == end
    with pytest.raises(InputError, match="Remove timestep"):
        load_ensemble("log", {"y": "Temp"}, root=tmp_path, timestep="1 fs")


def test_no_timestep_stands_for_one_that_varies(tmp_path):
    log(tmp_path / "log", "units real\nfix d all dt/reset 1 NULL NULL 0.1")
    with pytest.raises(InputError, match="Add `time` to thermo_style"):
        load_ensemble("log", {"y": "Temp"}, root=tmp_path, timestep=1)


def test_a_variable_is_normalised_in_every_file_of_the_run(tmp_path):
    log(tmp_path / "log", "units lj\nvariable probe equal ke")
    ave_time(tmp_path / "ave", [0, 10], [3, 4])
    assert_allclose(load_ensemble(["log", "ave"], {"energy": "v_probe"}, root=tmp_path).energy, [[300, 400]])


def test_an_energy_that_may_be_normalised_needs_per_atom(tmp_path):
    log(tmp_path / "log", "units lj\ncompute x all novel")
    with pytest.raises(InputError, match="per_atom: true"):
        load_ensemble("log", {"energy": "c_x"}, root=tmp_path)
    assert (
        load_ensemble("log", {"energy": {"column": "c_x", "per_atom": True}}, root=tmp_path).energy[0, 0]
        == 100
    )


@pytest.mark.parametrize(("command", "dimension"), [("dimension 2", 2), ("", 3)])
def test_the_bath_counts_the_dimensions(tmp_path, command, dimension):
    log(tmp_path / "log", f"{command}\nunits lj")
    ave_time(tmp_path / "ave", [0, 10], [50, 50])
    variables = {"energy": "v_probe", "bath_temperature": {"temperature_without": "energy"}}
    traces = load_ensemble(["log", "ave"], variables, root=tmp_path)
    assert_allclose(traces.bath_temperature, 2 - 2 * 50 / (dimension * 99))


def test_the_bath_takes_the_degrees_of_freedom_that_the_log_shows(tmp_path):
    rows = "Step Temp E_pair E_mol TotEng\n0 2 -5 0 -3.02\n10 2 -6 0 -4.02\n"
    (tmp_path / "log").write_text(
        f"Unit style : lj\nTime step : 1\n{rows}Loop time of 1 on 1 procs for 10 steps with 100 atoms\n"
    )
    ave_time(tmp_path / "ave", [0, 10], [50, 50])
    variables = {"energy": "v_probe", "bath_temperature": {"temperature_without": "energy"}}
    traces = load_ensemble(["log", "ave"], variables, root=tmp_path)
    assert_allclose(traces.bath_temperature, 2 - 2 * 50 / 198)


def test_lags_count_from_zero_whenever_the_run_began(tmp_path):
    lammps_log(tmp_path / "log", lammps_block([0, 900]), lammps_block([500, 600]))
    head = "# Time-correlated data for fix a\n# Timestep Number-of-time-windows\n# Index TimeDelta Ncount c"
    write(tmp_path / "acf", head, [[600, 3], [1, 0, 9, 4], [2, 5, 8, 3], [3, 10, 7, 2]])
    series = load_ensemble(["log", "acf"], {"y": "c"}, root=tmp_path).y[0].dropna("time")
    assert (list(series.time), list(series)) == ([0, 0.05, 0.1], [4, 3, 2])


# Edges (4, 0, 0), (1, 5, 0) and (-2, 0.5, 6) from the corner (1, 2, 3).
TILTED = "xy xz yz pp pp pp\n-1 6 1\n2 7.5 -2\n3 9 0.5"
GENERAL = "abc origin pp pp pp\n4 0 0 1\n1 5 0 2\n-2 0.5 6 3"


@pytest.mark.parametrize(
    ("box", "expected"),
    [("pp pp pp\n1 5\n2 7\n3 9", [3, 3.25, 3.6]), (TILTED, [3.05, 3.3, 3.6]), (GENERAL, [3.05, 3.3, 3.6])],
)
def test_scaled_coordinates_become_lengths(tmp_path, box, expected):
    frame = "ITEM: TIMESTEP\n{}\nITEM: NUMBER OF ATOMS\n1\nITEM: BOX BOUNDS {}\n"
    frame += "ITEM: ATOMS id xs ys zs\n1 .5 .25 .1\n"
    (tmp_path / "dump").write_text(frame.format(0, box) + frame.format(5, "pp pp pp\n0 2\n0 4\n0 10"))

    def load(**variables):
        return load_ensemble("dump", variables, root=tmp_path, timestep=1, units="real")

    for axis, value in zip("xyz", expected, strict=True):
        for column in (axis, f"{axis}s"):
            position = load(position={"column": column, "unwrap": False}).position
            assert_allclose(position, [[value, 1]])
            assert position.units == "angstrom"
    assert_allclose(load(fraction="xs").fraction, 0.5)
