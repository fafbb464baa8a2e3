"""One recipe for every neural model: minibatches of short windows, stopped by the data that were spared."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from mdreduce.core.errors import InputError
from mdreduce.core.progress import progress_bar
from mdreduce.likelihoods.protocol import Rows
from mdreduce.models.networks import Learned, NeuralModel, flattened, shaped_like
from mdreduce.numerics.compilation import compiled
from mdreduce.numerics.threads import compile_ahead
from mdreduce.training.descent import Descent, Point, learning_rates
from mdreduce.training.likelihoods import FILTERED_ROWS, FromOneRow, Shooting
from mdreduce.training.windows import Pool, in_pieces, thinned


class Recipe(NamedTuple):
    rows: int
    """In a window."""
    batch: int
    steps: int
    decay: float


RECIPES = {
    "trajectory": Recipe(2, 128, 6000, 0.01),
    "transition": Recipe(2, 512, 1500, 0.0),
    "euler": Recipe(2, 512, 1500, 0.0),
    "filter": Recipe(FILTERED_ROWS, 64, 1500, 0.0),
}
CHECKS, PATIENCE, AVERAGED_CHECKS = 40, 12, 2
# Guiding steps are cheap, and with few of them most seeds miss the energy.
GUIDED, FEWEST_GUIDING_STEPS = 0.15, 900
CHECKED_BATCHES, MOST_RANKED, MOST_GUESSED_FROM = 24, 30_000, 1_000_000
MOST_THINNING = 8


def recipe_for(likelihood: str, variables: int) -> Recipe:
    """With noise, a window carries a covariance, so more variables get fewer windows."""
    recipe = RECIPES[likelihood]
    thinning = 1 if likelihood == "trajectory" else min(variables**1.5, MOST_THINNING)
    return recipe._replace(batch=round(recipe.batch / thinning))


class History(NamedTuple):
    """At each check, the NLL of one value."""

    steps: np.ndarray
    trained: np.ndarray
    spared: np.ndarray
    best: int
    """The check whose weights are kept."""


class Trainer:
    def __init__(
        self, model: NeuralModel, likelihood: FromOneRow | Shooting, pool: Pool, recipe: Recipe, seed: int
    ) -> None:
        self.model, self.likelihood, self.pool, self.recipe = model, likelihood, pool, recipe
        self.random = np.random.default_rng(seed)
        self.starts = pool.starts(recipe.rows, likelihood.stride, spared=False)
        if not len(self.starts) or not len(pool.starts(recipe.rows, likelihood.stride, spared=True)):
            raise InputError(
                "model: the runs are too short to train networks on. Give longer runs, or a smaller `stride`."
            )
        self.order, self.drawn = self.random.permutation(self.starts), 0
        self.chances: np.ndarray | None = None
        self.descent = Descent(model.learned.networks, recipe.decay)
        self._losses = compiled(self.losses, brief=True)
        self._gradient = compiled(jax.grad(self.whole_cost), brief=True)
        self._guiding_gradient = compiled(jax.grad(self.guidance), brief=True)

    def values(self, weights: Any) -> dict[str, Any]:
        scales, networks = self.model.learned
        return {
            **dict.fromkeys(self.model.parameters, 1.0),
            "learned": Learned(scales, shaped_like(networks, weights)),
        }

    def losses(self, weights: Any, windows: Rows) -> Array:
        """For each window, (1,) the NLL of one value or, without noise, (n,) the mean misses."""
        likelihood, values = self.likelihood, self.values(weights)

        def one(rows: Rows) -> Array:
            p = values | self.model.starting_at(rows.values[0])
            if isinstance(likelihood, Shooting):
                return likelihood.misses(p, rows).mean(axis=0)
            return likelihood.nll(p, rows, ())[None] / likelihood.counted(rows)

        return jax.vmap(one)(windows)

    def cost(self, losses: Any) -> Array:
        mean = losses.mean(axis=0)
        return (self.likelihood.profile(mean) if isinstance(self.likelihood, Shooting) else mean).mean()

    def guidance(self, weights: Any, rows: Rows, later: Array, alone: bool = True) -> Any:
        return self.model.guidance(self.values(weights), rows.values[:, 0], later, alone)

    def whole_cost(self, weights: Any, rows: Rows, later: Array) -> Array:
        return self.cost(self.losses(weights, rows)) + self.guidance(weights, rows, later, alone=False)

    def evaluate(self, weights: Any, starts: np.ndarray) -> np.ndarray:
        return in_pieces(
            lambda some: self._losses(weights, self.windows(some)), starts, 4 * self.recipe.batch
        )

    def windows(self, starts: np.ndarray) -> Rows:
        return self.pool.windows(starts, self.recipe.rows, self.likelihood.stride)

    def batches(self, count: int) -> list[tuple[Rows, np.ndarray]]:
        """Each with a later state of every window's run."""
        shape = count, self.recipe.batch
        if self.chances is None:
            # Each in turn: with replacement, the draw would add as much noise as the data have.
            turns = self.drawn + np.arange(np.prod(shape)).reshape(shape)
            chosen, self.drawn = self.order.take(turns, mode="wrap"), turns.max() + 1
        else:
            chosen = self.random.choice(self.starts, shape, p=self.chances)
        return [(self.windows(starts), self.pool.later(starts, self.random)) for starts in chosen]

    def rank(self, weights: Any) -> None:
        """Without noise, a large error is still to be learned: favour the fast and the ill-fitted."""
        self.starts = thinned(self.starts, MOST_RANKED)
        errors = np.nan_to_num(self.evaluate(weights, self.starts))
        speeds = np.diff(self.windows(self.starts).values[:, :2], axis=1)[:, 0]
        sizes = [
            np.linalg.norm(each, axis=1) + 1e-12
            for each in (errors / (errors.mean(axis=0) + 1e-300), speeds / self.model.learned.scales.spread)
        ]
        self.chances = np.mean([size / size.sum() for size in sizes], axis=0)

    def descend(self, gradient: Callable[..., Array], point: Point, steps: int, chunk: np.ndarray) -> Point:
        """Take this chunk of so many steps."""
        rates = learning_rates(self.model.options.learning_rate, steps)
        share = min(1.0, CHECKS / steps / AVERAGED_CHECKS)
        for step, batch in zip(chunk, self.batches(len(chunk)), strict=True):
            point = self.descent.step(point, gradient(point.weights, *batch), rates[step], share)
        return point

    def guide(self, weights: np.ndarray, steps: int) -> np.ndarray:
        """Start the networks that can be found from the data alone, with no dynamics."""
        point = self.descend(self._guiding_gradient, self.descent.start(weights), steps, np.arange(steps))
        before, after = (
            shaped_like(self.model.learned.networks, np.asarray(each)) for each in (weights, point.weights)
        )
        return flattened(before | {name: after[name] for name in self.model.guided})

    def train(self) -> History:
        """Leaves the best weights in the model."""
        model, recipe, stride = self.model, self.recipe, self.likelihood.stride
        steps = model.options.steps or recipe.steps
        pairs = self.pool.windows(thinned(self.starts, MOST_GUESSED_FROM), 2, stride)
        model.first_guess(pairs.values[:, 0], np.diff(pairs.values, axis=1)[:, 0] / pairs.gaps[:, 1:])
        weights = flattened(model.learned.in_single_precision().networks)
        noise_free, most = isinstance(self.likelihood, Shooting), CHECKED_BATCHES * recipe.batch
        spared = thinned(self.pool.starts(recipe.rows, stride, spared=True), most)
        overlap = max(1, stride * (recipe.rows - 1) / np.median(np.diff(spared, prepend=-1)))
        seen = thinned(self.starts, min(len(spared), 4 * recipe.batch))

        some = np.resize(self.starts, recipe.batch)
        compile_ahead(self._gradient, weights, self.windows(some), self.pool.values[some])

        with progress_bar("Training", total=steps) as bar:
            if model.guided:
                weights = self.guide(weights, max(int(GUIDED * steps), FEWEST_GUIDING_STEPS))
                steps = max(1, steps - int(GUIDED * steps))
                bar.update(bar.total - steps)
            point, checks, least = self.descent.start(weights), [], np.full((len(spared), 1), np.inf)
            best, kept = 0, weights
            # To compile while the gradient does.
            self.descent.step(point, weights, 0.0, 0.0)
            self.evaluate(weights, some)
            for index, chunk in enumerate(np.array_split(np.arange(steps), min(CHECKS, steps))):
                if noise_free and index % 2 == 0:
                    self.rank(point.mean)
                point = self.descend(self._gradient, point, steps, chunk)
                losses = self.evaluate(point.mean, spared)
                checks.append([chunk[-1] + 1, self.cost(self.evaluate(point.mean, seen)), self.cost(losses)])
                if self.cost(losses) < self.cost(least):
                    least = losses
                # Later weights have seen more, so only more than chance may count against them.
                chance = (
                    0
                    if noise_free or np.isinf(least).any()
                    else np.std(losses - least) / np.sqrt(len(spared) / overlap)
                )
                if self.cost(losses) <= self.cost(least) + chance:
                    best, kept = index, point.mean
                bar.update(len(chunk))
                if index - best >= PATIENCE:
                    break
        model.learned = model.learned._replace(
            networks=shaped_like(model.learned.networks, np.asarray(kept, float))
        )
        taken, trained, unseen = np.array(checks).T
        return History(taken, trained, unseen, best)
