"""Any curve from `mdreduce.core.curves`, drawn without knowing what it is."""

from collections.abc import Iterable, Iterator
from itertools import cycle
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from mdreduce.core.curves import Axis
from mdreduce.report.layout import PanelGrid
from mdreduce.report.style import grey
from mdreduce.report.thinning import BINS, drawable, envelope, thinned

# Lines differ by more than colour, for a page printed in grey.
DASHES = ("-", "--", "-.", ":")
MOST_ERROR_BARS = 60


def curve_figures(curves: Iterable[xr.Dataset]) -> Iterator[PanelGrid]:
    figures: dict[str, list[xr.Dataset]] = {}
    for curve in curves:
        figures.setdefault(curve.attrs["figure"], []).append(curve)
    for name, panels in figures.items():
        letters = [f"({chr(ord('a') + index)})" if len(panels) > 1 else "" for index in range(len(panels))]
        captions = [
            f"{letter} {curve.attrs['caption']}" for letter, curve in zip(letters, panels, strict=True)
        ]
        grid = PanelGrid(name, " ".join(captions).strip(), len(panels))
        for axes, curve, letter in zip(grid.axes, panels, letters, strict=True):
            x, y = (Axis(*(curve.attrs[f"{side}_{key}"] for key in Axis._fields)) for side in "xy")
            legend = _draw(axes, curve, x, y)
            if x.scale == "linear" and np.array_equal(curve["x"], np.rint(curve["x"])):
                axes.locator_params("x", integer=True)
            axes.annotate(
                letter, (0, 1), (-8, 8), "axes fraction", "offset points", ha="right", weight="bold"
            )
            grid.label(axes, x, y)
            grid.panel_legend(axes, legend)
        yield grid


def _on_scale(values: xr.DataArray, axis: Axis) -> np.ndarray:
    return (values.where(values > 0) if axis.scale == "log" else values).to_numpy()


def _draw(axes: Axes, curve: xr.Dataset, x_axis: Axis, y_axis: Axis) -> dict[str, Any]:
    axes.set(xscale=x_axis.scale, yscale=y_axis.scale)
    x = _on_scale(curve["x"], x_axis)
    looks = (({"color": f"C{index}"}, dash) for index, dash in enumerate(cycle(DASHES)))
    legend: dict[str, Any] = {}
    for name, line in curve.data_vars.items():
        if "label" not in line.attrs:
            continue
        look, dash = ({"color": grey(0.85)}, "-") if name == "md" else next(looks)
        points = line.attrs["style"] == "points"
        y = _on_scale(line, y_axis)
        shown = _thinned_on_scale(x, y, x_axis) if len(x) > 2 * BINS else (x, y)
        if points:
            size: dict[str, Any] = {"markersize": 2} if len(x) > MOST_ERROR_BARS else {}
            (handle,) = axes.plot(*shown, marker="o", linestyle="", markeredgewidth=0, **size, **look)
        else:
            (handle,) = axes.plot(*shown, linestyle=dash, **look)
        legend[line.attrs["label"]] = handle
        if f"{name}_lower" in curve:
            band = x, curve[f"{name}_lower"].to_numpy(), curve[f"{name}_upper"].to_numpy()
            if points and len(x) <= MOST_ERROR_BARS:
                axes.vlines(*band, linewidth=0.8, **look)
            else:
                band = envelope(*band) if len(x) > 2 * BINS and x_axis.scale == "linear" else band
                fill = axes.fill_between(*band, alpha=0.2, linewidth=0, **look)
                legend[line.attrs["label"]] = (fill, handle)
    if "chosen" in curve.attrs:
        legend["chosen"] = axes.axvline(curve.attrs["chosen"], color=grey(0.7), linestyle=":", linewidth=1)
    return legend


def _thinned_on_scale(x: np.ndarray, y: np.ndarray, axis: Axis) -> tuple[np.ndarray, np.ndarray]:
    """A log axis spreads the first rows out, so each decade of rows is thinned by itself."""
    if axis.scale == "linear":
        return thinned(x, y)
    rows = np.flatnonzero(drawable(x, y))
    decades = [thinned(x[part], y[part], BINS // 3) for part in np.split(rows, 10 ** np.arange(2, 8))]
    return np.concatenate([part[0] for part in decades]), np.concatenate([part[1] for part in decades])
