"""config.yaml as people write and save it."""

import tomllib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from packaging.requirements import Requirement
from small_study import CHECKOUT, CONFIG

from mdreduce import InputError
from mdreduce.config.reference import updated
from mdreduce.config.study import command_line_overrides, load_study


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("study") / "config.yaml"

    def load(content):
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_study([path])

    return load


@pytest.mark.parametrize(
    "saved",
    [
        CONFIG.encode("utf-8-sig"),
        CONFIG.encode("utf-16"),
        CONFIG.replace("\n", "\r\n"),
        CONFIG.replace("\n", "  \n\n"),
        f"---\n{CONFIG}style:\n...",
    ],
)
def test_an_editor_s_habits_change_nothing(load, saved):
    assert load(saved) == load(CONFIG)


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("fits:", "Fits:", "unknown key 'Fits'. Did you mean 'fits'"),
        ("errors:", "eror:", "fits.first: unknown key 'eror'. Did you mean 'errors'"),
        ("relaxation", "relax", "fits.first.model: unknown model 'relax'. Did you mean 'relaxation'"),
        ("ensemble: decay", "ensemble: decoy", "fits.first.ensemble: unknown ensemble 'decoy'. Did you mean"),
        ("ensemble: decay", "ensemble: [decay, decay]", "listed twice"),
        ("observe: energy", "observe: E", "fits.first.observe: 'E' is not under ensembles.decay.variables"),
        ("decay", "fits", "results/fits is mdreduce's own"),
        ("first:", "../first:", "'../first' cannot name a folder"),
        ("first:", "a;b:", "'a;b' cannot name a folder"),
        ("fits:", "fits:\n  FIRST: {ensemble: decay, model: relaxation, observe: energy}", "one folder"),
        ("fits:", "fits:\n  first: {}", "line 7: 'first' is already given on line 6"),
        ("    files", "\tfiles", "line 3: .* no tabs"),
        ('"runs/{run}/energy.csv"', "[runs/{run}/energy.csv]", "line 3: .* Put a pattern in quotes"),
        ("runs/{run}/energy.csv", r"runs\{run}\energy.csv", "line 3: .* with /"),
        ("ensemble: decay", "ensemble: null", "put that in quotes"),
        ("errors: gaussian", "holdout: [null]", "holdout.0: .* in quotes"),
        ("fits:", "results: 'out/{run}'\nfits:", "results: .* cannot hold results"),
        ("fits:", "seed: !!int many\nfits:", "line 5: the value does not suit its tag"),
        (CONFIG, "# nothing\n", "holds no keys"),
    ],
)
def test_a_mistake_is_named(load, right, wrong, message):
    with pytest.raises(InputError, match=message):
        load(CONFIG.replace(right, wrong))


def test_names_keep_their_spelling_and_numbers_are_decimal(load):
    keys = (
        "holdout: [010, 0.10, 1e3, 2024-01-05, 1:30], constants: {floor: 1e-3}, draws: 010, options: {x: 1e1}"
    )
    fit = load(CONFIG.replace("errors: gaussian", keys).replace("first", "no")).fits["no"].settings
    assert fit["holdout"] == ["010", "0.10", "1e3", "2024-01-05", "1:30"]
    assert (fit["constants"], fit["draws"], fit["options"]) == ({"floor": 0.001}, 10, {"x": 10.0})


def test_a_fit_can_extend_another(load):
    study = load(CONFIG.replace("first:", "first: &base") + "  second: {<<: *base, errors: gp}\n")
    assert study.fits["second"].settings == study.fits["first"].settings | {"errors": "gp"}


def test_later_files_and_overrides_win(tmp_path):
    (tmp_path / "a.yaml").write_text(CONFIG)
    (tmp_path / "b.yaml").write_text("seed: 1\nfits: {first: {errors: gp}}")
    study = load_study([tmp_path / "a.yaml", tmp_path / "b.yaml"], {"seed": 2})
    assert (study.seed, study.fits["first"].errors, study.fits["first"].model) == (2, "gp", "relaxation")


def test_what_the_command_line_sets_is_told_from_snakemake_s_reading_of_the_file(tmp_path):
    (tmp_path / "a.yaml").write_text(CONFIG.replace("errors: gaussian", "holdout: [010], draws: 20"))
    merged = yaml.safe_load((tmp_path / "a.yaml").read_text()) | {"seed": 2}
    merged["fits"]["first"]["draws"] = 30
    assert command_line_overrides([tmp_path / "a.yaml"], merged) == {
        "seed": 2,
        "fits": {"first": {"draws": 30}},
    }


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.integers(0, len(CONFIG)), st.integers(0, 12), st.text("{}[]:,&*!|>'\"#%@-? \n\t\0a1.<=", max_size=4)
)
def test_any_slip_of_the_hand_gives_a_study_or_a_message(load, place, removed, typed):
    try:
        assert load(CONFIG[:place] + typed + CONFIG[place + removed :]).ensembles
    except InputError as error:
        assert "config.yaml" in str(error)


def test_the_reference_matches_the_schema():
    page = (CHECKOUT / "docs/config.md").read_text(encoding="utf-8")
    assert page == updated(page), "run `make docs`"


def test_the_conda_environment_has_the_pins_of_the_package_s_dependencies():
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
    used_by_jobs = {
        Requirement(line).name for line in project["dependencies"] if not line.startswith("snakemake")
    }
    pins = map(Requirement, (CHECKOUT / "envs/requirements.txt").read_text().splitlines())
    for_its_python = [
        pin for pin in pins if not pin.marker or pin.marker.evaluate({"python_full_version": "3.11.0"})
    ]
    conda = yaml.safe_load((CHECKOUT / "envs/mdreduce.yaml").read_text())["dependencies"]
    assert conda[-1]["pip"] == [
        f"{pin.name}{pin.specifier}" for pin in for_its_python if pin.name in used_by_jobs
    ]
