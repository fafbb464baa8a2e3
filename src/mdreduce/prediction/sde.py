"""An SDE, from the state that the first rows of a run show."""

from collections.abc import Sequence, Set
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import ndtri, stdtrit

from mdreduce.core.periods import circular_mean, minimum_image
from mdreduce.inference.plan import FIRST_WINDOW
from mdreduce.inference.pool import UPPER
from mdreduce.likelihoods.moments import State
from mdreduce.likelihoods.protocol import Rows, pack
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.models.parameters import Table, Values
from mdreduce.numerics.batches import Batched, take
from mdreduce.numerics.linear import cholesky, matmul, matvec
from mdreduce.prediction.paths import simulate_path
from mdreduce.prediction.process import Prediction, Process

# A nonlinear model's band comes from simulated paths, as many as give about this many rows in all.
SIMULATED_ROWS, FEWEST_PATHS, MOST_PATHS = 100_000, 16, 64
SMOOTHING_STEPS = 3


class SdeProcess(Process):
    """A linear model's moments are exact. Those of any other come from simulated paths."""

    likelihood: Stochastic

    def __init__(self, likelihood: Stochastic, observation_noise: bool = True) -> None:
        """Without `observation_noise`, the model's `noise` served the likelihood, and is not simulated."""
        super().__init__(likelihood)
        self.forecasts, self.observation_noise = likelihood.stochastic, observation_noise
        self._needs_filter = likelihood.linear or likelihood.history > 0

    @cached_property
    def window(self) -> int:  # type: ignore[override]
        if not self._needs_filter:
            return 0
        rows = []
        for run in self.model.setting.runs[:64]:
            start = max(run.series(name)[0][0] for name in self.likelihood.observed)
            end = start + min(self.likelihood.history, FIRST_WINDOW * np.ptp(run.time))
            rows.append(np.searchsorted(run.time, end))
        return int(np.median(rows))

    def explains_scatter(self, variable: str) -> bool:
        if variable in self.likelihood.observed:
            return self.likelihood.stochastic
        return bool(needs := self.model.dependence.noise(variable)) and self.likelihood.determines(needs)

    def declared_noise(self, p: Values, variable: str, given: Set[str] = frozenset()) -> Any:
        return super().declared_noise(p, variable, given) if self.observation_noise else 0.0

    def forecast(self, p: Values, rows: Rows, key: Array) -> tuple[Array, Array]:
        if not self.likelihood.linear:
            return super().forecast(p, rows, key)
        _, mean, variance = self._filtered(p, rows, self.likelihood.observed)
        return mean, variance + self.likelihood.noise(p)

    def _filtered(self, p: Values, rows: Rows, variables: Sequence[str]) -> tuple[State, Array, Array]:
        """The state at the window's end, and the variables' means and variances: through the window, and
        for a linear model to the end."""
        likelihood, model, last = self.likelihood, self.model, min(self.window, len(rows.time) - 1)
        later = jnp.cumsum(rows.present[last::-1], axis=0)[::-1] - 1
        watched = jnp.zeros_like(rows.present).at[: last + 1].set(later % likelihood.stride == 0)
        rows = rows._replace(present=rows.present & watched)

        def moments(t: Array, state: State) -> tuple[Array, Array]:
            seen, jacobian = likelihood.seen(p, t, state[0], variables)
            variance = jnp.sum(matmul(jacobian, state[1]) * jacobian, axis=1)
            if not any(map(model.dependence.is_nonlinear, variables)):
                return seen, variance
            bent = jax.hessian(model.measure, 1)(t, state[0], p, variables) @ state[1]
            return seen + jnp.einsum("kii", bent) / 2, variance + jnp.einsum("kij,kji->k", bent, bent) / 2

        state, (*_, (mean, variance)) = likelihood.filtered(
            p, rows if likelihood.linear else rows.head(last + 1), moments, last
        )
        # Until the first rows have found the state, its variance is only that of the diffuse prior.
        widest = np.array([model.setting.sizes.get(name, np.inf) for name in variables]) ** 2
        variance = jnp.r_[jnp.minimum(variance[:last], widest), variance[last:]]
        return state, mean, jnp.maximum(variance, 0)

    def _first_whole_row(self, p: Values, rows: Rows) -> tuple[Array, State]:
        first = rows.present.all(axis=1).argmax()
        return rows.time[first], self.likelihood.state_at(p, rows.time[first], rows.values[first])

    def predict(self, p: Values, rows: Rows, variables: Sequence[str], key: Array) -> Prediction:
        total = len(rows.time) * len(self.model.setting.runs)
        return self._from_paths(
            p, rows, variables, key, np.clip(SIMULATED_ROWS // total, FEWEST_PATHS, MOST_PATHS)
        )

    def sample(self, p: Values, rows: Rows, key: Array) -> Array:
        """One simulated run (N, K) of all variables, without the cost of a band."""
        return self._from_paths(p, rows, self.variables, key, 1).sample

    def _from_paths(
        self, p: Values, rows: Rows, variables: Sequence[str], key: Array, most: int
    ) -> Prediction:
        likelihood, model, last = self.likelihood, self.model, min(self.window, len(rows.time) - 1)
        if self._needs_filter:
            time, (state, mean, variance) = rows.time[last:], self._filtered(p, rows, variables)
        else:
            origin, state = self._first_whole_row(p, rows)
            time, mean, variance = jnp.maximum(rows.time, origin), *jnp.zeros((2, 0, len(variables)))
        count = 1
        if likelihood.stochastic and not likelihood.linear:
            count = int(most)
            p = {**p, **model.single_precision_weights}
        # One draw for all, since each takes long to compile.
        keys, size = jax.random.split(key, count + 1), count * len(state[0])
        normal = jax.random.normal(keys[0], (size + len(rows.time) * len(variables),)) * likelihood.stochastic

        def path(normal: Array, key: Array) -> Array:
            states = simulate_path(model, p, time, state[0] + matvec(cholesky(state[1]), normal), key)
            return jax.vmap(lambda t, x: model.measure(t, x, p, variables))(time, states)

        paths = jax.vmap(path)(normal[:size].reshape(count, -1), keys[1:])
        if not likelihood.linear:
            later = _moments_of(paths, model.setting.period_lengths(variables))
            mean, variance = jnp.r_[mean[:last], later[0]], jnp.r_[variance[:last], later[1]]
        noise = dict(zip(likelihood.observed, likelihood.noise(p), strict=True))
        added = jnp.array(
            [noise[name] if name in noise else self.declared_noise(p, name) for name in variables]
        )
        sample = jnp.r_[mean[:last], paths[0]] + jnp.sqrt(added) * normal[size:].reshape(mean.shape)
        return Prediction(mean, variance + added, sample)

    def beginnings(
        self, values: Table, like: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        likelihood, model = self.likelihood, self.model
        count = min(len(model.setting.runs), len(like))
        heads = [likelihood.thin(run) for run in model.setting.runs[:count]]
        if likelihood.history:
            heads = [run.take(slice(self.window // likelihood.stride + 2)) for run in heads]

        def beginning(rows: Rows, p: Values) -> tuple[Array, Array, Array]:
            mean, steady = model.initial(p), model.initial_covariance(p)
            if steady is not None:
                return rows.time[0], mean, cholesky(steady)
            if likelihood.history:
                return rows.time[0], self._smoothed_start(p, rows), jnp.zeros((len(mean), len(mean)))
            origin, (mean, covariance) = self._first_whole_row(p, rows)
            return origin, mean, 0 * covariance

        rows = pack(heads, likelihood.observed)
        found = Batched(beginning, *rows.time.shape)(rows, np.arange(count), take(dict(values), slice(count)))
        origins, means, factors = take(found, like)
        return origins, means + np.einsum("rij,rj->ri", factors, random.normal(size=means.shape))

    def _smoothed_start(self, p: Values, rows: Rows) -> Array:
        """The likeliest state at the first row, by Gauss–Newton on the filter's innovations from there."""
        mean = self.model.initial(p)
        factor = cholesky(self.likelihood.prior(p, rows, mean)[0])

        def errors(u: Array) -> Array:
            error, variance, _ = self.likelihood.filtered(p, rows, start=mean + factor @ u)[1]
            return jnp.r_[(error / jax.lax.stop_gradient(jnp.sqrt(variance))).ravel(), u]

        def improve(_: int, u: Array) -> Array:
            jacobian, value = jax.jacfwd(lambda u: (errors(u),) * 2, has_aux=True)(u)
            return u - jnp.linalg.lstsq(jacobian, value, rcond=1e-15)[0]

        return mean + factor @ jax.lax.fori_loop(0, SMOOTHING_STEPS, improve, jnp.zeros_like(mean))


def _moments_of(paths: Array, periods: np.ndarray) -> tuple[Array, Array]:
    """Of paths (count, N, K). The variance is widened as by Student's t, so that a band holds 95%."""
    count, paths = len(paths), jnp.where(jnp.isfinite(paths), paths, np.nan)
    mean = jnp.nanmean(paths, axis=0)
    if count == 1:
        return mean, jnp.zeros_like(mean)
    for k in np.flatnonzero(periods):
        mean = mean.at[:, k].set(circular_mean(paths[..., k], periods[k], jnp))
    widening = (count + 1) / (count - 1) * (stdtrit(count - 1, UPPER) / ndtri(UPPER)) ** 2
    return mean, widening * jnp.nanmean(minimum_image(paths - mean, periods, jnp) ** 2, axis=0)
