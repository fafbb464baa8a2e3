"""A figure of panels in a grid, with margins worked out from its text.

matplotlib's layout engines draw a figure once more for each file, just to measure it. Lengths here are in
inches, as multiples of the style's font size.
"""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path
from matplotlib.ticker import NullFormatter
from matplotlib.transforms import ScaledTranslation

from mdreduce.core.curves import Axis
from mdreduce.report.ticks import Ticks, linear_ticks, log_ticks
from mdreduce.report.wording import power_of_ten, row_names, shortened, unit_text

TICKS = {"linear": linear_ticks, "log": log_ticks}
POINT = 1 / 72
# In font sizes.
LINE, MARGIN, NARROWEST_PANEL = 1.3, 0.6, 17


def _font(setting: Any) -> FontProperties:
    return FontProperties(size=mpl.rcParams[setting])


def _size(setting: str) -> float:
    return _font(setting).get_size_in_points() * POINT


def _width(texts: Sequence[str], setting: str) -> float:
    """Of the widest text, taken to be among those with the most letters."""
    longest = sorted(texts, key=len)[-4:]
    widths = [text_to_path.get_text_width_height_descent(text, _font(setting), False)[0] for text in longest]
    return max(widths, default=0) * POINT


def _wrapped(text: str, room: float, setting: str) -> list[str]:
    lines = []
    for paragraph in text.splitlines():
        width = _width([paragraph], setting)
        letters = len(paragraph) if width <= room else int(0.95 * len(paragraph) * room / width)
        lines += textwrap.wrap(paragraph, max(letters, 8))
    return lines


