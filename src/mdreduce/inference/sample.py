"""Run chains of NUTS, which start at the mode with its Hessian as their metric."""

from dataclasses import dataclass
from functools import cached_property
from threading import Event
from typing import Any

import jax
import numpy as np
import xarray as xr
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

from mdreduce.config.fit import FitSettings
from mdreduce.core.progress import progress_bar
from mdreduce.core.results import Metrics
from mdreduce.inference import nuts
from mdreduce.inference.curvature import Whitening
from mdreduce.inference.objective import Problem
from mdreduce.inference.optimise import Optimum, minimise
from mdreduce.inference.potential import arguments_for, potential
from mdreduce.numerics.batches import take
from mdreduce.numerics.compilation import compiled
from mdreduce.numerics.threads import compile_ahead, in_parallel

STEPS_PER_CALL = 25
MOST_RESTARTS = 3


@dataclass(frozen=True)
class Draws:
    u: np.ndarray
    """(chain, draw, run, P)."""
    statistics: dict[str, np.ndarray]
    """Under ArviZ's names, each (chain, draw, fit)."""

    @cached_property
    def rhat(self) -> np.ndarray:
        """(run, P)."""
        return split_gelman_rubin(self.u)

    @cached_property
    def diagnostics(self) -> Metrics:
        return {
            "rhat_max": float(self.rhat.max()),
            "ess_min": float(np.abs(effective_sample_size(self.u)).min()),
            "divergences": int(self.statistics["diverging"].sum()),
        }

    def as_dataset(self, runs: Any) -> xr.Dataset:
        """ArviZ's sample_stats, with a dimension `run` if runs were sampled apart."""
        dims = ("chain", "draw", "run")
        dataset = xr.Dataset({name: (dims, values) for name, values in self.statistics.items()})
        dataset = dataset.assign_coords({dim: np.arange(dataset.sizes[dim]) for dim in dims[:2]})
        return dataset.squeeze("run") if dataset.sizes["run"] == 1 else dataset.assign_coords(run=runs)


@dataclass
class _Chain:
    problem: Problem
    arguments: tuple
    """The fit's cases, mode and whitening, on the device."""
    random: np.random.Generator
    position: nuts.Position
    blocks: list[dict[str, np.ndarray]]

    def record(self) -> dict[str, np.ndarray]:
        record = jax.tree.map(lambda *parts: np.concatenate(parts), *self.blocks)
        del record["gradient"]
        z, (mode, whitening) = record.pop("z"), jax.device_get(self.arguments[1:])
        return record | {"u": whitening.moved(self.problem, np.broadcast_to(mode, (len(z), *mode.shape)), z)}


def _agree_on(chains: list[_Chain], **tuning: Any) -> None:
    for chain in chains:
        chain.position = chain.position._replace(**jax.device_put(tuning))


