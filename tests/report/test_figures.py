import json
import os
import subprocess
import sys
from dataclasses import replace

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.image import imread
from matplotlib.text import Text
from report.studies import AWKWARD, make_fit, make_traces, with_blanks, with_one_figure

from mdreduce import InputError
from mdreduce.report import check_style, draw_fit, draw_screening


@pytest.fixture
def drawn(monkeypatch):
    """The figures by name, drawn once and coarsely in place of being written, to be looked into."""
    figures = {}

    def keep(figure, path, **options):
        path.touch()
        if path.suffix == ".png":
            FigureCanvasAgg(figure).draw()
            figures[path.stem.removeprefix(".mdreduce-partial-")] = figure

    monkeypatch.setattr(Figure, "savefig", keep)
    return figures


def texts(figure):
    """The text that is drawn, which leaves out the labels of ticks beyond an axis's ends."""
    beyond = [
        tick.label1
        for axis in figure.findobj(mpl.axis.Axis)
        for tick in (*axis.get_major_ticks(), *axis.get_minor_ticks())
        if not min(axis.get_view_interval()) <= tick.get_loc() <= max(axis.get_view_interval())
    ]
    return [
        text for text in figure.findobj(Text) if text.get_visible() and text.get_text() and text not in beyond
    ]


def words(figure):
    return " ".join(" ".join(text.get_text() for text in texts(figure)).split())


def assert_legible(figure):
    boxes = [(text.get_text(), text.get_window_extent().padded(-1)) for text in texts(figure)]
    for index, (text, box) in enumerate(boxes):
        assert figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max), f"{text!r} is cut off"
        assert not [other for other, place in boxes[:index] if box.overlaps(place)], f"{text!r} overlaps"


