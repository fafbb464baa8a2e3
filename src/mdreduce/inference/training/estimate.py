"""Trained networks as an estimate. Only what they were not trained on is scored."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import jax
import numpy as np
import xarray as xr

from mdreduce.config.fit import FitSettings
from mdreduce.core.findings import Finding
from mdreduce.inference.left_out import BLOCK_EDGES
from mdreduce.inference.plan import FIRST_WINDOW, Cases, Estimate, Plan, Summary
from mdreduce.inference.training.figures import field_curves, history_curve
from mdreduce.inference.training.train import History, Trainer, recipe_for
from mdreduce.inference.training.windows import FEWEST_RUNS_TO_SET_ASIDE, JoinedRuns, thinned
from mdreduce.likelihoods.windowed import Windowed
from mdreduce.models.neural.base import NeuralModel
from mdreduce.models.parameters import Table, as_table
from mdreduce.models.setting import Trace
from mdreduce.numerics.batches import Batched

PAIRS_CHECKED = 2000


def train(plan: Plan, settings: FitSettings, seed: int, joined: JoinedRuns, cuts: np.ndarray) -> "Trained":
    likelihood = cast(Windowed, plan.likelihood)
    recipe = recipe_for(plan.choices.likelihood, len(likelihood.observed))
    weights, history = Trainer(likelihood, joined, recipe, seed).train()
    return Trained(likelihood.with_weights(weights), plan.starts, joined, cuts, history)


@dataclass(frozen=True)
class Trained(Estimate):
    likelihood: Windowed
    starts: Table
    joined: JoinedRuns
    cuts: np.ndarray
    """For each run, the time after which it was not trained on."""
    history: History

    @property
    def values(self) -> Table:
        return self.starts

    @cached_property
    def _scored(self) -> tuple[float, np.ndarray]:
        likelihood = self.likelihood
        rows = likelihood.rows(likelihood.model.setting.runs)
        score = Batched(
            lambda rows, p: likelihood.scored(p, rows), len(rows.time), likelihood.length, networks=True
        )
        scores, cost, counts = score(rows, np.arange(len(rows.time)), dict(self.starts))
        return float(np.where(counts, cost, 0).sum()), np.where(counts, scores, np.nan)

    def whitened(self) -> np.ndarray:
        return self._scored[1]

    def values_for(self, held_out: Sequence[Trace]) -> Table:
        model = self.likelihood.model
        return as_table([model.complete(model.guesses(run)[0], run) for run in held_out])

    def left_out(self, held_out: Sequence[Trace]) -> Cases:
        runs = [*self.likelihood.model.setting.runs, *held_out]
        cuts = np.r_[self.cuts, np.full(len(held_out), -np.inf)]
        chosen = [(run, cut) for run, cut in zip(runs, cuts, strict=True) if cut < np.inf]
        spans = [(max(cut, run.time[0] + FIRST_WINDOW * np.ptp(run.time)), np.inf) for run, cut in chosen]
        names = [run.name for run, _ in chosen] if len(runs) > 1 else [f"block {len(BLOCK_EDGES) - 1}"]
        runs = [run for run, _ in chosen]
        return Cases(names, runs, self.values_for(runs), spans)

    def summary(self, unscreened: Sequence[Trace]) -> Summary:
        model, history = self.likelihood.model, self.history
        equations = cast(NeuralModel, model.equations)
        starts = thinned(self.joined.starts(2, self.likelihood.stride, validation=False), PAIRS_CHECKED)
        pairs = self.joined.values[starts], self.joined.later(starts, np.random.default_rng(0))
        findings = [Finding(text) for text in equations.pair_warnings(model.weights, *pairs)]
        if not np.isfinite(history.validation[history.best]):
            remedy = "Lower options.learning_rate, or give more data."
            findings.append(Finding(f"Training gave no finite likelihood. {remedy}", fatal=True))
        few = len(self.cuts) < FEWEST_RUNS_TO_SET_ASIDE
        methods = (
            f"Their {sum(map(np.size, jax.tree.leaves(model.weights)))} weights were trained by minibatch "
            f"and kept at step {history.steps[history.best]:.0f}, as judged on "
            f"{'the end of each run' if few else f'{np.sum(self.cuts < 0)} of the runs'}, which they were "
            "not trained on. The weights have no intervals."
        )
        curves = {**field_curves(self.likelihood, self.joined), "training": history_curve(history)}
        groups = {"posterior": xr.Dataset(), "networks": equations.stored(model.weights)}
        return Summary({"nll": self._scored[0], "overconfidence": {}}, methods, findings, groups, curves)
