"""A grid of panels with its caption. matplotlib places the panels and chooses the ticks."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import LogFormatter
from matplotlib.transforms import Bbox

from mdreduce.core.curves import Axis
from mdreduce.report.wording import exact, power_of_ten, row_names, shortened, unit_text

# Lengths in font sizes: a letter's width, a line's height, the least width of a panel, and the room that an
# axis's labels take beside a panel and that a tick's label takes along it.
LETTER, LINE, NARROWEST_PANEL, AXIS_LABELS, TICK_LABEL = 0.58, 1.3, 17, 5, 4
FONT_SIZES: tuple[Any, ...] = (
    "font.size",
    "axes.labelsize",
    "axes.titlesize",
    "xtick.labelsize",
    "legend.fontsize",
)


class PlainLogFormatter(LogFormatter):
    """Labels the ticks that matplotlib would, without mathtext, which is off so that names stay text."""

    def __call__(self, x: float, pos: int | None = None) -> str:
        if not super().__call__(x, pos):
            return ""
        assert self.axis is not None
        if all(1e-4 < end < 1e5 for end in self.axis.get_view_interval()):
            return exact(x)
        mantissa, exponent = f"{x:e}".split("e")
        return f"{float(mantissa):g}×{power_of_ten(int(exponent))}".removeprefix("1×")


class PanelGrid:
    """Plot on `axes`, `label` each, then call `finish`. `height` is one panel's, in font sizes."""

    def __init__(
        self, name: str, caption: str, panels: int, columns: int = 2, height: float = 13, lead: float = 1
    ) -> None:
        """`lead` is how many times wider the first column is than each other."""
        self.name, self.caption = name, caption
        self.note = ""
        """Printed under the panels."""
        self.legend: Mapping[str, Any] = {}
        """Artists by label, shown above all panels."""
        self._font_size = max(FontProperties(size=mpl.rcParams[key]).get_size() for key in FONT_SIZES) / 72
        self._width = max(mpl.rcParams["figure.figsize"][0] / self._font_size, NARROWEST_PANEL + AXIS_LABELS)
        if panels == 1 and columns > 1:
            self._width = min(self._width, 40)
        self._columns = max(1, min(columns, panels, int(self._width / NARROWEST_PANEL)))
        self._rows, self._height = math.ceil(panels / self._columns), height
        self._title_lines = [0] * self._rows
        self._shares = [lead, *[1] * (self._columns - 1)]
        self.figure = Figure(layout="constrained")
        # A legend outside the panels would overlap the title of the same figure, so they get a subfigure.
        self._body = self.figure.add_subfigure(self.figure.add_gridspec()[0])
        grid = self._body.add_gridspec(self._rows, self._columns, width_ratios=self._shares)
        self.axes = [self._body.add_subplot(grid[index]) for index in range(panels)]

    def label(self, axes: Axes, x: Axis, y: Axis | Sequence[str], title: str = "") -> None:
        """Name a panel's axes. A list for `y` names the rows 0, 1, ... of a forest plot."""
        row, column = divmod(self.axes.index(axes), self._columns)
        width = (self._width - AXIS_LABELS * self._columns) * self._shares[column] / sum(self._shares)
        axes.set_title(_wrapped(title, width))
        self._title_lines[row] = max(self._title_lines[row], len(_wrapped(title, width).splitlines()))
        axes.set_xlabel(_wrapped(_axis_text(x), width))
        if isinstance(y, Axis):
            axes.set_ylabel(_wrapped(_axis_text(y), self._height))
        else:
            names = [] if column else row_names(y)
            axes.set_yticks(range(len(names)), names)
            axes.tick_params(axis="y", which="both", length=0)
            width -= LETTER * max(map(len, row_names(y)), default=0) / self._columns
        if x.scale == "linear":
            axes.locator_params("x", nbins=max(int(width / TICK_LABEL), 3))
        for axis, room in ((axes.xaxis, width / TICK_LABEL), (axes.yaxis, self._height / 2)):
            if axis.get_scale() == "log":
                axis.set_major_formatter(PlainLogFormatter())
                # Ticks between the powers of ten are labelled only where there is room.
                axis.set_minor_formatter(PlainLogFormatter(minor_thresholds=(room // 4, room / 16)))

    def panel_legend(self, axes: Axes, entries: Mapping[str, Any]) -> None:
        """A legend above one panel, in place of its title."""
        width = self._width / self._columns - 1.5 * AXIS_LABELS
        lines = _legend(axes, entries, width, loc="lower left", bbox_to_anchor=(0, 1), borderaxespad=0)
        row = self.axes.index(axes) // self._columns
        self._title_lines[row] = max(self._title_lines[row], lines)

    def finish(self, banner: str = "") -> Figure:
        """Add the text around the panels, under a line of warning if there is one, and size the figure."""
        lines = sum(self._title_lines) + _legend(
            self._body, self.legend, self._width, loc="outside upper left"
        )
        look: dict[str, Any] = {"x": 0.01, "ha": "left", "size": "medium"}
        if banner := _wrapped(banner, 0.85 * self._width):
            self.figure.suptitle(banner, weight="bold", **look)
        if note := _wrapped(self.note, self._width):
            self._body.supxlabel(note, **look)
        lines += len(banner.splitlines()) + len(note.splitlines())
        height = self._rows * (self._height + AXIS_LABELS) + LINE * lines
        self.figure.set_size_inches(self._width * self._font_size, height * self._font_size)
        # The layout is solved once for all files. Its last digits vary by process, so they are rounded off.
        ConstrainedLayoutEngine().execute(self.figure)
        self._body.bbox_relative.set_points(self._body.bbox_relative.get_points().round(5))
        for axes in self.axes:
            axes.set_position(Bbox(axes.get_position().get_points().round(5)))
        self.figure.set_layout_engine(None)
        return self.figure


def _legend(parent: Any, entries: Mapping[str, Any], width: float, **place: Any) -> int:
    """Add a legend in as many columns as fit, and give its height in lines."""
    if not entries:
        return 0
    # An entry's symbol and the gap after it take about three font sizes.
    labels = [_wrapped(label, width - 3) for label in entries]
    widths = sorted(3 + LETTER * max(map(len, label.splitlines()), default=0) for label in labels)
    columns = max(1, sum(sum(widths[-count:]) <= width for count in range(1, len(labels) + 1)))
    parent.legend(list(entries.values()), labels, ncols=columns, borderpad=0.1, labelspacing=0.3, **place)
    return math.ceil(len(labels) / columns) + sum(label.count("\n") for label in labels)


def _wrapped(text: str, width: float) -> str:
    return "\n".join(textwrap.fill(line, max(int(width / LETTER), 8)) for line in text.splitlines())


def _axis_text(axis: Axis) -> str:
    unit = unit_text(axis.unit)
    return f"{shortened(axis.label)} ({unit})" if unit else shortened(axis.label)
