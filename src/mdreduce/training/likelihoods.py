"""The likelihoods of a neural model, whose state is its observed variables and so is known from one row."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri, stdtrit

from mdreduce.inference.pool import UPPER
from mdreduce.likelihoods import statespace
from mdreduce.likelihoods.filter import Filter
from mdreduce.likelihoods.moments import spread
from mdreduce.likelihoods.protocol import Prediction, Rows
from mdreduce.likelihoods.stationary import LEAST_SCALE
from mdreduce.likelihoods.stochastic import BREADTH, State, Stochastic
from mdreduce.likelihoods.trajectory import LeastSquares
from mdreduce.likelihoods.transition import Euler, Transition
from mdreduce.models.influence import Influence
from mdreduce.models.linear import times
from mdreduce.models.networks import NeuralModel
from mdreduce.models.protocol import Model, Parameter, Values
from mdreduce.models.setting import Trace
from mdreduce.simulation.schemes import runge_kutta
from mdreduce.simulation.steps import simulate_path
from mdreduce.training.paths import many_paths

# A band comes from simulated paths, as many as give about this many rows in all.
SIMULATED_ROWS, FEWEST_PATHS, MOST_PATHS = 600_000, 8, 200
FORECAST_PATHS = 32
# A filter's window. Its first rows only find the state: scoring them would take their noise for a drift.
FILTERED_ROWS, UNSCORED_ROWS = 12, 4


def known_influence(model: NeuralModel) -> Influence:
    """What `influence` would take seconds to find: the only parameters are the first state."""
    names = model.observables
    start = set(model.starting_at(names))
    return Influence(
        mean=dict.fromkeys(names, start),
        noise={name: set() for name in names},
        diffusion=set() if model.noisy else None,
        curved=set(),
        unused=set(),
        motion=set(),
        linear=False,
        centred=False,
        slope=dict(zip(names, np.eye(len(names)), strict=True)),
        kicks=np.eye(len(names)),
    )


def _from_first_row(rows: Rows) -> tuple[Array, Array]:
    """The times and the start of a path from the first whole row, which also stands for any before it."""
    first = rows.present.all(axis=1).argmax()
    return jnp.maximum(rows.time, rows.time[first]), rows.values[first]


class Shooting(LeastSquares):
    """The ODE's solution from the first row, with Laplace or Gaussian errors whose scale is solved for."""

    model: NeuralModel

    def __init__(
        self, model: Model, influence: Influence, stride: int, substeps: int, gaussian: bool
    ) -> None:
        super().__init__(model, influence)
        self.stride, self.substeps, self.gaussian = stride, substeps, gaussian

    def thin(self, run: Trace) -> Trace:
        """From the first whole row."""
        whole = np.all([np.isfinite(run.values[name]) for name in self.observed], axis=0)
        return super().thin(run.take(slice(whole.argmax(), None)))

    def carried(self, p: Values, state: State, gap: Array) -> State:
        return self._moved(p, state[0], gap), state[1]

    def _moved(self, p: Values, x: Array, gap: Array) -> Array:
        def advance(_: Array, x: Array) -> Array:
            return runge_kutta(lambda t, x: self.model.rate(t, x, p), x, gap / self.substeps)

        return jax.lax.fori_loop(0, self.substeps, advance, x)

    def residual(self, p: Values, rows: Rows) -> Array:
        def advance(x: Array, gap: Array) -> tuple[Array, Array]:
            x = self._moved(p, x, gap)
            return x, x

        path = jax.lax.scan(advance, rows.values[0], jnp.diff(rows.time))[1]
        return jnp.where(rows.present[1:], rows.values[1:] - path, 0)

    def misses(self, p: Values, rows: Rows) -> Array:
        """(N − 1, n), what each error adds to the estimate of their scale."""
        return self.residual(p, rows) ** 2 if self.gaussian else jnp.abs(self.residual(p, rows))

    def profile(self, miss: Array) -> Array:
        """The NLL of one value of each variable, (n,), given their mean misses."""
        least = LEAST_SCALE * np.array([self.model.setting.sizes[name] for name in self.observed])
        if self.gaussian:
            return (1 + jnp.log(2 * np.pi * (miss + least**2))) / 2
        return 1 + jnp.log(2 * (miss + least))

    def nll(self, p: Values, rows: Rows, anchor: Any) -> Array:
        counts = rows.present[1:].sum(axis=0)
        return counts @ self.profile(self.misses(p, rows).sum(axis=0) / counts)

    def judged(self, p: Values, rows: Rows) -> tuple[Array, tuple]:
        return self.nll(p, rows, ()), ()

    def explains_scatter(self, variable: str) -> bool:
        return False

    def predict(self, p: Values, rows: Rows, variables: Sequence[str], key: Array) -> Prediction:
        path = simulate_path(self.model, p, *_from_first_row(rows), key)
        return Prediction(path, jnp.zeros_like(path), path)


