"""The work of each rule. A job imports only what it uses, since each is a process of its own."""

import json
import logging
import shutil
import warnings
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import cache
from importlib.metadata import version
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mdreduce.config.catalogue import own_model_file
from mdreduce.core.conditions import Value, conditions_attrs, entry_of
from mdreduce.core.errors import InputError
from mdreduce.core.ownership import writing_into
from mdreduce.workflow.layout import Layout

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

MOST_LINES_SHOWN = 10

log = logging.getLogger(__name__)


def check(layout: Layout, ensembles: dict[str, Any], fits: dict[str, Any], style: list[str]) -> None:
    """Try the settings on a few runs, so that a wrong name stops the workflow before any job starts."""
    from mdreduce.config.fit import FitSettings
    from mdreduce.config.laws import Law
    from mdreduce.ensemble import check_ensemble
    from mdreduce.workflow.sample import sample_traces

    # The jobs themselves will give each warning.
    warnings.simplefilter("ignore")
    if style:
        from mdreduce.report import check_style

        check_style(style)
    sample = cache(lambda name: sample_traces(ensembles[name]))

    def check_one_fit(name: str) -> None:
        from mdreduce.api.fitting import check_fit
        from mdreduce.api.series import name_in_fit
        from mdreduce.models.load import check_options

        settings, names = fits[name]["settings"], fits[name]["ensembles"]
        check_options(FitSettings.parse(settings))
        traces: dict[str, Any] = {name_in_fit(one, len(names)): sample(one) for one in names}
        if all(one is not None for one in traces.values()):
            laws = {key: Law.parse(law) for key, law in fits[name]["laws"].items()}
            check_fit(traces, laws=laws, **settings)
        elif len(names) == 1:
            # If this raises, the condition has no data, and the next is tried.
            check_ensemble(ensembles[names[0]])

    _check_entries("ensembles", ensembles, lambda name: check_ensemble(ensembles[name]))
    _check_entries("fits", fits, check_one_fit)


def _check_entries(section: str, names: Iterable[str], check_one: Callable[[str], None]) -> None:
    """An entry of the config passes if any of its conditions does. The others will leave gaps."""
    for entry, parts in groupby(sorted(names, key=entry_of), entry_of):
        errors = []
        for name in parts:
            try:
                check_one(name)
                break
            except InputError as error:
                errors.append(str(error))
        else:
            raise InputError(f"{section}.{entry}: {max(errors, key=errors.count)}")


def read(layout: Layout, ensemble: str, batch: str, settings: dict[str, Any], runs: list[str]) -> None:
    from mdreduce.ensemble import load_batch, save_traces

    save_traces(load_batch(settings, runs), layout.batch.format(ensemble=ensemble, batch=batch))


def screen(layout: Layout, ensemble: str, batches: int, settings: dict[str, Any]) -> None:
    from mdreduce.core.storage import write_table
    from mdreduce.ensemble import gather, open_traces, save_traces
    from mdreduce.screening.verdicts import screen as screen_runs

    traces = gather(open_traces(layout.batch.format(ensemble=ensemble, batch=i)) for i in range(batches))
    verdicts = screen_runs(traces, **settings.get("screen", {}))
    versions = {name: version(name) for name in ("mdreduce", "numpy", "xarray")}
    traces.attrs |= conditions_attrs(settings.get("conditions", {}))
    traces.attrs |= {"config": json.dumps(settings), "versions": json.dumps(versions)}
    with writing_into(Path(layout.traces.format(ensemble=ensemble)).parent) as folder:
        save_traces(traces, folder / "traces.nc")
        write_table(verdicts, folder / "screening.csv")
    notes = [f"Warning: {line}" for text in traces["warnings"].to_numpy() for line in text.splitlines()]
    _log_lines(list(dict.fromkeys(notes)), layout.log("screen").format(ensemble=ensemble))
    faulty = verdicts[verdicts["status"] != "keep"]
    log.info("%s: %d of %d runs are kept whole.", ensemble, len(verdicts) - len(faulty), len(verdicts))
    lines = [f"  {row.status} {row.run}: {row.reason}" for row in faulty.itertuples()]
    _log_lines(lines, layout.screening.format(ensemble=ensemble))


