"""A quick look at an ensemble, before all of it is read."""

from typing import Any

import numpy as np
import xarray as xr

from mdreduce.core.conditions import conditions_attrs
from mdreduce.ensemble import load_batch
from mdreduce.ensemble.discovery import find_runs

RUNS_SAMPLED = 3
FEWEST_ROWS = 16
BYTES_SAMPLED = 50_000_000


def sample_traces(settings: dict[str, Any], however_slow: bool = False) -> xr.Dataset | None:
    """The usable ones of the first few runs; None if there are none, or reading them would be slow."""
    names: list[str] = []
    size = 0
    for run, files in list(find_runs(settings["files"]).items())[:RUNS_SAMPLED]:
        size += sum(file.stat().st_size for file in files if file.exists())
        if size <= BYTES_SAMPLED or (however_slow and not names):
            names.append(run)
    if not names:
        return None
    traces = load_batch(settings, names).assign_attrs(conditions_attrs(settings.get("conditions", {})))
    # A run that is unreadable or cut short says nothing about the settings.
    rows = [traces[name].count("time") for name in settings["variables"] if name in traces]
    whole = np.min(rows, axis=0) >= FEWEST_ROWS if rows else np.zeros(0, dtype=bool)
    return traces.isel(run=whole) if whole.any() else None
