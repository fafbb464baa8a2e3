"""From the files of many runs to traces on (run, time), and a verdict on each run."""

from mdreduce.lazy import on_first_use

# Loaded on first use, so that building the workflow's graph can find runs without importing xarray.
_HOMES = {
    "load_ensemble": "loading",
    "load_batch": "loading",
    "gather": "loading",
    "check_ensemble": "loading",
    "run_times": "traces",
    "save_traces": "traces",
    "open_traces": "traces",
    "screen": "screening",
    "apply_screening": "screening",
}
__all__ = list(_HOMES)
__getattr__ = on_first_use(__name__, _HOMES)
