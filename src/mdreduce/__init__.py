"""Reduced ODE and SDE models from molecular-dynamics runs, with error bars that hold."""

from mdreduce.core.lazy import on_first_use

# Loaded on first use, so that reading a file or building the workflow's graph never imports JAX.
_HOMES = {
    "InputError": "core.errors",
    "read": "readers",
    "load_ensemble": "ensemble",
    "load_conditions": "ensemble",
    "screen": "screening.verdicts",
    "fit": "api.fitting",
    "fit_conditions": "api.conditions",
    "Fit": "core.results",
    "load_fit": "core.results",
    "simulate": "api.simulation",
    "evaluate": "api.evaluation",
    "Model": "models.protocol",
    "Parameter": "models.protocol",
    "Metriplectic": "models.metriplectic.protocol",
}
__all__ = list(_HOMES)
__getattr__ = on_first_use(__name__, _HOMES)


def __dir__() -> list[str]:
    return __all__
