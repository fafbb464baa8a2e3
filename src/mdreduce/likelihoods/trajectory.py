"""The likelihood of a run as the solution of a model's ODE plus errors."""

from collections.abc import Sequence, Set
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.likelihoods.protocol import LEAST_SCALE, Likelihood, Rows
from mdreduce.likelihoods.stationary import Stationary
from mdreduce.likelihoods.thermal import linearise, thermal_system
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Values
from mdreduce.numerics.statespace import StateSpace, combine, gaussian_nll, innovations


class Trajectory(Likelihood):
    """Stationary errors, independent between variables."""

    def __init__(
        self, model: BoundModel, errors: Sequence[Stationary], stride: int = 1, correlated_rows: float = 1.0
    ) -> None:
        self.errors, self.correlated_rows = errors, correlated_rows
        self.path_needs = model.dependence.mean(model.setting.observed)
        own = {name: spec for error in errors for name, spec in error.parameters.items()}
        super().__init__(model, self._uses(model), own, stride)

    def _uses(self, model: BoundModel) -> Set[str]:
        return self.path_needs

    def residual(self, p: Values, rows: Rows) -> Array:
        path = self.model.trajectory(rows.time, p, self.observed)
        return jnp.where(rows.present, self.difference(rows.values, path), 0)

    def _columns(self, p: Values, rows: Rows) -> zip:
        return zip(self.errors, rows.values.T, self.residual(p, rows).T, rows.present.T, strict=True)

    def nll(self, p: Values, rows: Rows, linearisation: Any = ()) -> Array:
        return sum(
            (error.nll(p, rows.gaps, *column) for error, *column in self._columns(p, rows)), jnp.zeros(())
        )

    def whitened(self, p: Values, rows: Rows, linearisation: Any = ()) -> Array:
        return jnp.stack(
            [error.whitened(p, rows.gaps, *column) for error, *column in self._columns(p, rows)], 1
        )


class LeastSquares(Trajectory):
    """Independent Gaussian errors whose scale is solved for: the robust first stage of a fit."""

    def __init__(self, model: BoundModel) -> None:
        super().__init__(model, errors=())

    def nll(self, p: Values, rows: Rows, linearisation: Any = ()) -> Array:
        residual, setting = self.residual(p, rows), self.model.setting
        # Counting whole turns leaves one optimum for a rate of turning, where there would be many.
        for k in np.flatnonzero(lengths := setting.period_lengths(self.observed)):
            present, turned = rows.present[:, k], jnp.unwrap(residual[:, k], period=lengths[k])
            whole_turns = lengths[k] * jnp.round(jnp.mean(turned, where=present) / lengths[k])
            residual = residual.at[:, k].set(jnp.where(present, turned - whole_turns, 0))
        counts, sizes = rows.present.sum(axis=0), np.array([setting.sizes[name] for name in self.observed])
        squares = jnp.sum((residual / sizes) ** 2, axis=0)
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

    linearises = True

    def _uses(self, model: BoundModel) -> Set[str]:
        return self.path_needs.union(model.dependence.diffusion or ())

    @property
    def _noise_is_fitted(self) -> bool:
        return bool(set(self.free).intersection(self.model.dependence.diffusion or ()) - self.path_needs)

    def _fluctuations(self, p: Values, rows: Rows, about: Array) -> tuple[StateSpace, Array]:
        motion = linearise(self.model, p, rows, self.observed, about)
        nonlinear = any(map(self.model.dependence.is_nonlinear, self.observed))
        return thermal_system(motion, self.model.hooks.independent_blocks, nonlinear), motion.shift

    def linearisation(self, p: Values, closest: Values, rows: Rows) -> Any:
        about = self.model.solve(rows.time, closest)
        if self._noise_is_fitted:
            return about, {name: p[name] for name in self.path_needs}
        return about, self._fluctuations(p, rows, about)

    def _arguments(self, p: Values, rows: Rows, linearisation: Any) -> tuple[StateSpace, Array, Array]:
        about, held = linearisation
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
            if error.excitable:
                loading = loading[-1] * error.growth(p, about)[:, None, None]
            systems.append(system._replace(loading=loading, noise=system.noise * seen_in))
        return combine(*systems), self.difference(rows.values, seen + change + shift), rows.present

    def nll(self, p: Values, rows: Rows, linearisation: Any = ()) -> Array:
        return gaussian_nll(*self._arguments(p, rows, linearisation))

    def whitened(self, p: Values, rows: Rows, linearisation: Any = ()) -> Array:
        error, variance = innovations(*self._arguments(p, rows, linearisation))
        return error / jnp.sqrt(variance)
