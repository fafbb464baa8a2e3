import csv
import html
import json
import os
import re
import shutil
import subprocess
import sys

import pytest
from report.studies import AWKWARD, make_fit, make_traces, with_blanks, with_one_figure

from mdreduce.core.storage import write_table
from mdreduce.ensemble import save_traces
from mdreduce.report import draw_fit, draw_screening, write_report

ENSEMBLE, GOOD, STUCK, FAILED = "<i>bar $", '=fit "β" <b>', "_stuck", "it's <u>broken"
RIVAL = "$rival_{ $"
VARIABLE = "e <img src=x> $e$"
PROBLEM = "decay_rate is not identified by the data."
BROWSER_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--allow-file-access-from-files",
]
# The report allows no script, so a page around it looks in, at the width of a phone.
PROBE = """<meta charset="utf-8"><pre id="seen"></pre><iframe src="report.html" width="400" onload="
const page = this.contentDocument, all = selector => [...page.querySelectorAll(selector)];
seen.textContent = JSON.stringify({
  text: page.body.innerText,
  tags: all('body *').map(element => element.localName),
  widths: all('img').map(image => image.naturalWidth),
  lost: all('a').map(link => link.getAttribute('href')).filter(target => !page.querySelector(target)),
  overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
})"></iframe>"""


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    study = tmp_path_factory.mktemp("my study")
    folder = study / "results"
    traces, verdicts = make_traces(AWKWARD, variable=VARIABLE)
    verdicts.loc[:3, ["status", "reason"]] = ["trim", "it starts late"]
    traces.coords["warnings"] = ("run", [f"{study}/log: the last line is cut"] * len(AWKWARD))
    save_traces(traces, folder / ENSEMBLE / "traces.nc")
    write_table(verdicts, folder / ENSEMBLE / "screening.csv")
    draw_screening(traces, verdicts, folder / ENSEMBLE / "figures")

    good = make_fit(AWKWARD, variable=VARIABLE)
    good.metrics["warnings"].append("One run is <short>: see `holdout`.")
    good.metrics["unscreened"] = {"decay_rate": {"estimate": 0.16412, "lower": 0.0123, "upper": 0.3159}}
    good.description["config"]["model"] = f"{study.parent}/mine.py:Mine"
    stuck = make_fit(AWKWARD, variable=VARIABLE, problems=[PROBLEM], rate=0.7777)
    rival = make_fit(AWKWARD, variable=VARIABLE, rate=0.049)
    rival.metrics.update(rhat_max=1.0042, ess_min=812.3, divergences=0)
    rival.description.update(errors="gaussian", config=good.description["config"])
    for name, fit in {GOOD: good, STUCK: stuck, RIVAL: rival}.items():
        fit.save(folder / "fits" / name)
        draw_fit(with_one_figure(fit), folder / "fits" / name / "figures")
    write_report(
        folder, [ENSEMBLE], [STUCK, GOOD, FAILED, RIVAL], {FAILED: f"{study}/model.py, line 3: x < y"}
    )
    return folder


def source(results):
    return re.sub(r"base64,[^\"]+", "", (results / "report.html").read_text(encoding="utf-8"))


def visible(results):
    return " ".join(html.unescape(re.sub(r"(?s)<head>.*</head>|<[^>]+>", " ", source(results))).split())


def test_the_page_gives_problems_then_the_answer_then_the_rest(results):
    expected = [
        f"{STUCK} is not a result {PROBLEM}",
        f"{FAILED} failed model.py, line 3: x < y",
        "decay_rate = 0.0245 τ⁻¹ 95% interval: 0.0231 to 0.0259 Velocity decays as",
        "One run is <short>: see holdout",
        "disagree on decay_rate",
        "decay_rate would be 0.16 τ⁻¹ (0.01 to 0.32)",
        "its temperature is 0.7, not 0.3",
        "1 note from reading the files log: the last line is cut",
        f"1 {GOOD} ringing, thermal errors 0.250 ± 0.015",
        f"2 {RIVAL} ringing, gaussian errors 0.500 ± 0.031 0.250 ± 0.015",
        f"– {STUCK} ringing, thermal errors not a result",
        "Overconfidence in decay_rate 0.93",
        "Largest R-hat 1.004",
        "Each run was fitted alone",
    ]
    text = visible(results)
    places = [text.index(part) for part in expected]
    assert places == sorted(places)


def test_a_fit_name_is_no_formula_in_the_comparison_table(results):
    with (results / "comparison.csv").open(encoding="utf-8") as table:
        assert [row["fit"] for row in csv.DictReader(table)] == [f"'{GOOD}", RIVAL, STUCK]


def test_a_fit_with_a_problem_shows_no_estimate(results):
    assert "0.77" not in visible(results)


