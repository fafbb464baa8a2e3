"""All the figures of one fit."""

from itertools import chain
from pathlib import Path

from mdreduce.core.results import Fit
from mdreduce.report.captions import Style
from mdreduce.report.diagnostics import curve_figures
from mdreduce.report.estimates import posterior_figures, run_figures
from mdreduce.report.histories import history_figures
from mdreduce.report.paths import without_absolute_paths
from mdreduce.report.saving import save_figures


def draw_fit(fit: Fit, folder: str | Path, style: Style = ()) -> None:
    """Write NAME.png and NAME.pdf for each figure, and their captions, into the folder."""
    problems = fit.metrics["problems"]
    grids = chain(history_figures(fit), curve_figures(fit.curves.values()))
    if not problems:
        grids = chain(grids, run_figures(fit), posterior_figures(fit))
    # A figure is often shown without the page, so it carries the warning itself.
    banner = f"Not a result. {problems[0]}" if problems else ""
    save_figures(grids, folder, style, without_absolute_paths(banner, Path.cwd()))
