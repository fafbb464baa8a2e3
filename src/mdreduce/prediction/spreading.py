"""The MD beside runs simulated from an SDE: a history, a distribution, the mean square displacement."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import xarray as xr

from mdreduce.core.curves import Axis, Line, curve
from mdreduce.prediction.diagnostics import evenly_spaced, labeller
from mdreduce.prediction.predictor import Predicted

BINS, HISTORY_ROWS = 60, 600
LAGS, ORIGINS = 50, 20_000


def spreading_curves(
    name: str, predicted: Sequence[Predicted], units: Mapping[str, str], observable: str
) -> dict[str, xr.Dataset]:
    """`observable` is the model's name for the variable. A velocity is summed into a displacement."""
    spacing, *both = evenly_spaced(predicted)
    if not both[0]:
        return {}
    label = labeller(name, units)

    def lines(md: np.ndarray, simulated: np.ndarray, *, jumps: bool = False) -> dict[str, Line]:
        style: Literal["line", "points"] = "points" if jumps else "line"
        return {"md": Line("MD", md, style=style), "model": Line("model", simulated, style=style)}

    period = predicted[0].period
    wrapped = [[period.wrap(x) for x in series] for series in both] if period else both
    values = [np.concatenate(series) for series in wrapped]
    low, high = np.quantile(values[0][:: 1 + len(values[0]) // ORIGINS], [0.001, 0.999])
    span = low - (high - low) / 10, high + (high - low) / 10
    if period:
        span = max(span[0], period.start), min(span[1], period.start + period.length)
    counts, edges = zip(*(np.histogram(each, BINS, span) for each in values), strict=True)
    width = edges[0][1] - edges[0][0]
    md, simulated = (series[0] for series in wrapped)
    shown = min(len(md), HISTORY_ROWS)
    curves = {
        f"{name} history": curve(
            "simulated_history",
            f"The end of one run's {name}, beside a simulated run. They should look alike, not coincide.",
            spacing * np.arange(shown),
            (Axis("time", label("time")), Axis(name, label("x"))),
            lines(md[-shown:], simulated[-shown:], jumps=bool(period)),
        ),
        f"{name} distribution": curve(
            "spreading",
            f"Distribution of {name}, in the MD and in runs simulated from the fit.",
            edges[0][1:] - width / 2,
            (Axis(name, label("x")), Axis("density", label("1/x"))),
            lines(*(count / (len(values[0]) * width) for count in counts)),
        ),
    }
    if observable not in ("velocity", "position") and not period:
        return curves
    if observable == "velocity":
        both = [[spacing * (np.cumsum(v) - v / 2) for v in series] for series in both]
    lags = np.unique(np.geomspace(1, max(map(len, both[0])) // 10, LAGS).astype(int))
    every = 1 + len(values[0]) // ORIGINS
    squares = (
        np.array(
            [np.mean(np.concatenate([(x[lag::every] - x[:-lag:every]) ** 2 for x in paths])) for lag in lags]
        )
        for paths in both
    )
    unit = label("x^2*time^2" if observable == "velocity" else "x^2")
    curves[f"{name} mean square displacement"] = curve(
        "spreading",
        f"Mean square displacement from {name}, likewise.",
        lags * spacing,
        (Axis("lag", label("time"), "log"), Axis("mean square displacement", unit, "log")),
        lines(*squares),
    )
    return curves
