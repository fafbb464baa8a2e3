"""From the files of many runs to traces on (run, time), and a verdict on each run."""

from mdreduce.core.lazy import on_first_use

# Loaded on first use, so that building the workflow's graph can find runs without importing xarray.
_HOMES = {
    "load_ensemble": "ensemble.loading",
    "load_conditions": "ensemble.loading",
    "load_batch": "ensemble.loading",
    "gather": "ensemble.loading",
    "check_ensemble": "ensemble.loading",
    "run_times": "ensemble.traces",
    "save_traces": "ensemble.traces",
    "open_traces": "ensemble.traces",
    "apply_screening": "ensemble.trimming",
}
__all__ = list(_HOMES)
__getattr__ = on_first_use("mdreduce", _HOMES)
