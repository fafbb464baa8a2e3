"""Fit the runs, apart or together, and pool them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

import numpy as np

from mdreduce.config.fit import FitSettings
from mdreduce.inference.objective import Objective, Problem, Table, as_table
from mdreduce.inference.optimise import Optimum, minimise
from mdreduce.inference.plan import Plan
from mdreduce.inference.pool import Apart, Pooled, from_joint, from_scatter
from mdreduce.inference.priors import beliefs
from mdreduce.inference.sandwich import with_blocks
from mdreduce.models.setting import Trace
from mdreduce.numerics.threads import ahead_of_need

if TYPE_CHECKING:
    from mdreduce.inference.sample import Draws, Sampler

# One standard deviation of an e-fold, or of the parameter's whole size, is no measurement.
WIDEST_IDENTIFIED = 1.0
LEAST_SHARE_FITTED_ALONE = 0.75


@dataclass(frozen=True)
class Estimate:
    objective: Objective
    scheme: Literal["scatter", "jackknife", "shared"]
    """Runs fitted apart and pooled; or together, with the interval from a jackknife or the likelihood."""
    per_run: np.ndarray
    """(P,), the coordinates that each run has to itself when runs are fitted together."""
    optimum: Optimum
    apart: Apart
    pooled: Pooled
    u: np.ndarray
    """(R, P), the coordinates that describe each run."""
    draws: "Draws | None" = None

    @property
    def values(self) -> dict[str, np.ndarray]:
        return {**self.optimum.problem.cases.held, **self.objective.coordinates.values(self.u)}

    @property
    def nll(self) -> float:
        """Of all runs at `u`, without the priors."""
        bare = self.optimum.problem.cases.without_priors()
        return float(self.objective.gradient(bare, np.arange(len(self.u)), self.u)[0].sum())

    @property
    def laplace_sd(self) -> np.ndarray:
        """(P,), in a typical run if they were fitted apart."""
        covariance = self.optimum.whitening.covariance(self.optimum.problem)
        return np.median(np.sqrt(np.diagonal(covariance, axis1=2, axis2=3)), axis=(0, 1))

    def starts_for(self, runs: Sequence[Trace]) -> Table:
        """Where to start runs that were not fitted: at a typical run, but for what the model can guess."""
        model = self.objective.likelihood.model
        typical = {name: float(np.median(values)) for name, values in self.values.items()}
        return as_table(
            [model.complete({**typical, **model.guess(model.renamed(run))[0]}, run) for run in runs]
        )


def estimate(
    plan: Plan,
    settings: FitSettings,
    conditions: int,
    seed: int,
    meanwhile: Callable[[], object] = lambda: None,
) -> Estimate:
    """`conditions` counts the ensembles: runs of different ones are no replicas, and are fitted together.

    `meanwhile` compiles what will be needed afterwards, and is called if a core is spare.
    """
    likelihood = plan.likelihood
    rows = likelihood.rows(likelihood.model.setting.runs)
    priors = beliefs(likelihood, settings)
    regularised = list(likelihood.own) if settings.method == "mle" else likelihood.free
    objective = Objective(likelihood, rows, plan.starts, priors, regularised)

    def prepare_for(problem: Problem) -> "Sampler | None":
        sampler = _sampler(problem, settings, seed)
        ahead_of_need(lambda: (meanwhile(), objective.whitened.prepare(*objective.stand_in)))
        return sampler

    found = sampler = None
    if len(rows.time) == 1 or (settings.pooling == "replicas" and conditions == 1 and likelihood.fits_alone):
        per_run = _per_run(objective, settings, ("initial",))
        problem = objective.apart(rows, plan.starts, per_run, len(rows.time))
        sampler = prepare_for(problem)
        found = _apart(problem, plan.starts, per_run)
    if found is None or (len(rows.time) > 1 and not _most_fit_alone(found)):
        replicas = settings.pooling == "replicas"
        roles = ("initial", "background") if replicas and likelihood.fits_alone else ("initial",)
        scheme: Literal["jackknife", "shared"] = "jackknife" if replicas else "shared"
        per_run = _per_run(objective, settings, roles)
        problem = objective.together(rows, plan.starts, per_run)
        sampler = prepare_for(problem)
        found = _together(problem, plan.starts, per_run, scheme)
    return _sampled(found, sampler) if sampler else found


def _sampler(problem: Problem, settings: FitSettings, seed: int) -> "Sampler | None":
    if settings.method != "nuts":
        return None
    from mdreduce.inference.sample import Sampler

    return Sampler(problem, settings, seed)


def _per_run(objective: Objective, settings: FitSettings, roles: Sequence[str]) -> np.ndarray:
    coordinates = objective.coordinates
    if settings.per_run is not None:
        return coordinates.mask(settings.per_run)
    return np.array([spec.role in roles for spec in coordinates.specs])


def _solve(problem: Problem, nearest: Table | None, rough: bool = False) -> Optimum:
    closest = None if nearest is None else problem.objective.coordinates.vector(nearest)
    return minimise(replace(problem, nearest=closest), problem.start, rough)


def _each_alone(optimum: Optimum) -> Apart:
    apart = Apart.of(optimum)
    return with_blocks(apart, optimum) if optimum.problem.objective.likelihood.stochastic else apart


def _apart(problem: Problem, starts: Table, per_run: np.ndarray) -> Estimate:
    objective, optimum = problem.objective, _solve(problem, nearest=starts)
    apart = _each_alone(optimum)
    return Estimate(
        objective, "scatter", per_run, optimum, apart, from_scatter(objective.coordinates, apart), apart.u
    )


def _most_fit_alone(found: Estimate) -> bool:
    dynamics = [spec.role == "dynamics" for spec in found.objective.coordinates.specs]
    identified = (found.apart.sd[:, dynamics] < WIDEST_IDENTIFIED).all(axis=1)
    return bool(np.mean(found.apart.converged & identified) >= LEAST_SHARE_FITTED_ALONE)


def _together(
    problem: Problem, starts: Table, per_run: np.ndarray, scheme: Literal["jackknife", "shared"]
) -> Estimate:
    objective, optimum = problem.objective, _solve(problem, nearest=starts)
    rows, u = problem.cases.rows, optimum.u[0]
    # Each run alone as well: their scatter shows whether the likelihood's own error bars are true.
    alone = _solve(
        objective.apart(rows, {**starts, **objective.coordinates.values(u)}, per_run, len(u)), nearest=starts
    )
    return Estimate(
        objective, scheme, per_run, optimum, _each_alone(alone), from_joint(optimum, scheme == "jackknife"), u
    )


def _sampled(found: Estimate, sampler: "Sampler") -> Estimate:
    from mdreduce.inference.sample import sample

    draws = sample(found.optimum, sampler)
    flat = draws.u.reshape(-1, *found.u.shape)
    u = np.median(flat, axis=0)
    if found.scheme == "scatter":
        deviations = flat - flat.mean(axis=0)
        apart = found.apart._replace(
            u=u, covariance=np.einsum("dri,drj->rij", deviations, deviations) / len(flat)
        )
        return replace(
            found, apart=apart, pooled=from_scatter(found.objective.coordinates, apart), u=u, draws=draws
        )
    shift = np.where(found.per_run, 0, u[0] - found.u[0])
    pooled = found.pooled._replace(centre=found.pooled.centre + shift, left_out=found.pooled.left_out + shift)
    return replace(found, pooled=pooled, u=u, draws=draws)


def with_other_runs(found: Estimate, others: Sequence[Trace]) -> Pooled:
    """The estimate with these runs too, each in place of any fitted run of the same name."""
    objective, likelihood = found.objective, found.objective.likelihood
    replaced = {run.name for run in others}
    kept = [index for index, run in enumerate(likelihood.model.setting.runs) if run.name not in replaced]
    starts = found.starts_for(others)
    if found.scheme == "scatter":
        problem = objective.apart(likelihood.rows(others), starts, found.per_run, len(found.u))
        optimum = _solve(problem, nearest=None, rough=True)
        # A failed run may have no clean optimum, and is still part of the answer.
        alone = Apart.of(optimum)._replace(converged=np.isfinite(optimum.cost))
        merged = Apart(
            *(np.concatenate([old[kept], new]) for old, new in zip(found.apart, alone, strict=True))
        )
        return from_scatter(objective.coordinates, merged)
    rows = likelihood.rows([*(likelihood.model.setting.runs[index] for index in kept), *others])

    def after(fitted: Table) -> Table:
        return {name: np.r_[fitted[name][kept], starts[name]] for name in fitted}

    nearest = after(objective.coordinates.values(found.optimum.problem.nearest))
    optimum = _solve(objective.together(rows, after(found.values), found.per_run), nearest, rough=True)
    return from_joint(optimum, found.scheme == "jackknife")
