"""Posterior draws by NUTS, started at the mode with its Hessian as the metric."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin
from numpyro.infer.hmc import hmc

from mdreduce.compilation import compiled
from mdreduce.config.fit import FitSettings
from mdreduce.inference.batches import in_parallel, take
from mdreduce.inference.curvature import Whitening
from mdreduce.inference.objective import Case
from mdreduce.inference.optimise import Optimum
from mdreduce.progress import progress_bar

STEPS_PER_CALL = 25
DEEPEST_TREE = 8


@dataclass(frozen=True)
class Draws:
    u: np.ndarray
    """(chain, draw, run, P)."""
    statistics: dict[str, np.ndarray]
    """Under ArviZ's names, each (chain, draw, fit)."""

    @cached_property
    def diagnostics(self) -> dict[str, Any]:
        return {
            "rhat_max": float(split_gelman_rubin(self.u).max()),
            "ess_min": float(np.abs(effective_sample_size(self.u)).min()),
            "divergences": int(self.statistics["diverging"].sum()),
        }

    def as_dataset(self, runs: list[str]) -> xr.Dataset:
        """ArviZ's sample_stats, with a dimension `run` if runs were sampled apart."""
        dims = ("chain", "draw", "run")
        dataset = xr.Dataset({name: (dims, values) for name, values in self.statistics.items()})
        dataset = dataset.assign_coords({dim: np.arange(dataset.sizes[dim]) for dim in dims[:2]})
        return dataset.squeeze("run") if dataset.sizes["run"] == 1 else dataset.assign_coords(run=runs)


def sample(optimum: Optimum, settings: FitSettings, seed: int) -> Draws:
    problem = optimum.problem
    groups, members, size = optimum.u.shape
    dimension = len(problem.shared) + members * len(problem.own)
    # What is common to all runs is computed once, not once a run.
    rows = problem.cases.rows
    one_clock = members > 1 and bool(np.all(rows.time == rows.time[0]))
    clock_axis = None if one_clock else 0
    case_axes = Case(rows._make([clock_axis, clock_axis, 0, 0]), 0, 0, 0, 0, 0)  # type: ignore[arg-type]
    u_axes = [None if index in problem.shared else 0 for index in range(size)]

    def potential(cases: Case, mode: Array, whitening: Whitening) -> Any:
        def cost(z: Array) -> Array:
            shared, own = whitening.parts(z[None], jnp)
            u = {index: mode[0, index] + shared[0, k] for k, index in enumerate(problem.shared)}
            u |= {index: mode[:, index] + own[0, :, k] for k, index in enumerate(problem.own)}
            costs = jax.vmap(problem.objective.cost, (case_axes, u_axes))(cases, [u[i] for i in range(size)])
            return jnp.sum(costs)

        return cost

    begin, step = hmc(potential_fn_gen=potential, algo="NUTS")

    @compiled
    def first_state(key: Array, arguments: tuple) -> Any:
        start_key, key = jax.random.split(key)
        return begin(
            jax.random.normal(start_key, (dimension,)),
            settings.warmup,
            step_size=dimension**-0.25,
            adapt_mass_matrix=False,
            max_tree_depth=DEEPEST_TREE,
            model_args=arguments,
            rng_key=key,
        )

    @compiled
    def advance(state: Any, arguments: tuple) -> tuple[Any, dict[str, Array]]:
        def one(state: Any, _: None) -> tuple[Any, dict[str, Array]]:
            state = step(state, model_args=arguments)
            return state, {
                "z": state.z,
                "diverging": state.diverging,
                "energy": state.energy,
                "lp": -state.potential_energy,
                "n_steps": state.num_steps,
                "acceptance_rate": state.accept_prob,
                "step_size": state.adapt_state.step_size,
            }

        return jax.lax.scan(one, state, length=STEPS_PER_CALL)

    calls = -(-(settings.warmup + settings.draws) // STEPS_PER_CALL)
    bar = progress_bar("Sampling", total=groups * settings.chains * calls * STEPS_PER_CALL)

    def chain(number: int) -> dict[str, np.ndarray]:
        group = number % groups
        cases = take(problem.cases, problem.members[group])
        if one_clock:
            cases = cases._replace(rows=cases.rows._replace(time=rows.time[0], gaps=rows.gaps[0]))
        whitening = take(optimum.whitening, [group])
        arguments = jax.device_put((cases, optimum.u[group], whitening))
        state, blocks = first_state(np.random.SeedSequence([seed, number]).generate_state(2), arguments), []
        for _ in range(calls):
            state, block = advance(state, arguments)
            blocks.append(jax.device_get(block))
            bar.update(STEPS_PER_CALL)
        kept = jax.tree.map(
            lambda *parts: np.concatenate(parts)[settings.warmup :][: settings.draws], *blocks
        )
        modes = np.broadcast_to(optimum.u[group], (settings.draws, members, size))
        return kept | {"z": whitening.moved(problem, modes, kept["z"])}

    with bar:
        chains = in_parallel(chain, range(settings.chains * groups))
    found = jax.tree.map(
        lambda *parts: np.stack(parts).reshape(settings.chains, groups, *parts[0].shape).swapaxes(1, 2),
        *chains,
    )
    return Draws(found.pop("z").reshape(settings.chains, settings.draws, groups * members, size), found)
