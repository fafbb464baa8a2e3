import numpy as np
import pytest
from ensemble.engine_files import ave_time, dump, lammps_block, lammps_log, write
from numpy.testing import assert_allclose

from mdreduce import InputError, load_ensemble


@pytest.fixture
def table(tmp_path):
    write(
        tmp_path / "a",
        "time T(K) e(eV) g(kJ/mol) x1 x2 y1 y2",
        [[t, 300, 2, 96.485332, 1, 2, 30, 40] for t in (0, 1)],
    )

    def load(text, **units):
        return load_ensemble("a", {"q": {"expression": text}}, root=tmp_path, units=units).q

    return load


@pytest.mark.parametrize(
    ("text", "units", "value", "unit"),
    [
        ("e - g", {}, 1, "eV"),
        ("0.5 * (e + `g(kJ/mol)`)", {"q": "meV"}, 1500, "meV"),
        ("8e-5 * T", {"q": "eV"}, 0.024, "eV"),
        ("e + 8e-5 * T", {"q": "eV"}, 2.024, "eV"),
    ],
)
def test_values_and_units(table, text, units, value, unit):
    found = table(text, **units)
    assert_allclose(found, value)
    assert found.units == unit


def test_what_does_not_fit_names_the_remedy(table):
    with pytest.raises(InputError, match=r"variables.q.expression: 'e \+ T' has a term in K.*units: \{q:"):
        table("e + T")
    with pytest.raises(InputError, match="same conversion"):
        table("23.06 * e", q="kcal/mol")
    with pytest.raises(InputError, match=r"variables\.q\.expression: no column 'z'"):
        table("e + z")
    with pytest.raises(InputError, match="names no column"):
        table("2 * pi")


def test_patterns_make_replicas(table):
    found = table("T + `y*` - `x*`")
    assert (list(found.run), list(found[:, 0])) == (["y1", "y2"], [329, 338])


def test_columns_of_two_files_meet_at_shared_steps_as_totals(tmp_path):
    lammps_log(tmp_path / "log", lammps_block([0, 10, 20, 30, 40]))
    ave_time(tmp_path / "ave", [20, 25, 40], [1, 2, 3])
    for keys, expected in (({}, [299, 297]), ({"per_atom": False}, [2, 0]), ({"per_atom": True}, [200, 0])):
        traces = load_ensemble(
            ["log", "ave"], {"energy": {"expression": "KinEng - v_probe", **keys}}, root=tmp_path
        )
        assert_allclose(traces.energy[0].dropna("time"), expected)
        assert_allclose(traces.energy[0].dropna("time").time, [0.2, 0.4])


def test_a_per_atom_column_that_is_no_energy_stays_as_printed(tmp_path):
    lammps_log(tmp_path / "log", lammps_block([0, 10]))
    with pytest.warns(UserWarning, match="is per atom, and is taken as printed"):
        traces = load_ensemble("log", {"y": "KinEng", "energy": "KinEng"}, root=tmp_path)
    assert_allclose(traces.energy, 100 * traces.y)


def test_each_atom_of_a_dump(tmp_path):
    dump(tmp_path / "dump", "vx vy", np.array([[[3, 4], [5, 12], [8, 15]]] * 2))
    variables = {"speed": {"expression": "sqrt(vx^2 + vy^2)", "select": [1, 3]}}
    speed = load_ensemble("dump", variables, root=tmp_path, timestep=1, units="real").speed
    assert (speed.values.tolist(), speed.units) == ([[5, 5], [17, 17]], "angstrom/fs")
