import numpy as np
import pytest
from ensemble.engine_files import dump, write
from numpy.testing import assert_allclose
from scipy import constants

from mdreduce import InputError, load_ensemble

MASS = np.array([1.0, 2, 3, 4, 5, 6])
X = np.array([0.5, 2, 4.5, 6, 7, 9])
AMPLITUDE = np.array([0.3, -0.1, 0.2])
SHAPE = np.sin(2 * np.pi * 2 * X / 10)
VX = np.outer(AMPLITUDE, SHAPE)
VY = np.arange(18.0).reshape(3, 6)


@pytest.fixture
def atoms(tmp_path):
    dump(tmp_path / "dump", "mass x vx vy", np.stack(np.broadcast_arrays(MASS, X, VX, VY), axis=-1))
    return lambda units="lj", **variables: load_ensemble(
        "dump", variables, root=tmp_path, timestep=0.1, units=units
    )


def test_one_atom_or_each_atom(atoms):
    assert_allclose(atoms(velocity={"column": "vy", "select": 4}).velocity, [VY[:, 3]])
    traces = atoms(velocity="vy", position="x")
    assert traces.run.values.tolist() == [f"vy:{atom}" for atom in range(1, 7)]
    assert_allclose(traces.velocity, VY.T)
    assert_allclose(traces.position[:, 0], X)
    assert atoms(velocity={"column": "v?", "select": [2, 5]}).run.values.tolist() == [
        "vx:2",
        "vx:5",
        "vy:2",
        "vy:5",
    ]


def test_kinetic_energy_of_some_atoms(atoms):
    expected = 0.5 * (MASS * (VX**2 + VY**2))[:, [4, 1]].sum(axis=1)
    for mass in ("mass", [5, 2]):
        assert_allclose(
            atoms(energy={"kinetic_energy": "v*", "mass": mass, "select": [5, 2]}).energy, [expected]
        )


def test_masses_in_metal_units(atoms):
    to_ev = constants.atomic_mass * 100**2 / constants.eV
    energy = atoms("metal", energy={"kinetic_energy": "vy", "mass": "mass"}).energy
    assert energy.units == "eV"
    assert_allclose(energy, [0.5 * to_ev * VY**2 @ MASS])
    assert_allclose(
        atoms("metal", energy={"kinetic_energy": "vy", "mass": "2 amu"}).energy, [to_ev * (VY**2).sum(1)]
    )
    with pytest.raises(InputError, match='as in "2 amu"'):
        atoms("metal", energy={"kinetic_energy": "vy", "mass": 2})


def test_a_standing_wave_is_recovered(atoms):
    wave = {"mode": 2, "position": "x", "length": 10, "mass": "mass"}
    traces = atoms(velocity={"project": "vx", **wave}, energy={"kinetic_energy": "vx", **wave})
    assert_allclose(traces.velocity, [AMPLITUDE])
    assert_allclose(traces.energy, [0.5 * VX**2 @ MASS])


def test_slabs_need_no_positions(tmp_path):
    phase = 2 * np.pi * (np.arange(8) + 0.5) / 8
    slabs = np.outer(AMPLITUDE, np.cos(phase)) + np.sin(phase) + 3
    rows = [row for step, v in enumerate(slabs) for row in ([step, 8], *enumerate(v, 1))]
    write(tmp_path / "slabs", "# Time-averaged data for fix s\n# TimeStep Number-of-rows\n# Row c_v[1]", rows)
    variables = {
        "velocity": {"project": "c_v[1]", "shape": "cos"},
        "energy": {"kinetic_energy": "c_v[1]", "mass": 4},
    }
    traces = load_ensemble("slabs", variables, root=tmp_path, timestep=1)
    assert_allclose(traces.velocity, [AMPLITUDE], atol=1e-8)
    assert_allclose(traces.energy, [2 * (slabs**2).sum(axis=1)])


def test_patterns_pair_columns_by_what_they_stand_for(tmp_path):
    for run in "ab":
        write(tmp_path / f"{run}.dat", "time vx1 vx2 x2 x1 e", [[0, 1, 2, 20, 10, 7], [1, 1, 2, 20, 10, 7]])
    variables = {"velocity": "vx*", "position": "x*", "energy": {"column": "E", "per_atom": True}}
    traces = load_ensemble("{run}.dat", variables, root=tmp_path, atoms=10)
    assert traces.run.values.tolist() == ["a:vx1", "a:vx2", "b:vx1", "b:vx2"]
    assert_allclose(traces.position, 10 * traces.velocity)
    assert_allclose(traces.energy, 70)
    with pytest.raises(InputError, match="Give `atoms`"):
        load_ensemble("{run}.dat", variables, root=tmp_path)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"column": "vx", "select": 9}, "9"),
        ({"column": "vxx"}, "Did you mean 'vx'"),
        ({"project": "vx"}, "Give position"),
        ({"project": "vx", "position": "x"}, "Give the length"),
        ({"project": "v*", "position": "x", "length": 10}, "one component"),
        ({"kinetic_energy": "vx", "mass": [1, 2]}, "2 masses for 6"),
        ({"kinetic_energy": "vx", "mass": -1}, "must be positive"),
        ({"kinetic_energy": "vx", "mass": "mas"}, "Did you mean 'mass'"),
    ],
)
def test_a_variable_that_cannot_be_made(atoms, spec, message):
    with pytest.raises(InputError, match=message):
        atoms(mine=spec)
