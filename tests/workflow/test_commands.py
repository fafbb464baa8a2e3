"""`mdreduce inspect`, `init` and the arguments of `run`."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest
from ensemble.test_trajectories import gro, walk, xtc
from small_study import CHECKOUT, write_run

import mdreduce
from mdreduce.commands import survey
from mdreduce.commands.behaviour import behaviour
from mdreduce.commands.cli import main
from mdreduce.commands.run import snakemake_arguments
from mdreduce.config.study import load_study
from mdreduce.ensemble.discovery import find_runs

RUNS = CHECKOUT / "example" / "runs"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    survey._last_block.cache_clear()


def init(*arguments):
    assert main(["init", *map(str, arguments)]) == 0
    return load_study(["config.yaml"])


def test_inspect_prints_what_the_config_needs(capsys):
    assert main(["inspect", str(RUNS / "run_01/log.lammps.gz"), str(RUNS / "run_01/slabs.dat.gz")]) == 0
    printed = " ".join(capsys.readouterr().out.split())
    for fact in (
        "format lammps-log",
        "block 0: 16 rows",
        "block 1 (the default): 2001 rows, step 0 to 12000, time 15 to 135 tau",
        "KinEng epsilon kinetic energy",
        "v_ke_wave",
        "2001 rows × 8",
    ):
        assert fact in printed


@pytest.mark.parametrize("command", ["inspect", "init"])
def test_a_missing_file_gets_one_line(command, capsys):
    assert main([command, "absent.log"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "absent.log" in line
    assert not Path("config.yaml").exists()


@pytest.mark.parametrize(
    "arguments",
    [[RUNS], [f"{RUNS}/*/*.gz"], [f"{RUNS}/{{run}}/*"], sorted(RUNS.glob("*/*")), sorted(RUNS.iterdir())],
)
def test_any_way_of_naming_the_example_gives_its_ring_down(arguments):
    study = init(*arguments)
    (ensemble,), (fit,) = study.ensembles.values(), study.fits.values()
    assert ensemble.files == [f"{RUNS}/{{run}}/log.lammps.gz", f"{RUNS}/{{run}}/velocity.dat.gz"]
    assert {name: one.column for name, one in ensemble.variables.items()} == {
        "energy": "v_ke_wave",
        "velocity": "v_vslab",
    }
    assert (fit.model, fit.observe, fit.validated) == ("oscillator", ["energy"], ["velocity"])


@pytest.mark.parametrize(
    ("layout", "patterns"),
    [
        ("{run}/e.csv", ["{run}/e.csv"]),
        ("out/{run}/{run}.csv", ["out/{run}/{run}.csv"]),
        ("{run}/md1/e.csv", ["{run}/md1/e.csv"]),
        ("T300_{run}_v2.csv", ["T300_run{run}_v2.csv"]),
        ("{other}/{run}/e.csv", ["T{T}/{run}/e.csv"]),
        ("{other}/{run}.csv", ["T{T}/{run}.csv"]),
        ("{run}/{other}.csv", ["{run}/T{T}.csv"]),
        ('my: "#1" [runs]/{run}/é.csv', ['my: "#1" [runs]/{run}/é.csv']),
    ],
)
def test_replicas_are_told_from_conditions(layout, patterns):
    for run in (1, 2, 10):
        for other in ("T300", "T400"):
            write_run(Path(layout.format(run=f"run{run}", other=other)), run)
    study = init()
    assert [ensemble.files for ensemble in study.ensembles.values()] == [[one] for one in patterns]
    assert all(len(find_runs([one.replace("{T}", "400")])) == 3 for one in patterns)
    assert {fit.model for fit in study.fits.values()} == {"relaxation"}


def test_runs_named_without_numbers_are_replicas():
    for name in ("alpha", "beta"):
        write_run(Path(f"{name}.csv"), 0)
    assert init("alpha.csv", "beta.csv").ensembles["runs"].files == ["{run}.csv"]


def test_the_files_of_one_run_are_no_replicas():
    Path("log.lammps").write_bytes(gzip.decompress((RUNS / "run_01/log.lammps.gz").read_bytes()))
    for name in ("in.lammps", "velocity.dat.gz"):
        shutil.copy(RUNS / "run_01" / name, ".")
    assert [one.files for one in init().ensembles.values()] == [["log.lammps", "velocity.dat.gz"]]


def test_runs_that_were_not_named_are_left_out():
    for run in range(4):
        write_run(Path(f"run_{run}/e.csv"), run)
    assert init("run_0", "run_2").ensembles["runs"].screen.drop == ["run_1", "run_3"]


def test_a_timestep_is_asked_for_and_never_guessed(capsys):
    shutil.copy(RUNS / "run_01/velocity.dat.gz", ".")
    ensemble = init("velocity.dat.gz").ensembles["runs"]
    assert "timestep" in capsys.readouterr().out
    time = mdreduce.load_ensemble(**ensemble.model_dump(exclude_unset=True))["time"]
    assert (time.attrs["units"], time[-1]) == ("step", 12000)


def table(path, **columns):
    time = np.arange(len(next(iter(columns.values()))))
    np.savetxt(path, np.c_[(time, *columns.values())], header=" ".join(["time", *columns]))


def test_numbered_velocities_give_diffusion():
    table(
        "tagged.dat",
        **{f"vx{n}": row for n, row in enumerate(np.random.default_rng(0).normal(size=(4, 400)))},
    )
    study = init()
    assert (study.ensembles["runs"].variables["velocity"].column, study.fits["runs"].model) == (
        "vx*",
        "diffusion",
    )


def test_a_trajectory_is_followed_only_if_a_topology_names_its_atoms():
    xtc("md.xtc", *walk(frames=80)[1:3])
    assert not init().fits
    assert "no topology was found" in Path("config.yaml").read_text()
    Path("config.yaml").unlink()
    gro(Path("start.gro"), 30)
    study = init()
    assert study.ensembles["runs"].variables["position"].select == "resname SOL and name OW"
    assert (study.ensembles["runs"].topology, study.fits["runs"].model) == ("start.gro", "diffusion")


@pytest.mark.parametrize(
    ("name", "signal", "expected"),
    [
        ("v_e", lambda t: np.exp(-t / 300) * np.cos(t / 5), ("oscillator", "position")),
        ("width", lambda t: 5 + np.exp(-t / 300) * np.cos(t / 5), ("oscillator", "position")),
        ("wave", lambda t: 0.1 + (np.exp(-t / 300) * np.cos(t / 9)) ** 2, ("oscillator", "energy")),
        ("hum", lambda t: np.cos(t / 5), ("modes", "signal")),
        ("v_dihedral", lambda t: 0 * t, ("average", "value")),
        ("energy", lambda t: t / 100, None),
        ("vacf", lambda t: np.exp(-t / 30), None),
    ],
)
def test_the_data_choose_the_fit_whatever_the_name(name, signal, expected):
    table("out.dat", **{name: signal(np.arange(1000)) + np.random.default_rng(0).normal(0, 0.01, 1000)})
    assert [(fit.model, *fit.observe) for fit in init().fits.values()] == ([expected] if expected else [])


def test_runs_at_different_temperatures_are_no_replicas():
    for temperature in (300, 400):
        write_run(Path(f"{temperature}K/e.csv"), temperature)
    assert init().ensembles["runs"].files == ["{T}K/e.csv"]


def test_an_empty_folder_gets_a_template():
    assert "{run}" in init().ensembles["runs"].files[0]


@pytest.mark.parametrize("arguments", [["--example"], [str(RUNS)]])
def test_init_replaces_nothing(arguments, capsys):
    Path("config.yaml").write_text("mine")
    assert main(["init", *arguments]) == 1
    assert "already here" in capsys.readouterr().err
    assert [path.read_text() for path in Path().iterdir()] == ["mine"]


def test_ringing_is_told_from_noise_and_decay():
    random, time = np.random.default_rng(0), np.linspace(0, 10, 1000)
    for _ in range(20):
        noise, decay = random.normal(0, 0.05, 1000), np.exp(-random.uniform(0.1, 0.6) * time)
        assert behaviour(decay * np.cos(random.uniform(5, 60) * time) + noise).kind == "rings down"
        assert (behaviour(noise).kind, behaviour(decay**3 + noise).kind) == ("steady", "relaxes")
        assert behaviour(noise.cumsum()).kind in ("steady", "unclear")
    brief = np.exp(-np.arange(300) / 30) * np.cos(0.3 * np.arange(300)) ** 2
    assert behaviour(brief + 0.02).kind == "rings down"


def test_a_structure_file_is_no_ensemble_but_output_of_that_name_is():
    write_run(Path("in/energy.csv"), 0)
    np.savetxt("in/bar.data", np.arange(30).reshape(10, 3))
    assert init("in").ensembles["in"].files == ["in/energy.csv"]
    Path("config.yaml").unlink()
    Path("in/energy.csv").replace("in/bar.data")
    assert init("in/bar.data", "in").ensembles["in"].files == ["in/bar.data"]


def test_run_adds_only_what_is_missing(monkeypatch):
    monkeypatch.delenv("SNAKEMAKE_PROFILE", raising=False)
    snakefile = ["--snakefile", str(CHECKOUT / "Snakefile")]
    assert snakemake_arguments(["-n"]) == ["--cores", "all", *snakefile, "-n"]
    assert snakemake_arguments(["--jobscript", "job.sh"])[:2] == ["--cores", "all"]
    assert snakemake_arguments(["-c2", "slurm"]) == [*snakefile, "-c2", "slurm"]
    assert snakemake_arguments(["--profile=slurm"]) == [
        *snakefile,
        "--profile",
        f"{CHECKOUT}/workflow/profiles/slurm",
    ]
    Path("slurm").mkdir()
    Path("slurm/config.yaml").touch()
    assert snakemake_arguments(["--profile", "slurm"]) == [*snakefile, "--profile", "slurm"]
