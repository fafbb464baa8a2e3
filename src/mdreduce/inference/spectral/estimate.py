"""What every estimate from a spectrum has in common: its values for predictions, and its tables."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from mdreduce.config.fit import FitSettings
from mdreduce.core.findings import Evidence, Finding
from mdreduce.core.results import INTERVAL, Metrics
from mdreduce.inference.plan import FIRST_WINDOW, Cases, Estimate, Plan, Summary
from mdreduce.inference.priors import prior_draws, priors_for
from mdreduce.inference.spectral.intervals import Interval
from mdreduce.inference.spectral.level import sources_of
from mdreduce.inference.summary import DRAWS
from mdreduce.likelihoods.protocol import pack
from mdreduce.likelihoods.spectral import Spectral
from mdreduce.models.parameters import Table, as_table
from mdreduce.models.setting import Trace
from mdreduce.numerics.batches import take

MOST_WHITENED_ROWS = 50_000


class SpectralEstimate(Estimate):
    likelihood: Spectral

    def __init__(self, plan: Plan, settings: FitSettings, seed: int, runs: Sequence[Trace] = ()) -> None:
        """Of the model's runs, unless others are given."""
        self.plan, self.settings, self.seed = plan, settings, seed
        self.likelihood, self.model = plan.likelihood, plan.likelihood.model  # type: ignore[assignment]
        self.setting = self.model.setting
        self.runs = runs or self.setting.runs
        self.source_names, self.sources = sources_of(self.runs)
        self.replicas = settings.pooling == "replicas"

    @abstractmethod
    def from_data(self) -> dict[str, Interval]:
        """Each parameter, without its prior."""

    @abstractmethod
    def each_source(self) -> Mapping[str, Sequence[Interval | None]]:
        """By parameter, what each simulation gives alone."""

    @abstractmethod
    def table_for(self, run: Trace) -> dict[str, float]:
        """`Spectral.table` of each variable."""

    @abstractmethod
    def described(self) -> tuple[str, Sequence[Evidence], Mapping[str, xr.Dataset]]:
        """The methods in words, direct estimates, and curves."""

    @cached_property
    def _priors(self) -> tuple[dict, xr.Dataset]:
        priors = priors_for(self.likelihood, self.settings)
        return priors, prior_draws(priors, self.model, self.model.parameters, self.seed, DRAWS)

    @cached_property
    def intervals(self) -> dict[str, Interval]:
        priors, draws = self._priors
        found = {
            name: each.with_prior(priors[name], draws[name].dropna("draw").to_numpy()[0])
            if name in priors
            else each
            for name, each in self.from_data().items()
        }
        # What is derived rises with the one parameter that it follows from.
        edges = {name: np.array(each[:3]) for name, each in found.items()}
        return found | {name: Interval(*each) for name, each in self.model.equations.derive(edges).items()}  # type: ignore[misc]

    @property
    def rests_on_replicas(self) -> bool:
        """The interval rests on the lowest frequencies and on scatter, and not on white residuals."""
        return True

    def values_for(self, held_out: Sequence[Trace]) -> Table:
        pooled = {
            name: each.estimate for name, each in self.intervals.items() if name in self.model.parameters
        }
        return as_table(
            [{"kT": run.kT, **pooled, **self.model.constants, **self.table_for(run)} for run in held_out]
        )

    @cached_property
    def values(self) -> Table:  # type: ignore[override]
        return self.values_for(self.runs)

    def whitened(self) -> np.ndarray:
        runs = self.runs[: max(1, MOST_WHITENED_ROWS // len(self.runs[0].time))]
        rows = pack(runs, self.setting.observed)
        return np.array(
            [self.likelihood.whitened(*take((dict(self.values), rows), index)) for index in range(len(runs))]
        )

    def left_out(self, held_out: Sequence[Trace]) -> Cases | None:
        if not held_out:
            return None
        spans = [(run.time[0] + FIRST_WINDOW * np.ptp(run.time), np.inf) for run in held_out]
        return Cases([run.name for run in held_out], list(held_out), self.values_for(held_out), spans)

    def with_runs(self, runs: Sequence[Trace]) -> Mapping[str, Interval]:
        return type(self)(self.plan, self.settings, self.seed, runs).intervals

    def unit(self, name: str) -> str:
        return self.model.unit_of({**self.model.parameters, **self.model.derived}[name])

    def summary(self, unscreened: Sequence[Trace]) -> Summary:
        methods, evidence, curves = self.described()
        alone, (priors, draws) = self.each_source(), self._priors
        metrics: Metrics = {"overconfidence": {name: _overconfidence(each) for name, each in alone.items()}}
        if unscreened:
            replaced = {run.name for run in unscreened}
            runs = [*(run for run in self.runs if run.name not in replaced), *unscreened]
            metrics["unscreened"] = {
                name: dict(zip(("estimate", "lower", "upper"), each, strict=False))
                for name, each in self.with_runs(runs).items()
            }
        if self.settings.method == "mle" and self.settings.priors:
            evidence = [*evidence, Finding("method: mle takes no priors, so they were not used.")]
        runs_table = [
            [source, name, *(each[index].row if each[index] else [np.nan] * len(INTERVAL))]  # type: ignore[union-attr]
            for index, source in enumerate(self.source_names)
            for name, each in alone.items()
        ]
        return Summary(
            metrics,
            methods,
            evidence,
            {"posterior": self._posterior(), **({"prior": draws} if priors else {})},
            curves,
            pd.DataFrame(
                [[name, *each.row, self.unit(name)] for name, each in self.intervals.items()],
                columns=["parameter", *INTERVAL, "unit"],
            ),
            pd.DataFrame(runs_table, columns=["run", "parameter", *INTERVAL]),
            self.model.headline,
            {name: prior.text for name, prior in priors.items()},
            self.settings.method,
            self.settings.pooling,
        )

    def _posterior(self) -> xr.Dataset:
        random = np.random.default_rng(self.seed)
        draws = {
            name: each.at(random.normal(size=(1, DRAWS)))
            for name, each in self.intervals.items()
            if name not in self.model.derived
        }
        return xr.Dataset(
            {
                name: (("chain", "draw"), each, {"units": self.unit(name)})
                for name, each in {**draws, **self.model.equations.derive(draws)}.items()
            },
            {"chain": [0], "draw": np.arange(DRAWS)},
        )


def _overconfidence(alone: Sequence[Interval | None]) -> float:
    """The scatter between simulations, over the error that one reports."""
    known = [each for each in alone if each]
    if len(known) < 2:
        return np.nan
    values = np.array([np.log(each.estimate) if each.positive else each.estimate for each in known])
    return float(values.std(ddof=1) / np.sqrt(np.mean([each.spread**2 for each in known])))
