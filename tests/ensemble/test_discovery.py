import pytest

from mdreduce import InputError
from mdreduce.ensemble.discovery import find_runs


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def test_runs_come_in_natural_order_and_never_cross_a_slash(tmp_path):
    touch(tmp_path, "r10/log", "r2/log", "r2/deeper/log", "r[3] x/log", ".hidden/log")
    assert list(find_runs(["./{run}/log"], tmp_path)) == ["r2", "r10", "r[3] x"]


def test_a_run_that_lacks_a_file_is_still_listed(tmp_path):
    touch(tmp_path, "a/log", "a/v", "b/v", "shared")
    assert find_runs(["{run}/log", "{run}/v", "shared"], tmp_path)["b"] == [
        tmp_path / name for name in ("b/log", "b/v", "shared")
    ]


def test_the_name_may_come_twice_and_the_path_be_absolute(tmp_path):
    touch(tmp_path, "a/a.log", "b/a.log")
    assert find_runs([f"{tmp_path}/{{run}}/{{run}}.log"]) == {"a": [tmp_path / "a/a.log"]}


def test_without_a_name_there_is_one_run(tmp_path):
    touch(tmp_path, "part10", "part9")
    assert find_runs(["part*"], tmp_path) == {"run": [tmp_path / "part9", tmp_path / "part10"]}


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [
        ("runs/{run}/log.lamps", "Did you mean 'log.lammps'"),
        ("run/{run}/log.lammps", "Did you mean 'runs'"),
        ("runs/{1..3}/log.lammps", "not {1..3}"),
    ],
)
def test_no_match_says_what_is_there(tmp_path, pattern, advice):
    touch(tmp_path, "runs/a/log.lammps")
    with pytest.raises(InputError, match=f"files: no file matches.*{advice}"):
        find_runs([pattern], tmp_path)
