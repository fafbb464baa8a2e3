"""The likelihood of a run as the solution of a model's ODE plus errors."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from mdreduce.likelihoods.protocol import Likelihood, Prediction, Rows
from mdreduce.likelihoods.statespace import StateSpace, combine, gaussian_nll, innovations
from mdreduce.likelihoods.stationary import LEAST_SCALE, Stationary
from mdreduce.likelihoods.thermal import linearise, thermal_prediction, thermal_system
from mdreduce.models.influence import Influence
from mdreduce.models.protocol import Model, Values


class Trajectory(Likelihood):
    """Stationary errors, independent between variables."""

    def __init__(
        self, model: Model, influence: Influence, errors: Sequence[Stationary], stride: int = 1
    ) -> None:
        self.errors = errors
        self.path_needs = set().union(
            *(influence.mean[model.observable_for(v)] for v in model.setting.observed)
        )
        own = {name: spec for error in errors for name, spec in error.parameters.items()}
        super().__init__(model, influence, self._uses(influence), own, stride)

    def _uses(self, influence: Influence) -> set[str]:
        return self.path_needs

    def residual(self, p: Values, rows: Rows) -> Array:
        return jnp.where(rows.present, rows.values - self.model.trajectory(rows.time, p, self.observed), 0)

    def _columns(self, p: Values, rows: Rows) -> zip:
        return zip(self.errors, self.residual(p, rows).T, rows.present.T, strict=True)

    def nll(self, p: Values, rows: Rows, anchor: Any) -> Array:
        return sum(
            (error.nll(p, rows.gaps, *column) for error, *column in self._columns(p, rows)), jnp.zeros(())
        )

    def whitened(self, p: Values, rows: Rows, anchor: Any) -> Array:
        return jnp.stack(
            [error.whitened(p, rows.gaps, *column) for error, *column in self._columns(p, rows)], 1
        )

    def _settled(self, names: set[str] | None) -> bool:
        return names is not None and names <= self.model.known | set(self.free)

    def _noise_known(self, variable: str) -> bool:
        return self._settled(self.influence.noise.get(self.model.observable_for(variable)))

    def explains_scatter(self, variable: str) -> bool:
        return variable in self.observed or (
            self._noise_known(variable) and self._settled(self.influence.diffusion)
        )

    def predict(self, p: Values, rows: Rows, variables: Sequence[str], key: Array) -> Prediction:
        thermal_key, noise_key = jax.random.split(key)
        # Stationary errors were fitted to an observed variable's whole scatter, the thermal part included.
        warm = [self.anchored or name not in self.observed for name in variables]
        if any(warm) and self._settled(self.influence.diffusion):
            motion = linearise(self.model, p, rows, variables)
            cold = Prediction(motion.path, 0.0, motion.path)
            pairs = zip(thermal_prediction(motion, thermal_key), cold, strict=True)
            mean, variance, sample = (jnp.where(jnp.array(warm), *pair) for pair in pairs)
        else:
            mean = sample = self.model.trajectory(rows.time, p, variables)
            variance = jnp.zeros_like(mean)
        noise = {
            name: self.model.noise(p)[name]
            for name in variables
            if self.explains_scatter(name) and name not in self.observed
        }
        noise |= {error.variable: error.band_variance(p) for error in self.errors}
        added = jnp.array([noise.get(name, 0.0) for name in variables])
        return Prediction(
            mean, variance + added, sample + jnp.sqrt(added) * jax.random.normal(noise_key, mean.shape)
        )


class LeastSquares(Trajectory):
    """Independent Gaussian errors whose scale is solved for: the robust first stage of a fit."""

    def __init__(self, model: Model, influence: Influence) -> None:
        super().__init__(model, influence, errors=())
        self.in_lanes = not model.solves_numerically

    def nll(self, p: Values, rows: Rows, anchor: Any) -> Array:
        counts = rows.present.sum(axis=0)
        spreads = jnp.array([self.model.setting.sizes[name] for name in self.observed])
        squares = jnp.sum((self.residual(p, rows) / spreads) ** 2, axis=0)
        return jnp.sum(counts * jnp.log(squares / jnp.maximum(counts, 1) + LEAST_SCALE**2)) / 2


class Thermal(Trajectory):
    """The model's own thermal covariance, plus stationary errors for what the model leaves out.

    Inside the covariance, the parameters of the path are held at their values from the round before. If they
    moved, the fit would bend them to suit the noise, which is not Gaussian, at the cost of the mean.

    The observables are expanded about the run's least-squares path, which is the nearest to its true one.
    Expanded about the path being fitted, they would seem to say more about it than they do.

    A strong wave pumps its harmonics, and their energy would pass for the wave's own. So the stationary
    errors of an energy may grow with the state's excitation.
    """

    anchored = True

    def _uses(self, influence: Influence) -> set[str]:
        return self.path_needs | (influence.diffusion or set())

    @property
    def _noise_is_fitted(self) -> bool:
        return bool((self.influence.diffusion or set()) & set(self.free) - self.path_needs)

    def _fluctuations(self, p: Values, rows: Rows, about: Array) -> tuple[StateSpace, Array]:
        motion = linearise(self.model, p, rows, self.observed, about)
        curved = any(self.model.observable_for(name) in self.influence.curved for name in self.observed)
        return thermal_system(motion, self.model.parts, curved), motion.shift

    def anchor(self, p: Values, nearest: Values, rows: Rows) -> Any:
        about = self.model.solve(rows.time, nearest)
        if self._noise_is_fitted:
            return about, {name: p[name] for name in self.path_needs}
        return about, self._fluctuations(p, rows, about)

    def _arguments(self, p: Values, rows: Rows, anchor: Any) -> tuple[StateSpace, Array, Array]:
        about, held = anchor
        thermal, shift = self._fluctuations({**p, **held}, rows, about) if self._noise_is_fitted else held
        seen, change = jax.jvp(
            lambda states: jax.vmap(lambda t, x: self.model.measure(t, x, p, self.observed))(
                rows.time, states
            ),
            (about,),
            (self.model.solve(rows.time, p) - about,),
        )
        systems = [thermal]
        for error, seen_in in zip(self.errors, jnp.eye(len(self.errors)), strict=True):
            system = error.system(p, rows.gaps, p[error.name("scale")] ** 2)
            loading = system.loading * seen_in[:, None]
            if error.driven:
                loading = loading[-1] * (1 + p[error.name("drive")] * excitation(about))[:, None, None]
            systems.append(system._replace(loading=loading, noise=system.noise * seen_in))
        return combine(*systems), rows.values - seen - change - shift, rows.present

    def nll(self, p: Values, rows: Rows, anchor: Any) -> Array:
        return gaussian_nll(*self._arguments(p, rows, anchor))

    def whitened(self, p: Values, rows: Rows, anchor: Any) -> Array:
        error, variance = innovations(*self._arguments(p, rows, anchor))
        return error / jnp.sqrt(variance)


def excitation(states: Array) -> Array:
    """The squared distance (N,) of states (N, n) from their mean, as a share of its greatest."""
    squares = (states - states.mean(axis=0)) ** 2
    total = jnp.sum(squares / (squares.max(axis=0) + 1e-300), axis=1)
    return total / (total.max() + 1e-300)