def test_another_process_writes_the_same_bytes_without_jax(tmp_path):
    script = """
import sys
from report.studies import make_fit, with_one_figure
from mdreduce.report import draw_fit
draw_fit(with_one_figure(make_fit()), sys.argv[1])
assert "jax" not in sys.modules and "matplotlib.pyplot" not in sys.modules
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONHASHSEED": "7"}
    subprocess.run([sys.executable, "-c", script, tmp_path / "there"], env=environment, check=True)
    with mpl.rc_context({"lines.linewidth": 9, "font.size": 20, "savefig.bbox": "tight"}):
        before = dict(mpl.rcParams.copy())
        draw_fit(with_one_figure(make_fit()), tmp_path / "here")
        assert dict(mpl.rcParams.copy()) == before
    here, there = (
        {path.name: path.read_bytes() for path in (tmp_path / side).iterdir()} for side in ("here", "there")
    )
    assert sorted(here) == ["captions.json", "fit_energy.pdf", "fit_energy.png"]
    assert here == there
    assert b"/Subtype /Image" not in here["fit_energy.pdf"]
    assert b"/FontFile2" in here["fit_energy.pdf"]
    assert b"/Type3" not in here["fit_energy.pdf"]


def test_a_style_file_is_honoured_but_cannot_turn_names_into_tex(tmp_path):
    style = tmp_path / "journal.mplstyle"
    style.write_text("figure.figsize: 3.5, 3\nsavefig.dpi: 100\ntext.usetex: True\n")
    draw_fit(with_one_figure(make_fit(variable="$e_{ $")), tmp_path, ["dark_background", style])
    (picture,) = map(imread, tmp_path.glob("*.png"))
    assert picture.shape[1] == 350
    assert picture[0, 0, :3].tolist() == [0, 0, 0]


def test_an_unknown_style_gets_the_nearest_name():
    with pytest.raises(InputError, match=r"style: 'gplot'.*Did you mean 'ggplot'"):
        check_style(["gplot"])


def test_histories_show_the_median_and_the_worst_run_with_units(drawn, tmp_path):
    fit = make_fit()
    draw_fit(fit, tmp_path)
    assert list(drawn) == ["fit_energy", "validation_velocity", "spectrum", "runs", "posterior"]
    assert list(json.loads((tmp_path / "captions.json").read_text())) == list(drawn)
    worst = fit.prediction.sel(run="04")
    r2 = 1 - ((worst.velocity_md - worst.velocity) ** 2).mean() / worst.velocity_md.var()
    shown = words(drawn["validation_velocity"])
    for expected in (
        "run 02: typical of 5",
        f"run 04: worst of 5, R² = {r2:.2f}",
        "velocity (σ/τ)",
        "time (τ)",
    ):
        assert expected in shown
    assert fit.description["notes"]["velocity"] in shown
    assert "prior: lognormal" in words(drawn["posterior"])
    for figure in drawn.values():
        assert_legible(figure)


def test_each_ensemble_and_the_held_out_runs_get_a_panel(drawn, tmp_path):
    fit = with_one_figure(
        make_fit([f"{name}/{run}" for name in ("cold", "hot") for run in range(4)], rows=50)
    )
    fit.description["ensembles"] = ["cold", "hot"]
    fit.prediction["held_out"][[3, 4]] = [1, 0]
    draw_fit(fit, tmp_path)
    shown = words(drawn["fit_energy"])
    assert "cold/3: the only held-out run" in shown
    assert shown.count("typical of") == 2


@pytest.mark.parametrize(
    "style", [[], [{"figure.figsize": (3.4, 3), "font.family": "serif"}], ["seaborn-v0_8-poster"]]
)
def test_names_stay_text_and_a_problem_is_on_every_figure(drawn, tmp_path, style):
    fit = make_fit(AWKWARD, rows=40, variable="_$e/<b> $")
    fit.description["validated"] = []
    draw_fit(fit, tmp_path, style)
    assert set(AWKWARD) <= {text.get_text() for text in texts(drawn["runs"])}
    assert "_$e/<b> $ model" in words(drawn["spectrum"])
    assert all(path.is_file() for path in tmp_path.iterdir())
    for figure in drawn.values():
        assert_legible(figure)
    drawn.clear()
    draw_fit(replace(fit, metrics=fit.metrics | {"problems": ["The fit did not converge."]}), tmp_path, style)
    assert len(drawn) == 2
    for figure in drawn.values():
        assert "Not a result. The fit did not converge." in words(figure)
        assert_legible(figure)


def test_a_parameter_that_needs_several_runs_is_not_shown_run_by_run(drawn, tmp_path):
    fit = make_fit(rows=40)
    fit.runs.loc[fit.runs["parameter"] == "decay_rate", "upper"] = 1e6
    draw_fit(fit, tmp_path)
    assert [axes.get_xlabel().split()[0] for axes in drawn["runs"].axes] == ["omega"]
    assert "one run alone does not determine it: decay_rate." in words(drawn["runs"])


def test_a_fit_without_numbers_is_still_drawn(drawn, tmp_path):
    fit = make_fit(3, rows=40)
    fit.parameters.loc[:, ["lower", "upper"]] = [[np.nan, np.nan], [-np.inf, np.inf]]
    fit.runs.loc[:, ["lower", "upper"]] = [-np.inf, np.inf]
    fit.prediction["energy"][:] = np.nan
    fit.prediction["velocity_upper"][:] = np.inf
    fit.groups["posterior"]["decay_rate"][:] = np.nan
    fit.curves["spectrum"]["md"][:] = 0
    draw_fit(fit, tmp_path)
    assert len(drawn) == 5
    assert not [name for name, figure in drawn.items() if "nan" in words(figure).split()]


def test_a_blank_quantity_is_named_and_not_drawn(drawn, tmp_path):
    draw_fit(with_blanks(make_fit(rows=40), "decay_rate"), tmp_path)
    for name in ("runs", "posterior"):
        assert [axes.get_xlabel().split()[0] for axes in drawn[name].axes] == ["omega"]
        assert "No result, so not shown: decay_rate." in words(drawn[name])


def rotor(rows, start, half_width=30):
    """A fit to an angle that turns three times, with the period from `start`, and its true mean."""
    fit = with_one_figure(make_fit(1, rows, "phi"))
    turning = 7.2 * fit.prediction.time.values[None]
    noise = np.random.default_rng(0).normal(0, 10, turning.shape)
    mean = (turning + 180) % 360 - 180
    columns = {"": mean, "_lower": mean - half_width, "_upper": mean + half_width}
    for suffix, values in (columns | {"_md": (turning + noise - start) % 360 + start}).items():
        fit.prediction[f"phi{suffix}"] = ("run", "time"), values, {"period": 360.0}
    return fit


@pytest.mark.parametrize(("rows", "start"), [(100, -180), (300, 0), (30_000, -180)])
def test_a_periodic_variable_is_drawn_within_its_period(drawn, tmp_path, rows, start):
    draw_fit(rotor(rows, start), tmp_path)
    axes = drawn["fit_phi"].axes[0]
    assert axes.get_ylim() == (start, start + 360)
    assert "R² = 0.99" in words(drawn["fit_phi"])
    assert all(np.nanmax(np.abs(np.diff(line.get_ydata()))) < 180 for line in axes.lines)
    time, angle = np.random.default_rng(1).uniform([0, start], [150, start + 360], (2000, 2)).T
    (band,) = axes.collections
    covered = sum(path.contains_points(np.c_[time, angle]) for path in band.get_paths())
    np.testing.assert_array_equal(covered, np.abs((angle - 7.2 * time + 180) % 360 - 180) < 30)


def test_screening_draws_no_line_across_a_wrap(drawn, tmp_path):
    traces, verdicts = make_traces(2)
    traces["energy"] = (traces.energy % 4).assign_attrs(period=4.0)
    draw_screening(traces[["energy"]], verdicts, tmp_path)
    (lines,) = drawn["screening"].findobj(LineCollection)
    assert all(np.nanmax(np.abs(np.diff(path.vertices[:, 1]))) <= 2 for path in lines.get_paths())


@pytest.mark.parametrize(("runs", "rows"), [(1, 1_000_000), (1000, 200)])
def test_large_studies_give_small_legible_figures(drawn, tmp_path, runs, rows):
    traces, verdicts = make_traces(runs, rows)
    verdicts.loc[10:300, ["status", "reason", "start", "end"]] = ["drop", "too hot", np.nan, np.nan]
    draw_screening(traces, verdicts, tmp_path / "screening")
    draw_fit(replace(make_fit(runs, rows), curves={}, groups={}), tmp_path / "fit")
    for figure in drawn.values():
        assert_legible(figure)
        assert figure.get_figheight() < 9
        assert max(len(line.get_xdata()) for line in figure.findobj(mpl.lines.Line2D)) < 1500


def test_screening_shows_each_fault_on_the_scale_of_the_healthy_runs(drawn, tmp_path):
    traces, verdicts = make_traces()
    draw_screening(traces, verdicts[::-1], tmp_path)
    hot, unstable = drawn["screening"].axes
    assert hot.get_title("left") == "run 02: dropped\nits temperature is 0.7, not 0.3"
    assert hot.get_ylabel() == "temperature (ε/kB)"
    assert hot.get_ylim()[0] < 0.3 < 0.7 < hot.get_ylim()[1]
    assert unstable.get_title("left").startswith("run 03: trimmed")
    assert 15 < unstable.get_ylim()[1] < 30
    assert_legible(drawn["screening"])


def test_screening_is_drawn_when_no_run_is_kept_or_readable(drawn, tmp_path):
    traces, verdicts = make_traces(2)
    traces["energy"][0] = np.nan
    verdicts = verdicts.assign(status="drop", reason=f"cannot read {tmp_path}/log", start=np.nan, end=np.nan)
    draw_screening(traces, verdicts, tmp_path)
    assert "no values to draw" in words(drawn["screening"])
    assert tmp_path.name not in words(drawn["screening"])


def test_drawing_again_removes_old_figures_and_nothing_else(drawn, tmp_path):
    (tmp_path / "mine.png").touch()
    for variable in ("energy", "heat"):
        draw_fit(with_one_figure(make_fit(1, 20, variable)), tmp_path)
    assert sorted(path.name for path in tmp_path.glob("*.p*")) == ["fit_heat.pdf", "fit_heat.png", "mine.png"]
