"""A model bound to the data of one fit. Likelihoods, estimators and predictions see only this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.config.section import Section
from mdreduce.core import units
from mdreduce.models.adaptive import AdaptiveModel, LocalTerms
from mdreduce.models.dependence import Dependence
from mdreduce.models.parameters import Parameter, Values, as_scalars, elements
from mdreduce.models.protocol import Model
from mdreduce.models.setting import Setting, Trace
from mdreduce.models.starts import scattered_starts
from mdreduce.numerics.linear import matmul

THERMAL_ENERGY = Parameter("energy", minimum=0, role="background", optional=True)


def bind(kind: type[Model], setting: Setting) -> "BoundModel":
    """A model with one observable accepts any name for it, so the data get the model's name too."""
    if issubclass(kind, AdaptiveModel):
        setting = kind.sort_keys(setting)
        model = BoundModel(kind.for_data(setting), setting)
    else:
        Section.parse(setting.options, "options")
        model = BoundModel(kind(), setting)
    if len(model.observables) == 1:
        model = replace(model, setting=setting.with_alias(model.observables[0]))
    model.hooks.check_on(model)
    return model


@dataclass(frozen=True, eq=False)
class BoundModel:
    """Its methods take `p` with every array parameter split into scalars, and give arrays of fixed shapes."""

    equations: Model
    setting: Setting
    weights: Mapping[str, Any] = field(default_factory=dict)
    """The value of each parameter whose role is `weights`, unless `p` has one."""
    with_noise: bool = True
    """If not, the diffusion is switched off."""
    implicit: bool = False
    """Whether the ODE is integrated by an implicit solver."""
    trusts_temperature: bool = True
    """If not, kT is fitted although the runs have a temperature."""

    @cached_property
    def hooks(self) -> AdaptiveModel:
        """The model's own, or the defaults."""
        return self.equations if isinstance(self.equations, AdaptiveModel) else AdaptiveModel()

    @cached_property
    def noise_free(self) -> "BoundModel":
        return replace(self, with_noise=False) if self.with_noise else self

    @cached_property
    def dependence(self) -> Dependence:
        return Dependence(self)

    def as_sde(self) -> "BoundModel":
        return replace(self, setting=replace(self.setting, stochastic=True))

    def with_solver(self) -> "BoundModel":
        """With the implicit solver, if the ODE is integrated and is stiff."""
        if not self.solves_numerically:
            return self
        from mdreduce.models.solve import is_stiff

        stiff = is_stiff(self.noise_free) if self.equations.stiff is None else self.equations.stiff
        return replace(self, implicit=True) if stiff else self

    # Names

    @cached_property
    def declared(self) -> dict[str, Parameter]:
        own = {name: spec for name, spec in self.equations.parameters.items() if spec.role != "weights"}
        return own | {"kT": own.get("kT", THERMAL_ENERGY)}

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        return as_scalars(self.declared)

    @cached_property
    def derived(self) -> dict[str, Parameter]:
        return as_scalars(self.equations.derived)

    @cached_property
    def has_networks(self) -> bool:
        return any(spec.role == "weights" for spec in self.equations.parameters.values())

    @cached_property
    def headline(self) -> list[str]:
        dynamics = [name for name, spec in self.parameters.items() if spec.role == "dynamics"]
        return self.scalars(self.equations.headline) or [*dynamics, *self.derived]

    def scalars(self, names: Sequence[str]) -> list[str]:
        """These names, with that of an array replaced by those of its elements."""
        specs = {**self.declared, **self.equations.derived}
        return [element for name in names for element in elements(name, specs.get(name, Parameter()))]

    @cached_property
    def observables(self) -> list[str]:
        if self.has_networks:
            return list(self.setting.observed)
        return list(jax.eval_shape(lambda p: self.observe(jnp.zeros(()), self.initial(p), p), self.ones))

    def observable_for(self, variable: str) -> str:
        return self.observables[0] if len(self.observables) == 1 else variable

    def unit_of(self, spec: Parameter) -> str:
        return units.label(spec.unit, self.setting.units) if spec.unit else ""

    # Values

    @property
    def ones(self) -> dict[str, float]:
        """Placeholders for the parameters, for tracing."""
        return dict.fromkeys(self.parameters, 1.0)

    @property
    def single_precision_weights(self) -> dict[str, Any]:
        """Put in `p`, they make networks twice as fast. The arithmetic around them stays double."""
        return jax.tree.map(lambda array: np.asarray(array, "f4"), dict(self.weights))

    @cached_property
    def constants(self) -> dict[str, float]:
        """The parameters that are held fixed, in the data's units."""
        fixed = {name: spec.fixed for name, spec in self.parameters.items() if spec.fixed is not None}
        return fixed | self.configured(self.parameters, "constants")

    @cached_property
    def given_start(self) -> dict[str, float]:
        return self.configured(self.parameters, "start")

    @cached_property
    def known(self) -> frozenset[str]:
        """The parameters that need no fitting."""
        measured = self.trusts_temperature and all(np.isfinite(run.kT) for run in self.setting.runs)
        return frozenset([*self.constants, "kT"] if measured else self.constants)

    def configured(
        self, specs: Mapping[str, Parameter], key: Literal["constants", "start"]
    ) -> dict[str, float]:
        """What the config gives under `key` for these parameters, in the data's units."""
        return {
            element: units.convert(
                value, self.unit_of(specs[element]), f"{key}.{name}", specs[element].angular
            )
            for name, value in getattr(self.setting, key).items()
            for element in self.scalars([name])
            if element in specs
        }

    def default(self, name: str) -> float:
        spec = self.parameters[name]
        return (spec.minimum or 0.0) + self.setting.size_of(spec.unit) if spec.start is None else spec.start

    def complete(self, guess: Values, run: Trace) -> dict[str, float]:
        """A value for every parameter: the config's, else the run's, else the guess's, else a default."""
        measured = {"kT": run.kT} if np.isfinite(run.kT) else {}
        defaults = {name: self.default(name) for name in self.parameters}
        return {**defaults, **self._split(guess, np), **self.given_start, **measured, **self.constants}

    def guesses(self, run: Trace) -> Sequence[Values]:
        """Places to start the search in this run, the best first. Each names some of the parameters."""
        if len(self.observables) == 1:
            run = run.with_alias(self.setting.observed[0], self.observables[0])
        own = self.hooks.starting_values(self, run) or self.equations.guess(run)
        own = [{n: v for n, v in self._split(guess, np).items() if n in self.parameters} for guess in own]
        return own or scattered_starts(self, run)

    def _split(self, values: Values, xp: Any) -> dict[str, Any]:
        """With the value of each array split into scalars."""
        specs = {**self.declared, **self.equations.derived}
        scalars: dict[str, Any] = {}
        for name, value in values.items():
            if name in specs and (shape := specs[name].dimensions):
                each = xp.broadcast_to(xp.asarray(value), shape).ravel()
                scalars.update(zip(elements(name, specs[name]), each, strict=True))
            else:
                scalars[name] = value
        return scalars

    def arguments(self, p: Values) -> Values:
        """`p` as the model's own methods take it: with arrays whole, and with the weights."""
        arrays = {
            name: jnp.stack([p[element] for element in elements(name, spec)]).reshape(spec.dimensions)
            for name, spec in self.declared.items()
            if spec.dimensions
        }
        return {**self.weights, **p, **arrays}

    # Equations

    def initial(self, p: Values) -> Array:
        return jnp.atleast_1d(jnp.asarray(self.equations.initial(self.arguments(p)), float))

    def initial_covariance(self, p: Values) -> Array | None:
        return self.hooks.initial_covariance(self.arguments(p))

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        p = self.arguments(p)
        own = None if self.with_noise else self.hooks.noise_free_drift(t, x, p)
        return jnp.reshape(jnp.asarray(self.equations.drift(t, x, p) if own is None else own, float), x.shape)

    def diffusion(self, t: Array, x: Array, p: Values) -> Array:
        """(n, k), with k = 0 for an ODE."""
        factor = self.equations.diffusion(t, x, self.arguments(p)) if self.with_noise else None
        return jnp.zeros((len(x), 0)) if factor is None else jnp.asarray(factor, float)

    def noise_covariance(self, t: Array, x: Array, p: Values) -> Array:
        """G·Gᵀ, the covariance that the diffusion G adds in unit time."""
        factor = self.diffusion(t, x, p)
        return matmul(factor, factor.T)

    def local_terms(self, t: Array, x: Array, p: Values) -> LocalTerms:
        return self.hooks.local_terms(x, self.arguments(p)) or LocalTerms(
            self.drift(t, x, p), self.diffusion(t, x, p), jax.jacfwd(self.drift, 1)(t, x, p)
        )

    def observe(self, t: Array, x: Array, p: Values) -> dict[str, Array]:
        seen = self.equations.observe(t, x, self.arguments(p))
        return {name: jnp.reshape(jnp.asarray(value, float), ()) for name, value in seen.items()}

    def measure(self, t: Array, x: Array, p: Values, variables: Sequence[str]) -> Array:
        """These variables at one state, (variables,)."""
        seen = self.observe(t, x, p)
        return jnp.stack([seen[self.observable_for(name)] for name in variables])

    def noise(self, p: Values) -> dict[str, Any]:
        return dict(self.equations.noise(self.arguments(p)))

    def derive(self, p: Values) -> dict[str, Any]:
        return self._split(self.equations.derive(self.arguments(p)), jnp)

    def invariants(self, x: Array, p: Values) -> Array:
        held = self.equations.invariants(x, self.arguments(p))
        return jnp.zeros(0) if held is None else jnp.atleast_1d(held)

    def closed_form(self, time: Array, p: Values) -> Array | None:
        return self.equations.solve(time, self.arguments(p))

    @cached_property
    def solves_numerically(self) -> bool:
        return jax.eval_shape(self.closed_form, np.zeros(2), self.ones) is None

    def solve(self, time: Array, p: Values) -> Array:
        """The states (rows, n) of the ODE at these times."""
        if origin := self.hooks.starting_time:
            time = jnp.maximum(time - origin, 0)
        if (states := self.closed_form(time, p)) is not None:
            return states
        from mdreduce.models.solve import integrate

        return integrate(self.noise_free, time, p)

    def trajectory(self, time: Array, p: Values, variables: Sequence[str]) -> Array:
        """These variables along the ODE's solution, (rows, variables)."""
        return jax.vmap(lambda t, x: self.measure(t, x, p, variables))(time, self.solve(time, p))
