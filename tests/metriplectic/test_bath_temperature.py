import numpy as np
import pytest

from mdreduce import InputError, load_ensemble

ATOMS, BOLTZMANN = 100, {"metal": 8.617333e-5, "real": 1.987204e-3, "lj": 1.0}
STEPS = np.arange(0, 200, 10)
BATH = 300 + STEPS / 10
VARIABLES = {"bath_temperature": {"temperature_without": "energy"}, "energy": "wave"}


def write_run(folder, style, columns=("Temp", "KinEng"), wave_steps=slice(None), wave_scale=1):
    """A log whose kinetic energy is a bath's and a wave's, and the wave's in a file of its own."""
    per_degree = 1.5 * (ATOMS - 1) * BOLTZMANN[style]
    wave = 20 * per_degree * np.cos(STEPS / 7) ** 2
    whole = per_degree * BATH + wave
    known = {"Temp": whole / per_degree, "KinEng": whole, "Press": whole}
    rows = np.column_stack([STEPS, *(known[name] for name in columns)])
    (folder / "log.lammps").write_text(
        f"LAMMPS (2 Aug 2023)\nunits {style}\ntimestep 0.5\nthermo_modify norm no\nrun 190\n"
        f"Step {' '.join(columns)}\n"
        + "".join(f"{row[0]:.0f} {' '.join(map(str, row[1:]))}\n" for row in rows)
        + f"Loop time of 1 on 1 procs for 190 steps with {ATOMS} atoms\n"
    )
    lines = [f"{step} {value * wave_scale}\n" for step, value in zip(STEPS, wave, strict=True)]
    (folder / "wave.dat").write_text("step wave\n" + "".join(lines[wave_steps]))


def load(folder, variables=VARIABLES):
    return load_ensemble(["log.lammps", "wave.dat"], variables, root=folder)


@pytest.mark.parametrize("columns", [("Temp", "KinEng"), ("Temp",)])
@pytest.mark.parametrize("style", BOLTZMANN)
def test_the_waves_share_is_taken_out_in_any_units(tmp_path, style, columns):
    write_run(tmp_path, style, columns)
    found = load(tmp_path)
    np.testing.assert_allclose(found["bath_temperature"][0], BATH, rtol=1e-6)
    assert found["bath_temperature"].units == found["temperature"].units


def test_it_has_the_rows_that_both_files_have(tmp_path):
    write_run(tmp_path, "metal", wave_steps=slice(None, None, 2))
    found = load(tmp_path)["bath_temperature"][0].to_numpy()
    np.testing.assert_allclose(found[::2], BATH[::2])
    assert np.isnan(found[1::2]).all()


def test_a_column_of_ones_own_takes_the_styles_unit(tmp_path):
    write_run(tmp_path, "metal")
    assert load(tmp_path, {"bath_temperature": "wave"})["bath_temperature"].units == "K"


@pytest.mark.parametrize(
    ("keys", "variables", "message"),
    [
        ({"columns": ("Press",)}, VARIABLES, "needs the system's temperature"),
        ({"wave_scale": 1000}, VARIABLES, "no part of the system's kinetic energy"),
        ({}, {**VARIABLES, "bath_temperature": {"temperature_without": "enrgy"}}, "not a variable.*energy"),
        ({}, {**VARIABLES, "bath_temperature": {"temperature_without": "energy", "mode": 1}}, "no other key"),
    ],
)
def test_what_is_missing_or_wrong_is_named(tmp_path, keys, variables, message):
    write_run(tmp_path, "metal", **keys)
    with pytest.raises(InputError, match=message):
        load(tmp_path, variables)
