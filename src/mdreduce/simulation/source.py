"""What a fit takes to have made a run: where it began, what moved it, and what was added in observing it."""

import copy
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.inference.trajectory_plan import draft_trajectory
from mdreduce.likelihoods.filter import Filter
from mdreduce.likelihoods.protocol import Rows, pack
from mdreduce.likelihoods.stationary import Stationary
from mdreduce.likelihoods.trajectory import excitation
from mdreduce.models.influence import influence
from mdreduce.models.metriplectic import Metriplectic
from mdreduce.models.networks import NeuralModel
from mdreduce.models.protocol import Model, Values
from mdreduce.numerics.batches import Batched, take
from mdreduce.simulation.rebuild import Rebuilt
from mdreduce.simulation.scatter import normal_scores
from mdreduce.simulation.schemes import root
from mdreduce.simulation.steps import Method, simulate_path

SMOOTHING_STEPS = 3


class Source:
    def __init__(self, rebuilt: Rebuilt, about: Mapping[str, Any], given: set[str]) -> None:
        """`about` is the fit's description, and `given` names the parameters that the caller has set."""
        self.model, settings, self.values = rebuilt
        model, self.stride = self.model, about["stride"]
        self.variables = [*model.setting.observed, *model.setting.validated]
        self.errors: list[Stationary] = []
        self.noisy = self.variables
        self.filter: Filter | None = None
        if isinstance(model, NeuralModel):
            # In a transition, that noise only stands in for the curvature of the energy's level.
            self.noisy = self.variables if about["likelihood"] == "filter" else []
            return
        found = influence(model)
        settled = {*model.known, *given, *about["fitted"]}
        noise = {name: found.noise.get(model.observable_for(name), set()) for name in self.variables}
        self.noisy = [name for name in self.variables if noise[name] <= settled]
        if model.setting.stochastic:
            model.linear = found.linear
            if model.steady is None and not model.delay:
                self.filter = Filter(model, found, self.stride)
            return
        chosen = settings.model_copy(update={key: about[key] for key in ("errors", "kernel")})
        self.errors = list(draft_trajectory(model, found, chosen).errors)
        self.noisy = [name for name in self.noisy if name not in model.setting.observed]
        # Stationary errors alone were fitted to the whole scatter, the thermal part included.
        if about["errors"] != "thermal" and found.diffusion is not None:
            self.model = model = _without_diffusion(model)
        model.choose_solver()

    def beginnings(self, like: np.ndarray, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The time (runs,) and state (runs, n) at which runs `like` these fitted ones begin."""
        model, runs, values = self.model, self.model.setting.runs, dict(self.values)
        first = np.array([run.observed(model.setting.observed).time[0] for run in runs])
        states = np.asarray(jax.jit(jax.vmap(model.state))(values))
        if model.steady is not None:
            spread = np.sqrt(jax.jit(jax.vmap(model.steady))(values))[like]
            return first[like], states[like] + spread * random.normal(size=spread.shape)
        if model.delay:
            means = jax.vmap(lambda x, p: model.measure(jnp.zeros(()), x, p, self.variables))(states, values)
            seen = [run.series(self.variables[0])[1][:: self.stride] for run in runs]
            states = np.array([np.resize(each, states.shape[1])[::-1] for each in seen]) - np.asarray(means)
        elif self.filter is not None:
            count, rows = min(len(runs), len(like)), self.filter.window // self.stride + 2
            heads = pack(
                [self.filter.thin(run).take(slice(rows)) for run in runs[:count]], self.filter.observed
            )
            states = Batched(self._smoothed_start, *heads.time.shape)(
                heads, np.arange(count), take(values, slice(count))
            )
            first = heads.time[:, 0]
        return first[like] * (model.setting.stochastic or isinstance(model, NeuralModel)), states[like]

    def _smoothed_start(self, rows: Rows, p: Values) -> Array:
        """The likeliest state at the first row, by Gauss–Newton on the filter's errors from there."""
        assert self.filter is not None
        mean = self.model.state(p)
        covariance, steps = self.filter.beginning(p, rows, mean)
        spread = root(covariance)

        def errors(u: Array) -> Array:
            exact: Any = copy.copy(self.filter)
            exact.model = copy.copy(self.model)
            exact.model.initial = lambda p: mean + spread @ u
            exact.beginning = lambda *_: (0 * covariance, steps)
            error, variance, _ = exact.filtered(p, rows)[1]
            return jnp.r_[(error / jax.lax.stop_gradient(jnp.sqrt(variance))).ravel(), u]

        def improve(_: int, u: Array) -> Array:
            slopes, value = jax.jacfwd(lambda u: (errors(u),) * 2, has_aux=True)(u)
            return u - jnp.linalg.lstsq(slopes, value, rcond=1e-15)[0]

        return mean + spread @ jax.lax.fori_loop(0, SMOOTHING_STEPS, improve, jnp.zeros_like(mean))

    def draw(
        self, p: Values, clock: Array, start: Array, key: Array, method: Method, substeps: int, noise: bool
    ) -> tuple[Array, dict[str, Array]]:
        """After clock[0]: the variables (N, K), and the normal scores (N,) of stationary errors."""
        model, time, keys = self.model, clock[1:], jax.random.split(key, 2 + len(self.errors))
        states = simulate_path(model, p, clock, start, keys[0], method, substeps)[1:]
        seen = jax.vmap(lambda t, x: model.measure(t, x, p, self.variables))(time, states)
        if not noise:
            return seen, {}
        normal, declared = jax.random.normal(keys[1], seen.shape), model.noise(p)
        variance = [
            declared.get(model.observable_for(v), 0.0) if v in self.noisy else 0.0 for v in self.variables
        ]
        scores = {}
        for k, error in enumerate(self.errors):
            scores[error.variable] = normal_scores(error, p, time, normal[:, k], keys[2 + k])
            if error.driven:
                scores[error.variable] *= 1 + p[error.name("drive")] * excitation(states)
        return seen + jnp.sqrt(jnp.array(variance)) * normal, scores


def _without_diffusion(model: Model) -> Model:
    if isinstance(model, Metriplectic):
        return model.noise_free
    cold: Any = copy.copy(model)
    cold.diffusion = lambda t, x, p: None
    return cold
