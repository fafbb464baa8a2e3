"""Reduced ODE and SDE models from molecular-dynamics runs, with error bars that hold."""

from importlib import import_module
from typing import Any

# Loaded on first use, so that reading a file or building the workflow's graph never imports JAX.
_HOMES = {
    "InputError": "errors",
    "read": "readers",
    "load_ensemble": "ensemble",
    "screen": "ensemble",
    "fit": "fitting",
    "Fit": "results",
    "load_fit": "results",
    "Model": "models.protocol",
    "Parameter": "models.protocol",
    "Metriplectic": "models.metriplectic",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'mdreduce' has no attribute {name!r}")
    return getattr(import_module(f"mdreduce.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
