"""Set up a trajectory fit: least squares for a start, then errors, kernel and stride from its residuals."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from jax import Array

from mdreduce.config.fit import FitSettings
from mdreduce.errors import InputError
from mdreduce.inference.batches import Batched
from mdreduce.inference.objective import Table, as_table
from mdreduce.inference.plan import Plan, best_starts
from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.stationary import Stationary
from mdreduce.likelihoods.trajectory import LeastSquares, Thermal, Trajectory
from mdreduce.models.influence import Influence
from mdreduce.models.protocol import Model, Values
from mdreduce.models.setting import Trace
from mdreduce.series import autocorrelation, correlated_rows
from mdreduce.threads import ahead_of_need, side_by_side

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
RUNS_THAT_CHOOSE = 8
ROWS_THAT_CHOOSE = 20_000
MOST_THERMAL_ROWS = 10_000
# The best of many frequencies explains about 2·log(rows) noise variances by chance.
LEAST_SIGNAL = 20
# Residuals under this share of the data's spread are rounding, not noise.
EXACT = 1e-5
# In kT. One mode in equilibrium gives 0.7.
LEAST_THERMAL_SCATTER = 0.5


def plan_trajectory(model: Model, influence: Influence, settings: FitSettings) -> Plan:
    runs = model.setting.runs
    errors, kernels = _error_model(influence, settings)
    model.choose_solver()
    squares = LeastSquares(model, influence)
    guesses = [[model.complete(guess, run) for guess in model.guess(run)] for run in runs]
    rows = squares.rows(runs)
    residual = Batched(lambda rows, p: squares.residual(p, rows), *rows.time.shape)
    ahead_of_need(lambda: residual(rows, np.arange(1), as_table(guesses[0])))
    starts, cost = best_starts(squares, runs, guesses)
    if not np.isfinite(cost).all():
        raise InputError(
            f"model: it has no finite solution for run {runs[np.isinf(cost).argmax()].name} from any start. "
            "Check its equations and constants, and give values of the right size under `start`."
        )
    residuals = _as_traces(squares, rows, residual(rows, np.arange(len(runs)), starts))
    named = {*model.setting.constants, *settings.start, *settings.priors, *(settings.per_run or ())}
    if (settings.errors, settings.kernel) == ("auto", []) and named <= set(model.parameters):
        if all(_scatter(residuals, name) < EXACT * model.setting.sizes[name] for name in squares.observed):
            errors, kernels = "gaussian", ()
        elif errors == "gp":
            kernels = _choose_kernels(squares, residuals)
            errors = "gp" if kernels else "gaussian"
    warnings = []
    if errors == "thermal" and _too_quiet(squares, residuals, starts):
        model.known.remove("kT")
        starts["kT"] = np.full(len(runs), _scatter(residuals, "energy"))
        warnings.append(
            "The energy scatters less than any thermal motion at the runs' temperature would, as an average "
            "or an energy per atom does. So kT was fitted."
        )
    stride = settings.stride or (_thermal_stride(squares, residuals) if errors == "thermal" else 1)
    likelihood = _likelihood(model, influence, errors, kernels, stride)
    likelihood.warnings = [*warnings, *_shared_scatter(likelihood)]
    if errors in ("gp", "copula"):
        columns = [run.series(name)[1] for run in _spread_over(residuals) for name in squares.observed]
        likelihood.correlated_rows = float(np.median([correlated_rows(v[::stride]) for v in columns]))
    starts |= as_table([_error_guess(likelihood, residual) for residual in residuals])
    choices = {"likelihood": "trajectory", "errors": errors, "kernel": list(kernels), "stride": stride}
    return Plan(
        likelihood, starts, choices, _methods(errors, kernels, stride), _no_signal(squares, residuals)
    )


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


def _as_traces(squares: LeastSquares, rows: Rows, residuals: np.ndarray) -> list[Trace]:
    runs, found = squares.model.setting.runs, np.where(rows.present, residuals, np.nan)
    return [
        Trace(run.name, time, dict(zip(squares.observed, columns.T, strict=True))).observed(squares.observed)
        for run, time, columns in zip(runs, rows.time, found, strict=True)
    ]


def _scatter(residuals: list[Trace], variable: str) -> float:
    return float(np.median([run.series(variable)[1].std() for run in residuals]))


def _too_quiet(squares: LeastSquares, residuals: list[Trace], starts: Table) -> bool:
    """Whether an observed energy refutes the kT that the runs' temperature gives."""
    model = squares.model
    return (
        "energy" in squares.observed
        and "kT" in (squares.influence.diffusion or ())
        and "kT" in model.known - set(model.constants) - squares.path_needs
        and 0 < _scatter(residuals, "energy") < LEAST_THERMAL_SCATTER * np.median(starts["kT"])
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
    residuals = [run.take(slice(ROWS_THAT_CHOOSE)) for run in _spread_over(residuals)]
    columns = [run.series(name)[1] for run in residuals for name in squares.observed]
    count = sum(map(len, columns))
    neighbours = sum(autocorrelation(column, 2)[1] * len(column) for column in columns) / count
    if neighbours * np.sqrt(count) < 2 and np.median([correlated_rows(column) for column in columns]) < 2:
        return ()

    def criterion(kernels: Sequence[str]) -> float:
        likelihood = _Residual(
            squares.model, squares.influence._replace(unused=set()), _stationary(squares.model, kernels)
        )
        _, cost = best_starts(likelihood, residuals, [[_error_guess(likelihood, run)] for run in residuals])
        return cost.sum() + len(residuals) * len(likelihood.free) * np.log(count / len(columns)) / 2

    criteria = side_by_side(*(partial(criterion, kernels) for kernels in KERNEL_LADDER[::-1]))
    return KERNEL_LADDER[int(np.argmin(criteria[::-1]))]


def _spread_over(runs: Sequence[Any]) -> Sequence[Any]:
    return runs[:: -(-len(runs) // RUNS_THAT_CHOOSE)]


def _thermal_stride(squares: LeastSquares, residuals: list[Trace]) -> int:
    """The rows over which the fit turns through about a radian, which still resolves it.

    MD is smooth at short times and thermal noise is not, so closer rows would mislead. Where the residuals
    are rough, closer rows do inform, and are kept up to a limit.
    """
    strides: list[float] = []
    for run, residual in _spread_over(list(zip(squares.model.setting.runs, residuals, strict=True))):
        for name in squares.observed:
            errors = residual.series(name)[1]
            fitted = run.series(name)[1] - errors
            turning = float(np.std(fitted) / (np.std(np.diff(fitted)) or np.inf))
            correlated = int(np.argmax(autocorrelation(errors - errors.mean()) < 1 / np.e))
            strides.append(min(turning, len(errors) / 100, max(correlated, len(errors) / MOST_THERMAL_ROWS)))
    return max(1, int(np.median(strides)))


def _no_signal(squares: LeastSquares, residuals: list[Trace]) -> list[str]:
    signals, shares = [], []
    for run, residual in _spread_over(list(zip(squares.model.setting.runs, residuals, strict=True))):
        pairs = [(run.series(name)[1], residual.series(name)[1]) for name in squares.observed]
        gains = [values.var() / (np.mean(errors**2) or 1e-300) - 1 for values, errors in pairs]
        shares.append(max(gains))
        signals.append(
            max(
                gain * len(errors) / correlated_rows(errors)
                for gain, (_, errors) in zip(gains, pairs, strict=True)
            )
        )
    if np.median(signals) > LEAST_SIGNAL or np.median(shares) > 0.25:
        return []
    return [
        "The parameters are not identified by the data: the model describes no more of them than it would of "
        "noise. Check the column and the block, or choose another model."
    ]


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
