"""Estimates and 95% intervals in the user's units, for fitted and derived quantities alike."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import chdtri, ndtr, stdtrit

from mdreduce.core.findings import Finding
from mdreduce.core.results import INTERVAL, Metrics
from mdreduce.inference import diagnosis
from mdreduce.inference.coordinates import Transform
from mdreduce.inference.plan import Summary
from mdreduce.inference.pool import UPPER, Pooled
from mdreduce.inference.priors import prior_draws
from mdreduce.models.parameters import Table
from mdreduce.numerics.compilation import compiled

if TYPE_CHECKING:
    from mdreduce.inference.parametric import Parametric

DRAWS = 4000
STEP = 1e-6
LEAST_OVERCONFIDENCE, MOST_OVERCONFIDENCE = 1.2, 2.0
POOLING = {
    "scatter": "Each of the {runs} runs was fitted alone, and the estimates were pooled with a "
    "random effect and a Student-t interval.",
    "jackknife": "The {runs} runs were fitted in one likelihood, and the interval comes from a "
    "jackknife over runs.",
    "shared": "The {runs} runs were fitted in one likelihood, which gives the interval.",
    "single": "There is one run, so the interval comes from it alone.",
}
METHODS = {
    "map": "The posterior mode was found by L-BFGS, and its covariance by Laplace's approximation.",
    "mle": "The likelihood was maximised by L-BFGS, and the covariance is its inverse Hessian.",
    "nuts": "The posterior was sampled by NUTS, in {chains} chains of {draws} draws after {warmup} "
    "of warm-up.",
}


def summarise(found: "Parametric", unscreened: Pooled | None) -> Summary:
    settings, tables, runs = found.settings, Tables(found), found.likelihood.model.setting.runs
    posterior, alone = tables.posterior(), tables.runs()
    headline = [name for name in diagnosis.headline(found) if name in tables.pooled_names]
    alike = [
        name
        for name, spec in tables.specs.items()
        if spec.role == "dynamics" and name not in tables.by_condition and spec.scope != "run"
    ]
    ratios = diagnosis.overconfidence(alone[alone["parameter"].isin(alike)])
    metrics: Metrics = {"nll": found.nll, "overconfidence": ratios}
    if unscreened is not None:
        intervals = tables.pooled_intervals(unscreened)
        metrics["unscreened"] = {
            name: dict(zip(("estimate", "lower", "upper"), intervals[name][[0, 2, 3]], strict=True))
            for name in headline
        }
    groups, findings = {"posterior": posterior}, [*found.findings, *diagnosis.findings(found, alone)]
    if found.draws:
        metrics.update(found.draws.diagnostics)
        groups["sample_stats"] = found.draws.as_dataset([run.name for run in runs])
    if priors := {name: prior.text for name, prior in tables.coordinates.priors.items() if prior.from_user}:
        groups["prior"] = tables.prior()
    if settings.method == "mle" and settings.priors:
        findings.append(Finding("method: mle takes no priors, so they were not used."))
    methods = f"{METHODS[settings.method]} {POOLING[found.scheme if len(runs) > 1 else 'single']}"
    # Many runs show a smaller excess than few can.
    dof = max(len(runs) - 1, 1)
    least = np.clip(np.sqrt(chdtri(dof, 0.01) / dof), LEAST_OVERCONFIDENCE, MOST_OVERCONFIDENCE)
    if understated := {
        name: ratio for name, ratio in ratios.items() if ratio >= least and found.rests_on_replicas
    }:
        methods += " Single runs scatter more than their own error bars say, so those were widened to match."
    labels = {
        name: [group.label(name) for group in tables.groups[1:] if name in group.names] for name in headline
    }
    return Summary(
        metrics,
        methods.format(runs=len(runs), **dict(settings)),
        findings,
        groups,
        parameters=tables.parameters(posterior),
        runs=alone,
        understated=understated,
        headline=[label for name in headline for label in labels[name] or [name]],
        priors=priors,
        method=settings.method,
        pooling=settings.pooling,
    )


def to_scatter(runs: pd.DataFrame, ratios: Mapping[str, float]) -> pd.DataFrame:
    """With these quantities' error bars multiplied. An interval that is symmetric in the log stays so."""
    ratio, estimate = runs["parameter"].map(ratios).fillna(1.0), runs["estimate"]
    logarithmic = np.isclose(runs["lower"] * runs["upper"], estimate**2, rtol=1e-6, atol=0) & (
        runs["lower"] > 0
    )
    return stretched(runs, ratio, logarithmic)


