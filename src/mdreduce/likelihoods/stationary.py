"""Stationary errors on one variable: a marginal and a sum of kernels, with their parameters' names."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy import fft

from mdreduce.core.series import autocorrelation
from mdreduce.likelihoods import copula
from mdreduce.likelihoods.protocol import LEAST_SCALE
from mdreduce.models.parameters import Parameter, Values
from mdreduce.numerics.elementary import log
from mdreduce.numerics.kernels import KERNELS, scaled
from mdreduce.numerics.statespace import StateSpace, combine, sample_path
from mdreduce.numerics.student import from_normal_score


@dataclass(frozen=True)
class Stationary:
    """`gaussian` has no kernels, `gp` has some, and `student_t` and `copula` are those with heavy tails."""

    variable: str
    size: float
    """The variable's standard deviation."""
    kernels: Sequence[str] = ()
    heavy_tailed: bool = False
    excitable: bool = False
    """Whether the scale grows to (1 + error_drive) times itself while the model's state is most excited."""
    only_variable: bool = True
    """Whether this is the only observed variable. If not, its name ends each parameter's."""
    root_scale: bool = False
    """Whether the errors add to the variable's square root, as thermal noise does to an amplitude."""

    def name(self, what: str, term: int = 0) -> str:
        return (
            f"error_{what}"
            + (f"_{term + 1}" if term else "")
            + ("" if self.only_variable else f"_{self.variable}")
        )

    @property
    def _least(self) -> float:
        return LEAST_SCALE * (np.sqrt(self.size) if self.root_scale else self.size)

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        def loose(unit: str, minimum: float = 0) -> Parameter:
            return Parameter(unit, minimum=minimum, role="background", prior_width=2)

        declared = {
            self.name("scale"): Parameter(
                f"({self.variable})^0.5" if self.root_scale else self.variable,
                minimum=self._least,
                role="background",
            )
        }
        if self.heavy_tailed:
            declared[self.name("nu")] = loose("1", minimum=1)
        if self.excitable:
            declared[self.name("drive")] = loose("1")
        for term, kernel in enumerate(self.kernels):
            declared[self.name("length", term)] = loose("time")
            if kernel == "sho":
                declared[self.name("omega", term)] = replace(loose("1/time"), angular=True)
            if term:
                declared[self.name("weight", term)] = loose("1")
        return declared

    def guess(self, time: np.ndarray, residual: np.ndarray) -> Mapping[str, float]:
        """Starting values from one run's residuals. Each further kernel starts ten times slower."""
        spacing = float(np.median(np.diff(time)))
        scale = np.median(np.abs(residual)) / 0.7 if self.heavy_tailed else np.sqrt(np.mean(residual**2))
        guess = {
            self.name("scale"): max(scale, 2 * self._least),
            self.name("nu"): 6.0,
            self.name("drive"): 0.5,
        }
        fastest = spacing * max(0.5, np.argmax(autocorrelation(residual) < 1 / np.e) - 0.5)
        peak = 2 * np.pi * (np.abs(fft.rfft(residual))[1:].argmax() + 1) / (len(time) * spacing)
        for term, kernel in enumerate(self.kernels):
            length = fastest * 10**term
            guess[self.name("length", term)] = max(length, 6 / peak) if kernel == "sho" else length
            guess |= {self.name("omega", term): peak, self.name("weight", term): 0.3}
        return {name: guess[name] for name in self.parameters}

    def system(self, p: Values, gaps: Array, variance: Array | float = 1.0) -> StateSpace:
        """The sum of the kernels, weighted relative to the first. With none, white noise."""
        if not self.kernels:
            return StateSpace((), (), jnp.zeros((1, 1, 0)), variance * jnp.ones((1, 1)))
        weights = [p[self.name("weight", term)] if term else 1.0 for term in range(len(self.kernels))]
        terms = []
        for term, (kernel, weight) in enumerate(zip(self.kernels, weights, strict=True)):
            shape = [p[self.name(what, term)] for what in ("length", "omega")[: 1 + (kernel == "sho")]]
            terms.append(scaled(KERNELS[kernel](gaps, *shape), variance * weight / sum(weights)))
        return combine(*terms)

    def _arguments(self, p: Values, gaps: Array, rows: int) -> tuple:
        correlation: copula.Correlation = None
        if list(self.kernels) == ["exponential"] and self.only_variable:
            correlation = copula.Exponential(gaps if len(gaps) == rows else gaps[1], p[self.name("length")])
        elif self.kernels:
            correlation = self.system(p, gaps)
        return p[self.name("scale")], p[self.name("nu")] if self.heavy_tailed else None, correlation

    def _amplitude(self, p: Values, mean: Array) -> Array:
        """√(mean − scale²), which gives the variable that mean. It is rounded off where that would vanish."""
        variance = p[self.name("scale")] ** 2
        excess = mean - variance
        return jnp.sqrt((excess + jnp.sqrt(excess**2 + variance**2 / 16)) / 2)

    def _scaled(
        self, p: Values, values: Array, residual: Array, present: Array
    ) -> tuple[Array, Array | float]:
        """The residual on the errors' scale, and −log of that change's Jacobian."""
        if not self.root_scale:
            return residual, 0.0
        root = jnp.sqrt(jnp.where(present, values, 1))
        amplitude = self._amplitude(p, root**2 - residual)
        # As a quotient, XLA stores the difference, and does not recompute the roots for each use.
        return (root**2 - amplitude**2) / (root + amplitude), jnp.sum(log(2 * root), where=present)

    def nll(self, p: Values, gaps: Array, values: Array, residual: Array, present: Array) -> Array:
        residual, cost = self._scaled(p, values, residual, present)
        return cost + copula.copula_nll(residual, present, *self._arguments(p, gaps, len(residual)))

    def whitened(self, p: Values, gaps: Array, values: Array, residual: Array, present: Array) -> Array:
        residual = self._scaled(p, values, residual, present)[0]
        return copula.whiten(residual, present, *self._arguments(p, gaps, len(residual)))

    def sample(self, p: Values, time: Array, mean: Array, key: Array) -> Array:
        """One draw (N,) of the errors about this mean."""
        if self.kernels:
            scores = sample_path(self.system(p, jnp.diff(time, prepend=time[0])), len(time), key)[:, 0]
        else:
            scores = jax.random.normal(key, time.shape)
        errors = p[self.name("scale")] * (
            from_normal_score(scores, p[self.name("nu")]) if self.heavy_tailed else scores
        )
        return (self._amplitude(p, mean) + errors) ** 2 - mean if self.root_scale else errors

    def growth(self, p: Values, states: Array) -> Array:
        """The factor (N,) on an excitable scale, from how far states (N, n) are from their mean."""
        squares = (states - states.mean(axis=0)) ** 2
        excitation = jnp.sum(squares / (squares.max(axis=0) + 1e-300), axis=1)
        return 1 + p[self.name("drive")] * excitation / (excitation.max() + 1e-300)

    def band_variance(self, p: Values, mean: Array) -> Array:
        """The variance (N,) of the normal with about the same 95% band."""
        variance = jnp.square(p[self.name("scale")])
        if self.heavy_tailed:
            # The t quantile's series in 1/ν: within 3% from ν = 2 on.
            variance *= jnp.polyval(jnp.array([0.811, 1.304, 1.440, 1.210, 1.0]), 1 / p[self.name("nu")]) ** 2
        if self.root_scale:
            return variance * (4 * self._amplitude(p, mean) ** 2 + 2 * variance)
        return jnp.broadcast_to(variance, mean.shape)
