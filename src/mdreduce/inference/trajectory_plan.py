"""Set up a trajectory fit: least squares for a start, then errors, kernel and stride from its residuals."""

from collections.abc import Sequence, Set
from dataclasses import replace
from functools import partial

import numpy as np
from jax import Array

from mdreduce.config.fit import FitSettings
from mdreduce.core.errors import InputError
from mdreduce.core.findings import Finding
from mdreduce.core.series import autocorrelation, correlated_rows
from mdreduce.inference.halves import compare_halves
from mdreduce.inference.optima import Search
from mdreduce.inference.parametric import Parametric, estimate
from mdreduce.inference.plan import Choices, Plan
from mdreduce.inference.residuals import Residuals, least_squares
from mdreduce.inference.slow_noise.widen import with_slow_noise
from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.stationary import Stationary
from mdreduce.likelihoods.trajectory import LeastSquares, Thermal, Trajectory
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Table, Values, as_table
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
HEAVY_TAILED = ("student_t", "copula")
ROWS_THAT_CHOOSE = 20_000
# Residuals under this share of the data's spread are rounding, not noise.
EXACT = 1e-5
# In kT. One mode in equilibrium gives 0.7.
LEAST_THERMAL_SCATTER = 0.5


def plan_trajectory(model: BoundModel, settings: FitSettings) -> Plan:
    errors, kernels = error_model(model, settings)
    if all(np.ptp(run.series(name)[1]) == 0 for run in model.setting.runs for name in settings.observe):
        raise InputError(
            f"observe: {settings.observe[0]} never changes, so there is nothing to fit. Check the column."
        )
    model = model.with_solver()
    starts, residuals = least_squares(LeastSquares(model))
    setting, findings = model.setting, residuals.findings()
    named = [*setting.constants, *settings.start, *settings.priors, *(settings.per_run or ())]
    if (settings.errors, settings.kernel) == ("auto", []) and set(model.scalars(named)) <= set(
        model.parameters
    ):
        if all(residuals.scatter(name) < EXACT * setting.sizes[name] for name in setting.observed):
            errors, kernels = "gaussian", ()
        elif errors == "gp":
            kernels = _choose_kernels(model, residuals.sample)
            errors = "gp" if kernels else "gaussian"
    if errors == "thermal" and (scatter := _scatter_below_thermal(residuals, starts)):
        model, starts["kT"] = replace(model, trusts_temperature=False), np.full(len(setting.runs), scatter)
        findings.append(
            Finding(
                "The energy scatters less than any thermal motion at the runs' temperature would, as an "
                "average or an energy per atom does. So kT was fitted."
            )
        )
    stride = settings.stride or (residuals.thermal_stride() if errors == "thermal" else 1)
    root_scale: list[str] = []
    scaled = residuals
    # Thermal noise skews an energy. Heavy tails would take that skew for outliers, and move the mean.
    for name in filter(model.dependence.is_nonlinear, setting.observed if errors in HEAVY_TAILED else ()):
        if not _names_a_scale(settings) and (roots := scaled.on_root_scale(name)):
            root_scale, scaled = [*root_scale, name], scaled._replace(runs=roots)
    choices = Choices("trajectory", errors, list(kernels), stride, root_scale)
    correlated = residuals.correlated_rows(stride) if errors in ("gp", "copula") else 1.0
    likelihood = trajectory_likelihood(model, choices, correlated)
    starts |= as_table([_error_guess(likelihood, residual) for residual in scaled.runs])
    return Plan(
        likelihood,
        starts,
        choices,
        _methods(choices),
        partial(_estimate, residuals=residuals),
        findings,
        period=residuals.period(),
    )


def _names_a_scale(settings: FitSettings) -> bool:
    """Such a value is in the variable's own unit."""
    return any(
        name.startswith("error_scale") for name in (*settings.constants, *settings.start, *settings.priors)
    )


def _estimate(plan: Plan, settings: FitSettings, seed: int, residuals: Residuals) -> Parametric:
    errors = plan.choices.errors
    # Without a temperature, one run must measure the strength of the thermal noise too.
    unknown = errors in ("gp", "copula") or (errors == "thermal" and "kT" in plan.likelihood.free)
    found = estimate(plan, settings, seed, partial(with_slow_noise, residuals) if unknown else None)
    return replace(found, findings=[*found.findings, *compare_halves(found, residuals.splits())])


