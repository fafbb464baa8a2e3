"""The likelihoods of a neural model, whose state is its observed variables and so is known from one row."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri, stdtrit

from mdreduce.inference.pool import UPPER
from mdreduce.likelihoods.filter import Filter
from mdreduce.likelihoods.moments import propagate
from mdreduce.likelihoods.protocol import Prediction, Rows
from mdreduce.likelihoods.stationary import LEAST_SCALE
from mdreduce.likelihoods.stochastic import BREADTH, State, Stochastic
from mdreduce.likelihoods.trajectory import LeastSquares
from mdreduce.likelihoods.transition import Euler, Transition
from mdreduce.models.influence import Influence
from mdreduce.models.protocol import Model, Parameter, Values
from mdreduce.models.setting import Trace
from mdreduce.simulation.schemes import runge_kutta
from mdreduce.simulation.steps import simulate_path


def _from_first_row(model: Model, p: Values, rows: Rows, key: Array) -> Array:
    """A path (N, n) from the first whole row, which also stands for any rows before it."""
    first = rows.present.all(axis=1).argmax()
    return simulate_path(model, p, jnp.maximum(rows.time, rows.time[first]), rows.values[first], key)


class Shooting(LeastSquares):
    """The ODE's solution from the first row, with Laplace or Gaussian errors whose scale is solved for."""

    def __init__(
        self, model: Model, influence: Influence, stride: int, substeps: int, gaussian: bool
    ) -> None:
        super().__init__(model, influence)
        self.stride, self.substeps, self.gaussian = stride, substeps, gaussian

    def thin(self, run: Trace) -> Trace:
        """From the first whole row."""
        whole = np.all([np.isfinite(run.values[name]) for name in self.observed], axis=0)
        return super().thin(run.take(slice(whole.argmax(), None)))

    def residual(self, p: Values, rows: Rows) -> Array:
        def advance(x: Array, step: Array) -> tuple[Array, Array]:
            x = runge_kutta(lambda t, x: self.model.rate(t, x, p), x, step)
            return x, x

        steps = jnp.repeat(jnp.diff(rows.time) / self.substeps, self.substeps)
        path = jax.lax.scan(advance, rows.values[0], steps)[1][self.substeps - 1 :: self.substeps]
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

    def explains_scatter(self, variable: str) -> bool:
        return False

    def predict(self, p: Values, rows: Rows, variables: Sequence[str], key: Array) -> Prediction:
        path = _from_first_row(self.model, p, rows, key)
        return Prediction(path, jnp.zeros_like(path), path)


class FromOneRow(Stochastic):
    paths = 32
    """Simulated for each prediction."""

    @property
    def window(self) -> int:
        return 0

    def predict(self, p: Values, rows: Rows, variables: Sequence[str], key: Array) -> Prediction:
        count = self.paths
        keys, noise = jax.random.split(key, count + 1), self.noise(p)
        errors = jnp.sqrt(noise) * jax.random.normal(keys[0], (count + len(rows.time), len(noise)))
        paths = jax.vmap(
            lambda error, key: _from_first_row(self.model, p, rows._replace(values=rows.values + error), key)
        )(errors[:count], keys[1:])
        paths = jnp.where(jnp.isfinite(paths), paths, np.nan)
        # Widened as by Student's t, so that the band holds 95% however few the paths.
        widening = (1 + 1 / count) * (stdtrit(count - 1, UPPER) / ndtri(UPPER)) ** 2
        variance = jnp.nanvar(paths, axis=0, ddof=1) * widening
        return Prediction(jnp.nanmean(paths, axis=0), variance + noise, paths[0] + errors[count:])


class NeuralTransition(FromOneRow, Transition):
    integrates_by_row = False

    def _advance(self, p: Values, t: Array, state: State, gap: Array) -> State:
        # A network's second derivatives are cheap only in one dimension.
        return propagate(self.model, p, t, state, gap, self.substeps, curved=len(state[0]) == 1)


class NeuralEuler(FromOneRow, Euler):
    def _noisy(self, model: Model) -> Sequence[str]:
        return model.observables

    def _own(self, model: Model) -> dict[str, Parameter]:
        return {}


class NeuralFilter(FromOneRow, Filter):
    def beginning(self, p: Values, rows: Rows, mean: Array) -> Any:
        return BREADTH * jnp.diag(
            np.array([self.model.setting.sizes[name] for name in self.observed]) ** 2
        ), None


STOCHASTIC = {"transition": NeuralTransition, "euler": NeuralEuler, "filter": NeuralFilter}
