"""Set up a trajectory fit: least squares for a start, then errors, kernel and stride from its residuals."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from jax import Array

from mdreduce.config.fit import FitSettings
from mdreduce.core.errors import InputError
from mdreduce.core.series import autocorrelation, correlated_rows
from mdreduce.inference.objective import Table, as_table
from mdreduce.inference.optima import Search
from mdreduce.inference.plan import Plan
from mdreduce.inference.residuals import Residuals, least_squares
from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.stationary import Stationary
from mdreduce.likelihoods.trajectory import LeastSquares, Thermal, Trajectory
from mdreduce.models.influence import Influence
from mdreduce.models.protocol import Model, Values
from mdreduce.models.setting import Trace
from mdreduce.numerics.threads import side_by_side

DEFAULT_KERNELS = {
    "thermal": ["exponential", "exponential"],
    "gp": ["exponential"],
    "copula": ["exponential"],
}
KERNEL_LADDER = [
    ("exponential",),
    ("exponential", "exponential"),
    ("exponential", "matern32"),
    ("exponential", "sho"),
]
ROWS_THAT_CHOOSE = 20_000
# Residuals under this share of the data's spread are rounding, not noise.
EXACT = 1e-5
# In kT. One mode in equilibrium gives 0.7.
LEAST_THERMAL_SCATTER = 0.5


def plan_trajectory(model: Model, influence: Influence, settings: FitSettings) -> Plan:
    runs = model.setting.runs
    errors, kernels = _error_model(influence, settings)
    model.choose_solver()
    squares = LeastSquares(model, influence)
    starts, residuals = least_squares(squares)
    named = {*model.setting.constants, *settings.start, *settings.priors, *(settings.per_run or ())}
    if (settings.errors, settings.kernel) == ("auto", []) and named <= set(model.parameters):
        if all(residuals.scatter(name) < EXACT * model.setting.sizes[name] for name in squares.observed):
            errors, kernels = "gaussian", ()
        elif errors == "gp":
            kernels = _choose_kernels(squares, residuals.sample)
            errors = "gp" if kernels else "gaussian"
    warnings = []
    if errors == "thermal" and _too_quiet(residuals, starts):
        model.known.remove("kT")
        starts["kT"] = np.full(len(runs), residuals.scatter("energy"))
        warnings.append(
            "The energy scatters less than any thermal motion at the runs' temperature would, as an average "
            "or an energy per atom does. So kT was fitted."
        )
    stride = settings.stride or (residuals.thermal_stride() if errors == "thermal" else 1)
    likelihood = _likelihood(model, influence, errors, kernels, stride)
    likelihood.warnings = [*warnings, *_shared_scatter(likelihood)]
    if errors in ("gp", "copula"):
        likelihood.correlated_rows = residuals.correlated_rows(stride)
    starts |= as_table([_error_guess(likelihood, residual) for residual in residuals.runs])
    choices = {"likelihood": "trajectory", "errors": errors, "kernel": list(kernels), "stride": stride}
    return Plan(likelihood, starts, choices, _methods(errors, kernels, stride), residuals.problems())


def draft_trajectory(model: Model, influence: Influence, settings: FitSettings) -> Trajectory:
    """The likelihood before the data choose its kernel and stride."""
    return _likelihood(model, influence, *_error_model(influence, settings), stride=1)


def _error_model(influence: Influence, settings: FitSettings) -> tuple[str, Sequence[str]]:
    errors: str = settings.errors
    if errors == "thermal" and influence.diffusion is None:
        raise InputError(
            f"errors: thermal needs a model with a diffusion, and {settings.model} has none. Use errors: gp."
        )
    if errors == "auto":
        errors = "gp" if settings.kernel or influence.diffusion is None else "thermal"
    return errors, settings.kernel or DEFAULT_KERNELS.get(errors, [])


def _likelihood(
    model: Model, influence: Influence, errors: str, kernels: Sequence[str], stride: int
) -> Trajectory:
    if errors != "thermal":
        return Trajectory(
            model, influence, _stationary(model, kernels, errors in ("student_t", "copula")), stride
        )
    other_modes = [
        replace(error, driven=model.observable_for(error.variable) in influence.curved)
        for error in _stationary(model, kernels)
    ]
    return Thermal(model, influence, other_modes, stride)


def _stationary(model: Model, kernels: Sequence[str], heavy_tailed: bool = False) -> list[Stationary]:
    observed, sizes = model.setting.observed, model.setting.sizes
    return [
        Stationary(name, sizes[name], kernels, heavy_tailed, alone=len(observed) == 1) for name in observed
    ]


def _too_quiet(residuals: Residuals, starts: Table) -> bool:
    """Whether an observed energy refutes the kT that the runs' temperature gives."""
    squares, model = residuals.squares, residuals.squares.model
    return (
        "energy" in squares.observed
        and "kT" in (squares.influence.diffusion or ())
        and "kT" in model.known - set(model.constants) - squares.path_needs
        and 0 < residuals.scatter("energy") < LEAST_THERMAL_SCATTER * np.median(starts["kT"])
    )