def error_model(model: BoundModel, settings: FitSettings) -> tuple[str, Sequence[str]]:
    """The errors and their kernels, before the data have a say."""
    errors: str = settings.errors
    is_ode = model.dependence.diffusion is None
    if errors == "thermal" and is_ode:
        raise InputError(
            f"errors: thermal needs a model with a diffusion, and {settings.model} has none. Use errors: gp."
        )
    if errors == "auto":
        errors = "gp" if settings.kernel or is_ode else "thermal"
    # Kernels can mimic the model's own noise, and would take a share of a strength that is to be measured.
    only_in_noise = (
        set(model.dependence.diffusion or ()) - model.dependence.mean(settings.observe) - model.known
    )
    if errors == "thermal" and any(model.parameters[name].role == "dynamics" for name in only_in_noise):
        return errors, []
    return errors, settings.kernel or DEFAULT_KERNELS.get(errors, [])


def trajectory_likelihood(model: BoundModel, choices: Choices, correlated_rows: float = 1.0) -> Trajectory:
    errors = _stationary(model, choices.kernel, choices.errors in HEAVY_TAILED)
    errors = [replace(error, root_scale=error.variable in choices.root_scale) for error in errors]
    if choices.errors != "thermal":
        return Trajectory(model, errors, choices.stride, correlated_rows)
    other_modes = [
        replace(error, excitable=bool(error.kernels) and model.dependence.is_nonlinear(error.variable))
        for error in errors
    ]
    return Thermal(model, other_modes, choices.stride)


def _stationary(model: BoundModel, kernels: Sequence[str], heavy_tailed: bool = False) -> list[Stationary]:
    observed, sizes = model.setting.observed, model.setting.sizes
    return [
        Stationary(name, sizes[name], kernels, heavy_tailed, only_variable=len(observed) == 1)
        for name in observed
    ]


def _scatter_below_thermal(residuals: Residuals, starts: Table) -> float | None:
    """The scatter of an observed energy, if it refutes the kT that the runs' temperature gives."""
    squares, model = residuals.squares, residuals.squares.model
    energy = model.parameters["kT"].unit
    only_in_noise = model.known.intersection(model.dependence.diffusion or ()) - squares.path_needs
    if energy not in squares.observed or "kT" not in only_in_noise - set(model.constants):
        return None
    scatter = residuals.scatter(energy)
    return scatter if scatter < LEAST_THERMAL_SCATTER * np.median(starts["kT"]) else None


def _error_guess(likelihood: Trajectory, residual: Trace) -> dict[str, float]:
    model = likelihood.model
    guess: dict[str, float] = {}
    for error in likelihood.errors:
        guess |= error.guess(*residual.series(error.variable))
    return guess | model.configured(likelihood.own, "start") | model.configured(likelihood.own, "constants")


class _ErrorsAlone(Trajectory):
    """For data that are residuals already. No model is solved, so it compiles quickly."""

    def _uses(self, model: BoundModel) -> Set[str]:
        return set()

    def residual(self, p: Values, rows: Rows) -> Array:
        return rows.values


def _choose_kernels(model: BoundModel, residuals: list[Trace]) -> Sequence[str]:
    """No kernel if the residuals are white; else the kernel with the least Bayesian information criterion."""
    residuals = [run.take(slice(ROWS_THAT_CHOOSE)) for run in residuals]
    columns = [run.series(name)[1] for run in residuals for name in model.setting.observed]
    count = sum(map(len, columns))
    neighbours = sum(autocorrelation(column, 2)[1] * len(column) for column in columns) / count
    if neighbours * np.sqrt(count) < 2 and np.median([correlated_rows(column) for column in columns]) < 2:
        return ()

    def criterion(kernels: Sequence[str]) -> float:
        likelihood = _ErrorsAlone(model, _stationary(model, kernels))
        guesses = [[_error_guess(likelihood, run)] for run in residuals]
        cost = Search(likelihood, likelihood.rows(residuals), guesses).found.cost
        return cost.sum() + len(residuals) * len(likelihood.free) * np.log(count / len(columns)) / 2

    criteria = side_by_side(*(partial(criterion, kernels) for kernels in KERNEL_LADDER[::-1]))
    return KERNEL_LADDER[int(np.argmin(criteria[::-1]))]


def _methods(choices: Choices) -> str:
    kernel = f"the {' + '.join(choices.kernel)} kernel"
    described = {
        "thermal": "Gaussian errors that have its own thermal covariance, plus "
        f"{'a fast and a slow exponential term' if choices.kernel else 'white noise'} for what it leaves out",
        "gaussian": "independent Gaussian errors",
        "student_t": "independent Student-t errors",
        "gp": f"Gaussian-process errors with {kernel}",
        "copula": f"Student-t errors under a Gaussian-process copula with {kernel}",
    }[choices.errors]
    scale = (
        f", on the scale of the square root of {', '.join(choices.root_scale)}" if choices.root_scale else ""
    )
    return f"The solution of its ODE was fitted to {choices.rows}, with {described}{scale}."
