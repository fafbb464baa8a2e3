"""A variable's history in MD and in the model, for a typical run and for the worst."""

from collections.abc import Iterator
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes

from mdreduce.core.curves import Axis
from mdreduce.core.results import Fit
from mdreduce.ensemble import run_times
from mdreduce.ensemble.discovery import ONLY_RUN
from mdreduce.report.sheet import Sheet
from mdreduce.report.style import MODEL, grey
from mdreduce.report.thinning import drawable, envelope, thinned
from mdreduce.report.wording import counted, fixed, run_text, shortened

SUFFIXES = ("_md", "", "_lower", "_upper")
MOST_ENSEMBLES = 4
# In crossings of the trace's mean: more than the first is a smear, and the second is a readable stretch.
SMEAR, CLOSE_UP = 50, 10
# An SDE's mean with no more R² than this has forgotten its start for most of the run.
FORGOTTEN = 0.1


def history_sheets(fit: Fit) -> Iterator[Sheet]:
    about = fit.description
    for name in about["observed"]:
        yield from _sheet(fit, name, "fit", f"The fitted variable, {name}: MD against the model")
    for name in about["validated"]:
        yield from _sheet(fit, name, "validation", f"{name} was never fitted: MD against the prediction")


def _sheet(fit: Fit, name: str, role: str, subject: str) -> Iterator[Sheet]:
    prediction = fit.prediction
    if name not in prediction:
        return
    times = run_times(prediction)
    columns = [prediction[name + suffix].to_numpy() for suffix in SUFFIXES]
    r2 = _r2(columns[0], columns[1])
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
    sheet = Sheet(f"{role}_{name}", caption, len(chosen) * len(views), len(views), height=12)
    sheet.lead = 2
    sheet.note = fit.description.get("notes", {}).get(name, "")
    x, y = (Axis(label, prediction[label].attrs.get("units", "")) for label in ("time", name))
    panels = iter(sheet.axes)
    for row, why in chosen.items():
        run = str(prediction["run"].values[row])
        named = "" if run == ONLY_RUN else f"{shortened(run_text(run))}: "
        titles = [f"{named}{why}R²\u00a0=\u00a0{fixed(r2[row])}", "close-up"]
        for length, title in zip(views, titles, strict=False):
            axes = next(panels)
            start = times[row][drawable(columns[0][row])].min()
            shown = times[row] <= start + length
            sheet.legend = _draw(axes, times[row, shown], *(column[row, shown] for column in columns))
            sheet.label(axes, x, y, title)
    yield sheet


def _r2(md: np.ndarray, model: np.ndarray) -> np.ndarray:
    """The share of each run's variance that the model explains: (run, time) -> (run,)."""
    present = drawable(md, model)
    with np.errstate(all="ignore"):
        mean = np.sum(md, axis=1, where=present, keepdims=True) / present.sum(axis=1, keepdims=True)
        return 1 - np.sum((md - model) ** 2, 1, where=present) / np.sum((md - mean) ** 2, 1, where=present)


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
            rank = {1: f"the only {noun}", 2: f"better of 2 {noun}s"}.get(len(rows))
            # Of two middle runs, the worse one: the figure must not flatter.
            chosen[int(rows[1 if len(rows) == 2 else (len(rows) - 1) // 2])] = (
                f"{rank or 'typical of ' + counted(len(rows), noun)}, "
            )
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
    if len(crossings) <= SMEAR:
        return np.inf
    return min(time[max(crossings[CLOSE_UP], 80)] - time[0], (time[-1] - time[0]) / 4)


def _draw(
    axes: Axes, time: np.ndarray, md: np.ndarray, mean: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> dict[str, Any]:
    width = mpl.rcParams["lines.linewidth"]
    band = axes.fill_between(*envelope(time, lower, upper), color=MODEL, alpha=0.25, linewidth=0, zorder=2.1)
    look: dict[str, Any] = {"linestyle": "-", "linewidth": 0.55 * width}
    if drawable(md).sum() < 60:
        look = {"marker": "o", "linestyle": ""}
    (data,) = axes.plot(*thinned(time, md), color=grey(0.7), **look)
    (model,) = axes.plot(*thinned(time, mean), color=MODEL, linestyle="-", linewidth=0.9 * width, zorder=3)
    return {"MD": data, "model": model, "95% band": band}
