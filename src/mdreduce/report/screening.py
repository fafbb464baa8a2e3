"""Why each run was trimmed or dropped, against the runs that were kept."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection

from mdreduce.core.curves import Axis
from mdreduce.ensemble import run_times
from mdreduce.report.captions import Style
from mdreduce.report.layout import PanelGrid
from mdreduce.report.paths import without_absolute_paths
from mdreduce.report.saving import save_figures
from mdreduce.report.style import CONTRAST, MODEL, grey
from mdreduce.report.thinning import BINS, drawable, envelope, evenly, thinned
from mdreduce.report.wording import PAST_TENSE, counted, number, run_text, shortened, with_symbols

MOST_PANELS = 12
MOST_KEPT_LINES = 12
MOST_FAULTY_LINES = 20
MOST_OVERVIEW_PANELS = 4


def draw_screening(traces: xr.Dataset, verdicts: pd.DataFrame, folder: str | Path, style: Style = ()) -> None:
    """Write screening.png, screening.pdf and their caption into the folder."""
    save_figures(_figures(traces, verdicts), folder, style)


def _figures(traces: xr.Dataset, verdicts: pd.DataFrame) -> Iterator[PanelGrid]:
    times = run_times(traces)
    variables = [str(name) for name, values in traces.data_vars.items() if values.dims == ("run", "time")]
    verdicts = verdicts.set_index("run", drop=False).loc[traces["run"].values].reset_index(drop=True)
    named = verdicts.get("variable", pd.Series("", verdicts.index))
    verdicts["variable"] = named.where(named.isin(variables), variables[0])
    kept = np.flatnonzero(verdicts["status"] == "keep")
    faulty = verdicts.drop(index=kept)

    if faulty.empty:
        panels = [(name, faulty) for name in variables[:MOST_OVERVIEW_PANELS]]
        caption = "The traces as read. Screening kept every run whole."
    else:
        keys = ["run", "variable"] if len(faulty) <= MOST_PANELS else ["status", "variable"]
        panels = [(group["variable"].iloc[0], group) for _, group in faulty.groupby(keys, sort=False)]
        caption = "What was set aside, in the variable that shows the fault, against the runs kept whole."
    grid = PanelGrid("screening", caption, len(panels), height=11)
    legend: dict[str, Any] = {}
    for axes, (name, group) in zip(grid.axes, panels, strict=True):
        values = traces[name].to_numpy().astype(float, copy=False)
        period = traces[name].attrs.get("period")
        legend |= _draw_kept(axes, times[kept], values[kept], grey(0.4) if len(group) else MODEL, period)
        if len(group):
            legend |= _draw_faulty(axes, times, values, group, period)
        x, y = (Axis(label, traces[label].attrs.get("units", "")) for label in ("time", name))
        grid.label(axes, x, y, _title(group))
    grid.legend = legend
    yield grid


def _title(group: pd.DataFrame) -> str:
    if group.empty:
        return ""
    first = group.iloc[0]
    status, run = PAST_TENSE[first["status"]], shortened(run_text(str(first["run"])))
    reason = shortened(
        with_symbols(without_absolute_paths(first["reason"].partition("; ")[0], Path.cwd())), 200
    )
    if len(group) == 1:
        return f"{run}: {status}\n{reason}"
    drawn = f" ({MOST_FAULTY_LINES} drawn)" if len(group) > MOST_FAULTY_LINES else ""
    return f"{counted(len(group), 'run')} {status}{drawn}\nFor one, {run}: {reason}"


def _lines(axes: Axes, lines: list[tuple[np.ndarray, np.ndarray]], **look: Any) -> LineCollection:
    collection = LineCollection([np.column_stack(line) for line in lines], **look)
    axes.add_collection(collection)
    axes.autoscale_view()
    return collection


def _draw_kept(
    axes: Axes, times: np.ndarray, values: np.ndarray, colour: Any, period: float | None
) -> dict[str, Any]:
    if not len(values):
        return {}
    # Each bin holds a few rows of every run. Narrower bins would make the band jagged if clocks differ.
    bins = int(np.clip(np.median(drawable(values).sum(axis=1)) / 2, 20, 300))
    band = axes.fill_between(*envelope(times, values, values, bins), color=grey(0.13), linewidth=0)
    # With too few points, the noise of a lone run would look like an oscillation.
    each = max(200, BINS // len(values))
    lines = [thinned(times[row], values[row], each, period) for row in evenly(len(values), MOST_KEPT_LINES)]
    drawn = _lines(axes, lines, color=colour, linewidth=0.3, zorder=1.5)
    return {f"{counted(len(values), 'run')} kept whole": (band, drawn)}


def _draw_faulty(
    axes: Axes, times: np.ndarray, values: np.ndarray, group: pd.DataFrame, period: float | None
) -> dict[str, Any]:
    group = group.iloc[evenly(len(group), MOST_FAULTY_LINES)]
    rows = group.index.to_numpy()
    if np.isnan(values[rows]).all():
        axes.text(0.5, 0.9, "no values to draw", color=CONTRAST, ha="center", transform=axes.transAxes)
        return {}
    spans = group[["start", "end"]].to_numpy(float)
    cut_off = (times[rows] < spans[:, :1]) | (times[rows] > spans[:, 1:])
    sound = values[rows][~cut_off & np.isfinite(spans[:, :1]) & drawable(values[rows])]
    low, high = _limits(np.r_[axes.dataLim.intervaly, sound], values[rows][~cut_off], values[rows])
    # Huge values overflow the renderer. They are clipped far outside the panel, so the slope looks right.
    reach = 1e3 * (high - low)
    used, unused, strays = [], [], []
    for row, start, end in zip(rows, group["start"], group["end"], strict=True):
        time, value = times[row], values[row].clip(low - reach, high + reach)
        inside = (time >= start) & (time <= end)
        used.append(thinned(time[inside], value[inside], 300, period))
        parts = [~(time > start), time >= end] if inside.any() else [np.isfinite(time)]
        unused += [thinned(time[part], value[part], 300, period) for part in parts]
        beyond = np.flatnonzero((value < low) | (value > high))
        strays += [(time[index], high if value[index] > high else low) for index in beyond[:1]]

    width = 0.8 if len(group) == 1 else 0.4
    legend: dict[str, Any] = {"set aside": _lines(axes, unused, color=CONTRAST, linewidth=width, zorder=3)}
    if group["start"].notna().any():
        legend["kept part"] = _lines(axes, used, color=MODEL, linewidth=width, zorder=2)
    if len(group) == 1:
        span = times[rows[0]]
        for edge in (group["start"].iloc[0], group["end"].iloc[0]):
            if np.nanmin(span) < edge < np.nanmax(span):
                legend["cut"] = axes.axvline(edge, color=grey(0.8), linestyle=":", linewidth=0.8)
    if strays:
        marks = axes.plot(*np.transpose(strays), "X", color=CONTRAST, markersize=5, clip_on=False, zorder=4)
        legend["goes off scale"] = marks[0]
    if strays and len(group) == 1:
        peak = values[rows[0], np.nanargmax(np.abs(values[rows[0]] - (low + high) / 2))]
        late = strays[0][0] > np.mean(axes.get_xlim())
        upward = strays[0][1] == high
        axes.annotate(
            f"reaches {number(peak, 4)}",
            strays[0],
            (-8 if late else 8, -1 if upward else 2),
            textcoords="offset points",
            ha="right" if late else "left",
            va="top" if upward else "bottom",
            annotation_clip=False,
        )
    axes.set_ylim(low, high)
    return legend


def _limits(kept: np.ndarray, bulk: np.ndarray, faulty: np.ndarray) -> tuple[float, float]:
    """Limits that hold all kept values, the middle half of `bulk`, and any faulty values that lie near."""
    bulk, faulty = bulk[drawable(bulk)], faulty[drawable(faulty)]
    known = np.r_[kept[np.isfinite(kept)], np.quantile(bulk, [0.25, 0.75]) if bulk.size else []]
    low, high = (known.min(), known.max()) if known.size else (0.0, 0.0)
    width = high - low or abs(high) / 100 or 1.0
    near = faulty[(faulty > low - 4 * width) & (faulty < high + 4 * width)]
    low, high = near.min(initial=low), near.max(initial=high)
    margin = max(high - low, width) * (0.05 if near.size == faulty.size else 0.2)
    return low - margin, high + margin
