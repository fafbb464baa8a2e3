"""Which jobs a change runs again, and what they ask of a cluster."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from small_study import CONFIG, write_run, write_study

from mdreduce import InputError
from mdreduce.config.study import load_study
from mdreduce.workflow import code, digests, plan, resources

OWN_FIT = (
    '  own: {ensemble: decay, model: "mine.py:Mine", observe: energy, method: nuts}\nstyle: mine.mplstyle\n'
)
DRAWING = {"draw_screening decay", "draw_fit first", "draw_fit own", "report"}


@pytest.fixture(autouse=True)
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(write_study(tmp_path, CONFIG + OWN_FIT, runs=5))
    monkeypatch.setattr(plan, "RUNS_PER_BATCH", 2)
    Path("mine.py").write_text("# a model")
    Path("mine.mplstyle").write_text("font.size: 9")
    for task in planned().tasks.values():
        task.save()


def planned():
    return plan.Plan(load_study(["config.yaml"]), digests.Digests())


def changed():
    """Jobs with a new task, less the fits and figures that only follow from those."""
    new = {key: task for key, task in planned().tasks.items() if not task.is_saved}
    names = {task.path.name for key, task in new.items() if key[0] != "read"}
    return {
        " ".join(key) for key, task in new.items() if not names.intersection(task.depends_on.get("after", []))
    }


def test_an_edited_topology_reads_the_runs_again():
    Path("md.gro").write_text("one")
    Path("config.yaml").write_text(CONFIG.replace("    files", "    topology: md.gro\n    files"))
    for task in planned().tasks.values():
        task.save()
    Path("md.gro").write_text("another")
    assert changed() == {"read decay 0", "read decay 1", "read decay 2", "screen decay"}


@pytest.mark.parametrize(
    ("file", "old", "new", "jobs"),
    [
        (
            "config.yaml",
            "observe: energy, errors: gaussian}",
            "errors: gaussian, observe: [energy]}  # !",
            set(),
        ),
        ("config.yaml", "gaussian", "gp", {"fit first"}),
        ("config.yaml", "ensembles:", "seed: 1\nensembles:", {"fit first", "fit own"}),
        ("config.yaml", "    files", "    screen: {drop: run_1}\n    files", {"screen decay"}),
        ("config.yaml", "mine.mplstyle", "ggplot", DRAWING),
        ("mine.mplstyle", "9", "8", DRAWING),
        ("mine.py", "a model", "another", {"fit own"}),
        ("runs/run_3/energy.csv", "12.0", "12.1", {"read decay 1", "screen decay"}),
    ],
)
def test_an_edit_changes_only_the_jobs_that_it_affects(file, old, new, jobs):
    Path(file).write_text(Path(file).read_text().replace(old, new))
    assert changed() == jobs


def test_new_data_of_the_same_size_and_date_are_read_again(monkeypatch):
    monkeypatch.setattr(digests, "CLOCK_RESOLUTION_NS", 0)
    remembered = digests.Digests()
    plan.Plan(load_study(["config.yaml"]), remembered)
    remembered.save()
    with monkeypatch.context() as idle:
        idle.setattr(digests, "sha256", lambda path: pytest.fail(f"{path} was read again"))
        assert not changed()

    file = Path("runs/run_1/energy.csv")
    before = file.stat()
    file.write_text(file.read_text().replace("12.0", "12.1"))
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert changed() == {"read decay 0", "screen decay"}


def test_a_touch_or_a_copy_changes_nothing():
    os.utime("runs/run_1/energy.csv", (1e9, 1e9))
    Path(shutil.copyfile("runs/run_2/energy.csv", "copy")).replace("runs/run_2/energy.csv")
    assert not changed()


def test_adding_or_removing_the_last_run_leaves_the_other_batches():
    write_run(Path("runs/run_10/energy.csv"), 10)
    assert changed() == {"read decay 2", "screen decay"}
    shutil.rmtree("runs/run_10")
    shutil.rmtree("runs/run_5")
    assert changed() == {"screen decay"}


def test_a_task_cut_short_by_a_full_disk_counts_as_new():
    planned().tasks["fit", "first"].path.write_text("{")
    assert changed() == {"fit first"}


@pytest.mark.parametrize(
    ("file", "stages"),
    [
        ("commands/cli.py", set()),
        ("likelihoods/new.py", {"fit"}),
        ("report/style.py", {"draw"}),
        ("core/new.py", {"ingest", "fit", "draw"}),
        ("workflow/new.py", {"ingest", "fit", "draw"}),
    ],
)
def test_an_upgrade_changes_the_stages_that_use_the_code(tmp_path, file, stages):
    copy = shutil.copytree(code.PACKAGE, tmp_path / "package", ignore=shutil.ignore_patterns("__pycache__"))
    (copy / file).write_text("# upgraded")
    before = {stage: code.code_hash(stage) for stage in ("ingest", "fit", "draw")}
    assert {stage for stage in before if code.code_hash(stage, copy) != before[stage]} == stages


def test_missing_files_are_named_with_their_key():
    Path("mine.py").unlink()
    with pytest.raises(InputError, match=r"fits\.own\.model: there is no file .*mine\.py"):
        planned()
    Path("runs").rename("rnus")
    with pytest.raises(InputError, match=r"ensembles\.decay\.files: no file matches"):
        planned()


def test_requests_grow_with_the_data_and_double_on_a_retry():
    fit = {"fit": "first"}
    memory, minutes = resources.memory_mb(planned(), "fit"), resources.minutes(planned(), "fit")
    small = memory(fit, 1), minutes(fit, 1), resources.fit_threads(planned(), "first", None)
    assert (memory(fit, 2), minutes(fit, 3)) == (2 * small[0], 4 * small[1])
    traces = Path("results/decay/traces.nc")
    traces.parent.mkdir(parents=True)
    traces.touch()
    os.truncate(traces, 200_000_000)
    large = memory(fit, 1), minutes(fit, 1), resources.fit_threads(planned(), "first", None)
    assert all(more > 2 * less for less, more in zip(small, large, strict=True))


def test_fits_on_one_machine_split_its_cores():
    assert [resources.fit_threads(planned(), "own", cores) for cores in (1, 2, 6, 64, None)] == [
        1,
        1,
        3,
        4,
        4,
    ]


def test_planning_imports_nothing_heavy():
    script = "import sys; from mdreduce.workflow import hooks, resources; "
    script += "hooks.Plan(hooks.load_study(['config.yaml']), hooks.Digests()); print(*sys.modules)"
    imported = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout
    assert not {"jax", "xarray", "pandas", "matplotlib", "numpy"} & set(imported.split())
