"""One recipe for every neural model: minibatches of short windows, with early stopping."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, cast

import jax
import numpy as np
from jax import Array

from mdreduce.core.errors import InputError
from mdreduce.core.progress import progress_bar
from mdreduce.inference.training.descent import Descent, Point, learning_rates
from mdreduce.inference.training.windows import JoinedRuns, in_pieces, thinned
from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.windowed import FILTERED_ROWS, Windowed
from mdreduce.models.neural.base import NeuralModel, flattened, shaped_like
from mdreduce.models.parameters import Values
from mdreduce.numerics.compilation import compiled
from mdreduce.numerics.threads import compile_ahead


class Recipe(NamedTuple):
    rows: int
    """In a window."""
    batch: int
    steps: int
    weight_decay: float


RECIPES = {
    "trajectory": Recipe(2, 128, 6000, 0.01),
    "transition": Recipe(2, 512, 1500, 0.0),
    "euler": Recipe(2, 512, 1500, 0.0),
    "filter": Recipe(FILTERED_ROWS, 64, 1500, 0.0),
}
CHECKS, PATIENCE, AVERAGED_CHECKS = 40, 12, 2
# Steps of pretraining are cheap, and with few of them most seeds miss the energy.
PRETRAINING_SHARE, FEWEST_PRETRAINING_STEPS = 0.15, 900
CHECKED_BATCHES, MOST_RANKED, MOST_FOR_WARM_START = 24, 30_000, 1_000_000
MOST_THINNING = 8


def recipe_for(likelihood: str, variables: int) -> Recipe:
    """With noise, a window carries a covariance, so more variables get fewer windows."""
    recipe = RECIPES[likelihood]
    thinning = 1 if likelihood == "trajectory" else min(variables**1.5, MOST_THINNING)
    return recipe._replace(batch=round(recipe.batch / thinning))


class History(NamedTuple):
    """At each check, the NLL of one value."""

    steps: np.ndarray
    training: np.ndarray
    validation: np.ndarray
    best: int
    """The check whose weights are kept."""


class Trainer:
    """It works on all the weights as one vector, in single precision."""

    def __init__(self, likelihood: Windowed, joined: JoinedRuns, recipe: Recipe, seed: int) -> None:
        self.likelihood, self.joined, self.recipe = likelihood, joined, recipe
        self.model, self.equations = likelihood.model, cast(NeuralModel, likelihood.model.equations)
        self.random = np.random.default_rng(seed)
        self.starts = joined.starts(recipe.rows, likelihood.stride, validation=False)
        self.unseen = joined.starts(recipe.rows, likelihood.stride, validation=True)
        if not len(self.starts) or not len(self.unseen):
            raise InputError(
                "model: the runs are too short to train networks on. Give longer runs, or a smaller `stride`."
            )
        self.order, self.drawn = self.random.permutation(self.starts), 0
        self.probabilities: np.ndarray | None = None
        self.descent = Descent(self.model.weights, recipe.weight_decay)
        jit = partial(compiled, quick=True, networks=True)
        self._losses, self._gradient = jit(self.losses), jit(jax.grad(self.total_loss))
        self._pretraining_gradient = jit(jax.grad(self.pair_loss))

    def values(self, weights: Any) -> dict[str, Any]:
        return self.model.ones | shaped_like(self.model.weights, weights)

    def losses(self, weights: Any, windows: Rows) -> Array:
        p = self.values(weights)
        return jax.vmap(
            lambda rows: self.likelihood.window_loss(p | self.equations.starting_at(rows.values[0]), rows)
        )(windows)

    def nll(self, losses: Any) -> Array:
        return self.likelihood.mean_nll(losses.mean(axis=0))

    def pair_loss(self, weights: Any, rows: Rows, later: Array, pretraining: bool = True) -> Any:
        return self.equations.pair_loss(self.values(weights), rows.values[:, 0], later, pretraining)

    def total_loss(self, weights: Any, rows: Rows, later: Array) -> Array:
        return self.nll(self.losses(weights, rows)) + self.pair_loss(weights, rows, later, pretraining=False)

    def evaluate(self, weights: Any, starts: np.ndarray) -> np.ndarray:
        return in_pieces(
            lambda some: self._losses(weights, self.windows(some)), starts, 4 * self.recipe.batch
        )

    def windows(self, starts: np.ndarray) -> Rows:
        return self.joined.windows(starts, self.recipe.rows, self.likelihood.stride)

    def batches(self, count: int) -> list[tuple[Rows, np.ndarray]]:
        """Each with a later state of every window's run."""
        shape = count, self.recipe.batch
        if self.probabilities is None:
            # Without replacement, since drawing with it would add as much noise as the data have.
            turns = self.drawn + np.arange(np.prod(shape)).reshape(shape)
            chosen, self.drawn = self.order.take(turns, mode="wrap"), turns.max() + 1
        else:
            chosen = self.random.choice(self.starts, shape, p=self.probabilities)
        return [(self.windows(starts), self.joined.later(starts, self.random)) for starts in chosen]

    def reweigh(self, weights: Any) -> None:
        """Without noise, a large error is still to be learned, so favour fast and ill-fitted windows."""
        self.starts = thinned(self.starts, MOST_RANKED)
        errors = np.nan_to_num(self.evaluate(weights, self.starts))
        speeds = np.diff(self.windows(self.starts).values[:, :2], axis=1)[:, 0]
        sizes = [
            np.linalg.norm(each, axis=1) + 1e-12
            for each in (errors / (errors.mean(axis=0) + 1e-300), speeds / self.equations.scales.spread)
        ]
        self.probabilities = np.mean([size / size.sum() for size in sizes], axis=0)

    def descend(self, gradient: Callable[..., Array], point: Point, steps: int, chunk: np.ndarray) -> Point:
        """Take this chunk of so many steps."""
        rates = learning_rates(self.equations.options.learning_rate, steps)
        share = min(1.0, CHECKS / steps / AVERAGED_CHECKS)
        for step, batch in zip(chunk, self.batches(len(chunk)), strict=True):
            point = self.descent.step(point, gradient(point.weights, *batch), rates[step], share)
        return point

    def pretrain(self, weights: np.ndarray, steps: int) -> np.ndarray:
        """Start the networks that can be found from the data alone, with no dynamics."""
        point = self.descend(self._pretraining_gradient, self.descent.start(weights), steps, np.arange(steps))
        before, after = (
            shaped_like(self.model.weights, np.asarray(each)) for each in (weights, point.weights)
        )
        return flattened(before | {name: after[name] for name in self.equations.pretrained})

    def _first_weights(self) -> np.ndarray:
        pairs = self.joined.windows(thinned(self.starts, MOST_FOR_WARM_START), 2, self.likelihood.stride)
        velocities = np.diff(pairs.values, axis=1)[:, 0] / pairs.gaps[:, 1:]
        weights = flattened(
            self.equations.warm_start(self.model.weights, pairs.values[:, 0], velocities)
        ).astype("f4")
        some = np.resize(self.starts, self.recipe.batch)
        compile_ahead(self._gradient, weights, self.windows(some), self.joined.values[some])
        compile_ahead(self._losses, weights, self.windows(np.tile(some, 4)))
        return weights

    def train(self) -> tuple[Values, History]:
        recipe, noisy = self.recipe, self.likelihood.stochastic
        steps, weights = self.equations.options.steps or recipe.steps, self._first_weights()
        unseen = thinned(self.unseen, CHECKED_BATCHES * recipe.batch)
        overlap = max(1, self.likelihood.stride * (recipe.rows - 1) / np.median(np.diff(unseen, prepend=-1)))
        seen = thinned(self.starts, min(len(unseen), 4 * recipe.batch))
        with progress_bar("Training", total=steps) as bar:
            if self.equations.pretrained:
                weights = self.pretrain(
                    weights, max(int(PRETRAINING_SHARE * steps), FEWEST_PRETRAINING_STEPS)
                )
                steps = max(1, steps - int(PRETRAINING_SHARE * steps))
                bar.update(bar.total - steps)
            point, checks, least = self.descent.start(weights), [], np.full((len(unseen), 1), np.inf)
            best, kept = 0, weights
            for index, chunk in enumerate(np.array_split(np.arange(steps), min(CHECKS, steps))):
                if not noisy and index % 2 == 0:
                    self.reweigh(point.mean)
                point = self.descend(self._gradient, point, steps, chunk)
                losses = self.evaluate(point.mean, unseen)
                checks.append([chunk[-1] + 1, self.nll(self.evaluate(point.mean, seen)), self.nll(losses)])
                if self.nll(losses) < self.nll(least):
                    least = losses
                # Later weights have seen more data, so they are kept unless worse by over a standard error.
                comparable = noisy and np.isfinite(least).all()
                error = np.std(losses - least) / np.sqrt(len(unseen) / overlap) if comparable else 0
                if self.nll(losses) <= self.nll(least) + error:
                    best, kept = index, point.mean
                bar.update(len(chunk))
                if index - best >= PATIENCE:
                    break
        taken, training, validation = np.array(checks).T
        return shaped_like(self.model.weights, np.asarray(kept, float)), History(
            taken, training, validation, best
        )
