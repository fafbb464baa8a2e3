"""The figure that ranks fits to the same data."""

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from mdreduce.core.curves import Axis
from mdreduce.report.captions import Style
from mdreduce.report.estimates import forest
from mdreduce.report.layout import PanelGrid
from mdreduce.report.saving import save_figures
from mdreduce.report.style import MODEL, grey

# Column: its axis, the column of its standard error, and the value to mark.
PANELS = {
    "score": ("left-out error (lower is better)", "score_sd", None),
    "difference": ("difference from the best", "difference_sd", 0),
    "velocity_r2": ("velocity R² (higher is better)", None, None),
    "overconfidence": ("overconfidence (1 is honest)", None, 1),
}


def draw_ranking(comparison: pd.DataFrame, folder: Path, style: Style) -> None:
    """One figure for each group of fits. Those that have no rank are left out."""
    save_figures(_figures(comparison), folder, style)


def _figures(comparison: pd.DataFrame) -> Iterator[PanelGrid]:
    for index, (data, group) in enumerate(comparison.groupby("data", sort=False)):
        sound = group.dropna(subset="rank")
        columns = [column for column in PANELS if sound[column].notna().any()]
        if len(sound) < 2 or not columns:
            continue
        caption = f"Fits to {data}, best first. Bars reach one standard error each way."
        name = f"comparison_{index + 1}" if index else "comparison"
        grid = PanelGrid(name, caption, len(columns), height=1.6 * len(sound) + 1.5)
        for axes, column in zip(grid.axes, columns, strict=True):
            label, sd_column, mark = PANELS[column]
            estimate = sound[column].astype(float)
            sd = sound[sd_column].astype(float) if sd_column else 0.0
            if mark is not None:
                axes.axvline(mark, color=grey(0.6), linestyle=":", linewidth=0.9)
                axes.update_datalim([(0, 0), (mark, 0)])
            if column == "velocity_r2":
                axes.update_datalim([(0, 0), (1, 0)])
            forest(
                axes,
                pd.DataFrame({"estimate": estimate, "lower": estimate - sd, "upper": estimate + sd}),
                MODEL,
            )
            grid.label(axes, Axis(label), list(sound["fit"]))
        yield grid
