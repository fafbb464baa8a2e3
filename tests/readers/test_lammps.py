import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from readers.engine_files import CHUNK, DUMP_HEAD, LOOP, MEMORY, SAMPLES

from mdreduce import InputError

BANNER = "LAMMPS (22 Jul 2025)\n"


def table(steps, header="Step Temp KinEng", end=LOOP):
    return MEMORY + header + "\n" + "".join(f"{step:8d} 1.5 2.5\n" for step in steps) + end


def run(commands, steps=(0, 10), **options):
    return commands.replace("; ", "\n") + "\nrun 10\n" + table(steps, **options)


@pytest.mark.parametrize(
    ("commands", "units", "per_atom", "timestep"),
    [
        ("create_box 1 box", "epsilon", True, 0.005),
        ("units lj; thermo_modify norm no", "epsilon", False, 0.005),
        ("units lj; thermo_modify norm no; thermo_style custom step temp ke", "epsilon", True, 0.005),
        ("units real; thermo_modify flush yes norm yes", "kcal/mol", True, 1),
        ("units ${u}; units metal; timestep ${dt}; timestep 0.004 # ps", "eV", False, 0.004),
        ("units metal; read_restart a.bin", "eV", False, None),
        ("units metal; fix 2 all dt/reset 1 NULL NULL 0.1", "eV", False, None),
        ("read_restart a.bin", "", False, None),
    ],
)
def test_units_and_timestep_follow_the_commands_and_are_never_guessed(
    read, commands, units, per_atom, timestep
):
    data = read(BANNER + run(commands))
    assert data.KinEng.attrs["units"] == units
    assert bool(data.KinEng.attrs.get("per_atom")) == per_atom
    assert data.attrs.get("timestep") == timestep
    assert data.time[-1] == 10 * (timestep or 1)


@pytest.mark.parametrize(("ns_per_day", "timestep"), [("17.280", 0.002), ("8.640", None)])
def test_the_speed_confirms_a_timestep_that_a_restart_file_may_have_changed(read, ns_per_day, timestep):
    speed = f"Performance: {ns_per_day} ns/day, 1.389 hours/ns, 100.000 timesteps/s\n"
    log = BANNER + run("units metal; timestep 0.002; read_restart a.bin") + speed
    assert read(log).attrs.get("timestep") == timestep


def test_time_adds_up_over_a_change_of_timestep(read):
    data = read(BANNER + run("units real") + run("timestep 3", (10, 20, 30)))
    assert_allclose(data.time, [0, 10, 40, 70])
    assert "timestep" not in data.attrs


def test_reset_timestep_opens_a_block_and_each_block_knows_its_thermostat(read):
    log = BANNER + run("units real; fix 1 all nve; fix b all langevin 1 1 1 1", (0, 10, 20))
    log += run("unfix b; reset_timestep 10", (10, 20))
    assert [read(log, block=block).attrs["thermostatted"] for block in (0, 1)] == [1, 0]
    assert "thermostatted" not in read(table((0, 10))).attrs


@pytest.mark.parametrize(
    "minimisation",
    [
        "minimize 0 0 1 1\n" + table((0, 1)),
        "Setting up cg style minimization ...\n" + table((0, 1)),
        table((0, 1)) + "Minimization stats:\n",
    ],
)
def test_minimisation_is_left_out(read, minimisation):
    assert list(read(BANNER + minimisation + table((1, 11))).step) == [1, 11]
    with pytest.raises(InputError, match="only a minimisation"):
        read(BANNER + minimisation)


def test_renamed_repeated_and_doubled_headings(read):
    commands = "units real; thermo_style custom step temp ke; thermo_modify colname step N colname -1 Kin"
    log = BANNER + run(commands, header="N Temp Kin") + table((10, 20), "N Temp Kin").removeprefix(MEMORY)
    data = read(log)
    assert list(data.step) == [0, 10, 20]
    assert data.Kin.attrs == {"units": "kcal/mol", "role": "kinetic_energy"}
    assert list(read(table((0,), "Step Temp Temp"))) == ["Temp", "Temp_2"]


def test_what_fixes_print_is_neither_a_row_nor_a_command(read):
    inside = "WARNING: Lost atoms\n15 9 9\ntimestep 15\n      20 -nan 3.5\n"
    with pytest.warns(UserWarning, match="'15 9 9'"):
        data = read(BANNER + run('units real; fix p all print 5 "a"', end=inside + LOOP))
    assert_array_equal(data.Temp, [1.5, 1.5, np.nan])
    assert data.attrs["timestep"] == 1


