"""mdreduce replaces and removes only the files that it wrote."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from small_study import CHECKOUT, CONFIG, write_study

from mdreduce import InputError, load_fit
from mdreduce.config.study import load_study
from mdreduce.core.ownership import own_files, writing_into
from mdreduce.core.results import FILES
from mdreduce.core.storage import read_table, write_table
from mdreduce.workflow.digests import Digests
from mdreduce.workflow.folders import protect_users_files
from mdreduce.workflow.plan import Plan

STORED = CHECKOUT / "tests/stored"


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(write_study(tmp_path))


def protect():
    digests = Digests()
    protect_users_files(Plan(load_study(["config.yaml"]), digests), digests)


def put(name, text="mine"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def write(folder, **files):
    with writing_into(folder) as scratch:
        for name, text in files.items():
            (scratch / name).write_text(text)


@pytest.mark.parametrize(
    "name",
    [
        "results",
        "results/decay",
        "results/comparison.csv",
        "results/report.html",
        "results/.logs/report.log",
        "results/figures/comparison.pdf",
        "results/decay/screening.csv",
        "results/decay/figures/screening.png",
        "results/decay/figures/captions.json",
        "results/fits/first/metrics.json",
        "results/fits/first/figures/runs.png",
    ],
)
@pytest.mark.parametrize("make", [put, lambda name: Path(name).symlink_to("nowhere")], ids=["file", "link"])
def test_a_file_in_the_way_is_named_and_another_folder_avoids_it(study, name, make):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    make(name)
    with pytest.raises(InputError, match=f"^{name} .*`results: FOLDER`"):
        protect()
    put("config.yaml", CONFIG + "results: out")
    protect()


def test_files_with_other_names_are_not_in_the_way(study):
    for name in ("notes.md", "figures/paper.png", "decay/figures/plot.py", "fits/first/table.csv"):
        put(f"results/{name}")
    protect()
    assert len([path for path in Path("results").rglob("*") if path.is_file()]) == 4


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("runs/{run}/energy.csv", "results/decay/traces.nc"),
        ("runs/{run}/energy.csv", "link/traces.nc"),
        ("fits:", "style: results/decay/traces.nc\nfits:"),
    ],
)
def test_an_input_is_never_replaced_though_mdreduce_wrote_it(study, old, new):
    write("results/decay", **{"traces.nc": "ours"})
    Path("link").symlink_to("results/decay")
    put("config.yaml", CONFIG.replace(old, new))
    with pytest.raises(InputError, match=r"results/decay/traces\.nc is an input"):
        protect()


def test_one_file_in_the_way_leaves_all_as_they_were(tmp_path):
    write(tmp_path, a="old", b="old")
    write(tmp_path, a="new")
    put(tmp_path / "b")
    with pytest.raises(InputError, match="b would be replaced"):
        write(tmp_path, a="newer", b="newer")
    assert [(tmp_path / name).read_text() for name in "ab"] == ["new", "mine"]
    assert own_files(tmp_path) == [tmp_path / "a"]


def test_files_stay_ours_if_a_kill_falls_between_two_of_them(tmp_path, monkeypatch):
    write(tmp_path, a="old", b="old")
    moves = iter([shutil.move])
    monkeypatch.setattr(shutil, "move", lambda *paths: next(moves, None)(*paths))
    with pytest.raises(TypeError):
        write(tmp_path, a="new", b="new")
    assert sorted(path.read_text() for path in own_files(tmp_path)) == ["new", "old"]


@pytest.mark.parametrize("release", ["format_1", "format_2", "format_2_neural"])
def test_released_results_are_ours_unless_edited_later(tmp_path, release):
    folder = shutil.copytree(STORED / release, tmp_path / "fit", copy_function=shutil.copyfile)
    assert {path.name for path in own_files(folder)} == set(FILES)
    later = (folder / "fit.nc").stat().st_mtime + 3600
    os.utime(folder / "runs.csv", (later, later))
    assert {path.name for path in own_files(folder)} == set(FILES) - {"runs.csv"}


def test_saving_a_fit_keeps_a_table_of_the_user_s_even_with_our_header(tmp_path):
    fit = load_fit(STORED / "format_2")
    put(tmp_path / "parameters.csv", "parameter,estimate,sd,lower,upper,unit\n")
    with pytest.raises(InputError, match=r"parameters\.csv would be replaced"):
        fit.save(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["parameters.csv"]
    for _ in range(2):
        fit.save(tmp_path / "free")
    assert {path.name for path in own_files(tmp_path / "free")} == set(FILES)


ODD = st.sampled_from(["NA", "null", "nan", "None", "007", "1e3", "N/A", "True", "inf", "", "=1", "'a"])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(ODD | st.text("aN0.,\"' -", max_size=4), min_size=1, max_size=4))
def test_any_name_is_read_back_as_it_was_written(tmp_path_factory, names):
    path = tmp_path_factory.getbasetemp() / "names.csv"
    write_table(pd.DataFrame({"run": names, "start": float("nan"), "end": 1.5}), path)
    table = read_table(path, text=["run"])
    assert table["run"].tolist() == names
    assert table["start"].isna().all()
    assert table["end"].sum() == 1.5 * len(names)
