import struct

import numpy as np
import pyedr
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from readers.engine_files import AMBER_STEP, ENERGIES, NAMD_ROW, SAMPLES, edr

import mdreduce
from mdreduce import InputError


@pytest.mark.filterwarnings("ignore:Note. enx file_version")
@pytest.mark.parametrize("real", "fd")
@pytest.mark.parametrize(("version", "extra_block"), [(1, False), (5, False), (5, True)])
def test_edr_agrees_with_pyedr(read, tmp_path, real, version, extra_block):
    data = read(edr(version, real, extra_block))
    expected = pyedr.edr_to_dict(tmp_path / "output")
    assert_allclose(data.time, expected.pop("Time"), rtol=1e-7 if real == "f" else 0)
    for name, values in expected.items():
        assert_array_equal(data[name], values)
    assert data.Temperature.attrs == {"units": "K", "role": "temperature"}


def test_a_long_edr_whose_frames_change_their_layout(read, tmp_path):
    rows = [(step, step / 2, step**2, -step) for step in range(300)]
    names = len(edr(values=[]))
    summed, not_summed = (struct.pack(">iqd", count, 10, 0.002) for count in (10, 0))
    # As long as the frames around it, but its values are followed by a block in place of their sums.
    odd = edr(values=rows[100:101])[names:].replace(summed, not_summed)
    odd = odd[:-72] + struct.pack(">7i3i4d", 2, 0, 1, 6, 1, 2, 2, 0, 0, 0, 100**2, -100, 7, 8)
    assert len(odd) == len(edr(values=rows[:1])) - names
    content = edr(values=rows[:100]) + odd + edr(values=rows[101:200])[names:]
    content += edr(extra_block=True, values=rows[200:])[names:]
    with pytest.warns(UserWarning, match="follows frame 299"):
        data = read(content[:-1])
    assert_array_equal(np.transpose([data.step, data.time, *data.data_vars.values()]), rows[:-1])


def test_amber_terms_that_come_and_go(read):
    restrained = AMBER_STEP.replace(" 1-4 NB", " RESTRAINT = 2.5\n 1-4 NB")
    steps = [AMBER_STEP] * 3 + [restrained] * 3 + [AMBER_STEP] * 2
    data = read("".join(step.format(s=at, t=at, k=at, T=300) for at, step in enumerate(steps)))
    assert_array_equal(data.RESTRAINT, [np.nan] * 3 + [2.5] * 3 + [np.nan] * 2)
    assert_array_equal(data.EKtot, range(8))


def test_text_under_a_binary_name_is_read_only_on_request(read):
    with pytest.raises(InputError, match="not a GROMACS energy file"):
        read("time x\n0 1\n", name="a.edr")
    assert read("time x\n0 1\n", name="a.edr", format="table").x == 1


@pytest.mark.filterwarnings("ignore:.*stray")
def test_xvg_labels(read):
    labels = '@ xaxis label "Time (\\xm\\f{}s)"\nstray text\n@ yaxis label "E (kJ mol\\S-1\\N)"\n'
    data = read(labels + "0 1\nmore text\n1 2\n&\n")
    assert (list(data.E), data.E.attrs["units"], data.time.attrs["units"]) == ([1, 2], "kJ/mol", "us")
    assert read(ENERGIES + '@ s0 legend "Unheard of"\n0 1\n')["Unheard of"].attrs["units"] == ""
    with pytest.raises(InputError, match="'r \\(nm\\)', not time"):
        read('@ xaxis label "r (nm)"\n0 1\n')


def amber_step(step, time, kinetic):
    return AMBER_STEP.format(s=step, t=time, k=kinetic, T=300)


def test_amber_leaves_out_summaries_and_second_regions(read):
    softcore = "  Softcore part of the system: 3 atoms, TEMP(K) = 7.00\n SC_EKtot= 9.0\n ------\n"
    content = " ntt = 3, dt=0.002\n" + amber_step(1, 1, 10) + softcore + amber_step(1, 1, 99)
    content += (
        "  A V E R A G E S  O V E R\n" + amber_step(2, 2, 99) + amber_step(3, 3, 30).replace(" = ", "=")
    )
    data = read(content)
    assert (list(data.EKtot), list(data["TEMP(K)"])) == ([10, 30], [300, 300])
    assert np.isnan(data.PRESS).all()
    assert data.attrs["thermostatted"] == 1