def _shared_scatter(likelihood: Trajectory) -> list[str]:
    return [
        f"{name} only sets the noise's size, and shares that with the error terms, so it may be too low. "
        "To measure it, fit the model as an SDE, with likelihood: transition or filter."
        for name in likelihood.free
        if name in (likelihood.influence.diffusion or set()) - likelihood.path_needs
        and likelihood.parameters[name].role == "dynamics"
    ]


def _error_guess(likelihood: Trajectory, residual: Trace) -> dict[str, float]:
    model = likelihood.model
    guess: dict[str, float] = {}
    for error in likelihood.errors:
        guess |= error.guess(*residual.series(error.variable))
    return guess | model.converted(likelihood.own, "start") | model.converted(likelihood.own, "constants")


class _Residual(Trajectory):
    """Errors alone, for data that are residuals already: no model is solved, so it compiles quickly."""

    def _uses(self, influence: Influence) -> set[str]:
        return set()

    def residual(self, p: Values, rows: Rows) -> Array:
        return rows.values


def _choose_kernels(squares: LeastSquares, residuals: list[Trace]) -> Sequence[str]:
    """No kernel if the residuals are white; else the kernel with the least Bayesian information criterion."""
    residuals = [run.take(slice(ROWS_THAT_CHOOSE)) for run in residuals]
    columns = [run.series(name)[1] for run in residuals for name in squares.observed]
    count = sum(map(len, columns))
    neighbours = sum(autocorrelation(column, 2)[1] * len(column) for column in columns) / count
    if neighbours * np.sqrt(count) < 2 and np.median([correlated_rows(column) for column in columns]) < 2:
        return ()

    def criterion(kernels: Sequence[str]) -> float:
        likelihood = _Residual(
            squares.model, squares.influence._replace(unused=set()), _stationary(squares.model, kernels)
        )
        guesses = [[_error_guess(likelihood, run)] for run in residuals]
        cost = Search(likelihood, likelihood.rows(residuals), guesses).found.cost
        return cost.sum() + len(residuals) * len(likelihood.free) * np.log(count / len(columns)) / 2

    criteria = side_by_side(*(partial(criterion, kernels) for kernels in KERNEL_LADDER[::-1]))
    return KERNEL_LADDER[int(np.argmin(criteria[::-1]))]


def _methods(errors: str, kernels: Sequence[str], stride: int) -> str:
    kernel = f"the {' + '.join(kernels)} kernel"
    described = {
        "thermal": "Gaussian errors that have its own thermal covariance, plus a fast and a slow exponential "
        "term for what it leaves out",
        "gaussian": "independent Gaussian errors",
        "student_t": "independent Student-t errors",
        "gp": f"Gaussian-process errors with {kernel}",
        "copula": f"Student-t errors under a Gaussian-process copula with {kernel}",
    }[errors]
    rows = "every row" if stride == 1 else f"one row in {stride}"
    return f"The solution of its ODE was fitted to {rows}, with {described}."