def test_an_error_is_reported_unless_a_restart_went_on(read):
    failed = BANNER + run("units real", (0, 10, 20), end="ERROR: Lost atoms\n")
    with pytest.warns(UserWarning, match="Lost atoms"):
        assert read(failed).attrs["engine_error"] == "ERROR: Lost atoms"
    with pytest.warns(UserWarning):
        assert "engine_error" not in read(failed + BANNER + run("read_restart a", (10, 20))).attrs


def test_a_log_appended_to_one_killed_in_mid_line(read):
    killed = BANNER + run("units real", end="      20 1.5 2.")
    with pytest.warns(UserWarning, match="half-written"):
        data = read(killed + BANNER + run("read_restart a; timestep 2", (10, 20)))
    assert_allclose(data.time, [0, 10, 30])
    assert data.KinEng.attrs["units"] == "kcal/mol"


def test_chunks_are_keyed_by_their_original_id(read):
    frames = "10 2 5\n 1 4 2 0.4\n 2 9 3 0.9\n20 1 5\n 1 9 5 1.9\n"
    data = read(CHUNK + "# Chunk OrigID Ncount vx\n" + frames)
    assert list(data["chunk"]) == [4, 9]
    assert_array_equal(data.vx, [[0.4, 0.9], [np.nan, 1.9]])


def test_vector_mode_under_the_users_own_titles_and_with_a_cut_frame(read):
    frames = "0 2\n1 5\n2 6\n10 2\n1 7\n20 2\n1 8\n2 9\n"
    with pytest.warns(UserWarning, match="first at step 10"):
        assert read("# mine\n# when many\n# slab v\n" + frames).v.values.tolist() == [[5, 6], [8, 9]]


def test_atoms_are_sorted_and_can_be_selected(read):
    whole = read(SAMPLES["dump"].content)
    assert list(whole.atom) == [1, 2, 3]
    assert read(SAMPLES["dump"].content, select=[3, 2], columns=["c_k"]).equals(
        whole[["c_k"]].sel(atom=[2, 3])
    )
    with pytest.raises(InputError, match="no atom 7"):
        read(SAMPLES["dump"].content, select=[7])


def test_a_dump_with_units_times_text_and_no_ids(read):
    frame = "ITEM: TIME\n{t}\n" + DUMP_HEAD + "ITEM: ATOMS element vx\nAr 1\nNe {s}\nAr 3\n"
    with pytest.warns(UserWarning) as caught:
        data = read("ITEM: UNITS\nreal\n" + frame.format(s=0, t=0) + frame.format(s=5, t=2.5))
    assert any("no atom ids" in str(warning.message) for warning in caught)
    assert data.vx.values.tolist() == [[1, 0, 3], [1, 5, 3]]
    assert (data.vx.attrs["units"], list(data.time), data.time.attrs["units"]) == (
        "angstrom/fs",
        [0, 2.5],
        "fs",
    )


def test_a_dump_appended_to_one_killed_in_mid_line(read):
    content = SAMPLES["dump"].content
    later = content.index(b"ITEM: TIMESTEP\n30")
    with pytest.warns(UserWarning, match="first at step 20"):
        assert list(read(content[: later - 3] + content[later:]).step) == [10, 30, 40, 50, 60]


def test_a_changing_atom_count_is_refused(read):
    with pytest.raises(InputError, match="changes from 4 to 3"):
        read(SAMPLES["dump"].content.replace(b"ATOMS\n3", b"ATOMS\n4", 1))


@pytest.mark.parametrize("normalised", [True, False])
def test_extensive_computes_are_normalised_like_the_energies(read, normalised):
    computes = "compute K g ke; compute s g reduce sum v_e; compute a g reduce ave v_e"
    log = BANNER + run(f"units lj; {computes}; thermo_modify norm {'yes' if normalised else 'no'}")
    data = read(log.replace("Temp KinEng", "c_K c_s c_a v_k").replace("2.5\n", "2 3 4\n"))
    assert [bool(one.attrs.get("per_atom")) for one in data.values()] == [normalised] * 2 + [False] * 2
    assert data.c_K.attrs["units"] == "epsilon" and "role" not in data.c_K.attrs


@pytest.mark.parametrize(
    ("between", "stage", "thermostatted"),
    [
        ("fix 2 all ave/time 1 1 1 v_x", None, 0),
        ("fix 2 all heat 1 5", None, None),
        ("fix 2 all langevin 1 1 1 1", None, 1),
        ("velocity all scale 2", 10, None),
    ],
)
def test_what_the_script_does_between_two_runs(read, between, stage, thermostatted):
    data = read(BANNER + run("units real; fix 1 all nve") + run(between, (10, 20)))
    assert (data.attrs.get("last_stage"), data.attrs.get("thermostatted")) == (stage, thermostatted)
