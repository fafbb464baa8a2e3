"""Cut traces down to what screening kept."""

import numpy as np
import pandas as pd
import xarray as xr

from mdreduce.config.records import NUMBER_RECORDS, TEXT_RECORDS
from mdreduce.core.errors import InputError
from mdreduce.ensemble.traces import run_times


def apply_screening(traces: xr.Dataset, verdicts: pd.DataFrame) -> xr.Dataset:
    """The traces without the dropped runs, and NaN outside the span kept of each of the others."""
    by_run = verdicts.set_index(verdicts["run"].astype(str))
    names = [str(name) for name in traces["run"].to_numpy()]
    if missing := [name for name in names if name not in by_run.index]:
        raise InputError(f"There is no verdict on run {missing[0]!r}. Screen these traces again.")
    by_run = by_run.loc[names]
    wanted = (by_run["status"] != "drop").to_numpy()
    kept = traces.isel(run=np.flatnonzero(wanted))
    start, end = (by_run[key][wanted].astype(float).to_numpy()[:, None] for key in ("start", "end"))
    times = run_times(kept)
    inside = xr.DataArray((times >= start) & (times <= end), dims=("run", "time"))
    kept = kept.drop_vars(
        [key for key in (*TEXT_RECORDS, *NUMBER_RECORDS) if key != "last_time"], errors="ignore"
    )
    on_rows = {name: values for name, values in kept.items() if {"run", "time"} <= set(values.dims)}
    return kept.assign({name: values.where(inside & np.isfinite(values)) for name, values in on_rows.items()})
