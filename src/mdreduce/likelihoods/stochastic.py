"""What the likelihoods of SDEs share: their rows, the (extended) Kalman filter, and prediction."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.likelihoods import statespace
from mdreduce.likelihoods.moments import linear_step, propagate
from mdreduce.likelihoods.protocol import Likelihood, Prediction, Rows
from mdreduce.likelihoods.stationary import LEAST_SCALE
from mdreduce.models.grid import with_missing_rows
from mdreduce.models.influence import Influence
from mdreduce.models.linear import times
from mdreduce.models.protocol import Model, Parameter, Values
from mdreduce.models.setting import Trace
from mdreduce.simulation.schemes import root
from mdreduce.simulation.steps import simulate_path

# The variance of the state before the first row, in units of the data's.
BREADTH = 100.0
LONGEST_WINDOW = 0.1
# A nonlinear model's band comes from simulated paths, as many as give about this many rows in all.
SIMULATED_ROWS, FEWEST_PATHS, MOST_PATHS = 1_000_000, 16, 200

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

    def first_state(self, p: Values, rows: Rows, mean: Array | None = None) -> State:
        """Before the first row: the steady state's distribution, or one so broad that the start may be anywhere."""
        model, setting, t = self.model, self.model.setting, rows.time[0]
        mean = model.state(p) if mean is None else mean
        if model.steady is not None:
            return mean, jnp.diag(model.steady(p))
        seen, slope = self.seen(p, t, mean)
        first = rows.values[rows.present.argmax(axis=0), np.arange(len(seen))]
        sizes = np.array([setting.sizes[name] for name in self.observed]) ** 2
        # Hidden components get their size from the noise that reaches them, which respects what is conserved.
        span = setting.timescale if self.linear else min(setting.timescale, 16 * setting.spacing)
        reached = linear_step(model, p, t, mean, span).process
        share = jnp.max(jnp.sum(times(slope, reached) * slope, axis=1) / sizes)
        precision = jnp.max(slope**2 / (sizes + (first - seen) ** 2)[:, None], axis=0)
        covariance = reached / (share + 1e-300) + jnp.diag(
            (precision > 0) / jnp.where(precision, precision, 1)
        )
        covariance *= BREADTH if self.linear else 1
        if not self.linear:
            moves = jax.jacfwd(lambda start: model.state({**p, **start}))(
                {name: jnp.asarray(p[name], float) for name in self.unknown_start}
            )
            for name, move in moves.items():
                covariance += jnp.outer(move, move) * setting.size_of(model.parameters[name].unit) ** 2
        return mean, covariance

    def filtered(
        self, p: Values, rows: Rows, state: State, report: Callable[[Array, State], Any] = lambda t, state: ()
    ) -> tuple[State, tuple[Array, Array, Any]]:
        """From the state before the first row, that after the last; and for each row the errors of prediction
        (N, K), their variances, and what `report` makes of the state."""
        noise, gaps = self.noise(p), rows.gaps.at[0].set(0)
        if self.linear:
            steps = jax.vmap(lambda gap: linear_step(self.model, p, rows.time[0], 0 * state[0], gap))(gaps)

        def step(state: State, row: tuple) -> tuple[State, tuple]:
            index, t, values, present = row
            if self.linear:
                mean, covariance = statespace.row_of(steps, index)(*state)
            else:
                gap = statespace.row_of(gaps, index)
                mean, covariance = propagate(self.model, p, t - gap, state, gap, self.substeps, curved=False)
            seen, slopes = self.seen(p, t, mean)
            values, found = values - seen + jnp.sum(slopes * mean, axis=1), []
            for observable in zip(slopes, noise, values, present, strict=True):
                mean, covariance, *innovation = statespace.update(mean, covariance, *observable)
                found.append(jnp.stack(innovation))
            return (mean, covariance), (*jnp.stack(found, axis=1), report(t, (mean, covariance)))

        index = jnp.arange(len(rows.time), dtype=np.uint32)
        return jax.lax.scan(step, state, (index, rows.time, rows.values, rows.present))

    @property
    def history(self) -> float:
        """How long a run is watched before it is predicted."""
        return max(4 * np.pi * self.model.setting.timescale, 8 * self.stride * self.model.setting.spacing)

    @property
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

    def predict(self, p: Values, rows: Rows, variables: Sequence[str], key: Array) -> Prediction:
        model, last = self.model, min(self.window, len(rows.time) - 1)
        start_key, path_key, noise_key = jax.random.split(key, 3)
        later = jnp.cumsum(rows.present[last::-1], axis=0)[::-1] - 1
        watched = jnp.zeros_like(rows.present).at[: last + 1].set(later % self.stride == 0)
        rows = rows._replace(present=rows.present & watched)

        def measured(time: Array, states: Array) -> Array:
            return jax.vmap(lambda t, x: model.measure(t, x, p, variables))(time, states)

        def moments(t: Array, state: State) -> tuple[Array, Array]:
            seen, slope = self.seen(p, t, state[0], variables)
            variance = jnp.sum(times(slope, state[1]) * slope, axis=1)
            if not self.influence.curved & {model.observable_for(name) for name in variables}:
                return seen, variance
            bent = jax.hessian(model.measure, 1)(t, state[0], p, variables) @ state[1]
            return seen + jnp.einsum("kii", bent) / 2, variance + jnp.einsum("kij,kji->k", bent, bent) / 2

        head = rows.head(last + 1)
        state, (*_, early) = self.filtered(p, head, self.first_state(p, rows), moments)

        def path(start_key: Array, path_key: Array) -> Array:
            start = state[0] + root(state[1]) @ jax.random.normal(start_key, state[0].shape)
            method: Any = "exact" if model.linear else "auto"
            return measured(
                rows.time[last:], simulate_path(model, p, rows.time[last:], start, path_key, method)
            )

        if self.linear:
            gaps = rows.gaps[last:] if len(rows.gaps) == len(rows.time) else rows.gaps
            tail = Rows(rows.time[last:], gaps, rows.values[last:], jnp.zeros_like(rows.present[last:]))
            mean, variance = self.filtered(p, tail, state, moments)[1][2]
            sample = path(start_key, path_key)
        else:
            total = len(rows.time) * len(model.setting.runs)
            count = int(np.clip(SIMULATED_ROWS / total, FEWEST_PATHS, MOST_PATHS))
            paths = jax.vmap(path)(jax.random.split(start_key, count), jax.random.split(path_key, count))
            paths = jnp.where(jnp.isfinite(paths), paths, jnp.nan)
            mean, variance = jnp.nanmean(paths, axis=0), jnp.nanvar(paths, axis=0, ddof=1) * (1 + 1 / count)
            sample = paths[0]
        mean, variance, sample = (
            jnp.concatenate([before[:last], after])
            for before, after in zip((*early, early[0]), (mean, variance, sample), strict=True)
        )
        declared = {name: value for name, value in model.noise(p).items() if self.explains_scatter(name)}
        added = jnp.stack(
            [
                self.noise(p)[self.observed.index(name)] if name in self.observed else declared.get(name, 0.0)
                for name in variables
            ]
        )
        noise = jnp.sqrt(added) * jax.random.normal(noise_key, mean.shape)
        return Prediction(mean, jnp.maximum(variance, 0) + added, sample + noise)
