"""What the neural models share: small networks over the observed variables, scaled to be free of units."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from jax.typing import ArrayLike
from pydantic import Field

from mdreduce.config.section import Section
from mdreduce.core.errors import InputError
from mdreduce.models.adaptive import BuiltIn, LocalTerms
from mdreduce.models.bound import BoundModel
from mdreduce.models.neural.networks import Network
from mdreduce.models.parameters import Parameter, Values
from mdreduce.models.setting import Setting, Trace

# Weights in all. Noise leaves less to learn, and makes each step of training and simulation cost more.
NOISY_SIZE, NOISE_FREE_SIZE = 1500, 6000
# A layer that fills whole vector registers is up to twice as fast, so its width may move by this share.
LANES, LARGEST_ROUNDING = 8, 0.1
WIDTHS, MOST_VARIABLES = range(4, 1024), 128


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


class Architecture(NamedTuple):
    kind: type[Network]
    outputs: int
    terms: int = 1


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


def embedded(z: Any, periods: np.ndarray, xp: ModuleType = jnp) -> Any:
    """The inputs of a network: z (..., n), with a cosine and a sine in place of each periodic component."""
    if not periods.any():
        return z
    angles = 2 * np.pi * z[..., periods > 0] / periods[periods > 0]
    return xp.concatenate(
        [z[..., periods == 0], np.sqrt(2) * xp.cos(angles), np.sqrt(2) * xp.sin(angles)], -1
    )


@dataclass(frozen=True, kw_only=True, eq=False)
class NeuralModel(BuiltIn):
    """The state is the observed variables. Each network is a parameter, such as p["drift_network"]."""

    singular: ClassVar[bool] = False
    """Whether the diffusion leaves out a direction, so that the data need a noise of their own."""
    pretrained: ClassVar[Sequence[str]] = ()
    """The networks that `pair_loss` can train by itself."""

    class Options(Section):
        size: int | None = Field(None, ge=100, le=200_000)
        """The number of weights in all the networks together, which sets their width."""
        depth: int = Field(2, ge=1, le=16)
        """Hidden layers in each network."""
        steps: int | None = Field(None, ge=1, le=1_000_000)
        """The most minibatches to train on."""
        learning_rate: float = Field(0.005, gt=0, le=10)

    options: Options
    variables: Sequence[str]
    periods: np.ndarray
    scales: Scales
    noisy: bool = True
    measured: bool = False
    """Whether the variables have a noise of measurement, which is learned too."""

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        names = setting.observed
        if setting.validated:
            raise InputError(
                "validate: a neural model predicts only what it observes. Move the name to observe."
            )
        if len(names) > MOST_VARIABLES:
            raise InputError(f"observe: a neural model takes at most {MOST_VARIABLES} variables. Give fewer.")
        model = cls(
            parameters={f"initial_{name}": Parameter(name, role="initial") for name in names},
            options=cls.Options.parse(setting.options, "options"),
            variables=names,
            periods=setting.period_lengths(names),
            scales=Scales(*np.ones((5, len(names)))),
        )
        return model.in_regime(model.scales, noisy=True, measured=False)

    def in_regime(self, scales: Scales, noisy: bool, measured: bool) -> Self:
        """With the networks that data of these scales and this kind of noise need."""
        model = replace(self, scales=scales, noisy=noisy, measured=measured)
        scalars = {name: spec for name, spec in self.parameters.items() if spec.role != "weights"}
        weights = dict.fromkeys([*model.vectors(), *model.architectures()], Parameter(role="weights"))
        return replace(model, parameters=scalars | weights)

    def architectures(self) -> dict[str, Architecture]:
        """By parameter. The last has one term."""
        raise TypeError("it has no method architectures(self)")

    def vectors(self) -> dict[str, np.ndarray]:
        """Further weights that belong to no network, before training."""
        return {"noise_network": np.zeros(len(self.variables))} if self.measured else {}

    @property
    def _inputs(self) -> int:
        return len(self.variables) + int(np.count_nonzero(self.periods))

    def _network(self, architecture: Architecture, width: int, random: np.random.Generator) -> Network:
        kind, outputs, terms = architecture
        return kind(self._inputs, outputs, width, self.options.depth, terms, random)

    def untrained(self, random: np.random.Generator) -> dict[str, Any]:
        """Random weights, about `size` in all."""
        depth, widths = self.options.depth, np.array(WIDTHS)
        sizes = sum(
            (self._inputs + depth + (depth - 1) * widths + each.outputs * each.terms) * widths
            for each in self.architectures().values()
        )
        size = self.options.size or (NOISY_SIZE if self.noisy else NOISE_FREE_SIZE)
        width = int(widths[np.abs(sizes - size).argmin()])
        if abs((whole := LANES * round(width / LANES)) - width) <= LARGEST_ROUNDING * width:
            width = whole
        return self.vectors() | {
            name: self._network(a, width, random) for name, a in self.architectures().items()
        }

    def stored(self, weights: Values) -> xr.Dataset:
        """All that was learned, as plain arrays."""
        scales = {name: ("variable", values) for name, values in self.scales._asdict().items()}
        networks = {
            name: (name.replace("network", "weight"), flattened(own)) for name, own in weights.items()
        }
        return xr.Dataset(scales | networks, attrs={"noisy": int(self.noisy)})

    def restored(self, stored: xr.Dataset) -> tuple[Self, dict[str, Any]]:
        """The inverse of `stored`. The arrays' lengths give the shapes, whichever release wrote them."""
        scales = Scales(*(stored[name].to_numpy() for name in Scales._fields))
        model = self.in_regime(scales, bool(stored.attrs["noisy"]), "noise_network" in stored)
        random, architectures = np.random.default_rng(0), model.architectures()

        def size(architecture: Architecture, width: int) -> int:
            return flattened(model._network(architecture, width, random)).size

        name, last = [*architectures.items()][-1]
        width = bisect_left(range(WIDTHS.stop), stored[name].size, 1, key=lambda width: size(last, width))
        blank: dict[str, Any] = dict(model.vectors())
        for name, each in architectures.items():
            one, two = (size(each._replace(terms=terms), width) for terms in (1, 2))
            blank[name] = model._network(
                each._replace(terms=1 + (stored[name].size - one) // (two - one)), width, random
            )
        return model, {name: shaped_like(own, stored[name].to_numpy()) for name, own in blank.items()}

    def scaled(self, x: Any, xp: ModuleType = jnp) -> Any:
        """The networks' inputs at states (..., n)."""
        z = (x - self.scales.centre) / self.scales.spread
        return embedded(z, self.periods / self.scales.spread, xp) if self.periods.any() else z

    def initial(self, p: Values) -> Array:
        return jnp.array([p[f"initial_{name}"] for name in self.variables])

    def starting_at(self, x: Any) -> dict[str, Any]:
        return dict(zip((f"initial_{name}" for name in self.variables), x, strict=True))

    def starting_values(self, bound: BoundModel, run: Trace) -> Sequence[Values]:
        values = np.stack([run.values[name] for name in self.variables], axis=1)
        if not len(whole := values[np.isfinite(values).all(axis=1)]):
            raise InputError(
                f"observe: no row of run {run.name} holds all of {', '.join(self.variables)}, and networks "
                "need them together. Write them at the same steps."
            )
        return [self.starting_at(whole[0])]

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        return dict(zip(self.variables, x, strict=True))

    def noise(self, p: Values) -> Mapping[str, ArrayLike]:
        if not self.measured:
            return {}
        # The factor 5 lets it fall by orders of magnitude at the networks' learning rate.
        sd = self.scales.spread * self.scales.scatter * jnp.exp(5 * p["noise_network"].astype(float))
        return dict(zip(self.variables, sd**2, strict=True))

    def local_terms(self, x: Array, p: Values) -> LocalTerms:
        """No gradient flows through the Jacobian. That part of the NLL's gradient has no mean at the true
        dynamics, and would take most of the time."""
        t = jnp.zeros(())
        jacobian = jax.jacfwd(self.drift, 1)(t, *jax.lax.stop_gradient((x, p)))
        return LocalTerms(self.drift(t, x, p), jnp.asarray(self.diffusion(t, x, p)), jacobian)

    def warm_start(self, weights: Values, states: np.ndarray, velocities: np.ndarray) -> Values:
        """Improve on random weights, given the data's change per unit time from these states (rows, n)."""
        return weights

    def pair_loss(self, p: Values, early: Array, late: Array, pretraining: bool) -> ArrayLike:
        """A loss from pairs of states (pairs, n) far apart in one run, which a short window cannot see."""
        return 0.0

    def pair_warnings(self, p: Values, early: np.ndarray, late: np.ndarray) -> list[str]:
        """What such pairs show to be wrong with the trained model."""
        return []


def strictly_lower(entries: Array, size: int) -> Array:
    """A matrix with these entries below its diagonal."""
    rows = [jnp.pad(entries[i * (i - 1) // 2 : i * (i + 1) // 2], (0, size - i)) for i in range(size)]
    return jnp.stack(rows)
