"""i-PI, HOOMD, VASP, Quantum ESPRESSO, Colvars, correlation functions, and files that are no table."""

import struct

import numpy as np
import pytest
from numpy.testing import assert_allclose
from readers.engine_files import OSZICAR_STEP, SAMPLES

from mdreduce import InputError
from mdreduce.core.units import factor, thermal_energy_factor


def test_ipi_is_in_atomic_units_unless_braces_say_otherwise(read):
    names = [
        "time",
        "temperature",
        "potential{kilocal/mol}",
        "temperature(H){kelvin}",
        "pressure_md{megapascal}",
    ]
    header = "".join(f"# column {at:3d}     --> {name} : Text.\n" for at, name in enumerate(names, 1))
    data = read(header + "0 1 2 3 4\n" + header + "40 1 2 3 4\n")
    assert 40 * factor(data.time.units, "fs") == pytest.approx(0.96755, rel=1e-4)
    assert thermal_energy_factor(data.temperature.units, "hartree") == 1
    assert [one.units for one in data.values()][1:] == ["kcal/mol", "K", "MPa"]
    assert "role" not in data["temperature(H)"].attrs
    assert read(SAMPLES["ipi"].content)["atom_v(0)_y"][0] == 2


def test_hoomd_names_its_columns_by_their_classes(read):
    thermo = "md.compute.ThermodynamicQuantities"
    header = f"Simulation.walltime Simulation.timestep {thermo}.kinetic_temperature {thermo}.pressure\n"
    content = header + "  0.1    100    1.5   7\n  0.3    200    1.4  8\n"
    data = read(content)
    assert (list(data.step), data[f"{thermo}.kinetic_temperature"].role) == ([100, 200], "temperature")
    assert list(read(content, columns="pressure")) == [f"{thermo}.pressure"]


def test_oszicar_with_spin_and_steps_that_overflow(read):
    lines = [OSZICAR_STEP.format(s=step, T=300, k=2)[:-1] + " mag=  1.5\n" for step in (9998, 9999, 10000)]
    data = read("".join(lines).replace(" 10000", "****"))
    assert (list(data.step), list(data.mag)) == ([9998, 9999, 10000], [1.5] * 3)
    assert (data.F[0], data.F.role, data["T"][0]) == (-40.431392, "potential_energy", 300)
    with pytest.raises(InputError, match="only a minimisation"):
        read(lines[0].partition("  9998")[0] + "   1 F= -.13E+04 E0= -.13E+04  d E =-.13E+04\n")


@pytest.mark.parametrize(("extra", "names"), [("", []), (" 5", ["EXX_or_EVDW"]), (" 5 6", ["EXX", "EVDW"])])
def test_evp_names_columns_that_it_may_lack(read, extra, names):
    data = read(f"#   nfi  time(ps)  Tion(K)  econt  EXX  EVDW\n 10 0.1 300 -17{extra}\n")
    assert list(data) == ["Tion(K)", "econt", *names]


def test_colvars_vectors_and_a_variable_that_is_added(read):
    first = "# step d q z\n 0 1 ( 2 , 3 , 4 , 5 ) 6\n# step d q z\n 5 7 ( 2 , 3 , 4 , 5 ) 8\n"
    data = read(first)
    assert (list(data), list(data.z)) == (["d", "q_1", "q_2", "q_3", "q_4", "z"], [6, 8])
    assert list(read(first + "# step v\n 10 (1,2,3)\n")) == ["v_x", "v_y", "v_z"]


def test_the_last_correlation_function_is_read_on_its_lags(read):
    head = (
        "# Time-correlated data for fix a\n# Timestep Number-of-time-windows\n# Index TimeDelta Ncount a*a\n"
    )
    frames = "0 3\n1 0 1 9\n2 5 0 0.0\n3 10 0 0.0\n5 3\n1 0 2 8\n2 5 1 7\n3 10 0 0.0\n"
    frames += "50 3\n1 0 11 3\n2 5 10 2\n3 10 9 1\n"
    data = read(head + frames, columns="a*a")
    assert (list(data.step), list(data["a*a"])) == ([0, 5, 10], [3, 2, 1])
    assert list(read(head + frames, block=-2)["a*a"]) == [8, 7]
    with pytest.warns(UserWarning, match="incomplete"):
        assert list(read(head + frames + "100 3\n1 0 21 4\n")["a*a"]) == [3, 2, 1]


@pytest.mark.parametrize(
    ("content", "kind"),
    [
        (struct.pack("<i", 84) + b"CORD" + bytes(99), r"\.dcd"),
        (b"PK\x03\x04" + bytes(99), "workbook"),
        (bytes(range(200)), "neither UTF-8 text"),
        ("2\nstep 0\nAr 0.1 0.2 0.3\nAr 1 2 3\n", "xyz"),
        ("water t= 0\n    1\n    1SOL     OW    1   0.126   1.624   1.679\n 1.8 1.8 1.8\n", r"\.gro"),
        ("REMARK x\nMODEL 1\nATOM      1  OW  SOL     1       1.260  16.240  16.790\n", "PDB"),
        ("ITEM: TIMESTEP\n0\nITEM: NUMBER OF ENTRIES\n1\nITEM: ENTRIES c_a\n1\n", "style local"),
    ],
)
def test_other_kinds_of_file_are_named(read, content, kind):
    with pytest.raises(InputError, match=kind):
        read(content)


@pytest.mark.parametrize(
    ("header", "record"),
    [
        ("", " {n} {n}.5\n" + "0.1 0.2 0.3\n" * 4),
        ("", " {n} {n}.5\n" + "0.1 0.2 0.3\n" * 300),
        ("", "3\nframe {n}\n1 0.1 0.2 0.3\n2 0.1 0.2 0.3\n3 0.1 0.2 0.3\n"),
        ("# id x\n", "# time {n}\n1 0.5\n2 0.6\n3 0.7\n"),
        ("time x\n", "{n}5 {n}.5\n{n}5 {n}.6\n{n}5 {n}.7\n"),
        ("time x\n0 0.5\n0 0.6\n0 0.7\n", "{n} {n}.5\n{n} {n}.6\n{n} {n}.7\n"),
        ("step x\n", "{n} {n}.5\n{n} {n}.6\n"),
        ("r g\n", "0.1 0.5\n0.2 0.6\n0.3 0.7\n\n"),
        ("step a b\n", "{n} 0.1 0.2\n0.3 0.4\n"),
        ("", "{n} 0.5 7\n" + "1.5 2.5 3.5 4.5 5.5\n" * 3 + "1.5\n"),
        ("", "{n} 0.5 7\n1.5 2.5\n1.5 2.5 3.5 4.5\n"),
    ],
)
def test_any_file_with_several_lines_to_a_record_is_refused(read, header, record):
    with pytest.raises(InputError, match="several lines to a record"):
        read(header + "".join(record.format(n=n) for n in range(1, 9)))


def test_runs_of_equal_length_under_one_header_are_blocks(read):
    assert read("time x\n" + "# next\n0 1\n1 2\n2 3\n3 4\n" * 4).blocks == 4


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("header", "between", "every"),
    [
        ("time x", "\n", 1),
        ("a x", "\n", 1),
        ("time x", "# saved\n", 3),
        ("time x", "saved\n", 10),
        ("a x", "a x\n", 5),
    ],
)
def test_a_table_with_regular_remarks_is_still_a_table(read, header, between, every):
    rows = (f"{n} {n / 2}\n" + (between if (n + 1) % every == 0 else "") for n in range(40))
    assert_allclose(read(header + "\n" + "".join(rows)).x, np.arange(40) / 2)
