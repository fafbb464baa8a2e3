"""Each quantity against its conditions, with its law."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mdreduce.config.laws import Law
from mdreduce.core.conditions import Value, label
from mdreduce.core.curves import Axis
from mdreduce.core.expressions import Expression, parse
from mdreduce.core.series_of_fits import FittedLaw, Series
from mdreduce.report.captions import Style
from mdreduce.report.layout import PanelGrid
from mdreduce.report.saving import save_figures
from mdreduce.report.style import grey
from mdreduce.report.wording import exact, interval, shortened, unit_text

MOST_WITHOUT_LAW = 4
EXTRAPOLATED = "from the law"
MARKERS = "osD^v<>"
LAW_NAMES = {"linear": "straight line", "power": "power law", "arrhenius": "Arrhenius law"}


class Abscissa(NamedTuple):
    axis: Axis
    names: list[str]
    """The conditions that it is made of."""
    formula: Expression | None = None
    """None for words."""
    words: tuple[str, ...] = ()

    def of(self, rows: Any) -> np.ndarray:
        if self.formula is None:
            return np.array([self.words.index(str(word)) for word in rows[self.names[0]]], float)
        return np.asarray(self.formula.evaluate({name: np.asarray(rows[name], float) for name in self.names}))


def draw_conditions(series: Series, folder: str | Path, style: Style = ()) -> None:
    """Write QUANTITY.png and QUANTITY.pdf for each law and each headline quantity, with their captions."""
    save_figures(_figures(series), folder, style)


def _figures(series: Series) -> Iterator[PanelGrid]:
    laws, table = series.metrics["laws"], series.conditions
    for name in series.metrics["headline"][: len(laws) + MOST_WITHOUT_LAW]:
        if (rows := table[table["parameter"] == name])["estimate"].count():
            yield _figure(name, rows, Law.parse(laws[name]) if name in laws else None, series)


def _abscissa(rows: pd.DataFrame, law: Law | None, units: dict[str, str]) -> Abscissa:
    """The x in which the law is straight; else the condition that takes the most values, numbers first."""
    if law and not law.expression:
        text, formula = getattr(law, law.form), law.formula
        unit = formula.with_units(units)[1]
        if law.arrhenius and unit == "degC":
            text, unit = f"{text} + 273.15", "K"
        if law.arrhenius:
            inverse = f"{1000 if unit == 'K' else 1}/{text if text.isidentifier() else f'({text})'}"
            return Abscissa(Axis(inverse, "1/K" if unit == "K" else ""), formula.names, parse(inverse))
        is_log = law.power and (formula.evaluate({name: rows[name] for name in formula.names}) > 0).all()
        return Abscissa(Axis(text, unit, "log" if is_log else "linear"), formula.names, formula)
    numeric = {name: pd.api.types.is_numeric_dtype(rows[name]) for name in units}
    candidates = [name for name in units if not law or name in law.formula.names]
    name = max(candidates, key=lambda one: (numeric[one] and rows[one].nunique() > 1, rows[one].nunique()))
    if numeric[name]:
        return Abscissa(Axis(name, units[name]), [name], parse(f"`{name}`"))
    return Abscissa(Axis(name), [name], words=tuple(map(str, rows[name].unique())))


def _figure(name: str, rows: pd.DataFrame, law: Law | None, series: Series) -> PanelGrid:
    units = series.metrics["conditions"]
    x = _abscissa(rows, law, units)
    others = [one for one in units if one not in x.names and rows[one].nunique() > 1]
    grid = PanelGrid(name, f"{name} at each condition, with its 95% interval.", 1, height=19)
    (axes,), legend, notes = grid.axes, {}, []
    in_logs = law and (law.power or law.arrhenius) and (rows["estimate"].dropna() > 0).all()
    axes.set(xscale=x.axis.scale, yscale="log" if in_logs else "linear")
    groups = rows.groupby(others, sort=False) if others else [((), rows)]
    for index, (values, group) in enumerate(groups):
        own = {one: Value(value, units[one]) for one, value in zip(others, values, strict=True)}
        title = ", ".join(f"{key} = {one.text} {unit_text(one.unit)}".strip() for key, one in own.items())
        known, look = group.dropna(subset="estimate"), {"color": f"C{index}", "marker": MARKERS[index % 7]}
        legend[shortened(title) or "MD, with 95% interval"] = _points(axes, x.of(known), known, **look)
        found = series.curves.get(name, {}).get(label(own))
        if law and found and found.problem:
            notes.append(f"No law is drawn{f' for {title}' if title else ''}. {found.problem}")
        elif law and found and found.band is not None:
            drawn = _law(axes, x, found, f"C{index}", law)
            legend |= {key: one for key, one in drawn.items() if not others or key == EXTRAPOLATED}
            grid.caption = f"{name} at each condition, and its {_law_name(law)}, with 95% intervals."
    if len(gaps := rows[rows["estimate"].isna()]):
        mark: dict[str, Any] = {"transform": axes.get_xaxis_transform(), "color": grey(0.7), "markersize": 5}
        (legend["no result"],) = axes.plot(x.of(gaps), [0.03] * len(gaps), "x", **mark)
    _limit_to_points(axes, rows, series.curves.get(name, {}))
    axes.margins(x=0.05)
    grid.label(
        axes, x.axis, Axis(name.replace("_", " "), rows["unit"].iloc[0], "log" if in_logs else "linear")
    )
    if x.words:
        axes.set_xticks(range(len(x.words)), [shortened(word, 16) for word in x.words])
    elif x.axis.scale == "log" and len(ticks := np.unique(x.of(rows))) <= 6:
        axes.set_xticks(ticks, list(map(exact, ticks)))
        axes.set_xticks([], minor=True)
    grid.legend, grid.note = legend, " ".join(notes)
    return grid


def _law_name(law: Law) -> str:
    return LAW_NAMES.get(law.form) or f"law {shortened(str(law.expression))}"


def _points(axes: Axes, x: np.ndarray, rows: pd.DataFrame, **look: Any) -> Any:
    estimate, lower, upper = (rows[key].to_numpy(float) for key in ("estimate", "lower", "upper"))
    sides = np.abs([estimate - lower, upper - estimate])
    return axes.errorbar(x, estimate, sides, linestyle="", markersize=4.5, elinewidth=0.9, capsize=2, **look)


def _law(axes: Axes, x: Abscissa, found: FittedLaw, colour: str, law: Law) -> dict[str, Any]:
    """Draw the line, its band and its extrapolations, and give their entries in the legend."""
    assert found.band is not None
    band = found.band[np.isfinite(x.of(found.band))]
    shade = axes.fill_between(x.of(band), band["lower"], band["upper"], color=colour, alpha=0.16, linewidth=0)
    (line,) = axes.plot(x.of(band), band["estimate"], color=colour)
    text = _law_name(law).removeprefix("law ")
    if not law.expression:
        row = found.table.iloc[1]
        estimate, bounds = interval(*row[["estimate", "lower", "upper"]])
        text = f"{str(row.name).replace('_', ' ')} {estimate} ({bounds}) {unit_text(row['unit'])}".strip()
    entries: dict[str, Any] = {text: (shade, line)}
    if law.at:
        places, rows = x.of({x.names[0]: list(map(float, law.at))}), found.table.iloc[-len(law.at) :]
        if (shown := np.isfinite(places) & rows["estimate"].notna().to_numpy()).any():
            look = {"color": colour, "marker": "o", "markerfacecolor": grey(0)}
            entries[EXTRAPOLATED] = _points(axes, places[shown], rows[shown], **look)
    return entries


def _limit_to_points(axes: Axes, rows: pd.DataFrame, laws: dict[str, FittedLaw]) -> None:
    """A wide band or one wild interval runs off the panel, so that the points stay legible."""
    forward, back = (np.log, np.exp) if axes.get_yscale() == "log" else (np.array, np.array)
    lines = [law.band["estimate"] for law in laws.values() if law.band is not None]
    with np.errstate(all="ignore"):
        centres = forward(np.concatenate([rows["estimate"], *lines]))
        centres, widths = centres[np.isfinite(centres)], forward(rows["upper"]) - forward(rows["lower"])
    reach = max(np.ptp(centres) / 2, 1.5 * np.median(widths[np.isfinite(widths)].tolist() or [0]))
    low, high = forward(axes.get_ylim())
    low, high = max(low, centres.min() - reach), min(high, centres.max() + reach)
    if low < high:
        # The marks of gaps need room at the foot.
        axes.set_ylim(*back([low - 0.05 * (high - low) * rows["estimate"].isna().any(), high]))
