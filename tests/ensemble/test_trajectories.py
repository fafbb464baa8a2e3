"""Random walks are wrapped into a box and written in each format. Loading must give the walks back."""

import tracemalloc
import warnings

import h5py
import numpy as np
import pytest
import xarray as xr
from ensemble.engine_files import lammps_block, lammps_log, write
from hypothesis import given, settings
from hypothesis import strategies as st
from MDAnalysis.lib.formats.libdcd import DCDFile
from MDAnalysis.lib.formats.libmdaxdr import TRRFile, XTCFile
from MDAnalysis.lib.mdamath import triclinic_box
from numpy.testing import assert_allclose

from mdreduce import InputError, load_ensemble, read, screen
from mdreduce.ensemble import apply_screening, open_traces, save_traces
from mdreduce.ensemble.traces import unstack
from mdreduce.ensemble.unwrapping import toroidal

TILTED = np.array([[3.0, 0, 0], [1, 3, 0], [-0.5, 1, 2.5]])
XYZ = {"position": ["x", "y", "z"]}


def walk(atoms=30, frames=40, step=0.15, drift=0.0, barostat=0.0, edges=TILTED, seed=0):
    """The true paths, the wrapped positions, the boxes and the image flags."""
    rng = np.random.default_rng(seed)
    steps = step * rng.standard_normal((frames, atoms, 3))
    steps -= steps.mean(axis=1, keepdims=True) * (atoms > 1)
    boxes = edges * (1 + barostat * rng.standard_normal((frames, 1, 1)))
    grid = np.stack([rng.permutation(atoms) + 0.5 for _ in range(3)], axis=-1) / atoms
    paths, wrapped, images = [grid @ boxes[0]], [grid @ boxes[0]], [np.zeros((atoms, 3))]
    for moved, box in zip(steps[1:], boxes[1:], strict=True):
        place = wrapped[-1] + moved + drift
        crossed = np.floor(place @ np.linalg.inv(box))
        paths.append(paths[-1] + moved)
        wrapped.append(place - crossed @ box)
        images.append(images[-1] + crossed)
    return np.array(paths), np.array(wrapped), boxes, np.array(images)


def xtc(path, wrapped, boxes, first=0):
    with XTCFile(str(path), "w") as file:
        for index, (place, box) in enumerate(zip(wrapped, boxes, strict=True), first):
            file.write(place, box, 50 * index, 0.1 * index, 1e5)


def trr(path, wrapped, boxes):
    """Velocities are written twice as often as positions."""
    with TRRFile(str(path), "w") as file:
        for index, (place, box) in enumerate(zip(wrapped, boxes, strict=True)):
            file.write(place, place, None, box, 2 * index, 0.1 * index, 0, len(place))
            file.write(None, place, None, box, 2 * index + 1, 0.1 * index + 0.05, 0, len(place))


def dcd(path, wrapped, boxes):
    with DCDFile(str(path), "w") as file:
        file.write_header("by a test", wrapped.shape[1], 0, 50, 0.002 / 0.04888821, 1)
        for place, box in zip(wrapped, boxes, strict=True):
            a, b, c, alpha, beta, gamma = triclinic_box(*box)
            file.write(place, [a, gamma, b, beta, alpha, c])


def h5md(path, wrapped, boxes):
    with h5py.File(path, "w") as file:
        file.create_group("h5md")
        for name, values in (("position", wrapped), ("box/edges", boxes)):
            group = file.create_group(f"particles/all/{name}")
            group["value"], group["step"], group["time"] = values, 50, 0.1
            group["value"].attrs["unit"], group["time"].attrs["unit"] = "nm", "ps"


def extxyz(path, wrapped, boxes):
    lines = []
    for index, (place, box) in enumerate(zip(wrapped, boxes, strict=True)):
        lattice = " ".join(map(str, box.ravel()))
        lines += [str(len(place)), f'Lattice="{lattice}" Properties=species:S:1:pos:R:3 Time={index / 10}']
        lines += [f"{'H' if atom % 3 else 'O'} {x} {y} {z}" for atom, (x, y, z) in enumerate(place)]
    path.write_text("\n".join(lines) + "\n")


