"""Settings past a limit are refused with a message, before they cost time or memory."""

from pathlib import Path

import pytest
from small_study import CONFIG, write_study

import mdreduce
from mdreduce import InputError
from mdreduce.commands.cli import main
from mdreduce.config.fit import FitSettings
from mdreduce.config.study import load_study
from mdreduce.ensemble import discovery
from mdreduce.workflow import jobs, sample
from mdreduce.workflow.layout import Layout


def aliases(first, of):
    return f"a0: &a0 {first}\n" + "".join(f"a{n}: &a{n} {of(f'*a{n - 1}')}\n" for n in range(1, 40))


def fit_with(keys):
    return CONFIG.replace("errors: gaussian", keys)


FITS = "".join(f"  f{n}: *fit\n" for n in range(1000))
TOO_LARGE = {
    "lists": (aliases("[x]", lambda a: f"[{a}, {a}, {a}]"), "100,000 values"),
    "maps": (aliases("{x: 1}", lambda a: f"{{p: {a}, q: {a}}}"), "100,000 values"),
    "merges": (aliases("{x: 1}", lambda a: f"{{<<: [{a}, {a}]}}"), "100,000 values"),
    "text": (f"a: &a {'x' * 4000}\nb: [{'*a, ' * 300}]", "1,000,000 characters"),
    "cycle": ("a: &a [*a]", "inside &a itself"),
    "brackets": ("a: " + "[" * 5000 + "]" * 5000, "line 1: .* 20 levels deep"),
    "deep aliases": (aliases("[x]", lambda a: "[" * 18 + a + "]" * 18), "20 levels deep"),
    "deep maps": (aliases("{x: 1}", lambda a: "{k: " * 18 + a + "}" * 18), "20 levels deep"),
    "file": (CONFIG + "#" * 1_000_000, "over 1,000,000 bytes"),
    "digits": (fit_with(f"draws: {'9' * 5000}"), "fits.first.draws: .* 4,096 characters"),
    "draws": (fit_with("draws: 1e9"), "draws: the limit is 100,000"),
    "warmup": (fit_with("warmup: 1e9"), "warmup: the limit is 100,000"),
    "chains": (fit_with("chains: 1e8"), "chains: the limit is 256"),
    "stride": (fit_with("stride: 1e12"), "stride: the limit is"),
    "product": (fit_with("chains: 200, draws: 1e5"), r"chains × \(warmup \+ draws\)"),
    "kernels": (fit_with(f"kernel: [{'sho, ' * 9}]"), "kernel: .* limit of 8 entries"),
    "fits": (CONFIG.replace("first:", "first: &fit") + FITS, "fits: .* limit of 1,000 entries"),
}


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("case", TOO_LARGE)
def test_a_config_past_a_limit_is_refused(case):
    content, message = TOO_LARGE[case]
    Path("config.yaml").write_text(content)
    for files in (["config.yaml"], ["config.yaml"] * 2):
        with pytest.raises(InputError, match=message):
            load_study(files)


def test_snakemake_never_gets_to_read_such_a_file(capsys, monkeypatch):
    monkeypatch.setattr("os.execv", lambda *_: pytest.fail("Snakemake was started"))
    Path("other.yaml").write_text(TOO_LARGE["maps"][0])
    assert main(["run", "-c2", "--configfile", "other.yaml"]) == 1
    assert "other.yaml, line" in capsys.readouterr().err


def test_python_s_arguments_have_the_same_limits():
    endless = []
    endless.append(endless)
    for keys in ({"draws": 10**9}, {"options": {"x": endless}}, {"constants": {"floor": 10**400}}):
        with pytest.raises(InputError, match=next(iter(keys))):
            mdreduce.fit(None, model="relaxation", observe="energy", **keys)
    with pytest.raises(InputError, match="100,000 values"):
        mdreduce.load_ensemble("a.csv", {"x": {"column": "x", "select": range(10**12)}})
    with pytest.raises(InputError, match="chains × draws × runs"):
        FitSettings(model="relaxation", observe="energy", method="nuts", draws=100_000).check_runs(1000)


def test_a_vast_search_is_refused_though_nothing_matches(monkeypatch):
    monkeypatch.setattr(discovery, "MOST_PATHS_MATCHED", 500)
    for name in "abcdefgh":
        Path(name).symlink_to(".")
    with pytest.raises(InputError, match="reaches over 500 paths"):
        discovery.find_runs(["*/" * 10 + "{run}/log"])
    with pytest.raises(InputError, match="more than 12"):
        discovery.find_runs(["*a" * 13])


def test_too_many_runs_are_refused(monkeypatch):
    monkeypatch.setattr(discovery, "MOST_RUNS", 3)
    write_study(Path())
    with pytest.raises(InputError, match="4 runs match"):
        discovery.find_runs(["runs/{run}/energy.csv"])


def test_options_are_checked_where_the_runs_are_too_large_to_sample(monkeypatch):
    monkeypatch.setattr(sample, "BYTES_SAMPLED", 0)
    write_study(Path())
    ensembles = {"decay": {"files": ["runs/{run}/energy.csv"], "variables": {"energy": "E"}}}
    settings = {"model": "relaxation", "observe": "energy", "options": {"terms": 10**9}}
    with pytest.raises(InputError, match=r"fits\.big: options\.terms"):
        jobs.check(Layout("results"), ensembles, {"big": {"ensembles": ["decay"], "settings": settings}}, [])
