"""Estimate parameters at the posterior's mode or by NUTS: fit the runs apart or together, and pool them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Literal

import numpy as np
from scipy.special import chdtrc

from mdreduce.config.fit import FitSettings
from mdreduce.core.findings import Evidence
from mdreduce.inference import left_out
from mdreduce.inference.objective import Objective, Problem
from mdreduce.inference.optimise import Optimum, minimise
from mdreduce.inference.plan import MOST_WHITENED_RUNS, Cases, Estimate, Plan, Summary
from mdreduce.inference.pool import (
    LEAST_SHARE_FITTED_ALONE,
    WIDEST_IDENTIFIED,
    Apart,
    Pooled,
    from_joint,
    from_scatter,
)
from mdreduce.inference.priors import priors_for
from mdreduce.inference.sandwich import with_blocks
from mdreduce.inference.summary import summarise
from mdreduce.likelihoods.protocol import Likelihood
from mdreduce.models.parameters import Table, as_table
from mdreduce.models.setting import Trace

if TYPE_CHECKING:
    from mdreduce.inference.sample import Draws, Sampler

Scheme = Literal["scatter", "jackknife", "shared"]
# Widens the error bars of runs that were each fitted alone.
Widening = Callable[[Apart, Optimum], Apart]

# The chance at which the scatter between runs refutes one likelihood's own error bar.
REFUTED = 0.01


@dataclass(frozen=True)
class Parametric(Estimate):
    plan: Plan
    settings: FitSettings
    seed: int
    scheme: Scheme
    """Runs fitted apart and pooled; or together, with the interval from a jackknife or the likelihood."""
    per_run: np.ndarray
    """(P,), the coordinates that each run has to itself when runs are fitted together."""
    optimum: Optimum
    apart: Apart
    u: np.ndarray
    """(R, P), the coordinates that describe each run."""
    draws: "Draws | None" = None
    findings: Sequence[Evidence] = ()

    @property
    def likelihood(self) -> Likelihood:  # type: ignore[override]
        return self.plan.likelihood

    @property
    def objective(self) -> Objective:
        return self.optimum.problem.objective

    @property
    def values(self) -> dict[str, np.ndarray]:
        return {**self.optimum.problem.cases.held, **self.objective.coordinates.values(self.u)}

    @property
    def rests_on_replicas(self) -> bool:
        return len(self.u) > 1 and self.scheme != "shared"

    @cached_property
    def pooled(self) -> Pooled:
        return self.pooled_over(np.arange(len(self.u)))

    def pooled_over(self, members: np.ndarray) -> Pooled:
        """The estimate for these runs, such as those of one condition."""
        if self.scheme == "scatter":
            return from_scatter(self.objective.coordinates, Apart(*(part[members] for part in self.apart)))
        pooled = from_joint(self.optimum, self.scheme == "jackknife", members)
        # NUTS moves the centre from the mode to the median.
        shift = np.where(self.per_run, 0, (self.u - self.optimum.u[0])[members].mean(axis=0))
        return pooled._replace(centre=pooled.centre + shift, left_out=pooled.left_out + shift)

    @cached_property
    def conditions(self) -> dict[str, np.ndarray]:
        """The runs of each condition, if any parameter belongs to one."""
        if not self.optimum.problem.per_condition.any():
            return {}
        each = np.array([run.condition for run in self.likelihood.model.setting.runs])
        return {name: np.flatnonzero(each == name) for name in dict.fromkeys(each.tolist())}

    def centres_for(self, runs: Sequence[Trace]) -> np.ndarray:
        """(runs, P), the pooled coordinates of each run's condition."""
        centres = {name: self.pooled_over(members).centre for name, members in self.conditions.items()}
        return np.reshape(
            [centres.get(run.condition, self.pooled.centre) for run in runs], (-1, self.u.shape[1])
        )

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

    def whitened(self) -> np.ndarray:
        cases, index = self.optimum.problem.cases, np.arange(min(MOST_WHITENED_RUNS, len(self.u)))
        return np.where(
            cases.rows.present[index], self.objective.whitened(cases, index, self.u[index]), np.nan
        )

    def values_for(self, held_out: Sequence[Trace]) -> Table:
        return left_out.values_as_if_unseen(self, held_out, self.centres_for(held_out))[0]

    def left_out(self, held_out: Sequence[Trace]) -> Cases | None:
        return left_out.cases(self, held_out)

    def summary(self, unscreened: Sequence[Trace]) -> Summary:
        return summarise(self, self.with_other_runs(unscreened) if unscreened else None)

    def with_other_runs(self, others: Sequence[Trace]) -> Pooled:
        """The estimate with these runs too, each in place of any fitted run of the same name."""
        objective, likelihood, model = self.objective, self.likelihood, self.likelihood.model
        replaced = {run.name for run in others}
        kept = [index for index, run in enumerate(model.setting.runs) if run.name not in replaced]
        typical = {name: float(np.median(values)) for name, values in self.values.items()}
        starts = as_table([model.complete({**typical, **model.guesses(run)[0]}, run) for run in others])
        if self.scheme == "scatter":
            problem = objective.apart(likelihood.rows(others), starts, self.per_run, len(self.u))
            optimum = _solve(problem, None, rough=True)
            # A failed run may have no clean optimum, and is still part of the answer.
            alone = Apart.of(optimum)._replace(converged=np.isfinite(optimum.cost))
            merged = (np.concatenate([old[kept], new]) for old, new in zip(self.apart, alone, strict=True))
            return from_scatter(objective.coordinates, Apart(*merged))

        def after(fitted: Table) -> Table:
            return {name: np.r_[fitted[name][kept], starts[name]] for name in fitted}

        runs, fitted = [*(model.setting.runs[index] for index in kept), *others], self.optimum.problem
        problem = objective.together(
            likelihood.rows(runs), after(self.values), self.per_run, fitted.per_condition, _conditions(runs)
        )
        optimum = _solve(problem, after(objective.coordinates.values(fitted.closest)), rough=True)
        return from_joint(optimum, self.scheme == "jackknife", np.arange(len(runs)))


