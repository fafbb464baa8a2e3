"""What the likelihoods of SDEs share: their rows, the (extended) Kalman filter, and prediction."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.likelihoods import statespace
from mdreduce.likelihoods.moments import Step, linear_step, propagate
from mdreduce.likelihoods.protocol import Likelihood, Prediction, Rows
from mdreduce.likelihoods.stationary import LEAST_SCALE
from mdreduce.models.grid import with_missing_rows
from mdreduce.models.influence import Influence
from mdreduce.models.linear import times
from mdreduce.models.protocol import Model, Parameter, Values
from mdreduce.models.setting import Trace
from mdreduce.numerics.compilation import recomputed
from mdreduce.simulation.schemes import apply, root
from mdreduce.simulation.steps import simulate_path

# The variance of the state before the first row, in units of the data's.
BREADTH = 100.0
LONGEST_WINDOW = 0.1
# A nonlinear model's band comes from simulated paths, as many as give about this many rows in all.
SIMULATED_ROWS, FEWEST_PATHS, MOST_PATHS = 100_000, 16, 64

State = tuple[Array, Array]


class Stochastic(Likelihood):
    """The chance of each row, given those before it."""

    fits_alone = False
    stochastic = True

    def __init__(
        self,
        model: Model,
        influence: Influence,
        stride: int = 1,
        substeps: int = 2,
        own: Mapping[str, Parameter] = {},
    ) -> None:
        """`substeps` Runge–Kutta steps carry a nonlinear model from one fitted row to the next."""
        self.substeps, self.linear = substeps, influence.linear
        seen = [model.observable_for(name) for name in model.setting.observed]
        # The first rows tell the initial state, so its parameters only say where to look for it.
        self.unknown_start = [
            name
            for name, spec in model.parameters.items()
            if spec.role == "initial" and name not in influence.motion | model.known
        ]
        dynamics = set().union(influence.diffusion or (), *(influence.mean[name] for name in seen))
        noise = set().union(*(influence.noise.get(name, ()) for name in self._noisy(model))) - dynamics
        errors = {name: spec for name, spec in model.parameters.items() if name in noise}
        super().__init__(model, influence, dynamics - set(self.unknown_start), {**errors, **own}, stride)

    def _noisy(self, model: Model) -> Sequence[str]:
        """The observables whose `Model.noise` counts."""
        return [model.observable_for(name) for name in model.setting.observed]

    def thin(self, run: Trace, stride: int = 0) -> Trace:
        """Every `stride`th row of the run's grid, with absent rows where the grid has gaps."""
        run = run.observed(self.observed)
        time, index = with_missing_rows(run.time, bridge=not self.linear)
        values = np.full((len(self.observed), len(time)), np.nan)
        values[:, index] = [run.values[name] for name in self.observed]
        stride = stride or self.stride
        # In step with the sparsest variable, which might otherwise never be met.
        first = max(np.isfinite(values).argmax(axis=1)) % stride
        filled = run._replace(time=time, values=dict(zip(self.observed, values, strict=True)))
        return filled.take(slice(first, None, stride))

    def noise(self, p: Values) -> Array:
        """The variance of each observed variable about the state's, (K,)."""
        model = self.model
        declared = {name: value for name, value in model.noise(p).items() if name in self._noisy(model)}
        return jnp.stack(
            [
                declared.get(model.observable_for(name), 0.0) + (LEAST_SCALE * model.setting.sizes[name]) ** 2
                for name in self.observed
            ]
        )

    def seen(self, p: Values, t: Array, x: Array, variables: Sequence[str] = ()) -> tuple[Array, Array]:
        """The variables (K,) at a state, and their slopes (K, n). By default, the observed ones."""

        def measure(x: Array) -> Array:
            return self.model.measure(t, x, p, variables or self.observed)

        return measure(x), jax.jacfwd(measure)(x)

    def states(self, p: Values, rows: Rows) -> Array:
        """Some states (·, n) that the run visits."""
        return self.model.state(p)[None]

    def slopes(self, p: Values, rows: Rows) -> Array:
        """The drift's slopes (·, n, n) at those states."""
        return jax.vmap(lambda x: jax.jacfwd(self.model.rate, 1)(rows.time[0], x, p))(self.states(p, rows))

    def beginning(self, p: Values, rows: Rows, mean: Array) -> tuple[Array, Step]:
        """The state's covariance about `mean` before the first row, and a linear model's steps to each row.

        It is that of the steady state, or so broad that the start may be anywhere.
        """
        model, setting, t = self.model, self.model.setting, rows.time[0]
        span = setting.timescale if self.linear else min(setting.timescale, 16 * setting.spacing)
        gaps = jnp.r_[span, rows.gaps[1:]] if self.linear else jnp.array([span])
        steps = jax.vmap(lambda gap: linear_step(model, p, t, mean, gap))(gaps)
        if model.steady is not None:
            return jnp.diag(model.steady(p)), steps
        seen, slope = self.seen(p, t, mean)
        first = rows.values[rows.present.argmax(axis=0), np.arange(len(seen))]
        sizes = np.array([setting.sizes[name] for name in self.observed]) ** 2
        # Hidden components get their size from the noise that reaches them, which keeps what is conserved.
        share = jnp.max(jnp.sum(times(slope, steps.process[0]) * slope, axis=1) / sizes)
        precision = jnp.max(slope**2 / (sizes + (first - seen) ** 2)[:, None], axis=0)
        shown = (precision > 0) / jnp.where(precision > 0, precision, 1)
        covariance = steps.process[0] / (share + 1e-100) + jnp.diag(shown)
        if self.linear:
            return BREADTH * covariance, steps
        for name in self.unknown_start:
            move = jax.jacfwd(lambda value, name=name: model.state({**p, name: value}))(p[name])
            covariance += jnp.outer(move, move) * setting.size_of(model.parameters[name].unit) ** 2
        return covariance, steps

    def filtered(
        self,
        p: Values,
        rows: Rows,
        report: Callable[[Array, State], Any] = lambda t, state: (),
        keep: int = 0,
    ) -> tuple[State, tuple[Array, Array, Any]]:
        """The state after row `keep`; and for each row the errors of prediction (N, K), their variances, and
        what `report` makes of the state."""
        noise, start = self.noise(p), self.model.state(p)
        covariance, steps = self.beginning(p, rows, start)

        @recomputed
        def step(carry: tuple[State, State], row: tuple) -> tuple[tuple[State, State], tuple]:
            (state, kept), (index, t, values, present) = carry, row
            if self.linear:
                moved = statespace.row_of(steps, index)(*state)
            else:
                gap = jnp.where(index > 0, statespace.row_of(rows.gaps, index), 0)
                moved = propagate(self.model, p, t - gap, state, gap, self.substeps, curved=False)
            mean, covariance = jax.tree.map(partial(jnp.where, index > 0), moved, state)
            seen, slopes = self.seen(p, t, mean)
            values, found = values - seen + jnp.sum(slopes * mean, axis=1), []
            for observable in zip(slopes, noise, values, present, strict=True):
                mean, covariance, *innovation = statespace.update(mean, covariance, *observable)
                found.append(jnp.stack(innovation))
            state = mean, covariance
            kept = jax.tree.map(partial(jnp.where, index == keep), state, kept)
            return (state, kept), (*jnp.stack(found, axis=1), report(t, state))

        index, state = jnp.arange(len(rows.time), dtype=np.uint32), (start, covariance)
        (_, kept), found = jax.lax.scan(step, (state, state), (index, rows.time, rows.values, rows.present))
        return kept, found

    @property
    def history(self) -> float:
        """How long a run is watched before it is predicted."""
        return max(4 * np.pi * self.model.setting.timescale, 8 * self.stride * self.model.setting.spacing)

    @cached_property
    def window(self) -> int:
        """The last row that a prediction sees."""
        rows = []
        for run in self.model.setting.runs[:64]:
            start = max(run.series(name)[0][0] for name in self.observed)
            rows.append(
                np.searchsorted(run.time, start + min(self.history, LONGEST_WINDOW * np.ptp(run.time)))
            )
        return int(np.median(rows))

    def explains_scatter(self, variable: str) -> bool:
        needs = self.influence.noise.get(self.model.observable_for(variable), set())
        return variable in self.observed or (bool(needs) and needs <= self.model.known | set(self.free))

    def forecast(self, p: Values, rows: Rows, key: Array) -> tuple[Array, Array]:
        """The mean and variance of `predict` for the observed variables."""
        if not self.linear or self.model.delay:
            return self.predict(p, rows, self.observed, key)[:2]
        _, mean, variance = self._after_window(p, rows, self.observed)
        return mean, variance + self.noise(p)

    def _after_window(self, p: Values, rows: Rows, variables: Sequence[str]) -> tuple[State, Array, Array]:
        """The state at the window's end, and the variables' means and variances: through the window, and
        for a linear model to the end."""
        model, last = self.model, min(self.window, len(rows.time) - 1)
        later = jnp.cumsum(rows.present[last::-1], axis=0)[::-1] - 1
        watched = jnp.zeros_like(rows.present).at[: last + 1].set(later % self.stride == 0)
        rows = rows._replace(present=rows.present & watched)

        def moments(t: Array, state: State) -> tuple[Array, Array]:
            seen, slope = self.seen(p, t, state[0], variables)
            variance = jnp.sum(times(slope, state[1]) * slope, axis=1)
            if not self.influence.curved & {model.observable_for(name) for name in variables}:
                return seen, variance
            bent = jax.hessian(model.measure, 1)(t, state[0], p, variables) @ state[1]
            return seen + jnp.einsum("kii", bent) / 2, variance + jnp.einsum("kij,kji->k", bent, bent) / 2

        state, (*_, (mean, variance)) = self.filtered(
            p, rows if self.linear else rows.head(last + 1), moments, last
        )
        # Until the first rows have found the state, its variance is only the breadth of the search.
        widest = np.array([model.setting.sizes.get(name, np.inf) for name in variables]) ** 2
        variance = jnp.r_[jnp.minimum(variance[:last], widest), variance[last:]]
        return state, mean, jnp.maximum(variance, 0)

    def predict(self, p: Values, rows: Rows, variables: Sequence[str], key: Array) -> Prediction:
        model, last = self.model, min(self.window, len(rows.time) - 1)
        state, mean, variance = self._after_window(p, rows, variables)
        total = len(rows.time) * len(model.setting.runs)
        count = 1 if self.linear else int(np.clip(SIMULATED_ROWS / total, FEWEST_PATHS, MOST_PATHS))
        # One draw for all, since each takes long to compile.
        keys, size = jax.random.split(key, count + 1), count * self.influence.size
        normal = jax.random.normal(keys[0], (size + len(rows.time) * len(variables),))

        def path(normal: Array, key: Array) -> Array:
            time = rows.time[last:]
            states = simulate_path(model, p, time, state[0] + apply(root(state[1]), normal), key)
            return jax.vmap(lambda t, x: model.measure(t, x, p, variables))(time, states)

        paths = jax.vmap(path)(normal[:size].reshape(count, -1), keys[1:])
        if not self.linear:
            paths = jnp.where(jnp.isfinite(paths), paths, np.nan)
            mean = jnp.r_[mean[:last], jnp.nanmean(paths, axis=0)]
            variance = jnp.r_[variance[:last], jnp.nanvar(paths, axis=0, ddof=1) * (1 + 1 / count)]
        declared = {name: value for name, value in model.noise(p).items() if self.explains_scatter(name)}
        added = jnp.stack(
            [
                self.noise(p)[self.observed.index(name)] if name in self.observed else declared.get(name, 0.0)
                for name in variables
            ]
        )
        sample = jnp.r_[mean[:last], paths[0]] + jnp.sqrt(added) * normal[size:].reshape(mean.shape)
        return Prediction(mean, variance + added, sample)