class FromOneRow(Stochastic):
    model: NeuralModel

    @property
    def window(self) -> int:
        return 0

    def carried(self, p: Values, state: State, gap: Array, curved: bool = False) -> State:
        """As `moments.propagate`, with fewer derivatives of the networks. `curved` is for one variable."""

        def at_the_mean(_: Array, state: State) -> State:
            drift, factor, slope = self.model.motion(state[0], p)
            change = times(slope, state[1])
            return drift, change + change.T + times(factor, factor.T)

        def on_both_sides(t: Array, state: State) -> State:
            """Means over two states, a standard deviation away, are exact up to a cubic."""
            offsets = np.array([[-1.0], [1.0]]) * jnp.sqrt(jnp.maximum(state[1], self.noise(p)))
            drifts, gains = jax.vmap(lambda x: (self.model.rate(t, x, p), spread(self.model, p, t, x)))(
                state[0] + offsets
            )
            return drifts.mean(axis=0), 2 * jnp.mean(drifts * offsets) + gains.mean(axis=0)

        rates, step = on_both_sides if curved else at_the_mean, gap / self.substeps
        return jax.lax.fori_loop(0, self.substeps, lambda _, state: runge_kutta(rates, state, step), state)

    def judged(self, p: Values, rows: Rows) -> tuple[Array, Array]:
        """`nll` and `whitened`, from one pass."""
        once: Any = copy(self)
        innovations = once._innovations(p, rows)
        once._innovations = lambda *_: innovations
        return once.nll(p, rows, ()), once.whitened(p, rows, ())

    def counted(self, rows: Rows) -> Array:
        """How many values of a window are in its NLL."""
        return rows.present[1:].sum()

    def forecast(self, p: Values, rows: Rows, key: Array) -> tuple[Array, Array]:
        return self._simulated(p, rows, key, FORECAST_PATHS)[:2]

    def predict(self, p: Values, rows: Rows, variables: Sequence[str], key: Array) -> Prediction:
        total = sum(len(run.time) for run in self.model.setting.runs)
        return self._simulated(p, rows, key, int(np.clip(SIMULATED_ROWS / total, FEWEST_PATHS, MOST_PATHS)))

    def _simulated(self, p: Values, rows: Rows, key: Array, count: int) -> Prediction:
        p = {**p, "learned": self.model.learned.in_single_precision()}
        keys, noise, (time, start) = jax.random.split(key), self.noise(p), _from_first_row(rows)
        errors = jnp.sqrt(noise) * jax.random.normal(keys[0], (count + len(time), len(noise)), "f4")
        paths = many_paths(self.model, p, time, start + errors[:count], keys[1]).swapaxes(0, 1)
        paths = jnp.where(jnp.isfinite(paths), paths, np.nan)
        # Widened as by Student's t, so that the band holds 95% however few the paths.
        widening = (1 + 1 / count) * (stdtrit(count - 1, UPPER) / ndtri(UPPER)) ** 2
        variance = jnp.nanvar(paths, axis=0, ddof=1) * widening
        return Prediction(jnp.nanmean(paths, axis=0), variance + noise, paths[0] + errors[count:])


class NeuralTransition(FromOneRow, Transition):
    integrates_by_row = False

    def _advance(self, p: Values, t: Array, state: State, gap: Array) -> State:
        return self.carried(p, state, gap, curved=len(state[0]) == 1)


class NeuralEuler(FromOneRow, Euler):
    def _noisy(self, model: Model) -> Sequence[str]:
        return model.observables

    def _own(self, model: Model) -> dict[str, Parameter]:
        return {}


class NeuralFilter(FromOneRow, Filter):
    """With no noise along ∇E, a long filter would grow sure of an energy that it only nearly keeps, and its
    innovations would show a memory that is not there. So it starts afresh, as it does in training."""

    def _ages(self, rows: int) -> np.ndarray:
        """For each row, how many have passed since the filter started."""
        return np.arange(rows) % (FILTERED_ROWS if self.model.singular else rows)

    def _scored(self, present: Array) -> Array:
        return present & (self._ages(len(present)) >= UNSCORED_ROWS)[:, None]

    def counted(self, rows: Rows) -> Array:
        return jnp.maximum(self._scored(rows.present).sum(), 1)

    def _innovations(self, p: Values, rows: Rows) -> tuple[Array, Array]:
        noise, axes = self.noise(p), jnp.eye(len(self.observed))
        broad = BREADTH * np.array([self.model.setting.sizes[name] for name in self.observed]) ** 2

        def begun(mean: Array, values: Array, present: Array) -> State:
            return jnp.where(present, values, mean), jnp.diag(jnp.where(present, noise, broad))

        def step(state: State, row: tuple) -> tuple[State, Array]:
            gap, values, present, fresh = row
            (mean, covariance), found = self.carried(p, state, gap), []
            for observable in zip(axes, noise, values, present, strict=True):
                mean, covariance, *innovation = statespace.update(mean, covariance, *observable)
                found.append(jnp.stack(innovation))
            again = partial(jnp.where, fresh & present.all())
            return jax.tree.map(again, begun(mean, values, present), (mean, covariance)), jnp.stack(found, 1)

        later = jnp.diff(rows.time), rows.values[1:], rows.present[1:], self._ages(len(rows.time))[1:] == 0
        found = jax.lax.scan(step, begun(self.model.state(p), rows.values[0], rows.present[0]), later)[1]
        found = jnp.pad(found, ((1, 0), (0, 0), (0, 0)), constant_values=1)
        return found[:, 0], found[:, 1]


STOCHASTIC = {"transition": NeuralTransition, "euler": NeuralEuler, "filter": NeuralFilter}
