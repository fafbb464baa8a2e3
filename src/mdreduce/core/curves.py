"""A common format for diagnostic plots, so that the report can draw a new one with no new code.

A curve is a Dataset on one dimension `x`. Each variable is a line named by its `label` attribute, with an
optional band in NAME_lower and NAME_upper. The line called `md` is the data. Curves with the same `figure`
attribute are panels of one figure.
"""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike


class Axis(NamedTuple):
    label: str
    unit: str = ""
    scale: Literal["linear", "log"] = "linear"


class Line(NamedTuple):
    label: str
    values: ArrayLike
    band: tuple[ArrayLike, ArrayLike] | None = None
    style: Literal["line", "points"] = "line"


def curve(
    figure: str,
    caption: str,
    x: ArrayLike,
    axes: tuple[Axis, Axis],
    lines: Mapping[str, Line],
    chosen: float | None = None,
) -> xr.Dataset:
    """One panel of the figure with file name `figure`. `chosen` marks a place on the x axis."""
    variables: dict[str, tuple] = {}
    for name, line in lines.items():
        variables[name] = ("x", np.asarray(line.values, float), {"label": line.label, "style": line.style})
        for side, edge in zip(("lower", "upper"), line.band or (), strict=False):
            variables[f"{name}_{side}"] = ("x", np.broadcast_to(edge, np.shape(x)).astype(float))
    attrs: dict[str, str | float] = {"figure": figure, "caption": caption}
    for side, axis in zip("xy", axes, strict=True):
        attrs |= {f"{side}_{key}": value for key, value in axis._asdict().items()}
    if chosen is not None:
        attrs["chosen"] = chosen
    return xr.Dataset(variables, {"x": np.asarray(x, float)}, attrs)