def dump(path, wrapped, boxes, images=None, names="x y z"):
    """Atoms come in another order in each frame."""
    lines = []
    for index, (place, box) in enumerate(zip(wrapped, boxes, strict=True)):
        lines += [f"ITEM: TIME\n{index / 10}\nITEM: TIMESTEP\n{index}\nITEM: NUMBER OF ATOMS\n{len(place)}"]
        lines += ["ITEM: BOX BOUNDS abc origin pp pp pp", *(f"{x} {y} {z} 0" for x, y, z in box)]
        lines.append(f"ITEM: ATOMS id type {names}")
        table = place if images is None else np.hstack([place, images[index]])
        for atom in np.roll(np.arange(len(place)), index):
            lines.append(f"{atom + 1} {2 if atom % 3 else 1} {' '.join(map(str, table[atom]))}")
    path.write_text("\n".join(lines) + "\n")


def amber(path, wrapped, boxes):
    cells = np.array([triclinic_box(*box) for box in boxes], float)
    variables = {
        "time": ("frame", 0.1 * np.arange(len(boxes)), {"units": "picosecond"}),
        "coordinates": (("frame", "atom", "spatial"), wrapped, {"units": "angstrom"}),
        "cell_lengths": (("frame", "cell_spatial"), cells[:, :3], {"units": "angstrom"}),
        "cell_angles": (("frame", "cell_angular"), cells[:, 3:], {"units": "degree"}),
    }
    xr.Dataset(variables).to_netcdf(path, engine="scipy")


def gro(path, atoms, side=3.0):
    names = [("OW", "HW1", "HW2")[atom % 3] for atom in range(atoms)]
    rows = [f"{at // 3 + 1:5d}SOL  {name:>5}{at + 1:5d}" + "   0.100" * 3 for at, name in enumerate(names)]
    path.write_text("\n".join(["water", str(atoms), *rows, f"{side} {side} {side}", ""]))


def paths_of(traces):
    """(frames, atoms, 3), from series in the order x of each atom, then y, then z."""
    return traces.position.dropna("time").to_numpy().reshape(3, traces.sizes["run"] // 3, -1).T


@pytest.mark.parametrize(
    ("writer", "unit"),
    [
        (xtc, "nm"),
        (trr, "nm"),
        (dcd, "angstrom"),
        (h5md, "nm"),
        (extxyz, "angstrom"),
        (dump, ""),
        (amber, "angstrom"),
    ],
)
def test_each_format_gives_the_paths_under_a_barostat_and_without_the_drift(tmp_path, writer, unit):
    paths, wrapped, boxes, _ = walk(drift=0.2, barostat=0.01)
    writer(tmp_path / "output", wrapped, boxes)
    with pytest.warns(UserWarning, match="removed a drift"):
        columns = [f"{'coordinates_' * (writer is amber)}{axis}" for axis in "xyz"]
        traces = load_ensemble("output", {"position": columns}, root=tmp_path)
    # The centre is followed in fractions of the box, which leaves out the box's breathing.
    error = paths_of(traces) - paths
    assert_allclose(error - error.mean(axis=1, keepdims=True), 0, atol=1e-3)
    assert np.abs(error).max() < 0.15
    assert_allclose(traces.time, 0.1 * np.arange(40), atol=1e-9)
    assert (traces.position.units, traces.volume.units) == (unit, unit and f"{unit}^3")
    assert_allclose(traces.volume, np.linalg.det(boxes).mean(), rtol=1e-5)
    assert set(traces.source_run.to_numpy()) == {"run"}
    assert [path.name for path in tmp_path.iterdir()] == ["output"]


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(0, 999), st.floats(0, 0.03), st.floats(-1.5, 1.5), st.booleans())
def test_the_toroidal_path_is_the_sum_of_the_steps(seed, barostat, tilt, by_whole_boxes):
    edges = np.array([[3, 0, 0], [tilt, 3, 0], [0, -tilt, 3]])
    paths, wrapped, boxes, images = walk(1, 300, barostat=barostat, edges=edges, seed=seed)
    place = (wrapped + images @ boxes if by_whole_boxes else wrapped)[:, 0]
    found = toroidal(place, boxes, np.linalg.inv(boxes), np.zeros((300, 3)), np.ones(3, bool), by_whole_boxes)
    assert_allclose(found[0], paths[:, 0], atol=1e-9)


