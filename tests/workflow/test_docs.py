"""Run the examples on every page, in order, in a folder of the page's own. The fence says how:

- `console`: each line after "$ " is run, and must print the lines below it.
- `python`: is run, with `mdreduce` imported and `traces` holding the example.
- `yaml`: is checked against the schema, alone or as a change to the example's config.
- A `python` or `yaml` block whose first line is a comment with a file's name is saved as that file.
- Others, such as `sh` and `text`, are only shown.

Pages that unpack the example start in an empty folder. The rest find it there, and also
`runs/{run}/log.lammps`, `runs/{run}/velocity.dat`, `log.lammps`, `dump.gz` and `water/`.
"""

import __future__

import gzip
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from small_study import CHECKOUT

import mdreduce
from mdreduce.config.ensemble import EnsembleConfig
from mdreduce.config.study import FitJob, Study, load_study

PAGES = [CHECKOUT / "README.md", *sorted((CHECKOUT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(console|python|yaml)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# (\w+\.(?:py|yaml))\n")
FRAME = "ITEM: TIMESTEP\n{}\nITEM: NUMBER OF ATOMS\n1\nITEM: BOX BOUNDS pp pp pp\n0 1\n0 1\n0 1\n"
FRAME += "ITEM: ATOMS id vx\n77 1\n"


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("files")
    shutil.copytree(CHECKOUT / "example", folder / "example")
    shutil.copytree(CHECKOUT / "docs/water", folder / "water")
    shutil.copy(CHECKOUT / "config.yaml", folder)
    for packed in (folder / "example").rglob("*.gz"):
        plain = folder / packed.relative_to(folder / "example").with_suffix("")
        plain.parent.mkdir(parents=True, exist_ok=True)
        plain.write_bytes(gzip.decompress(packed.read_bytes()))
    shutil.copy(folder / "runs/run_01/log.lammps", folder)
    (folder / "dump.gz").write_bytes(gzip.compress((FRAME.format(0) + FRAME.format(1)).encode()))
    return folder


@pytest.fixture(scope="module")
def traces():
    example = load_study([CHECKOUT / "config.yaml"]).ensembles["bar"]
    return mdreduce.load_ensemble(**example.model_dump(exclude_unset=True), root=CHECKOUT)


def run_console(block):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
        command, *expected = step.splitlines()
        run = subprocess.run(command, shell=True, env=environment, capture_output=True, text=True)
        assert run.returncode == 0, run.stderr
        for line in expected:
            assert line in run.stdout + run.stderr


def check_yaml(block):
    given = yaml.safe_load(block)
    example = yaml.safe_load((CHECKOUT / "config.yaml").read_text())
    bar, ringdown = example["ensembles"]["bar"], example["fits"]["ringdown"]
    if set(given) <= set(EnsembleConfig.model_fields):
        EnsembleConfig.parse(bar | given)
    elif not set(given) <= set(Study.model_fields):
        FitJob.parse(ringdown | {"validate": [], "priors": {}} | given)
    elif {"ensembles", "fits"} <= set(given):
        Study.parse(given)
    else:
        for entry in given.get("ensembles", {}).values():
            EnsembleConfig.parse(bar | entry)
        for entry in given.get("fits", {}).values():
            FitJob.parse({key: ringdown[key] for key in ("ensemble", "model", "observe")} | entry)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text())], ids=lambda page: page.name
)
def test_the_examples_work(page, files, traces, tmp_path, monkeypatch):
    text = page.read_text()
    if "$ mdreduce init --example" not in text:
        shutil.copytree(files, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    names = {"mdreduce": mdreduce, "traces": traces}
    for kind, block in BLOCK.findall(text):
        if saved := FILE_NAME.match(block):
            Path(saved[1]).write_text(block)
        if kind == "console":
            run_console(block)
        elif kind == "yaml":
            check_yaml(block)
        else:
            exec(compile(block, page.name, "exec", flags=__future__.annotations.compiler_flag), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
