"""The work of each rule. A job imports only what it uses, since each is a process of its own."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mdreduce.core.errors import InputError
from mdreduce.workflow import layout

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

MOST_LINES_SHOWN = 10

log = logging.getLogger(__name__)


def check(ensembles: dict[str, Any], fits: dict[str, Any], style: list[str]) -> None:
    """Try the settings on a few runs, so that a wrong name stops the workflow before any job starts."""
    from mdreduce.ensemble import check_ensemble
    from mdreduce.workflow.sample import sample_traces

    # The jobs themselves will give each warning.
    warnings.simplefilter("ignore")
    if style:
        from mdreduce.report import check_style

        check_style(style)
    for name, settings in ensembles.items():
        with _under(f"ensembles.{name}"):
            check_ensemble(settings)
    samples: dict[str, Any] = (
        {name: sample_traces(settings) for name, settings in ensembles.items()} if fits else {}
    )
    for name, entry in fits.items():
        traces = {ensemble: samples[ensemble] for ensemble in entry["ensembles"]}
        if all(sample is not None for sample in traces.values()):
            from mdreduce.api import check_fit

            with _under(f"fits.{name}"):
                check_fit(traces, **entry["settings"])


def read(ensemble: str, batch: str, settings: dict[str, Any], runs: list[str]) -> None:
    from mdreduce.ensemble import load_batch, save_traces

    save_traces(load_batch(settings, runs), layout.BATCH.format(ensemble=ensemble, batch=batch))


def screen(ensemble: str, batches: int, settings: dict[str, Any]) -> None:
    from mdreduce.core.storage import write_table
    from mdreduce.ensemble import gather, open_traces, save_traces
    from mdreduce.screening.verdicts import screen as screen_runs

    traces = gather(open_traces(layout.BATCH.format(ensemble=ensemble, batch=i)) for i in range(batches))
    verdicts = screen_runs(traces, **settings.get("screen", {}))
    versions = {name: version(name) for name in ("mdreduce", "numpy", "xarray")}
    traces.attrs |= {"config": json.dumps(settings), "versions": json.dumps(versions)}
    save_traces(traces, layout.TRACES.format(ensemble=ensemble))
    write_table(verdicts, layout.SCREENING.format(ensemble=ensemble))
    notes = [f"Warning: {line}" for text in traces["warnings"].to_numpy() for line in text.splitlines()]
    _tell(list(dict.fromkeys(notes)), layout.LOGS["screen"].format(ensemble=ensemble))
    faulty = verdicts[verdicts["status"] != "keep"]
    log.info("%s: %d of %d runs are kept whole.", ensemble, len(verdicts) - len(faulty), len(verdicts))
    lines = [f"  {row.status} {row.run}: {row.reason}" for row in faulty.itertuples()]
    _tell(lines, layout.SCREENING.format(ensemble=ensemble))


def fit(fit: str, ensembles: list[str], settings: dict[str, Any], seed: int, gpu: bool) -> None:
    import jax

    from mdreduce import api

    if gpu and jax.default_backend() == "cpu":
        warnings.warn(f"fits.{fit}.gpu: JAX finds no GPU here, so this fit runs on the CPU.", stacklevel=1)
    screened = {name: _open_screened(name) for name in ensembles}
    traces = {name: pair[0] for name, pair in screened.items()}
    verdicts = {name: pair[1] for name, pair in screened.items()}
    result = api.fit(traces, screening=verdicts, seed=seed, **settings)
    result.save(layout.FIT.format(fit=fit))
    log.info("%s: %r", fit, result)


def draw_screening(ensemble: str, style: list[str]) -> None:
    from mdreduce.report import draw_screening

    draw_screening(*_open_screened(ensemble), Path(layout.SCREENING_FIGURES.format(ensemble=ensemble)), style)


def draw_fit(fit: str, style: list[str]) -> None:
    from mdreduce.core.results import load_fit
    from mdreduce.report import draw_fit

    draw_fit(load_fit(layout.FIT.format(fit=fit)), Path(layout.FIT_FIGURES.format(fit=fit)), style)


def report(ensembles: list[str], fits: list[str], failures: dict[str, str], style: list[str]) -> None:
    from mdreduce.report import write_report

    write_report(layout.RESULTS, ensembles, fits, failures, style)


def _open_screened(ensemble: str) -> "tuple[xr.Dataset, pd.DataFrame]":
    from mdreduce.core.storage import read_table
    from mdreduce.ensemble import open_traces

    verdicts = read_table(layout.SCREENING.format(ensemble=ensemble), text=["run", "status", "reason"])
    return open_traces(layout.TRACES.format(ensemble=ensemble)), verdicts


def _tell(lines: list[str], where_all_are: str) -> None:
    for index, line in enumerate(lines):
        log.log(logging.INFO if index < MOST_LINES_SHOWN else logging.DEBUG, "%s", line)
    if len(lines) > MOST_LINES_SHOWN:
        log.info("  and %d more, in %s", len(lines) - MOST_LINES_SHOWN, where_all_are)


@contextmanager
def _under(key: str) -> Iterator[None]:
    """Start any message with the part of the config that it is about."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{key}: {error}") from None