def test_frames_too_far_apart_are_refused_unless_the_file_shows_the_crossings(tmp_path):
    paths, wrapped, boxes, images = walk(step=1.0)
    xtc(tmp_path / "wrapped", wrapped, boxes)
    with pytest.raises(InputError, match="too far apart to unwrap"):
        load_ensemble("wrapped", XYZ, root=tmp_path)
    xtc(tmp_path / "whole", paths, boxes)
    dump(tmp_path / "flags", wrapped, boxes, images, "x y z ix iy iz")
    dump(tmp_path / "xu", paths, boxes, names="xu yu zu")
    for file, variables in (("whole", XYZ), ("flags", XYZ), ("xu", {"position": ["xu", "yu", "zu"]})):
        assert_allclose(paths_of(load_ensemble(file, variables, root=tmp_path)), paths, atol=1e-4)


def test_a_solute_and_a_few_tagged_atoms_keep_their_motion(tmp_path):
    centre, _, boxes, _ = walk(atoms=1)
    solute = centre + 0.3 * np.random.default_rng(1).standard_normal((1, 50, 3))
    for paths in (solute, walk(atoms=300)[0][:, :12]):
        xtc(tmp_path / "part", (paths @ np.linalg.inv(TILTED) % 1) @ TILTED, boxes)
        found = paths_of(load_ensemble("part", XYZ, root=tmp_path))
        assert_allclose(found - found[0], paths - paths[0], atol=1e-4)


def test_the_parts_of_a_restarted_run_make_one_path(tmp_path):
    paths, wrapped, boxes, _ = walk()
    xtc(tmp_path / "md.1.xtc", wrapped[:25], boxes[:25])
    xtc(tmp_path / "md.2.xtc", wrapped[20:], boxes[20:], first=20)
    assert_allclose(paths_of(load_ensemble("md.*.xtc", XYZ, root=tmp_path)), paths, atol=1e-4)


def test_positions_stay_as_written_where_the_config_says_so(tmp_path):
    _, wrapped, boxes, _ = walk()
    dump(tmp_path / "dump", wrapped, boxes)
    for name, keys in (("height", {}), ("position", {"unwrap": False}), ("position", {"period": 2.5})):
        traces = load_ensemble("dump", {name: {"column": "z", **keys}}, root=tmp_path)
        assert_allclose(traces[name].T, wrapped[..., 2])


@pytest.mark.parametrize(
    ("writer", "selection", "topology"),
    [(xtc, "name OW", "md.gro"), (extxyz, "name O", None), (dump, "type 1", None)],
)
def test_atoms_are_selected_by_name(tmp_path, writer, selection, topology):
    paths, wrapped, boxes, _ = walk()
    writer(tmp_path / "a.out", wrapped, boxes)
    gro(tmp_path / "md.gro", 30)
    variables = {"position": {"column": ["x", "y", "z"], "select": selection}}
    traces = load_ensemble("{run}.out", variables, root=tmp_path, topology=topology)
    assert_allclose(paths_of(traces), paths[:, ::3], atol=1e-4)
    assert list(traces.run[:2]) == ["a:x:1", "a:x:4"]


@pytest.mark.parametrize(
    ("selection", "topology", "message"),
    [
        ("name OW", None, "Give a `topology`"),
        ("name O", "md.gro", "selects no atom.*HW1 HW2 OW"),
        ("nam OW", "md.gro", "is no selection"),
        ("name OW", "other.gro", "has 30 atoms, but its topology has 33"),
        ("name OW", "gone.gro", "topology: gone.gro is missing"),
        (31, None, "no atom 31"),
    ],
)
def test_a_wrong_selection_is_explained(tmp_path, selection, topology, message):
    xtc(tmp_path / "md.xtc", *walk()[1:3])
    gro(tmp_path / "md.gro", 30)
    gro(tmp_path / "other.gro", 33)
    with pytest.raises(InputError, match=message):
        load_ensemble("md.xtc", {"x": {"column": "x", "select": selection}}, root=tmp_path, topology=topology)