def fit(
    layout: Layout,
    fit: str,
    ensembles: list[str],
    settings: dict[str, Any],
    seed: int,
    gpu: bool,
    dependencies: str = "",
) -> None:
    import jax

    from mdreduce.api import fitting
    from mdreduce.api.series import name_in_fit
    from mdreduce.workflow.dependencies import listing_dependencies

    if gpu and jax.default_backend() == "cpu":
        warnings.warn(f"fits.{fit}.gpu: JAX finds no GPU here, so this fit runs on the CPU.", stacklevel=1)
    screened = {name_in_fit(name, len(ensembles)): _open_screened(layout, name) for name in ensembles}
    traces = {name: pair[0] for name, pair in screened.items()}
    verdicts = {name: pair[1] for name, pair in screened.items()}
    model_file = own_model_file(settings["model"])
    listing = Path(layout.state("fit", "dependencies").format(fit=fit))
    with listing_dependencies(listing, dependencies, Path(model_file)) if model_file else nullcontext():
        result = fitting.fit(traces, screening=verdicts, seed=seed, **settings)
    result.save(layout.fit.format(fit=fit))
    log.info("%s: %r", fit, result)


def draw_screening(layout: Layout, ensemble: str, style: list[str]) -> None:
    from mdreduce.report import draw_screening

    with writing_into(layout.screening_figures.format(ensemble=ensemble)) as folder:
        draw_screening(*_open_screened(layout, ensemble), folder, style)
        _copy_pictures(folder, layout.state("draw_screening", "pictures").format(ensemble=ensemble))


def draw_fit(layout: Layout, fit: str, style: list[str]) -> None:
    from mdreduce.core.results import load_fit
    from mdreduce.report import draw_fit

    with writing_into(layout.fit_figures.format(fit=fit)) as folder:
        draw_fit(load_fit(layout.fit.format(fit=fit)), folder, style)
        _copy_pictures(folder, layout.state("draw_fit", "pictures").format(fit=fit))


def gather_conditions(
    layout: Layout,
    series: str,
    conditions: list[tuple[str, list[tuple[str, tuple]]]],
    parts: dict[str, list[str]],
    laws: list[tuple[str, Any]],
    failures: dict[str, str],
    style: list[str],
) -> None:
    from mdreduce.api.series import series_of
    from mdreduce.config.laws import Law
    from mdreduce.core.results import load_fit
    from mdreduce.report import draw_conditions

    result = series_of(
        {ensemble: {name: Value(*value) for name, value in own} for ensemble, own in conditions},
        parts,
        {part: failures.get(part) or load_fit(layout.fit.format(fit=part)) for part in parts},
        {name: Law.parse(law) for name, law in laws},
    )
    result.save(folder := layout.series.format(series=series))
    with writing_into(Path(folder, "figures")) as scratch:
        draw_conditions(result, scratch, style)
        _copy_pictures(scratch, layout.state("gather_conditions", "pictures").format(series=series))
    log.info("%s:\n%r", series, result)


def report(
    layout: Layout,
    ensembles: list[str],
    fits: list[str],
    series: list[str],
    failures: dict[str, str],
    style: list[str],
) -> None:
    from mdreduce.report import write_report

    with writing_into(layout.results) as folder:
        write_report(
            layout.results, ensembles, fits, failures, style, into=folder, study=Path.cwd(), series=series
        )
        if failures and not fits:
            (folder / "comparison.csv").unlink()


def _copy_pictures(folder: Path, target: str) -> None:
    """For `snakemake --report`. It lists only folders that are outputs, and those Snakemake deletes whole."""
    shutil.copytree(folder, target, ignore=shutil.ignore_patterns("*.pdf"), dirs_exist_ok=True)


def _open_screened(layout: Layout, ensemble: str) -> "tuple[xr.Dataset, pd.DataFrame]":
    from mdreduce.core.storage import read_table
    from mdreduce.ensemble import open_traces

    verdicts = read_table(layout.screening.format(ensemble=ensemble), text=["run", "status", "reason"])
    return open_traces(layout.traces.format(ensemble=ensemble)), verdicts


def _log_lines(lines: list[str], where_all_are: str) -> None:
    """All go to the log, and the first few to the terminal."""
    for index, line in enumerate(lines):
        log.log(logging.INFO if index < MOST_LINES_SHOWN else logging.DEBUG, "%s", line)
    if len(lines) > MOST_LINES_SHOWN:
        log.info("  and %d more, in %s", len(lines) - MOST_LINES_SHOWN, where_all_are)
