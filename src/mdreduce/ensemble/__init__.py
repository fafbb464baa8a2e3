"""From the files of many runs to traces on (run, time), and a verdict on each run."""

from importlib import import_module
from typing import Any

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


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