def test_amber_goes_on_when_nstep_begins_again(read):
    data = read("".join(amber_step(500 * (1 + row % 2), row + 1, row) for row in range(4)))
    assert (list(data.time), list(data.EKtot)) == ([1, 2, 3, 4], [0, 1, 2, 3])


def test_namd_leaves_out_the_minimiser_and_takes_a_late_title(read):
    still = "Info: NAMD 3.0\n" + "".join(NAMD_ROW.format(s=step, k=0, T=0) for step in range(3))
    with pytest.raises(InputError, match="only a minimisation"):
        read(still)
    title = "ETITLE: TS A B C D E F G H KINETIC TOTAL TEMP POTENTIAL TOTALAVG TEMPAVG\n"
    rows = NAMD_ROW.format(s=2, k=5, T=1) + title + NAMD_ROW.format(s=4, k=6, T=1)
    data = read(still + "TCL: Running for 2 steps\n" + rows)
    assert (list(data.KINETIC), "TOTALAVG" in data, data.time.attrs["units"]) == ([5, 6], True, "step")


def test_namd_cut_in_its_title_and_then_appended_to(read):
    rows = "".join(NAMD_ROW.format(s=step, k=5, T=1) for step in range(3))
    assert list(read("Info: NAMD 3.0\nETITLE:\nTCL: Running for 2 steps\n" + rows).KINETIC) == [5, 5, 5]


def test_plumed_joins_repeated_fields_and_splits_at_changed_ones(read):
    content = "#! FIELDS time a\n0 1\n#! FIELDS time a\n1 2\n#! FIELDS time b a\n2 0 3\n"
    assert [list(read(content, block=block).a) for block in (0, 1)] == [[1, 2], [3]]


def test_ase_names_the_stresses_and_marks_per_atom_energies(read):
    header = "Time[ps] Etot/N[eV] Epot/N[eV] Ekin/N[eV] T[K]  ------ stress [GPa] ------\n"
    data = read(header + "0.0 1 2 3 4 5 6 7 8 9 10\n")
    assert data["Ekin/N[eV]"].attrs == {"units": "eV", "role": "kinetic_energy", "per_atom": 1}
    assert data["stress_xy[GPa]"] == 10


def test_gpumd_adds_up_the_intervals_of_its_runs(read):
    first = SAMPLES["gpumd header"].content
    assert_allclose(read(first + first.replace(b"2.0e+01 fs", b"5.0e+00 fs")).time[5:8], [120, 125, 130])


def test_openmm_wall_clock_columns_are_no_clock(read):
    with pytest.warns(UserWarning, match="Time Remaining"):
        data = read('#"Step";"Elapsed Time (s)";"Time Remaining"\n10;0.1;--\n20;0.3;0:05\n')
    assert (list(data.time), data.time.attrs["units"]) == ([10, 20], "step")


@pytest.mark.parametrize("name", ["log", "dump", "gpumd"])
def test_netcdf_saved_from_read_comes_back_the_same(read, tmp_path, name):
    data = read(SAMPLES[name].content)
    data.to_netcdf(tmp_path / "saved")
    again = mdreduce.read(tmp_path / "saved")
    assert again.identical(data.assign_attrs(format="netcdf", source=again.attrs["source"]))


@pytest.fixture(params=["NETCDF3_64BIT", "NETCDF4"])
def trajectory(request, tmp_path):
    velocities = (
        ("frame", "atom", "spatial"),
        np.arange(24.0).reshape(2, 4, 3),
        {"units": "angstrom/picosecond"},
    )
    time = ("frame", [1.0, 2.0], {"units": "picosecond"})
    data = xr.Dataset({"time": time, "temp0": ("frame", [300.0, 301.0]), "velocities": velocities})
    encoding = {"velocities": {"scale_factor": 2.0}}
    data.to_netcdf(tmp_path / "amber", format=request.param, unlimited_dims=["frame"], encoding=encoding)
    return (tmp_path / "amber").read_bytes()


def test_netcdf_in_the_amber_convention(read, trajectory):
    data = read(trajectory, select=[2])
    assert data.velocities_y.values.tolist() == [[4], [16]]
    assert (data.velocities_y.attrs["units"], data.time.attrs["units"]) == ("angstrom/ps", "ps")
    assert data.temp0.values.tolist() == [300, 301]


@pytest.mark.filterwarnings("ignore")
def test_netcdf_that_was_cut_is_refused(read, trajectory):
    for size in np.linspace(1, len(trajectory) - 1, 40).astype(int):
        with pytest.raises(InputError):
            read(trajectory[:size])