def estimate(plan: Plan, settings: FitSettings, seed: int, widen: Widening | None = None) -> Parametric:
    """Runs of different conditions are no replicas, so they are fitted together."""
    likelihood, setting = plan.likelihood, plan.likelihood.model.setting
    rows, runs, replicas = likelihood.rows(setting.runs), len(setting.runs), settings.pooling == "replicas"
    regularised = list(likelihood.own) if settings.method == "mle" else likelihood.free
    objective = Objective(likelihood, rows, plan.starts, priors_for(likelihood, settings), regularised)

    if runs == 1 or (replicas and len(setting.conditions) == 1 and likelihood.fits_alone):
        per_run = _per_run(objective, settings, backgrounds=False)
        problem = objective.apart(rows, plan.starts, per_run, runs)
        sampler, optimum = _sampler(problem, settings, seed), _solve(problem, plan.starts)
        if runs == 1 or _most_fit_alone(objective, Apart.of(optimum)):
            apart = _each_alone(optimum, widen)
            return _sampled(
                Parametric(plan, settings, seed, "scatter", per_run, optimum, apart, apart.u), sampler
            )

    per_run = _per_run(objective, settings, backgrounds=replicas and likelihood.fits_alone)
    scoped = [name for name, spec in likelihood.parameters.items() if spec.scope == "condition"]
    per_condition = objective.coordinates.mask([*scoped, *likelihood.model.scalars(settings.per_condition)])
    per_condition &= ~per_run & (len(setting.conditions) > 1)
    problem = objective.together(rows, plan.starts, per_run, per_condition, _conditions(setting.runs))
    sampler, optimum = _sampler(problem, settings, seed), _solve(problem, plan.starts)
    # Each run alone as well: their scatter shows whether the likelihood's own error bars are true.
    joint = {**plan.starts, **objective.coordinates.values(optimum.u[0])}
    apart = _each_alone(_solve(objective.apart(rows, joint, per_run, runs), plan.starts), widen)
    scheme: Scheme = "jackknife" if replicas or _is_overconfident(optimum) else "shared"
    return _sampled(Parametric(plan, settings, seed, scheme, per_run, optimum, apart, optimum.u[0]), sampler)


def _conditions(runs: Sequence[Trace]) -> np.ndarray:
    return np.unique([run.condition for run in runs], return_inverse=True)[1]


def _sampler(problem: Problem, settings: FitSettings, seed: int) -> "Sampler | None":
    if settings.method != "nuts":
        return None
    from mdreduce.inference.sample import Sampler

    return Sampler(problem, settings, seed)


def _per_run(objective: Objective, settings: FitSettings, backgrounds: bool) -> np.ndarray:
    """`backgrounds` says whether runs have their own, unless the model or the config says otherwise."""
    coordinates, model = objective.coordinates, objective.likelihood.model
    declared = np.array([spec.scope == "run" for spec in coordinates.specs])
    if settings.per_run is not None:
        return declared | coordinates.mask(model.scalars(settings.per_run))
    roles = ("initial", "background") if backgrounds else ("initial",)
    by_role = np.array([spec.scope is None and spec.role in roles for spec in coordinates.specs])
    return (declared | by_role) & ~coordinates.mask(model.scalars(settings.per_condition))


def _solve(problem: Problem, closest: Table | None, rough: bool = False) -> Optimum:
    u = None if closest is None else problem.objective.coordinates.vector(closest)
    return minimise(replace(problem, closest=u), problem.start, rough)


def _is_overconfident(optimum: Optimum) -> bool:
    """Whether the runs scatter more than the one likelihood over all of them allows."""
    runs, coordinates = optimum.u.shape[1], optimum.problem.objective.coordinates
    own, robust = (
        np.diag(from_joint(optimum, jackknife, np.arange(runs)).covariance) for jackknife in (False, True)
    )
    chances = chdtrc(runs - 1, (runs - 1) * robust / own)
    return bool(np.any(chances[coordinates.with_role("dynamics")] < REFUTED))


def _each_alone(optimum: Optimum, widen: Widening | None) -> Apart:
    apart = widen(Apart.of(optimum), optimum) if widen else Apart.of(optimum)
    return with_blocks(apart, optimum) if optimum.problem.objective.likelihood.stochastic else apart


def _most_fit_alone(objective: Objective, apart: Apart) -> bool:
    identified = (apart.sd[:, objective.coordinates.with_role("dynamics")] < WIDEST_IDENTIFIED).all(axis=1)
    return bool(np.mean(apart.converged & identified) >= LEAST_SHARE_FITTED_ALONE)


def _sampled(found: Parametric, sampler: "Sampler | None") -> Parametric:
    if sampler is None:
        return found
    draws = sampler.sample(found.optimum)
    flat = draws.u.reshape(-1, *found.u.shape)
    found = replace(found, u=np.median(flat, axis=0), draws=draws)
    if found.scheme != "scatter":
        return found
    deviations = flat - flat.mean(axis=0)
    covariance = np.einsum("dri,drj->rij", deviations, deviations) / len(flat)
    return replace(found, apart=found.apart._replace(u=found.u, covariance=covariance))
