"""What the likelihoods of SDEs share: their rows, their noise, and the extended Kalman filter."""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.core.grid import with_missing_rows
from mdreduce.likelihoods.moments import State, after, linear_step, propagate
from mdreduce.likelihoods.protocol import LEAST_SCALE, Likelihood, Rows
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Parameter, Values
from mdreduce.models.setting import Trace
from mdreduce.numerics import statespace
from mdreduce.numerics.compilation import recomputed
from mdreduce.numerics.elementary import LOG_TWO_PI, log
from mdreduce.numerics.linear import LinearStep, matmul, matvec

# The variance of a diffuse prior on the state, in units of the data's.
DIFFUSE = 100.0
# The turns of a periodic variable that a wrapped normal sums over.
TURNS = np.arange(-2, 3)


class Stochastic(Likelihood):
    """The probability of each row, given those before it."""

    fits_alone = False
    stochastic = True
    band: tuple[float, float] | None = None
    """The only frequencies that it scores, in radians per row."""

    def __init__(
        self, model: BoundModel, stride: int = 1, substeps: int = 2, own: Mapping[str, Parameter] = {}
    ) -> None:
        """`substeps` Runge–Kutta steps carry a nonlinear model from one fitted row to the next."""
        dependence = model.dependence
        self.substeps, self.linear = substeps, dependence.linear
        # The first rows tell the initial state, so its parameters only say where to look for it.
        self.unknown_start = [
            name
            for name, spec in model.parameters.items()
            if spec.role == "initial" and name not in dependence.motion | model.known
        ]
        dynamics = dependence.mean(model.setting.observed).union(dependence.diffusion or ())
        self.noisy = self._noisy(model)
        noise = set().union(*(dependence.noise(name) or () for name in self.noisy)) - dynamics
        errors = {name: spec for name, spec in model.parameters.items() if name in noise}
        super().__init__(model, dynamics - set(self.unknown_start), {**errors, **own}, stride)
        self.fitted_noise = [name for name in errors if name in self.free]

    def _noisy(self, model: BoundModel) -> Sequence[str]:
        """The observed variables whose `Model.noise` counts."""
        return model.setting.observed

    @property
    def history(self) -> float:
        """How long a run must be watched to find its state. Zero if `state_at` finds it from one row."""
        return max(4 * np.pi * self.model.setting.timescale, 8 * self.stride * self.model.setting.spacing)

    def thin(self, run: Trace, stride: int = 0) -> Trace:
        """Every `stride`th row of the run's grid, with absent rows where the grid has gaps."""
        run = run.observed(self.observed)
        time, index = with_missing_rows(run.time, bridge=not self.linear)
        values = np.full((len(self.observed), len(time)), np.nan)
        values[:, index] = [run.values[name] for name in self.observed]
        stride = stride or self.stride
        # Start on a row of the sparsest variable, or every one of its rows might be stepped over.
        first = max(np.isfinite(values).argmax(axis=1)) % stride
        filled = run._replace(time=time, values=dict(zip(self.observed, values, strict=True)))
        return filled.take(slice(first, None, stride))

    def noise(self, p: Values) -> Array:
        """The variance of each observed variable about the state's, (K,)."""
        model, declared = self.model, self.model.noise(p)
        own = {name: declared.get(model.observable_for(name), 0.0) for name in self.noisy}
        return jnp.stack(
            [own.get(v, 0.0) + (LEAST_SCALE * model.setting.sizes[v]) ** 2 for v in self.observed]
        )

    def seen(self, p: Values, t: Array, x: Array, variables: Sequence[str] = ()) -> tuple[Array, Array]:
        """The variables (K,) at a state, and their Jacobian (K, n). By default, the observed ones."""

        def measure(x: Array) -> Array:
            return self.model.measure(t, x, p, variables or self.observed)

        return measure(x), jax.jacfwd(measure)(x)

    def state_at(self, p: Values, t: Array, values: Array) -> State:
        """If the observed variables show the whole state: that state, and its covariance from their noise."""
        offset, jacobian = self.seen(p, t, jnp.zeros(len(values)))
        inverse = 1 / jacobian if len(values) == 1 else jnp.linalg.inv(jacobian)
        return matvec(inverse, values - offset), matmul(inverse * self.noise(p), inverse.T)

    def visited_states(self, p: Values, rows: Rows) -> Array:
        """Some states (·, n) that the run visits."""
        return self.model.initial(p)[None]

    def normal_cost(self, error: Array, variance: Array) -> Array:
        """−log of the density of errors (N, K). For a periodic variable it is the wrapped normal's."""
        cost = (error**2 / variance + log(variance) + LOG_TWO_PI) / 2
        if not (lengths := self.model.setting.period_lengths(self.observed)).any():
            return cost
        images = error[..., None] + lengths[:, None] * TURNS
        gain = jax.nn.logsumexp((error[..., None] ** 2 - images**2) / (2 * variance[..., None]), axis=-1)
        return cost - jnp.where(lengths > 0, gain, 0)

    def linear_steps(self, p: Values, rows: Rows, about: Array) -> LinearStep:
        """One over the data's time scale, for `prior`. Then, for a linear model, one to each later row."""
        setting = self.model.setting
        span = setting.timescale if self.linear else min(setting.timescale, 16 * setting.spacing)
        gaps = jnp.r_[span, rows.gaps[1:]] if self.linear else jnp.array([span])
        return jax.vmap(lambda gap: linear_step(self.model, p, rows.time[0], about, gap))(gaps)

    def prior(self, p: Values, rows: Rows, mean: Array) -> tuple[Array, LinearStep | None]:
        """The state's covariance about `mean` before the first row, and `linear_steps`.

        It is that of the steady state, or diffuse, so that the run may start anywhere.
        """
        model, setting, steps = self.model, self.model.setting, self.linear_steps(p, rows, mean)
        if (steady := model.initial_covariance(p)) is not None:
            return steady, steps
        seen, jacobian = self.seen(p, rows.time[0], mean)
        first = rows.values[rows.present.argmax(axis=0), np.arange(len(seen))]
        variances = np.array([setting.sizes[name] for name in self.observed]) ** 2
        # Hidden components get their size from the noise that reaches them, which keeps what is conserved.
        share = jnp.max(jnp.sum(matmul(jacobian, steps.process[0]) * jacobian, axis=1) / variances)
        precision = jnp.max(jacobian**2 / (variances + (first - seen) ** 2)[:, None], axis=0)
        shown = (precision > 0) / jnp.where(precision > 0, precision, 1)
        covariance = steps.process[0] / (share + 1e-100) + jnp.diag(shown)
        if self.linear:
            return DIFFUSE * covariance, steps
        for name in self.unknown_start:
            move = jax.jacfwd(lambda value, name=name: model.initial({**p, name: value}))(p[name])
            covariance += jnp.outer(move, move) * setting.size_of(model.parameters[name].unit) ** 2
        return covariance, steps

    def restarts(self, rows: int) -> np.ndarray:
        """The rows (N,) before which the filter forgets the state."""
        return np.zeros(rows, bool)

    def filtered(
        self,
        p: Values,
        rows: Rows,
        report: Callable[[Array, State], Any] = lambda t, state: (),
        keep: int = 0,
        start: Array | None = None,
    ) -> tuple[State, tuple[Array, Array, Any]]:
        """The state after row `keep`; and for each row the innovations (N, K), their variances, and what
        `report` makes of the state. A given `start` is the exact state at the first row."""
        noise, mean = self.noise(p), self.model.initial(p)
        prior, steps = self.prior(p, rows, mean)
        first = (mean, prior) if start is None else (start, 0 * prior)
        restarts = self.restarts(len(rows.time))

        def step(carry: tuple[State, State], row: tuple) -> tuple[tuple[State, State], tuple]:
            (state, kept), (index, t, values, present, restart) = carry, row
            if self.linear:
                moved = after(statespace.row_of(steps, index), state)
            else:
                gap = jnp.where(index > 0, statespace.row_of(rows.gaps, index), 0)
                moved = propagate(self.model, p, t - gap, state, gap, self.substeps)
            mean, covariance = jax.tree.map(partial(jnp.where, index > 0), moved, state)
            if restarts.any():
                covariance = jnp.where(restart & present.all(), prior, covariance)
            seen, jacobian = self.seen(p, t, mean)
            values, found = self.difference(values, seen) + matvec(jacobian, mean), []
            for observable in zip(jacobian, noise, values, present, strict=True):
                mean, covariance, *innovation = statespace.update(mean, covariance, *observable)
                found.append(jnp.stack(innovation))
            state = mean, covariance
            kept = jax.tree.map(partial(jnp.where, index == keep), state, kept)
            return (state, kept), (*jnp.stack(found, axis=1), report(t, state))

        each = jnp.arange(len(rows.time), dtype=np.uint32), rows.time, rows.values, rows.present, restarts
        (_, kept), found = jax.lax.scan(
            step if self.model.has_networks else recomputed(step), (first, first), each
        )
        return kept, found

    @abstractmethod
    def scored(self, p: Values, rows: Rows) -> tuple[Array, Array, Array]:
        """For the last rows, or all: each value's normal score, its −log density, and whether it counts."""

    def nll(self, p: Values, rows: Rows, linearisation: Any = ()) -> Array:
        _, cost, counts = self.scored(p, rows)
        return jnp.sum(jnp.where(counts, cost, 0))

    def whitened(self, p: Values, rows: Rows, linearisation: Any = ()) -> Array:
        score, _, counts = self.scored(p, rows)
        score = jnp.where(counts, score, np.nan)
        return jnp.pad(score, ((len(rows.time) - len(score), 0), (0, 0)), constant_values=np.nan)
