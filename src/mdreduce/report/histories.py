"""A variable's history in MD and in the model, for a typical run and for the worst."""

from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes

from mdreduce.core.comparison import r2_by_run
from mdreduce.core.curves import Axis
from mdreduce.core.results import Fit
from mdreduce.ensemble import run_times
from mdreduce.ensemble.discovery import ONLY_RUN
from mdreduce.report.layout import PanelGrid
from mdreduce.report.periodic import window_start, wrapped, wrapped_band
from mdreduce.report.style import MODEL, grey
from mdreduce.report.thinning import drawable, envelope, thinned
from mdreduce.report.wording import counted, fixed, run_text, shortened

SUFFIXES = ("_md", "", "_lower", "_upper")
MOST_ENSEMBLES = 4
# A trace that crosses its mean more often than this is too dense to read, and gets a close-up.
MOST_CROSSINGS = 50
CLOSE_UP_CROSSINGS, CLOSE_UP_ROWS = 10, 80
# A trace with fewer rows is drawn as points.
FEWEST_FOR_A_LINE = 60
# An SDE's mean with no more R² than this has forgotten its start for most of the run.
FORGOTTEN = 0.1


def history_figures(fit: Fit) -> Iterator[PanelGrid]:
    about = fit.description
    for name in about["observed"]:
        yield from _figure(fit, name, "fit", f"The fitted variable, {name}: MD against the model")
    for name in about["validated"]:
        yield from _figure(fit, name, "validation", f"{name} was never fitted: MD against the prediction")


def _figure(fit: Fit, name: str, role: str, subject: str) -> Iterator[PanelGrid]:
    prediction = fit.prediction
    if name not in prediction:
        return
    times = run_times(prediction)
    columns = [prediction[name + suffix].to_numpy() for suffix in SUFFIXES]
    period = prediction[name].attrs.get("period")
    r2 = r2_by_run(fit, name)
    chosen = _choose(fit, r2, np.count_nonzero(drawable(columns[0]), axis=1) > 0)
    if not chosen:
        return
    ends = [_close_up_end(times[row], columns[0][row]) for row in chosen]
    views = [np.inf, min(ends)] if np.isfinite(min(ends)) else [np.inf]

    caption = f"{subject}, which runs freely from its start, with a 95% band."
    if fit.description["likelihood"] != "trajectory" and not any(r2[list(chosen)] > FORGOTTEN):
        caption += " Noise drives it, so the mean soon forgets the start and R² is near 0: judge by the band."
    if len(chosen) > 1:
        caption += " Runs are picked by their R²: a typical run is the median one."
    if len(views) > 1:
        caption += " The close-ups show how each run begins."
    grid = PanelGrid(f"{role}_{name}", caption, len(chosen) * len(views), len(views), height=12, lead=2)
    grid.note = fit.description.get("notes", {}).get(name, "")
    x, y = (Axis(label, prediction[label].attrs.get("units", "")) for label in ("time", name))
    panels = iter(grid.axes)
    for row, why in chosen.items():
        run = str(prediction["run"].values[row])
        named = "" if run == ONLY_RUN else f"{shortened(run_text(run))}: "
        score = f"R²\u00a0=\u00a0{fixed(r2[row])}" if np.isfinite(r2[row]) else "no R²"
        titles = [f"{named}{why}{score}", "close-up"]
        for length, title in zip(views, titles, strict=False):
            axes = next(panels)
            start = times[row][drawable(columns[0][row])].min()
            shown = times[row] <= start + length
            grid.legend = _draw(axes, times[row, shown], [column[row, shown] for column in columns], period)
            grid.label(axes, x, y, title)
    yield grid


def _choose(fit: Fit, r2: np.ndarray, has_data: np.ndarray) -> dict[int, str]:
    """Rows to draw and why: the median of each ensemble and of the held-out runs, and the worst of all."""
    order = np.argsort(np.nan_to_num(r2, nan=-np.inf), kind="stable")
    order = order[has_data[order]]
    if len(order) < 2:
        return dict.fromkeys(order.tolist(), "")
    held_out = fit.prediction["held_out"].to_numpy().astype(bool)[order]
    runs = fit.prediction["run"].to_numpy().astype(str)[order]
    ensembles = fit.description["ensembles"]
    prefixes = [f"{name}/" for name in ensembles[:MOST_ENSEMBLES]] if len(ensembles) > 1 else [""]
    groups = [(order[np.strings.startswith(runs, prefix) & ~held_out], "run") for prefix in prefixes]
    chosen = {}
    for rows, noun in [*groups, (order[held_out], "held-out run")]:
        if len(rows):
            # Of two middle runs the worse is shown, so as not to flatter; but the worst has its own panel.
            if len(rows) == 2:
                chosen[int(rows[1])] = f"better of 2 {noun}s, "
            else:
                rank = f"typical of {counted(len(rows), noun)}" if len(rows) > 1 else f"the only {noun}"
                chosen[int(rows[(len(rows) - 1) // 2])] = f"{rank}, "
    worst = int(order[0])
    chosen[worst] = chosen.get(worst, "held out, " if held_out[0] else "") + f"worst of {len(order):,}, "
    return chosen


def _close_up_end(time: np.ndarray, md: np.ndarray) -> float:
    """How long a stretch shows single swings, or infinity if the whole trace does."""
    present = drawable(md)
    time, md = time[present], md[present]
    # Jitter about the mean is no swing.
    away = np.flatnonzero(np.abs(md - md.mean()) > 0.3 * md.std())
    crossings = away[:-1][np.diff(md[away] > md.mean())]
    if len(crossings) <= MOST_CROSSINGS:
        return np.inf
    return min(
        time[min(max(crossings[CLOSE_UP_CROSSINGS], CLOSE_UP_ROWS), len(time) - 1)] - time[0],
        (time[-1] - time[0]) / 4,
    )


def _draw(axes: Axes, time: np.ndarray, columns: list[np.ndarray], period: float | None) -> dict[str, Any]:
    md, mean, lower, upper = columns
    width = mpl.rcParams["lines.linewidth"]
    look: dict[str, Any] = {"linestyle": "-", "linewidth": 0.55 * width}
    if drawable(md).sum() < FEWEST_FOR_A_LINE:
        look = {"marker": "o", "linestyle": ""}
    elif period:
        # A line would break at nearly every row of a variable that sits at the wrap.
        look = {"marker": "o", "linestyle": "", "markersize": 1.5, "markeredgewidth": 0}
    if period:
        start = window_start(md, period)
        edges = wrapped_band(time, mean, lower, upper, start, period)
        md, mean = wrapped(md, start, period), wrapped(mean, start, period)
        inside = np.r_[md, *(edge[(edge > start) & (edge < start + period)] for edge in edges[1:])]
        margin = 0.05 * (np.nanmax(inside) - np.nanmin(inside)) or period
        axes.set_ylim(max(np.nanmin(inside) - margin, start), min(np.nanmax(inside) + margin, start + period))
    else:
        edges = envelope(time, lower, upper)
    band = axes.fill_between(*edges, color=MODEL, alpha=0.25, linewidth=0, zorder=2.1)
    (data,) = axes.plot(*thinned(time, md, period=period), color=grey(0.7), **look)
    line = thinned(time, mean, period=period)
    (model,) = axes.plot(*line, color=MODEL, linestyle="-", linewidth=0.9 * width, zorder=3)
    return {"MD": data, "model": model, "95% band": band}
