"""The verdicts that the config sets under keep, trim and drop."""

import re

import numpy as np

from mdreduce.config.ensemble import ScreenSettings
from mdreduce.core.errors import InputError, suggest
from mdreduce.core.units import convert
from mdreduce.ensemble.discovery import wildcards
from mdreduce.ensemble.traces import Run
from mdreduce.screening.evidence import Verdict


def forced_verdicts(runs: list[Run], settings: ScreenSettings) -> dict[str, Verdict]:
    by_name = {run.name: run for run in runs}
    asked = [(status, name) for status in ("keep", "trim", "drop") for name in getattr(settings, status)]
    forced = {}
    # A run's own name outranks a pattern.
    for status, wanted in sorted(asked, key=lambda pair: pair[1] in by_name):
        names = [wanted] if wanted in by_name else [n for n in by_name if re.fullmatch(wildcards(wanted), n)]
        if not names:
            # YAML reads 007 as a number, and 010 as 8.
            quote = "Put a name made of digits in quotes. " if wanted.isdigit() else ""
            raise InputError(
                f"screen.{status}: there is no run {wanted!r}. {quote}{suggest(wanted, by_name)}"
            )
        for name in names:
            run, reason = by_name[name], f"set by screen.{status} in the config"
            if not run.values:
                continue
            if status == "drop":
                forced[name] = Verdict(name, status, reason, variable=next(iter(run.values)))
            elif status == "keep":
                forced[name] = Verdict(name, status, reason, run.time[0], run.time[-1])
            else:
                time = _within(run, settings.trim[wanted], f"screen.trim.{wanted}")
                forced[name] = Verdict(name, status, reason, time[0], time[-1], next(iter(run.values)))
    return forced


def _within(run: Run, span: tuple[float | str | None, float | str | None], key: str) -> np.ndarray:
    start, end = (
        open_end if given is None else convert(given, run.attrs["time"]["units"], key)
        for given, open_end in zip(span, (-np.inf, np.inf), strict=True)
    )
    time = run.time[(run.time >= start) & (run.time <= end)]
    if not len(time):
        raise InputError(
            f"{key}: no rows are left. Run {run.name!r} goes from {run.time[0]:g} to {run.time[-1]:g}."
        )
    return time
