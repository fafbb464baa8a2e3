"""Figures and the page. Nothing here fits or scores anything, and nothing imports JAX."""

from mdreduce.report.fit_figures import draw_fit
from mdreduce.report.page import write_report
from mdreduce.report.screening import draw_screening
from mdreduce.report.style import check_style

__all__ = ["check_style", "draw_fit", "draw_screening", "write_report"]
