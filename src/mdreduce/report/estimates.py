"""The parameters: each run's estimate beside the pooled one, and posterior against prior."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from mdreduce.core.curves import Axis
from mdreduce.core.results import Fit
from mdreduce.report.layout import PanelGrid
from mdreduce.report.style import CONTRAST, MODEL, grey
from mdreduce.report.thinning import drawable
from mdreduce.report.wording import shortened

MOST_NAMED_RUNS = 40
MOST_RUN_PANELS = 3
MOST_POSTERIORS = 6
# One of N runs should have an interval √N times the pooled one. This much wider, it says nothing.
LOOSE = 5


def _by_interest(fit: Fit, names: Any) -> list[str]:
    """Those of `names` that are results: the headline first, then the table's order."""
    results = fit.parameters.dropna(subset="estimate")["parameter"]
    wanted = set(names) & set(results)
    return [name for name in dict.fromkeys([*fit.description["headline"], *results]) if name in wanted]


def _blank_note(fit: Fit) -> str:
    blank = fit.parameters[fit.parameters["estimate"].isna()]["parameter"]
    return f"No result, so not shown: {shortened(', '.join(blank), 200)}. " if len(blank) else ""


def run_figures(fit: Fit) -> Iterator[PanelGrid]:
    candidates = _by_interest(fit, fit.runs["parameter"])
    loose = [name for name in candidates if _needs_several_runs(fit, name)]
    names = [name for name in candidates if name not in loose][:MOST_RUN_PANELS]
    runs = fit.runs["run"].unique()
    if not names or len(runs) < 2:
        return
    named = len(runs) <= MOST_NAMED_RUNS
    caption = "Each run fitted alone, with its own 95% interval, against the estimate from all runs."
    if not named:
        caption += " Each panel sorts the runs by their estimate."
    grid = PanelGrid("runs", caption, len(names), MOST_RUN_PANELS, max(1.15 * len(runs), 6) if named else 20)
    grid.note = _blank_note(fit)
    if left_out := [name for name in fit.description["headline"] if name in loose]:
        grid.note += f"Not shown, since one run alone does not determine it: {', '.join(left_out)}."
    several = named and len(fit.description["ensembles"]) > 1
    ensembles = np.array([run.partition("/")[0] for run in runs] if several else [])
    for axes, name in zip(grid.axes, names, strict=True):
        for last in np.flatnonzero(ensembles[1:] != ensembles[:-1]):
            axes.axhline(last + 0.5, color=grey(0.3), linewidth=0.5)
        alone = fit.runs[fit.runs["parameter"] == name].set_index("run").reindex(runs)
        pooled = fit[name]
        band = axes.axvspan(*_finite(pooled[["lower", "upper"]]), color=MODEL, alpha=0.25, linewidth=0)
        line = axes.axvline(pooled["estimate"], color=MODEL)
        points = forest(axes, alone if named else alone.sort_values("estimate"), grey(0.85))
        grid.legend = {"one run, with its 95% interval": points, "all runs, with 95% interval": (band, line)}
        if named:
            grid.label(axes, Axis(name, pooled["unit"]), list(runs))
        else:
            grid.label(axes, Axis(name, pooled["unit"]), Axis("runs, sorted") if axes is grid.axes[0] else [])
            axes.set_ylim(-0.02 * len(runs), 1.02 * len(runs))
    yield grid


def _needs_several_runs(fit: Fit, name: str) -> bool:
    """Whether one run alone leaves the parameter undetermined, as it does a rate at zero amplitude."""
    alone, pooled = fit.runs[fit.runs["parameter"] == name], fit[name]
    expected = np.sqrt(len(alone)) * (pooled["upper"] - pooled["lower"])
    return (alone["upper"] - alone["lower"]).median() > LOOSE * expected > 0


def _finite(values: pd.Series) -> np.ndarray:
    numbers = values.to_numpy(float)
    return np.where(drawable(numbers), numbers, np.nan)