def test_the_page_needs_no_other_file_and_names_no_folder(results):
    page = source(results)
    assert all(target.startswith(("#", "data:")) for target in re.findall(r'(?:src|href)="([^"]*)"', page))
    assert "mine.py:Mine" in page
    assert not [part for part in results.parts[2:-1] if part in html.unescape(page)]


def test_the_page_has_the_same_bytes_wherever_the_results_are(results, tmp_path):
    copy = shutil.copytree(results, tmp_path / "results")
    for folder in (copy, shutil.copytree(results, tmp_path / "elsewhere" / "results")):
        write_report(folder, [ENSEMBLE], [STUCK, GOOD, RIVAL], {})
    for name in ("report.html", "comparison.csv", "figures/comparison.pdf"):
        assert (copy / name).read_bytes() == (folder / name).read_bytes()


def test_a_study_without_fits_still_reports_its_screening(results, tmp_path):
    shutil.copytree(results / ENSEMBLE, tmp_path / ENSEMBLE)
    write_report(tmp_path, [ENSEMBLE], [], {})
    assert "The config asks for no fit." in visible(tmp_path)
    assert "6 runs: 5 trimmed, 1 dropped" in visible(tmp_path)


def page_on(folder, **fits):
    for name, fit in fits.items():
        fit.save(folder / "fits" / name)
    write_report(folder, [], list(fits), {})
    assert not re.search(r"\b(nan|NaN|None|NA)\b", visible(folder))
    return visible(folder)


def test_a_direct_estimate_stands_beside_the_fit(tmp_path):
    text = page_on(tmp_path, one=with_blanks(make_fit()))
    assert "0.0231 to 0.0259 Without the model: 0.0251 (0.0221 to 0.0281) the envelope's slope" in text


@pytest.mark.parametrize(
    ("blank", "shown"), [("decay_rate", "omega 1.3820"), ("omega", "decay_rate = 0.0245")]
)
def test_a_blank_quantity_gives_its_reason_and_the_others_stand(tmp_path, blank, shown):
    fit = with_blanks(make_fit(), blank)
    fit.metrics["unscreened"] = {blank: {"estimate": 0.777, "lower": None, "upper": None}}
    text = page_on(tmp_path, one=fit)
    assert re.search(f"{blank}:? no result The runs are too short to show {blank}", text)
    assert shown in text and "0.777" not in text


def test_a_fit_that_is_no_result_is_not_ranked_though_it_scores_best(tmp_path):
    stuck = with_blanks(make_fit(problems=[PROBLEM], rate=0.001), "decay_rate", "omega")
    text = page_on(tmp_path, stuck=stuck, sound=make_fit())
    assert f"{PROBLEM} Parameter Estimate 95% interval Unit Without the model decay_rate no result" in text
    with (tmp_path / "comparison.csv").open(encoding="utf-8") as table:
        rows = [(row["fit"], row["rank"], row["score"], row["verdict"]) for row in csv.DictReader(table)]
    assert rows == [("sound", "1", "0.25", "has no rival"), ("stuck", "", "", "not a result")]


def test_a_study_in_which_everything_failed_still_has_a_page(tmp_path):
    write_report(tmp_path / "results", [], [], {"bar": "No run can be used."})
    text = visible(tmp_path / "results")
    assert "bar failed No run can be used. No fit gave a result." in text
    assert "Screening" not in text and "No check raised" not in text


def test_in_a_browser_names_are_text_and_every_figure_loads(results, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("no Chromium on PATH")
    shutil.copy(results / "report.html", tmp_path)
    (tmp_path / "probe.html").write_text(PROBE, encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *BROWSER_FLAGS, *as_root, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    done = subprocess.run(
        [*command, (tmp_path / "probe.html").as_uri()],
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        check=True,
    )
    seen = json.loads(html.unescape(re.search(r'(?s)<pre id="seen">(.*?)</pre>', done.stdout)[1]))
    for name in (*AWKWARD, ENSEMBLE, GOOD, STUCK, FAILED, RIVAL, VARIABLE):
        assert name in seen["text"]
    assert not {"script", "i", "u"} & set(seen["tags"])
    assert len(seen["widths"]) == len(list(results.rglob("*.png")))
    assert min(seen["widths"]) > 0
    assert seen["lost"] == []
    assert seen["overflow"] == 0


def test_a_page_with_nothing_to_draw_needs_no_matplotlib_and_clears_the_ranking(results, tmp_path):
    copy = shutil.copytree(results, tmp_path / "results")
    assert list((copy / "figures").glob("*.png"))
    script = """
import sys
from mdreduce.report import write_report
write_report(sys.argv[1], [sys.argv[2]], [sys.argv[3]], {})
assert "matplotlib" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, copy, ENSEMBLE, GOOD], check=True)
    assert [path.name for path in (copy / "figures").iterdir()] == ["captions.json"]
