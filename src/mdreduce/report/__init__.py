"""Figures and the page. Nothing here fits or scores anything, and nothing imports JAX."""

from mdreduce.core.lazy import on_first_use

# Loaded on first use: a job that draws needs no Jinja, and a page with nothing to draw no matplotlib.
_HOMES = {
    "check_style": "style",
    "draw_conditions": "conditions",
    "draw_fit": "fit_figures",
    "draw_screening": "screening",
    "write_report": "page",
}
__all__ = list(_HOMES)
__getattr__ = on_first_use(__name__, _HOMES)
