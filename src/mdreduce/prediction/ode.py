"""The solution of an ODE, with thermal motion about it and stationary errors on top."""

from collections.abc import Sequence
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.likelihoods.protocol import Rows
from mdreduce.likelihoods.thermal import Linearised, linearise
from mdreduce.likelihoods.trajectory import Trajectory
from mdreduce.models.parameters import Table, Values
from mdreduce.numerics.linear import cholesky, matvec
from mdreduce.prediction.paths import simulate_path
from mdreduce.prediction.process import Draw, Prediction, Process


class OdeProcess(Process):
    """Unless the errors are `thermal`, they were fitted to an observed variable's whole scatter, so the
    diffusion must not be added to it again."""

    likelihood: Trajectory

    def explains_scatter(self, variable: str) -> bool:
        likelihood, dependence = self.likelihood, self.model.dependence
        return variable in likelihood.observed or (
            likelihood.determines(dependence.noise(variable)) and likelihood.determines(dependence.diffusion)
        )

    def predict(self, p: Values, rows: Rows, variables: Sequence[str], key: Array) -> Prediction:
        likelihood, (thermal_key, noise_key) = self.likelihood, jax.random.split(key)
        thermal = [likelihood.linearises or name not in likelihood.observed for name in variables]
        if any(thermal) and likelihood.determines(self.model.dependence.diffusion):
            motion = linearise(self.model, p, rows, variables)
            pairs = zip(
                thermal_prediction(motion, thermal_key),
                Prediction(motion.path, 0.0, motion.path),
                strict=True,
            )
            mean, variance, sample = (jnp.where(jnp.array(thermal), *pair) for pair in pairs)
        else:
            mean = sample = self.model.trajectory(rows.time, p, variables)
            variance = jnp.zeros_like(mean)
        noise = {name: self.declared_noise(p, name) for name in variables if self.explains_scatter(name)}
        noise |= {
            error.variable: error.band_variance(p, mean[:, k]) for k, error in enumerate(likelihood.errors)
        }
        added = jnp.stack([jnp.broadcast_to(noise.get(name, 0.0), len(mean)) for name in variables], axis=1)
        return Prediction(
            mean, variance + added, sample + jnp.sqrt(added) * jax.random.normal(noise_key, mean.shape)
        )

    def beginnings(
        self, values: Table, like: np.ndarray, random: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        states = np.asarray(jax.jit(jax.vmap(self.model.initial))(dict(values)))
        return np.full(len(like), self.model.hooks.starting_time), states[like]

    def states(self, p: Values, time: Array, origin: Array, start: Array, key: Array, how: Draw) -> Array:
        if not self.likelihood.linearises and how.as_fitted and how.method == "auto":
            return self.model.solve(time, p)
        model = self.model if self.likelihood.linearises else self.model.noise_free
        clock = jnp.maximum(jnp.r_[origin, time], origin)
        return simulate_path(model, p, clock, start, key, how.method, how.substeps)[1:]

    def errors(self, p: Values, time: Array, states: Array, key: Array, how: Draw) -> Array:
        keys = jax.random.split(key, 1 + len(self.likelihood.errors))
        errors = super().errors(p, time, states, keys[0], how)
        for k, error in enumerate(self.likelihood.errors):
            mean = jax.vmap(partial(self.model.measure, p=p, variables=[error.variable]))(time, states)[:, 0]
            drawn = error.sample(p, time, mean, keys[1 + k])
            errors = errors.at[:, k].set(drawn * error.growth(p, states) if error.excitable else drawn)
        return errors


def thermal_prediction(motion: Linearised, key: Array) -> Prediction:
    """The observables' moments to second order in the deviation from the path, and one draw of them."""
    bent = motion.hessian @ motion.covariance[:, None]
    variance = jnp.einsum("nki,nij,nkj->nk", motion.jacobian, motion.covariance, motion.jacobian)
    variance += jnp.einsum("nkij,nkji->nk", bent, bent) / 2

    def move(deviation: Array, row: tuple[Array, Array]) -> tuple[Array, Array]:
        deviation = matvec(row[0], deviation) + row[1]
        return deviation, deviation

    normal = jax.random.normal(key, motion.process.shape[:2])
    kicks = matvec(jax.vmap(cholesky)(motion.process), normal[:, None])
    deviation = jax.lax.scan(move, jnp.zeros_like(kicks[0]), (motion.transition, kicks))[1]
    secant = motion.jacobian + matvec(motion.hessian, deviation[:, None, None]) / 2
    return Prediction(motion.path + motion.shift, variance, motion.path + matvec(secant, deviation[:, None]))
