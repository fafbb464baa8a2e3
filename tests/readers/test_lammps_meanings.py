"""What a LAMMPS log leaves to be worked out: timesteps, headings, printed lines and normalised columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from readers.engine_files import MEMORY

from mdreduce import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
BANNER = "LAMMPS (22 Jul 2025)\n"
ROWS = [(0, 1.5, 2.25), (10, 1.25, 1.875), (20, 1.0, 1.5)]


def new_row(*values):
    return "".join(f"{v:10d} " if isinstance(v, int) else f" {v:<14.8g}" for v in values) + "\n"


def old_row(*values):
    return "".join(f"{v:8d} " if isinstance(v, int) else f"{v:12.8g} " for v in values) + "\n"


def run(commands, header="Step Temp KinEng", body=None, ns_per_step=None, speed=5432.1):
    body = body or "".join(new_row(*row) for row in ROWS)
    text = commands.replace("; ", "\n") + f"\n{MEMORY}{header}\n{body}"
    text += "Loop time of 0.1 on 1 procs for 20 steps with 100 atoms\n"
    if ns_per_step:
        daily = 86400 * speed * ns_per_step
        text += f"Performance: {daily:.3f} ns/day, {24 / daily:.3f} hours/ns, {speed:.3f} timesteps/s\n"
    return text


@pytest.mark.parametrize("speed", [3.21, 5432.1])
@pytest.mark.parametrize(
    "commands",
    [
        "units real; echo none",
        "units real; timestep 2; echo none; run 20",
        "units real; read_restart a; run 20",
        "units real; timestep 2; read_restart a; run 20",
        "units real; timestep 1; run 20",
    ],
)
def test_the_speed_gives_the_timestep(read, commands, speed):
    assert_allclose(read(BANNER + run(commands, ns_per_step=0.25e-6, speed=speed)).time, [0, 2.5, 5])


def test_a_timestep_that_nothing_confirms_is_unknown(read):
    assert read(BANNER + run("units real; echo none")).time.units == "step"
    assert read(BANNER + run("units real; echo none", ns_per_step=1e-6) + run("")).time.units == "step"
    assert read(BANNER + run("units real; echo none", ns_per_step=1e-6, speed=0.01)).time.units == "step"


def test_the_timestep_that_dt_reset_leaves(read):
    first = BANNER + run("units real; fix d all dt/reset 1 0.1 4 0.1; run 20", ns_per_step=3.25e-6)
    assert (read(first).time.units, read(first).timestep_varies) == ("step", 1)
    assert read(first + run("unfix d; reset_timestep 0; run 20")).timestep == 3.25


def test_a_timestep_that_changes_unseen(read):
    assert read(run("  Unit style : real\n  Time step : 1", ns_per_step=3e-6)).timestep_varies
    for last, key in ((4.0, "timestep"), (3.0, "timestep_varies")):
        body = new_row(0, 4.0) + new_row(20, last)
        assert key in read(BANNER + run("units real; echo none", "Step Dt", body)).attrs


@pytest.mark.parametrize("echoed", [True, False])
@pytest.mark.parametrize("name", ["f_1:ecouple", "E[1]", "E (eV)", "E=kin", "kinetic part"])
@pytest.mark.parametrize("step", ["Step", "n", "MD step", "1st"])
def test_any_heading_may_be_renamed(read, echoed, name, step):
    commands = (
        f'thermo_style custom step temp ke; thermo_modify colname 1 "{step}" colname ke "{name}"; run 20'
    )
    header = f"{step:^10} {'Temp':^14} {name:^14}"
    data = read(BANNER + run("units metal; run 20") + run(commands if echoed else "echo none", header))
    assert (list(data.step), list(data[name])) == ([0, 10, 20], [2.25, 1.875, 1.5])
    assert not echoed or data[name].role == "kinetic_energy"


def test_renamed_headings_in_the_multi_and_yaml_layouts(read):
    start = BANNER + 'units real\nthermo_modify colname temp "T: all (K)"\nrun 20\n' + MEMORY
    multi = "".join(
        f"---- Step {s} ----- CPU = 0 (sec) ----\nT: all (K) = {t} Press = 1\n" for s, t, _ in ROWS
    )
    yaml = "---\nkeywords: ['Step', 'T: all (K)', ]\ndata:\n" + "".join(
        f"  - [{s}, {t}, ]\n" for s, t, _ in ROWS
    )
    for body in (multi, yaml):
        column = read(start + body + "Loop time of 1\n")["T: all (K)"]
        assert (list(column), column.role) == ([1.5, 1.25, 1], "temperature")


def test_an_unreadable_last_run_is_not_passed_over(read):
    with pytest.raises(InputError, match="last run do not fit"):
        read(BANNER + run("units real; run 20") + run("echo none", "Step a b c d"))


@pytest.mark.parametrize("row", [new_row, old_row])
@pytest.mark.parametrize("order", [slice(None), slice(None, None, -1)])
@pytest.mark.parametrize(
    ("fix", "printed"),
    [
        ('fix p all print 5 "$(step) $(temp) ${k}"; run 20', "15 0.46645422985321371989 9"),
        (
            'fix p all print 5 "$(step:%10.0f) $(temp:%12.4f) $(ke:%12.4f)"; run 20',
            "        15 0.4664    9.0000",
        ),
        ("echo none", "   15 0.46645422985321371989 9"),
        ("echo none", "15 0.46645422985321371989 9"),
        ("echo none", "0.46645422985321371989 15 9"),
    ],
)
def test_printed_lines_are_no_rows(read, row, order, fix, printed):
    body = (printed + "\n").join(row(*values[order]) for values in ROWS)
    data = read(BANNER + run(f"units real; {fix}", " ".join(["Step", "Temp", "KinEng"][order]), body))
    assert (list(data.step), list(data.Temp)) == ([0, 10, 20], [1.5, 1.25, 1])


DEFINITIONS = (
    "compute k all ke; compute t all temp/com; compute m all msd; compute j all heat/flux a b c; "
    "compute x all novel; fix n all nvt temp 1 1 1; fix s all setforce 0 0 0; fix a all ave/time 1 1 1 c_k; "
    'variable e equal "ke + pe"; variable d equal v_e-ecouple; variable raw equal 2*c_k; '
    "variable whole equal ke*atoms; variable odd equal sqrt(ke); variable loop equal v_loop+v_loop; "
    "fix b all ave/time 1 1 1 c_t v_e c_j[*] file b; fix v all ave/time 1 1 1 c_t mode vector"
)


@pytest.mark.parametrize(
    ("names", "flags"),
    [
        ("c_t[1] c_j[2] f_n f_s[1] f_a f_b[2] f_v[3] v_e v_d", ["per_atom"]),
        ("c_t c_m[4] f_n[1] f_b[1] v_raw v_whole", []),
        ("c_x f_unseen v_odd v_loop f_b[4]", ["maybe_per_atom"]),
    ],
)
def test_which_columns_are_normalised(read, names, flags):
    body = new_row(0, *np.ones(len(names.split())))
    for norm, expected in (("yes", flags), ("no", [])):
        commands = f"units lj; {DEFINITIONS}; thermo_modify norm {norm}; run 20"
        for column in read(BANNER + run(commands, f"Step {names}", body)).values():
            assert [key for key in column.attrs if "per_atom" in key] == expected, column.name


@pytest.mark.parametrize(
    ("units", "kinetic", "per_atom"),
    [
        ("lj", 1.485, True),
        ("lj", 148.5, False),
        ("metal", 1.485 * 8.617333e-5, True),
        ("metal", 1.5 * 8.617333e-5, False),
    ],
)
def test_the_table_shows_an_unseen_norm(read, units, kinetic, per_atom):
    data = read(BANNER + run(f"units {units}; echo none", body=new_row(0, 1.0, kinetic)))
    assert ("per_atom" in data.KinEng.attrs) == per_atom
