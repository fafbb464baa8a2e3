"""results/report.html: one offline page, with the comparison table and figure beside it."""

import json
import re
from base64 import b64encode
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import pandas as pd
import xarray as xr
import yaml
from markupsafe import Markup, escape

from mdreduce.core.comparison import compare, disagreements
from mdreduce.core.conditions import Value, entry_of, label
from mdreduce.core.results import Fit, load_fit
from mdreduce.core.storage import read_table, whole_file, write_table
from mdreduce.report import wording
from mdreduce.report.captions import Style, read_captions, replace_captions
from mdreduce.report.paths import without_absolute_paths
from mdreduce.report.wording import PAST_TENSE

MOST_QUANTITIES_TABULATED = 4


class Picture(NamedTuple):
    name: str
    caption: str
    source: Markup
    """The PNG, as a data address."""
    width: int


def write_report(
    results_folder: str | Path,
    ensembles: Sequence[str],
    fits: Sequence[str],
    failures: Mapping[str, str],
    style: Style = (),
    into: Path | None = None,
    study: Path | None = None,
    series: Sequence[str] = (),
) -> None:
    """Write report.html, comparison.csv and figures/. `failures` gives each failed job's message.

    They go `into` that folder, or among the results. Paths on the page count from the folder `study`.
    `series` names the fits that span conditions. Their parts, such as "q/T=300", are among `fits`.
    """
    results = Path(results_folder)
    into = into or results
    finished = {name: load_fit(results / "fits" / name) for name in fits if name not in failures}
    unsound = {name: fit for name, fit in finished.items() if fit.metrics["problems"]}
    sound = {name: fit for name, fit in finished.items() if name not in unsound}
    comparison = compare(finished)
    write_table(comparison, into / "comparison.csv")
    if comparison["rank"].count() < 2:
        replace_captions(into / "figures", {})
    else:
        # matplotlib is slow to import, so a page with no ranking to draw goes without it.
        from mdreduce.report.ranking import draw_ranking

        draw_ranking(comparison, into / "figures", style)

    page = _template(study or results.resolve().parent).render(
        fits=finished,
        sound=sound,
        unsound=unsound,
        failures=failures,
        series={name: _series(results / "fits" / name) for name in series},
        subjects=list(dict.fromkeys(map(entry_of, ensembles))),
        screenings={name: _screening(results / name) for name in ensembles},
        comparison=comparison,
        disagreements=disagreements(sound),
        comparison_pictures=_pictures(into / "figures"),
        pictures={name: _pictures(results / "fits" / name / "figures") for name in finished},
    )
    with whole_file(into / "report.html") as path:
        path.write_text(page, encoding="utf-8")


def _quantity(fit: Fit, name: str) -> dict[str, Any]:
    """The words for one quantity: its estimate and bounds or why it has none, and the direct estimate."""
    row = fit.parameters.set_index("parameter").reindex([name]).iloc[0]
    words: dict[str, Any] = {"name": name, "unit": row["unit"] if isinstance(row["unit"], str) else ""}
    if fit.metrics["problems"] or pd.isna(row["estimate"]):
        words["reason"] = fit.metrics.get("withheld", {}).get(name, "")
    else:
        words |= _words(row)
    direct = fit.metrics.get("direct", {}).get(name) or {}
    if pd.notna(direct.get("estimate")):
        estimate, bounds = wording.interval(*(direct.get(key) for key in ("estimate", "lower", "upper")))
        words["direct"] = estimate if bounds == wording.MISSING else f"{estimate} ({bounds})"
        words["method"] = direct.get("method", "")
    return words


def _series(folder: Path) -> dict[str, Any]:
    """The words for a fit's laws, and a row of its headline quantities for each condition."""
    metrics = json.loads((folder / "metrics.json").read_bytes())
    names, shown = list(metrics["conditions"]), metrics["headline"][:MOST_QUANTITIES_TABULATED]
    table = read_table(folder / "conditions.csv", text=[*names, "parameter", "unit"])
    rows = []
    for texts, own in table.groupby(names, sort=False):
        condition = {name: Value.of(text) for name, text in zip(names, texts, strict=True)}
        cells = own.set_index("parameter").loc[shown]
        where = label(condition)
        reasons = [metrics["gaps"].get(key) for key in (where, *(f"{q}[{where}]" for q in shown))]
        rows.append(
            {
                "condition": [one.text for one in condition.values()],
                "cells": [_words(row) for _, row in cells.iterrows()],
                "reason": " ".join(dict.fromkeys(filter(None, reasons))),
            }
        )
    laws = read_table(folder / "laws.csv", text=["parameter", "unit"])
    return {
        "metrics": metrics,
        "headings": [
            *metrics["conditions"].items(),
            *table.groupby("parameter")["unit"].first()[shown].items(),
        ],
        "rows": rows,
        "laws": [
            {"name": row["parameter"], "unit": row["unit"], **_words(row)} for _, row in laws.iterrows()
        ],
        "pictures": _pictures(folder / "figures"),
    }


def _words(row: pd.Series) -> dict[str, str]:
    """Empty for what is no result."""
    if pd.isna(row["estimate"]):
        return {}
    return dict(
        zip(("estimate", "bounds"), wording.interval(*row[["estimate", "lower", "upper"]]), strict=True)
    )


def _screening(folder: Path) -> dict[str, Any]:
    verdicts = read_table(folder / "screening.csv", text=["run", "status", "reason"])
    with xr.open_dataset(folder / "traces.nc", decode_times=False, decode_timedelta=False) as traces:
        time_unit = traces["time"].attrs.get("units", "")
        notes: list[str] = traces["warnings"].to_numpy().tolist() if "warnings" in traces.coords else []
    return {
        "total": len(verdicts),
        "counts": {word: int((verdicts["status"] == status).sum()) for status, word in PAST_TENSE.items()},
        "faulty": list(verdicts[verdicts["status"] != "keep"].itertuples()),
        "time_unit": time_unit,
        "notes": list(dict.fromkeys(line for note in notes for line in note.splitlines())),
        "pictures": _pictures(folder / "figures"),
    }


def _pictures(folder: Path) -> list[Picture]:
    pictures = []
    for name, caption in read_captions(folder).items():
        png = (folder / f"{name}.png").read_bytes()
        source = Markup("data:image/png;base64," + b64encode(png).decode())
        pictures.append(Picture(name, caption, source, int.from_bytes(png[16:20])))
    return pictures


def _template(study: Path) -> jinja2.Template:
    def private(value: Any) -> Any:
        is_text = isinstance(value, str) and not isinstance(value, Markup)
        return without_absolute_paths(value, study) if is_text else value

    def prose(sentence: str) -> Markup:
        """Messages put a config key between backticks."""
        return Markup(re.sub(r"`([^`]+)`", r"<code>\1</code>", str(escape(private(sentence)))))

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("mdreduce.report"),
        autoescape=True,
        finalize=private,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {
        "unit": wording.unit_text,
        "with_symbols": wording.with_symbols,
        "prose": prose,
        "exact": wording.exact,
        "fixed": wording.fixed,
        "counted": wording.counted,
        "yaml": lambda config: yaml.safe_dump(config, allow_unicode=True, sort_keys=False, width=10_000),
    }
    environment.globals |= {
        "quantity": _quantity,
        "interval": wording.interval,
        "plus_minus": wording.plus_minus,
        "past_tense": PAST_TENSE,
    }
    return environment.get_template("report.html")
