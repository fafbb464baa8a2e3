"""All the figures of one fit."""

from itertools import chain
from pathlib import Path

from mdreduce.core.results import Fit
from mdreduce.report.album import Style
from mdreduce.report.diagnostics import curve_sheets
from mdreduce.report.estimates import posterior_sheets, run_sheets
from mdreduce.report.histories import history_sheets
from mdreduce.report.paths import without_absolute_paths
from mdreduce.report.saving import save_figures


def draw_fit(fit: Fit, folder: str | Path, style: Style = ()) -> None:
    """Write NAME.png and NAME.pdf for each figure, and their captions, into the folder."""
    sheets = chain(
        history_sheets(fit), curve_sheets(fit.curves.values()), run_sheets(fit), posterior_sheets(fit)
    )
    # A figure travels without the page, so it carries the warning itself.
    problems = fit.metrics["problems"]
    banner = f"Not a result. {problems[0]}" if problems else ""
    save_figures(sheets, folder, style, without_absolute_paths(banner, Path.cwd()))