@pytest.mark.parametrize("writer", [xtc, trr, dcd, extxyz])
def test_a_cut_file_gives_its_whole_frames(tmp_path, writer):
    _, wrapped, boxes, _ = walk(frames=5)
    writer(path := tmp_path / "output", wrapped, boxes)
    content = path.read_bytes()
    for size in range(10, len(content), len(content) // 12):
        path.write_bytes(content[:size])
        try:
            with warnings.catch_warnings(action="ignore"):
                found = read(path, columns="x").x
        except InputError:
            assert size < len(content) / 3
        else:
            assert_allclose(found, wrapped[: len(found), :, 0], atol=1e-4)


def test_memory_follows_the_selected_atoms(tmp_path):
    _, wrapped, boxes, _ = walk(atoms=3000, frames=200)
    dcd(tmp_path / "md.dcd", wrapped, boxes)
    variables = {"position": {"column": ["x", "y", "z"], "select": [1, 2]}}
    load_ensemble("md.dcd", variables, root=tmp_path)
    tracemalloc.start()
    load_ensemble("md.dcd", variables, root=tmp_path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "md.dcd").stat().st_size / 3


def test_lists_pair_up_and_keep_their_run_and_volume(tmp_path):
    rng = np.random.default_rng(0)
    for run, volume in (("a", 8), ("b", 9)):
        rows = [[time, *rng.standard_normal(4), volume + (-1) ** time] for time in range(20)]
        write(tmp_path / f"{run}.txt", "time p q u v Volume(nm^3)", rows)
    variables = {"stress": ["p", "q"], "flux": ["u", "v"]}
    save_traces(load_ensemble("{run}.txt", variables, root=tmp_path), tmp_path / "traces.nc")
    traces = open_traces(tmp_path / "traces.nc")
    assert_allclose(traces.flux.sel(run="b:q"), np.array(rows)[:, 4], rtol=1e-5)
    runs = unstack(apply_screening(traces, screen(traces)))
    found = [(run.name, *map(run.records.get, ("source_run", "volume", "volume_unit"))) for run in runs]
    assert found == [(f"{run}:{c}", run, v, "nm^3") for run, v in (("a", 8), ("b", 9)) for c in "pq"]
    # Earlier releases stored neither coordinate, and let a variable be called volume.
    old = unstack(traces.drop_vars(["source_run", "volume"]))[0].records
    assert old["source_run"] == "a:p" and np.isnan(old["volume"])
    named = load_ensemble("{run}.txt", {"volume": "Volume"}, root=tmp_path)
    assert named.volume.ndim == 2 and unstack(named)[1].records["volume"] == 9


@pytest.mark.parametrize(("fix", "volume"), [("nvt temp 1 1 1", 24), ("npt temp 1 1 1 iso 0 0 1", np.nan)])
def test_a_logs_set_up_gives_the_volume_unless_a_barostat_has_run(tmp_path, fix, volume):
    box = f"Created orthogonal box = (0 0 -1) to (2 3 3)\nfix 1 all {fix}\nrun 10\n"
    lammps_log(tmp_path / "log", box + lammps_block([0, 10]), "unfix 1\nrun 10\n" + lammps_block([0, 5, 10]))
    traces = load_ensemble("log", {"y": "Temp"}, root=tmp_path)
    assert_allclose(traces.volume, volume)
    assert traces.volume.units == ("sigma^3" if volume > 0 else "")


def test_the_topology_gives_the_volume_that_the_files_lack(tmp_path):
    write(tmp_path / "table", "time p", [[0, 1], [1, 2]])
    gro(tmp_path / "md.gro", 3, side=2)
    traces = load_ensemble("table", {"stress": "p"}, root=tmp_path, topology=tmp_path / "md.gro")
    assert (traces.volume.item(), traces.volume.units) == (pytest.approx(8), "nm^3")
