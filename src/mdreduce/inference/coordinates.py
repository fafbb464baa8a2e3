"""Unbounded, unit-free coordinates for the parameters, so that one optimiser setting suits any units."""

from collections.abc import Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from mdreduce.inference.priors import Prior
from mdreduce.likelihoods.protocol import Likelihood


class Transform(NamedTuple):
    """A parameter is size·u if unbounded, lower + e^u above a bound, and logistic in u between two."""

    lower: float = -np.inf
    upper: float = np.inf
    size: float = 1.0

    def value(self, u: Any, xp: ModuleType = np) -> Any:
        if self.lower == -np.inf:
            return self.size * u
        if self.upper == np.inf:
            return self.lower + xp.exp(xp.minimum(u, 700))
        return self.lower + (self.upper - self.lower) * (1 + xp.tanh(u / 2)) / 2

    def log_jacobian(self, u: Any, xp: ModuleType = np) -> Any:
        """log d(value)/du."""
        if self.lower == -np.inf:
            return np.log(self.size) + 0 * u
        if self.upper == np.inf:
            return u
        return np.log(self.upper - self.lower) - xp.logaddexp(0, u) - xp.logaddexp(0, -u)

    def coordinate(self, value: Any) -> np.ndarray:
        """The inverse of `value`. A value out of bounds moves just inside them."""
        value = np.asarray(value, float)
        if self.lower == -np.inf:
            return value / self.size
        if self.upper == np.inf:
            return np.log(np.where(value > self.lower, value - self.lower, 1e-3 * self.size))
        share = (value - self.lower) / (self.upper - self.lower)
        share = np.where(share <= 0, 1e-3, np.where(share >= 1, 1 - 1e-3, share))
        return np.log(share / (1 - share))


class Coordinates:
    """The free parameters as a vector u, on the last axis of any array."""

    def __init__(
        self, likelihood: Likelihood, starts: Mapping[str, np.ndarray], priors: Mapping[str, Prior]
    ) -> None:
        self.names = likelihood.free
        self.specs = [likelihood.parameters[name] for name in self.names]
        self.priors = priors
        self.transforms = []
        for name, spec in zip(self.names, self.specs, strict=True):
            suggested = likelihood.model.setting.size_of(spec.unit) if spec.unit else 0
            size = max(suggested, np.median(np.abs(starts[name])), abs(spec.start or 0)) or 1.0
            if name in priors:
                self.transforms.append(Transform(priors[name].lower, priors[name].upper, size))
            else:
                self.transforms.append(
                    Transform(-np.inf if spec.minimum is None else spec.minimum, size=size)
                )

    def mask(self, names: Sequence[str]) -> np.ndarray:
        return np.isin(self.names, list(names))

    def with_role(self, role: str) -> np.ndarray:
        return np.array([spec.role == role for spec in self.specs])

    def values(self, u: Any, xp: ModuleType = np) -> dict[str, Any]:
        """`u` is an array, or a list with one entry for each parameter."""
        entries = u if isinstance(u, list) else [u[..., i] for i in range(len(self.names))]
        return {
            name: transform.value(e, xp)
            for name, transform, e in zip(self.names, self.transforms, entries, strict=True)
        }

    def vector(self, values: Mapping[str, Any]) -> np.ndarray:
        return np.stack(
            [
                transform.coordinate(values[name])
                for name, transform in zip(self.names, self.transforms, strict=True)
            ],
            -1,
        )

    def jacobians(self, u: np.ndarray) -> np.ndarray:
        return np.stack(
            [np.exp(transform.log_jacobian(u[..., i])) for i, transform in enumerate(self.transforms)], -1
        )

    def log_prior(self, index: int, u: Any) -> Any:
        """The density of the user's prior on one coordinate."""
        transform = self.transforms[index]
        return self.priors[self.names[index]].distribution.log_prob(
            transform.value(u, jnp)
        ) + transform.log_jacobian(u, jnp)
