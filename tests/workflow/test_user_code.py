"""A model file that imports the modules beside it."""

import os
import sys

import pytest

from mdreduce.models.user_code import run_user_file


def study(folder, **files):
    for name, text in files.items():
        path = folder / f"{name.replace('_', '/', 1)}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return folder


def load(folder):
    return run_user_file(folder / "mine.py", folder)


@pytest.mark.parametrize(
    "code",
    [
        "from helper import X",
        "import helper; X = helper.X",
        "from .helper import X",
        "import lab.terms; X = lab.terms.X",
        "import lab.terms as terms; X = terms.X",
        "from lab import terms; X = terms.X",
        "from lab.terms import *",
    ],
)
@pytest.mark.parametrize("package", [{}, {"lab___init__": ""}])
def test_an_edit_counts_though_size_and_date_are_the_same(tmp_path, monkeypatch, code, package):
    monkeypatch.setattr(sys, "dont_write_bytecode", False)
    study(tmp_path, mine=code, helper="X = 1", lab_terms="from helper import X", **package)
    assert load(tmp_path)["X"] == 1
    before = (tmp_path / "helper.py").stat()
    study(tmp_path, helper="X = 2")
    os.utime(tmp_path / "helper.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load(tmp_path)["X"] == 2
    assert not list(tmp_path.rglob("__pycache__"))


def test_two_studies_keep_their_own_helper_even_when_it_is_imported_late(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(study(tmp_path / "notebook", helper="X = 0"))
    code, path = "def late():\n    from helper import X\n    return X", list(sys.path)
    loaded = [load(study(tmp_path / str(x), mine=code, helper=f"X = {x}")) for x in (1, 2)]
    assert [names["late"]() for names in loaded] == [1, 2]
    assert "helper" not in sys.modules
    assert sys.path == path


def test_the_user_s_other_files_hide_no_library(tmp_path):
    code = "from __future__ import annotations\nimport dataclasses, signal, yaml\n"
    code += "@dataclasses.dataclass\nclass Box:\n    side: float"
    names = load(study(tmp_path, mine=code, signal="1 / 0", yaml_notes=""))
    assert (names["signal"], names["yaml"].safe_load("1")) == (sys.modules["signal"], 1)
    assert names["Box"](2.0).side == 2