class Sampler:
    def __init__(self, problem: Problem, settings: FitSettings, seed: int) -> None:
        self.problem, self.settings, self.seed = problem, settings, seed
        self.warmup = max(1, -(-settings.warmup // STEPS_PER_CALL)) * STEPS_PER_CALL
        self._draw = compiled(lambda arguments, *rest: nuts.draw(potential(problem, *arguments), *rest))
        self._compile()

    def _compile(self) -> None:
        """On a spare core while the mode is still being sought, so with placeholders for it."""
        fit = self.problem.subset(np.arange(1))
        u, z = fit.start, np.zeros(fit.dimension)
        whitening = Whitening.of(fit, np.zeros((*u.shape, u.shape[-1])))
        inputs = nuts.random_inputs(np.random.default_rng(0), len(z), range(STEPS_PER_CALL), self.warmup)
        arguments = arguments_for(fit.linearised_at(u), u, whitening, 0)
        compile_ahead(self._draw, arguments, jax.device_put(nuts.begin(z, z[0], z)), inputs)

    def sample(self, optimum: Optimum) -> Draws:
        groups, settings = len(optimum.u), self.settings
        chains = self.warmed_up(optimum, np.arange(groups))
        for _ in range(MOST_RESTARTS):
            deeper, ends = self.found_deeper(optimum, chains)
            if not deeper.any():
                break
            optimum = minimise(optimum.problem, np.where(deeper[:, None, None], ends, optimum.u))
            chains |= self.warmed_up(optimum, np.flatnonzero(deeper))
        self.advance(list(chains.values()), self.warmup + settings.draws, "Sampling")

        def stacked(*parts: np.ndarray) -> np.ndarray:
            return (
                np.stack(parts)
                .reshape(groups, settings.chains, *parts[0].shape)
                .transpose(1, 2, 0, *range(3, parts[0].ndim + 2))
            )

        kept = slice(self.warmup, self.warmup + settings.draws)
        found = jax.tree.map(stacked, *(take(chains[key].record(), kept) for key in sorted(chains)))
        return Draws(found.pop("u").reshape(settings.chains, settings.draws, -1, optimum.u.shape[-1]), found)

    def warmed_up(self, optimum: Optimum, groups: np.ndarray) -> dict[tuple[int, int], _Chain]:
        """New chains for these fits, by fit and number."""
        chains = {}
        for group in groups.tolist():
            fit, whitening = optimum.problem.subset(np.array([group])), take(optimum.whitening, [group])
            arguments = arguments_for(optimum.problem, optimum.u, optimum.whitening, group)
            for number in range(self.settings.chains):
                random = np.random.default_rng([self.seed, group, number])
                # Half a standard deviation from the mode, since the Hessian says little further out.
                z = random.normal(size=self.problem.dimension) / 2
                # From the optimiser's gradient, which is compiled already.
                cost, gradient = fit.evaluate(whitening.moved(fit, optimum.u[[group]], z[None]))
                start = jax.device_put(nuts.begin(z, cost[0], whitening.gradient(fit, gradient)[0]))
                chains[group, number] = _Chain(self.problem, arguments, random, start, [])
        fits = [
            [chains[group, number] for number in range(self.settings.chains)] for group in groups.tolist()
        ]
        self.advance(list(chains.values()), self.warmup // 2, "Warming up")
        for own in fits:
            seen = ([block[name] for chain in own for block in chain.blocks] for name in ("z", "gradient"))
            _agree_on(own, **nuts.matching_normal(*map(np.concatenate, seen)))
        self.advance(list(chains.values()), self.warmup, "Warming up")
        for own in fits:
            # A chain with a longer step has not yet met what shortened the others'.
            _agree_on(own, step=np.min([chain.position.step for chain in own]))
        return chains

    def advance(self, chains: list[_Chain], until: int, label: str) -> None:
        calls = -(-until // STEPS_PER_CALL) - len(chains[0].blocks)
        abandoned = Event()

        def run(chain: _Chain) -> None:
            for _ in range(calls):
                if abandoned.is_set():
                    return
                done = len(chain.blocks) * STEPS_PER_CALL
                draws = range(done, done + STEPS_PER_CALL)
                inputs = nuts.random_inputs(chain.random, self.problem.dimension, draws, self.warmup)
                chain.position, block = self._draw(chain.arguments, chain.position, inputs)
                chain.blocks.append(jax.device_get(block))
                bar.update(STEPS_PER_CALL)

        with progress_bar(label, total=len(chains) * calls * STEPS_PER_CALL) as bar:
            try:
                in_parallel(run, chains)
            finally:
                abandoned.set()  # so that Ctrl-C stops the chains too

    def found_deeper(
        self, optimum: Optimum, chains: dict[tuple[int, int], _Chain]
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each fit, whether a chain beat the mode, and the best point met."""
        ends, costs = optimum.u.copy(), optimum.cost.copy()
        for (group, _), chain in chains.items():
            record = chain.record()
            best = record["lp"].argmax()
            if -record["lp"][best] < costs[group]:
                ends[group], costs[group] = record["u"][best], -record["lp"][best]
        return costs < optimum.cost - 0.5, ends