def forest(axes: Axes, table: pd.DataFrame, colour: Any) -> Any:
    """Each row's estimate, lower and upper, from the top down. A wild interval runs off the panel."""
    estimate, lower, upper = (table[column].to_numpy(float) for column in ("estimate", "lower", "upper"))
    rows = np.arange(len(table))
    few = len(table) <= MOST_NAMED_RUNS
    size: dict[str, Any] = {} if few else {"markersize": 1.5}
    (points,) = axes.plot(_finite(table["estimate"]), rows, "o", color=colour, markeredgewidth=0, **size)
    widths = (upper - lower)[drawable(lower, upper)]
    if widths.size:
        reach = 2 * np.median(widths)
        ends = np.r_[np.maximum(lower, estimate - reach), np.minimum(upper, estimate + reach)]
        axes.update_datalim([(end, 0) for end in ends[drawable(ends)]])
    axes.margins(x=0.06)
    left, right = axes.set_xlim(axes.get_xlim())
    look = (
        {"color": colour, "linewidth": 0.8} if few else {"color": grey(0.3), "linewidth": 0.4, "zorder": 0.9}
    )
    bars = axes.hlines(rows, lower.clip(left, right), upper.clip(left, right), **look)
    axes.set_ylim(len(table) - 0.4, -0.6)
    return bars, points


def posterior_figures(fit: Fit) -> Iterator[PanelGrid]:
    posterior, prior = (_draws(fit, group) for group in ("posterior", "prior"))
    names = _by_interest(fit, posterior)
    with_prior = [name for name in names if name in prior]
    # Posteriors alone come first, headline quantities leading. Each that has a prior is shown again with it.
    plain = names[: max(MOST_POSTERIORS - len(with_prior), 3)]
    panels = [(name, False) for name in plain] + [(name, True) for name in with_prior]
    if not panels:
        return
    caption = "What the fit says of each parameter, with its 95% interval."
    if with_prior:
        caption += " A posterior much narrower than its prior was set by the data."
    grid = PanelGrid("posterior", caption, len(panels), 3, height=8)
    legend: dict[str, Any] = {}
    for axes, (name, against_prior) in zip(grid.axes, panels, strict=True):
        both = [posterior[name], prior[name]] if against_prior else [posterior[name]]
        low, high = np.quantile(np.concatenate(both), [0.01, 0.99])
        log = min(draws.min() for draws in both) > 0 and high > 15 * low
        axes.set_xscale("log" if log else "linear")
        legend["posterior"] = _density(axes, both[0], log, 36, color=MODEL, fill=True, alpha=0.5)
        title = ""
        if against_prior:
            _density(axes, both[0], log, 36, color=MODEL, linewidth=0.6)
            legend["prior"] = _density(axes, both[1], log, 24, color=CONTRAST, linestyle="--")
            title = shortened(f"prior: {fit.description['priors'].get(name, '')}", 80)
        else:
            bounds = _finite(fit[name][["lower", "upper"]])
            legend["95% interval"] = axes.vlines(bounds, 0, 1, color=grey(0.85), linestyle=":", linewidth=0.9)
        axes.set_ylim(0, 1.05)
        axes.spines["left"].set_visible(False)
        grid.label(axes, Axis(name, fit[name]["unit"], "log" if log else "linear"), [], title)
    grid.legend = legend
    grid.note = _blank_note(fit) + "Each density is scaled to its own peak."
    yield grid


def _draws(fit: Fit, group: str) -> dict[str, np.ndarray]:
    """The draws of each parameter that varies."""
    found = {}
    for name, variable in fit.groups.get(group, {}).items():
        draws = variable.to_numpy().ravel()
        draws = draws[drawable(draws)]
        if draws.size and np.ptp(np.quantile(draws, [0.01, 0.99])) > 1e-12 * abs(np.median(draws)):
            found[str(name)] = draws
    return found


def _density(axes: Axes, draws: np.ndarray, log: bool, bins: int, **look: Any) -> Any:
    values = np.log(draws) if log else draws
    # Heavy tails are cut, or the bulk would fall in one bin.
    first, lower, upper, last = np.quantile(values, [0.001, 0.1, 0.9, 0.999])
    reach = 2 * (upper - lower) or np.inf
    counts, edges = np.histogram(values, bins, (max(first, lower - reach), min(last, upper + reach)))
    return axes.stairs(counts / counts.max(), np.exp(edges) if log else edges, **look)