def stretched(table: pd.DataFrame, factor: pd.Series | np.ndarray, logarithmic: pd.Series) -> pd.DataFrame:
    """With each row's error bar multiplied, on a logarithmic scale where that is marked."""
    estimate = table["estimate"]
    edges = {
        edge: (estimate * (table[edge] / estimate).abs() ** factor)
        .where(logarithmic, estimate + factor * (table[edge] - estimate))
        .where(factor > 1, table[edge])
        for edge in ("lower", "upper")
    }
    return table.assign(sd=table["sd"] * factor, **edges)


class Group(NamedTuple):
    """The whole study, or one condition, with the quantities that are reported for it."""

    condition: str
    members: np.ndarray
    pooled: Pooled
    names: list[str]

    def label(self, name: str) -> str:
        return f"{name}[{self.condition}]" if self.condition else name


class Tables:
    def __init__(self, found: "Parametric") -> None:
        self.found, self.coordinates = found, found.objective.coordinates
        self.model = model = found.likelihood.model
        names = np.array(self.coordinates.names)
        self.specs = {
            **dict(zip(self.coordinates.names, self.coordinates.specs, strict=True)),
            **model.derived,
        }
        self.names = sorted(self.specs, key=[*model.scalars(model.equations.headline), *self.specs].index)
        self.held = found.optimum.problem.cases.held
        self._derive = compiled(jax.vmap(model.derive), quick=True)
        self.separate = (found.per_run | (found.scheme == "scatter")) & (len(found.u) > 1)
        angles = [name for name in names[self.separate] if self.specs[name].circular]
        self.pooled_names = [name for name in self.names if name not in angles]
        self.by_condition = model.dependence.with_derived(names[found.optimum.problem.per_condition].tolist())
        self.groups = [Group("", np.arange(len(found.u)), found.pooled, self.pooled_names)]
        for condition, members in found.conditions.items():
            own = [name for name in self.pooled_names if name in self.by_condition]
            self.groups.append(Group(condition, members, found.pooled_over(members), own))

    def _typical(self, members: np.ndarray | slice = slice(None)) -> Table:
        return {name: values[members].mean(keepdims=True) for name, values in self.held.items()}

    def quantities(self, u: np.ndarray, held: Table) -> dict[str, np.ndarray]:
        """Every quantity at u (..., R, P), given each run's held values (R,)."""
        values = self.coordinates.values(u)
        if not self.model.derived:
            return values
        flat = {name: np.broadcast_to(v, u.shape[:-1]).ravel() for name, v in {**held, **values}.items()}
        return values | {
            name: np.reshape(v, u.shape[:-1]) for name, v in jax.device_get(self._derive(flat)).items()
        }

    def intervals(
        self, u: np.ndarray, covariance: np.ndarray, dof: np.ndarray, held: Table
    ) -> dict[str, np.ndarray]:
        """Each quantity's (R, 4) estimate, sd, lower and upper, by the delta method in its own coordinate."""
        size = u.shape[1]
        nearby = self.quantities(u + STEP * np.r_[np.zeros((1, size)), np.eye(size)][:, None], held)
        found = {}
        for name, values in nearby.items():
            if name in self.coordinates.names:
                index = self.coordinates.names.index(name)
                transform = self.coordinates.transforms[index]
                centre, gradient = u[:, index], np.broadcast_to(np.eye(size)[index], u.shape)
            else:
                least = self.specs[name].minimum
                transform = Transform(least) if least is not None and np.all(values > least) else Transform()
                centre, *moved = transform.coordinate(values)
                gradient = (np.array(moved) - centre).T / STEP
            sd = np.sqrt(np.einsum("ri,rij,rj->r", gradient, covariance, gradient))
            quantile = stdtrit(np.where(gradient != 0, dof, 1e6).min(axis=1), UPPER)
            edges = np.array([transform.value(centre + side * sd * quantile) for side in (-1, 1)])
            if name not in self.coordinates.names and self.specs[name].minimum is None:
                # With no scale of its own, it is evaluated at the ends of the parameters' interval, along
                # its gradient. That is exact for a ratio or any monotone function of one parameter.
                step = (
                    np.einsum("rij,rj->ri", covariance, gradient) * (quantile / np.fmax(sd, 1e-300))[:, None]
                )
                ends = self.quantities(u + np.array([-step, step]), held)[name]
                edges = np.where((ends[0] < centre) & (centre < ends[1]), ends, edges)
            found[name] = np.stack([values[0], sd * np.exp(transform.log_jacobian(centre)), *edges], axis=1)
        return found

    def pooled_intervals(
        self, pooled: Pooled, members: np.ndarray | slice = slice(None)
    ) -> dict[str, np.ndarray]:
        found = self.intervals(
            pooled.centre[None], pooled.covariance[None], pooled.dof[None], self._typical(members)
        )
        return {name: found[name][0] for name in self.pooled_names}

    @property
    def _draws_are_pooled(self) -> bool:
        return self.found.draws is not None and not (self.found.rests_on_replicas)

    def _draws(self, group: Group) -> Iterator[tuple[str, tuple]]:
        """NUTS's own draws where they are of the pooled quantity, else draws of the interval's t."""
        pooled, draws = group.pooled, self.found.draws
        shape = (1, DRAWS) if draws is None else draws.u.shape[:2]
        sd = np.sqrt(np.diag(pooled.covariance))
        normal = np.random.default_rng(self.found.seed).multivariate_normal(
            0 * sd, pooled.covariance / np.outer(sd, sd), shape, check_valid="ignore"
        )
        u = pooled.centre + sd * stdtrit(pooled.dof, ndtr(normal))
        if draws is not None and self._draws_are_pooled:
            u = np.where(self.separate, u, draws.u[:, :, group.members].mean(axis=2))
        found = self.quantities(u[:, :, None], self._typical(group.members))
        for name in group.names:
            yield group.label(name), (("chain", "draw"), found[name][..., 0], {"units": self.unit(name)})

    def posterior(self) -> xr.Dataset:
        posterior = xr.Dataset(dict(item for group in self.groups for item in self._draws(group)))
        posterior = posterior.assign_coords({dim: np.arange(size) for dim, size in posterior.sizes.items()})
        if (draws := self.found.draws) is not None and len(self.found.u) > 1:
            posterior = posterior.assign_coords(run=[run.name for run in self.model.setting.runs])
            for (name, values), own in zip(
                self.coordinates.values(draws.u).items(), self.separate, strict=True
            ):
                if own:
                    posterior[f"{name}_per_run"] = (
                        ("chain", "draw", "run"),
                        values,
                        {"units": self.unit(name)},
                    )
        return posterior

    def unit(self, name: str) -> str:
        return self.model.unit_of(self.specs[name])

    def parameters(self, posterior: xr.Dataset) -> pd.DataFrame:
        rows = []
        for group in self.groups:
            found = self.pooled_intervals(group.pooled, group.members)
            for name in group.names:
                if self._draws_are_pooled and f"{name}_per_run" not in posterior:
                    draws = posterior[group.label(name)].to_numpy()
                    found[name] = np.r_[np.median(draws), draws.std(), np.quantile(draws, [1 - UPPER, UPPER])]
                rows.append([group.label(name), *found[name], self.unit(name)])
        return pd.DataFrame(rows, columns=["parameter", *INTERVAL, "unit"])

    def runs(self) -> pd.DataFrame:
        """Each run alone. One whose fit did not converge has empty cells."""
        apart = self.found.apart
        found = self.intervals(apart.u, apart.covariance, apart.dof[:, None], self.held)
        numbers = np.where(
            apart.converged[:, None, None], np.stack([found[name] for name in self.names], axis=1), np.nan
        )
        runs = [run.name for run in self.model.setting.runs]
        index = pd.MultiIndex.from_product([runs, self.names], names=["run", "parameter"])
        return pd.DataFrame(numbers.reshape(-1, len(INTERVAL)), index, INTERVAL).reset_index()

    def prior(self) -> xr.Dataset:
        return prior_draws(self.coordinates.priors, self.model, self.specs, self.found.seed, DRAWS)
