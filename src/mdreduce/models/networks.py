"""What the neural models share: small networks over the observed variables, scaled to be free of units."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from jax.typing import ArrayLike
from pydantic import Field, PositiveFloat, PositiveInt

from mdreduce.config.section import Section
from mdreduce.core.errors import InputError
from mdreduce.models.protocol import Model, Parameter, Values

if TYPE_CHECKING:
    from mdreduce.models.perceptrons import Network

# Weights in all. Noise leaves less to learn, and makes each step of training and simulation cost more.
SIZES = {True: 1500, False: 6000}
# A layer that fills whole vector registers is up to twice as fast, so its width may move by this share.
LANES, LARGEST_ROUNDING = 8, 0.1


class Scales(NamedTuple):
    """The networks see z = (x − centre)/spread. Each field is (n,)."""

    centre: Any
    spread: Any
    rate: Any
    """One over the time that z takes to move by 1."""
    noise: Any
    """The typical diffusion of z, per √time."""
    scatter: Any
    """The typical error of one step of z."""


class Learned(NamedTuple):
    scales: Scales
    networks: dict[str, Any]

    def in_single_precision(self) -> "Learned":
        """Twice as fast. The arithmetic around the networks stays double."""
        return self._replace(networks=jax.tree.map(lambda array: np.asarray(array, "f4"), self.networks))


class Motion(NamedTuple):
    """dx = drift·dt + factor·dW near one state."""

    drift: Array
    factor: Array
    slope: Array
    """The drift's Jacobian. Training holds it still: see `NeuralModel.motion`."""


def flattened(networks: Any) -> np.ndarray:
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(networks)])


def shaped_like(networks: Any, weights: Any) -> Any:
    """The inverse of `flattened`."""
    leaves, tree = jax.tree.flatten(networks)
    split: Any = np.split if isinstance(weights, np.ndarray) else jnp.split
    parts = split(weights, np.cumsum([leaf.size for leaf in leaves])[:-1])
    return jax.tree.unflatten(
        tree, [part.reshape(leaf.shape) for part, leaf in zip(parts, leaves, strict=True)]
    )


class NeuralModel(Model, ABC):
    """The state is the observed variables. During training, p["learned"] stands in for `learned`."""

    stiff = False
    noisy = True
    learned: Learned
    layout = 2
    """How the options set the networks' shapes. Fits of format version 1 have layout 1."""
    singular = False
    """Whether the diffusion leaves out a direction, so that the data need a noise of their own."""
    guided: Sequence[str] = ()
    """The networks that `guidance` can train by itself."""

    class Options(Section):
        size: int | None = Field(None, ge=100)
        """The number of weights in all the networks together, which sets their width."""
        depth: PositiveInt = 2
        """Hidden layers in each network."""
        steps: PositiveInt | None = None
        """The most minibatches to train on."""
        learning_rate: PositiveFloat = 0.005

    def prepare(self) -> None:
        if self.setting.validated:
            raise InputError(
                "validate: a neural model predicts only what it observes. Move the name to observe."
            )
        self.observables = list(self.setting.observed)
        self.parameters = {f"initial_{name}": Parameter(name, role="initial") for name in self.observables}

    @abstractmethod
    def networks(self) -> "dict[str, tuple[type[Network], int]]":
        """The kind of each network, and how many numbers it gives."""

    def width(self) -> int:
        """Of the hidden layers, for about `size` weights."""
        inputs, depth, widths = len(self.observables), self.options.depth, np.arange(4, 4096)
        sizes = sum(
            (inputs + depth + (depth - 1) * widths + count * kind.terms) * widths
            for kind, count in self.networks().values()
        )
        nearest = int(widths[np.abs(sizes - (self.options.size or SIZES[self.noisy])).argmin()])
        whole = LANES * round(nearest / LANES)
        return whole if self.layout > 1 and abs(whole - nearest) <= LARGEST_ROUNDING * nearest else nearest

    def untrained(self, random: np.random.Generator, measured: bool = False) -> dict[str, Any]:
        """Random networks and, if the variables are `measured` with noise, its size."""
        inputs, width = len(self.observables), self.width()
        return ({"noise": np.zeros(inputs)} if measured else {}) | {
            name: kind(inputs, count, width, self.options.depth, random)
            for name, (kind, count) in self.networks().items()
        }

    def scaled(self, x: Array, p: Values) -> tuple[Array, Scales, dict[str, Any]]:
        scales, networks = p.get("learned", self.learned)
        return (x - scales.centre) / scales.spread, scales, networks

    def motion(self, x: Array, p: Values) -> Motion:
        """The slope only carries a covariance, and the part of the NLL's gradient that passes through it has
        no mean at the true dynamics. It would take most of the time, so it is left out."""
        t = jnp.zeros(())
        slope = jax.jacfwd(self.drift, 1)(t, *jax.lax.stop_gradient((x, p)))
        return Motion(self.drift(t, x, p), jnp.asarray(self.diffusion(t, x, p)), slope)

    def first_guess(self, states: np.ndarray, rates: np.ndarray) -> None:
        """Improve on random weights, given the data's change per unit time from these states (rows, n)."""

    def guidance(self, p: Values, early: Array, late: Array, alone: bool) -> ArrayLike:
        """A cost from pairs of states (pairs, n) far apart in one run, which a short window cannot see."""
        return 0.0

    def doubts(self, early: np.ndarray, late: np.ndarray) -> list[str]:
        """Warnings from such pairs, once trained."""
        return []

    def starting_at(self, x: Any) -> dict[str, Any]:
        return dict(zip((f"initial_{name}" for name in self.observables), x, strict=True))

    def noise(self, p: Values) -> Mapping[str, ArrayLike]:
        scales, networks = p.get("learned", self.learned)
        if "noise" not in networks:
            return {}
        # Steep in its weight, since it may have to fall by orders of magnitude.
        sd = scales.spread * scales.scatter * jnp.exp(5 * networks["noise"].astype(float))
        return dict(zip(self.observables, sd**2, strict=True))

    def initial(self, p: Values) -> Array:
        return jnp.array([p[f"initial_{name}"] for name in self.observables])

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        return dict(zip(self.observables, x, strict=True))

    def weights(self) -> xr.Dataset:
        """All that was learned, as plain arrays."""
        scales = {name: ("variable", values) for name, values in self.learned.scales._asdict().items()}
        networks = {
            f"{name}_network": (f"{name}_weight", flattened(own))
            for name, own in self.learned.networks.items()
        }
        return xr.Dataset(scales | networks, attrs={"noisy": int(self.noisy), "layout": self.layout})

    def restore(self, weights: xr.Dataset) -> None:
        """The inverse of `weights`."""
        self.noisy, self.layout = bool(weights.attrs["noisy"]), int(weights.attrs.get("layout", 1))
        blank = self.untrained(np.random.default_rng(0), "noise_network" in weights)
        networks = {
            name: shaped_like(own, weights[f"{name}_network"].to_numpy()) for name, own in blank.items()
        }
        self.learned = Learned(Scales(*(weights[name].to_numpy() for name in Scales._fields)), networks)