class Sheet:
    """Plot on `axes`, `label` each, then call `arrange`. `height` is a panel's, in font sizes."""

    def __init__(self, name: str, caption: str, panels: int, columns: int = 2, height: float = 13) -> None:
        self.name, self.caption = name, caption
        self.note = ""
        """Printed under the panels."""
        self.legend: Mapping[str, Any] = {}
        """Artists by label, shown above all panels."""
        self.lead = 1.0
        """How many times wider the first column is than each other."""
        self.counting: set[Axes] = set()
        """Panels whose x takes whole numbers only."""
        self.figure = Figure()
        self.axes = [self.figure.add_axes((0, 0, 1, 1)) for _ in range(panels)]
        self._em = max(map(_size, ("font.size", "axes.labelsize", "xtick.labelsize", "ytick.labelsize")))
        self._width = max(self.figure.get_figwidth(), (NARROWEST_PANEL + 4) * self._em)
        self._columns = max(1, min(columns, panels, int(self._width / (NARROWEST_PANEL * self._em))))
        if panels == 1 and columns > 1:
            self._width = min(self._width, 40 * self._em)
        self._height = height * self._em
        self._labels: dict[Axes, tuple[Axis, Axis | Sequence[str], str, Mapping[str, Any]]] = {}

    def label(
        self,
        axes: Axes,
        x: Axis,
        y: Axis | Sequence[str],
        title: str = "",
        legend: Mapping[str, Any] | None = None,
    ) -> None:
        """Name a panel's axes. A list for `y` names the rows 0, 1, ... of a forest plot."""
        self._labels[axes] = (x, y, title, legend or {})

    def arrange(self, banner: str = "") -> Figure:
        """Place everything, under a line of warning if there is one."""
        margin, columns = MARGIN * self._em, self._columns
        room = self._width - 2 * margin
        gutters = [self._label_y(axes, index) for index, axes in enumerate(self.axes)]
        gutters = [max(gutters[column::columns]) + (column > 0) * self._em for column in range(columns)]
        share = max((room - sum(gutters) - 1.5 * self._em) / (self.lead + columns - 1), 4 * self._em)
        widths = [self.lead * share] + [share] * (columns - 1)
        lefts = [margin + sum(gutters[: column + 1]) + sum(widths[:column]) for column in range(columns)]

        # The figure's height is known last, so places are measured down from its top.
        top = ScaledTranslation(0, 1, self.figure.transFigure)  # type: ignore[arg-type]
        from_top = self.figure.dpi_scale_trans + top
        depth = margin
        depth += self._write(banner, room, (margin, -depth), from_top, weight="bold")
        indent = min(gutters[0], 5 * self._em)
        depth += self._key(self.legend, room - indent, (margin + indent, -depth), from_top)
        boxes = []
        for first in range(0, len(self.axes), columns):
            row = list(zip(self.axes[first : first + columns], lefts, widths, strict=False))
            depth += 0.5 * self._em + max(
                self._key(self._labels[axes][3], width, (left, -depth), from_top)
                + self._title(axes, width + self._em)
                for axes, left, width in row
            )
            depth += self._height
            boxes += [(left, depth, width) for _, left, width in row]
            depth += max(self._label_x(axes, width) for axes, _, width in row) + margin
        depth += self._write(self.note, room, (margin, -depth), from_top)

        self.figure.set_size_inches(self._width, depth)
        for axes, (left, bottom, width) in zip(self.axes, boxes, strict=True):
            axes.set_position(
                (left / self._width, 1 - bottom / depth, width / self._width, self._height / depth)
            )
        return self.figure

    def _write(
        self, text: str, room: float, place: tuple[float, float], transform: Any, **look: Any
    ) -> float:
        lines = _wrapped(text, room * (0.85 if look else 1), "font.size")
        if not lines:
            return 0
        self.figure.text(*place, "\n".join(lines), va="top", transform=transform, **look)
        return (len(lines) * LINE + MARGIN) * _size("font.size")

    def _key(
        self, entries: Mapping[str, Any], room: float, place: tuple[float, float], transform: Any
    ) -> float:
        if not entries:
            return 0
        size = _size("legend.fontsize")
        key = (mpl.rcParams["legend.handlelength"] + mpl.rcParams["legend.handletextpad"]) * size
        gap = mpl.rcParams["legend.columnspacing"] * size
        labels = ["\n".join(_wrapped(label, room - key, "legend.fontsize")) for label in entries]
        widths = sorted(key + _width(label.splitlines(), "legend.fontsize") + gap for label in labels)
        across = max(1, sum(sum(widths[-count:]) <= room + gap for count in range(1, len(labels) + 1)))
        self.figure.legend(
            list(entries.values()),
            labels,
            loc="upper left",
            bbox_to_anchor=place,
            bbox_transform=transform,
            ncols=across,
            borderaxespad=0,
            borderpad=0.1,
            labelspacing=0.3,
        )
        rows = math.ceil(len(labels) / across) + sum(label.count("\n") for label in labels)
        return rows * 1.4 * size

    def _title(self, axes: Axes, room: float) -> float:
        lines = _wrapped(self._labels[axes][2], room, "axes.titlesize")
        if not lines:
            return 0
        axes.set_title("\n".join(lines))
        return len(lines) * LINE * _size("axes.titlesize") + mpl.rcParams["axes.titlepad"] * POINT

    def _label_x(self, axes: Axes, room: float) -> float:
        """Tick and name the x axis, and give the depth that this takes."""
        x = self._labels[axes][0]
        for most in range(8, 1, -1):
            ticks = TICKS[x.scale](*axes.get_xlim(), most, axes in self.counting)
            left, *places, right = axes.xaxis.get_transform().transform(
                np.insert(axes.get_xlim(), 1, ticks.places)
            )
            closest = np.diff(places).min(initial=np.inf) / (right - left) * room
            if closest > _width(ticks.labels, "xtick.labelsize") + self._em:
                break
        _set_ticks(axes.xaxis, ticks)
        lines = _wrapped(_axis_text(x, ticks.exponent), room + 2 * self._em, "axes.labelsize")
        offset = _tick_room("x") + 1.2 * _size("xtick.labelsize")
        axes.set_xlabel("\n".join(lines))
        axes.xaxis.set_label_coords(0.5, -offset / self._height)
        return offset + len(lines) * LINE * _size("axes.labelsize")

    def _label_y(self, axes: Axes, index: int) -> float:
        """Tick and name the y axis, and give the width that this takes."""
        y = self._labels[axes][1]
        if not isinstance(y, Axis):
            names = row_names(y) if index % self._columns == 0 else []
            axes.set_yticks(range(len(names)), names)
            axes.tick_params(axis="y", which="both", length=0)
            return max(_width(names, "ytick.labelsize") + _tick_room("y"), 1.8 * self._em)
        ticks = TICKS[y.scale](*axes.get_ylim(), 6)
        _set_ticks(axes.yaxis, ticks)
        lines = _wrapped(_axis_text(y, ticks.exponent), self._height + 2 * self._em, "axes.labelsize")
        offset = _tick_room("y") + _width(ticks.labels, "ytick.labelsize")
        axes.set_ylabel("\n".join(lines))
        beside = ScaledTranslation(-offset, 0, self.figure.dpi_scale_trans)
        axes.yaxis.set_label_coords(0, 0.5, axes.transAxes + beside)
        return offset + len(lines) * LINE * _size("axes.labelsize")


def _set_ticks(axis: Any, ticks: Ticks) -> None:
    axis.set_ticks(ticks.places, ticks.labels)
    if axis.get_scale() == "log":
        axis.set_ticks(ticks.unlabelled, minor=True)
        axis.set_minor_formatter(NullFormatter())


def _tick_room(side: str) -> float:
    settings: list[Any] = [f"{side}tick.major.size", f"{side}tick.major.pad", "axes.labelpad"]
    return sum(mpl.rcParams[setting] for setting in settings) * POINT


def _axis_text(axis: Axis, exponent: int) -> str:
    unit = f"{power_of_ten(exponent) if exponent else ''} {unit_text(axis.unit)}".strip()
    return f"{shortened(axis.label)} ({unit})" if unit else shortened(axis.label)
