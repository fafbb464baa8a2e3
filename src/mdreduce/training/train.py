"""One recipe for every neural model: minibatches of short windows, stopped by the data that were spared."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jax import Array

from mdreduce.compilation import compiled
from mdreduce.errors import InputError
from mdreduce.likelihoods.protocol import Likelihood, Rows
from mdreduce.models.networks import NeuralModel
from mdreduce.progress import progress_bar
from mdreduce.training.likelihoods import Shooting
from mdreduce.training.soap import scale_by_soap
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
    "filter": Recipe(10, 64, 1500, 0.0),
}
CHECKS, PATIENCE, AVERAGED_CHECKS = 40, 12, 2
WARM_UP, GUIDED = 0.02, 0.15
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
        self, model: NeuralModel, likelihood: Likelihood, pool: Pool, recipe: Recipe, seed: int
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
        self._losses = compiled(self.losses)

    def values(self, networks: Any) -> dict[str, Any]:
        learned = self.model.learned._replace(networks=networks)
        return {**dict.fromkeys(self.model.parameters, 1.0), "learned": learned}

    def losses(self, networks: Any, windows: Rows) -> Array:
        """For each window, (1,) the NLL of one value or, without noise, (n,) the mean misses."""
        likelihood = self.likelihood

        def one(rows: Rows) -> Array:
            p = self.values(networks) | self.model.starting_at(rows.values[0])
            if isinstance(likelihood, Shooting):
                return likelihood.misses(p, rows).mean(axis=0)
            return likelihood.nll(p, rows, ())[None] / rows.present[1:].sum()

        return jax.vmap(one)(windows)

    def cost(self, losses: Any) -> Array:
        mean = losses.mean(axis=0)
        return (self.likelihood.profile(mean) if isinstance(self.likelihood, Shooting) else mean).mean()

    def evaluate(self, networks: Any, starts: np.ndarray) -> np.ndarray:
        return in_pieces(
            lambda some: self._losses(networks, self.windows(some)), starts, 4 * self.recipe.batch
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

    def rank(self, networks: Any) -> None:
        """Without noise, a large error is still to be learned: favour the fast and the ill-fitted."""
        self.starts = thinned(self.starts, MOST_RANKED)
        errors = np.nan_to_num(self.evaluate(networks, self.starts))
        speeds = np.diff(self.windows(self.starts).values[:, :2], axis=1)[:, 0]
        sizes = [
            np.linalg.norm(each, axis=1) + 1e-12
            for each in (errors / (errors.mean(axis=0) + 1e-300), speeds / self.model.learned.scales.spread)
        ]
        self.chances = np.mean([size / size.sum() for size in sizes], axis=0)

    def descent(self, cost: Callable[..., Any], steps: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """How to start, and to step, the weights with their running mean and the optimiser's state."""
        rate, rising = self.model.options.learning_rate, int(WARM_UP * steps) + 1
        schedule = optax.join_schedules(
            [optax.linear_schedule(0, rate, rising), optax.linear_schedule(rate, 0, steps - rising + 1)],
            [rising],
        )
        optimiser = optax.chain(
            optax.zero_nans(),
            optax.clip(1e3),
            scale_by_soap(),
            optax.add_decayed_weights(self.recipe.decay),
            optax.scale_by_learning_rate(schedule),
        )

        @compiled
        def step(networks: Any, mean: Any, state: Any, batch: tuple) -> tuple:
            updates, state = optimiser.update(jax.grad(cost)(networks, *batch), state, networks)
            networks = optax.apply_updates(networks, updates)
            return (
                networks,
                optax.incremental_update(networks, mean, min(1, CHECKS / steps / AVERAGED_CHECKS)),
                state,
            )

        return lambda networks: (networks, networks, jax.jit(optimiser.init)(networks)), step

    def guide(self, networks: dict[str, Any], steps: int) -> dict[str, Any]:
        """Start the networks that can be found from the data alone, with no dynamics."""
        model = self.model
        begin, step = self.descent(
            lambda own, rows, later: model.guidance(
                self.values(networks | own), rows.values[:, 0], later, True
            ),
            steps,
        )
        state = begin({name: networks[name] for name in model.guided})
        for batch in self.batches(steps):
            state = step(*state, batch)
        return networks | state[0]

    def train(self) -> History:
        """Leaves the best weights in the model."""
        model, recipe, stride = self.model, self.recipe, self.likelihood.stride
        steps = model.options.steps or recipe.steps
        pairs = self.pool.windows(thinned(self.starts, MOST_GUESSED_FROM), 2, stride)
        model.first_guess(pairs.values[:, 0], np.diff(pairs.values, axis=1)[:, 0] / pairs.gaps[:, 1:])
        # Single precision trains twice as fast. The model's own arithmetic stays double.
        networks = jax.tree.map(lambda array: np.asarray(array, "f4"), model.learned.networks)
        noise_free, most = isinstance(self.likelihood, Shooting), CHECKED_BATCHES * recipe.batch
        spared = thinned(self.pool.starts(recipe.rows, stride, spared=True), most)
        overlap = max(1, stride * (recipe.rows - 1) / np.median(np.diff(spared, prepend=-1)))
        seen = thinned(self.starts, min(len(spared), 4 * recipe.batch))

        def cost(networks: Any, rows: Rows, later: Array) -> Array:
            guidance = model.guidance(self.values(networks), rows.values[:, 0], later, False)
            return self.cost(self.losses(networks, rows)) + guidance

        with progress_bar("Training", total=steps) as bar:
            if model.guided:
                networks = self.guide(networks, int(GUIDED * steps) + 1)
                steps = max(1, steps - int(GUIDED * steps))
                bar.update(bar.total - steps)
            begin, step = self.descent(cost, steps)
            state, checks, least = begin(networks), [], np.full((len(spared), 1), np.inf)
            best, kept = 0, networks
            for index, chunk in enumerate(np.array_split(np.arange(steps), min(CHECKS, steps))):
                if noise_free and index % 2 == 0:
                    self.rank(state[1])
                for batch in self.batches(len(chunk)):
                    state = step(*state, batch)
                losses = self.evaluate(state[1], spared)
                checks.append([chunk[-1] + 1, self.cost(self.evaluate(state[1], seen)), self.cost(losses)])
                if self.cost(losses) < self.cost(least):
                    least = losses
                # Later weights have seen more, so only more than chance may count against them.
                chance = (
                    0
                    if noise_free or np.isinf(least).any()
                    else np.std(losses - least) / np.sqrt(len(spared) / overlap)
                )
                if self.cost(losses) <= self.cost(least) + chance:
                    best, kept = index, state[1]
                bar.update(len(chunk))
                if index - best >= PATIENCE:
                    break
        model.learned = model.learned._replace(networks=jax.tree.map(lambda a: np.asarray(a, float), kept))
        taken, trained, unseen = np.array(checks).T
        return History(taken, trained, unseen, best)
