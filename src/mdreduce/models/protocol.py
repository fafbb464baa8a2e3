"""The one protocol that every model follows, built in or the user's own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array
from jax.typing import ArrayLike

import mdreduce.numerics.compilation  # noqa: F401
from mdreduce.config.section import Section
from mdreduce.core import units
from mdreduce.core.errors import InputError
from mdreduce.models.setting import Setting, Trace

# Parameters by name, in the data's units.
Values = Mapping[str, Any]


@dataclass(frozen=True)
class Parameter:
    unit: str = ""
    """The dimension, over `time` and the variables' names: "1/time", "energy/velocity^2" or "1"."""
    start: float | None = None
    """Where the search starts. By default, the size that the data suggest for this dimension."""
    minimum: float | None = None
    """A bound that the parameter stays above: 0 for a rate."""
    role: Literal["dynamics", "initial", "background"] = "dynamics"
    """The `initial` state differs from run to run. A `background` is fitted, but is not the answer."""
    fixed: float | None = None
    """Held at this value, unless `constants` gives another."""
    circular: bool = False
    """An angle, which has no mean over runs."""
    unsigned: bool = False
    """Zero or more in truth. It is bounded only under heavy-tailed errors, which could drive it far below."""
    vagueness: float = 10.0
    """The default prior's width, in e-folds if there is a minimum and else in typical sizes."""

    def check(self, value: float, key: str, held: bool) -> None:
        """Refuse a value out of bounds. One of the dynamics may be `held` at its minimum."""
        least = self.minimum
        if least is not None and (
            value < least or (value == least and not (held and self.role == "dynamics"))
        ):
            raise InputError(f"{key}: give a number above {least:g}, not {value:g}.")


class Structure(NamedTuple):
    """What a model has chosen for itself from the data."""

    options: Mapping[str, Any]
    stride: int
    start: Mapping[str, float]
    methods: str
    """How it chose, in a sentence."""
    curves: Mapping[str, xr.Dataset]


class Model:
    """dx = drift(t, x, p)·dt + diffusion(t, x, p)·dW from x(0) = initial(p), seen through observe(t, x, p).

    A model defines `parameters`, `initial`, `drift` and `observe` with `jax.numpy`. The rest is optional.
    """

    parameters: Mapping[str, Parameter] = {}
    derived: Mapping[str, Parameter] = {}
    """The quantities that `derive` gives."""
    headline: Sequence[str] = ()
    """What the report leads with. By default, the parameters of the dynamics."""
    convention = ""
    """One sentence that says how to read the headline."""
    linear = False
    """True if the drift is affine in x, the diffusion is constant, and neither depends on time."""
    parts = 1
    """The state is this many equal blocks that move independently and add up in each observable."""
    stiff: bool | None = None
    """Whether to integrate implicitly. By default, a trial decides."""
    steady: Callable[..., Array] | None = None
    """A method of p, if runs sample the steady state: the variances (n,) of its independent components."""
    delay = 0.0
    """The step of a linear model in discrete time, for which one Euler step is exact. Its state is its one
    observable's last n deviations from the mean, the newest first."""

    class Options(Section):
        """The keys under `options`."""

    def __init__(self, setting: Setting) -> None:
        self.options: Any = self.Options.parse(setting.options, "options")
        self.setting = setting
        self.prepare()
        thermal_energy = Parameter("energy", minimum=0, role="background")
        self.parameters = {**self.parameters, "kT": self.parameters.get("kT", thermal_energy)}
        if len(self.observables) == 1:
            unit = {self.observables[0]: setting.units.get(setting.observed[0], "")}
            self.setting = replace(
                setting, runs=[self.renamed(run) for run in setting.runs], units={**setting.units, **unit}
            )

    def prepare(self) -> None:
        """Set `parameters` and the other attributes from `self.options` and `self.setting`."""

    def initial(self, p: Values) -> Array:
        """The state at t = 0, (n,)."""
        raise TypeError("it has no method initial(self, p)")

    def drift(self, t: Array, x: Array, p: Values) -> Array:
        """dx/dt, (n,)."""
        raise TypeError("it has no method drift(self, t, x, p)")

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        """Each observable, as a scalar."""
        raise TypeError("it has no method observe(self, t, x, p)")

    def diffusion(self, t: Array, x: Array, p: Values) -> Array | None:
        """The factor (n, k) of k Wiener increments, or None for an ODE. p["kT"] is the run's own."""
        return None

    def noise(self, p: Values) -> Mapping[str, ArrayLike]:
        """The variance that what the model leaves out adds to an observable."""
        return {}

    def derive(self, p: Values) -> Mapping[str, ArrayLike]:
        return {}

    def solve(self, time: Array, p: Values) -> Array:
        """The states (rows, n) of the ODE at these times. A model with a closed form overrides this."""
        from mdreduce.models.solve import integrate

        return integrate(self, time, p)

    @property
    def noise_free(self) -> "Model":
        """The model whose drift `solve` follows."""
        return self

    @property
    def solves_numerically(self) -> bool:
        return type(self).solve is Model.solve

    def choose_solver(self) -> None:
        if self.stiff is None and self.solves_numerically:
            from mdreduce.models.solve import is_stiff

            self.stiff = is_stiff(self)

    def choose_structure(self, stride: int | None) -> Structure | None:
        """For an SDE whose size depends on the data. `stride` is the config's."""
        return None

    def adopt(self, options: Mapping[str, Any]) -> None:
        """Become the model with these options."""
        rebuilt = type(self)(replace(self.setting, options=options))
        vars(self).clear()
        vars(self).update(vars(rebuilt))

    def guess(self, run: Trace) -> Sequence[Mapping[str, float]]:
        """Places to start the search, each naming some of the parameters. By default, a scatter of them."""
        blind = [
            name for name in self.parameters if name not in {**self.constants, **self.given_start, "kT": 0}
        ]
        first = {
            name: float(run.series(spec.unit)[1][0])
            for name in blind
            if (spec := self.parameters[name]).role == "initial"
            and spec.start is None
            and spec.unit in run.values
            and len(run.series(spec.unit)[1])
        }
        random = np.random.default_rng(0)
        scatter = []
        for _ in range(7):
            point = dict(first)
            for name in blind:
                spec = self.parameters[name]
                if name not in first:
                    least = spec.minimum or 0.0
                    reach = 1.0 if spec.start is not None else 2.0
                    point[name] = least + (self.default(name) - least) * np.exp(reach * random.normal())
            scatter.append(point)
        return [first, *scatter]

    def align(self, p: Values, run: Trace, variable: str) -> tuple[Values, str]:
        """Take from the start of a validated trace what the fitted ones cannot show, and say what."""
        return p, ""

    def curves(self, runs: Sequence[Trace], values: Mapping[str, np.ndarray]) -> Mapping[str, xr.Dataset]:
        """The model's own figures (see `mdreduce.core.curves`), given each parameter's value in each run."""
        return {}

    @cached_property
    def observables(self) -> list[str]:
        p = dict.fromkeys(self.parameters, 1.0)
        return list(jax.eval_shape(lambda p: dict(self.observe(jnp.zeros(()), self.state(p), p)), p))

    def observable_for(self, variable: str) -> str:
        """A model with one observable accepts any name for it."""
        return self.observables[0] if len(self.observables) == 1 else variable

    def renamed(self, run: Trace) -> Trace:
        """The run, with the observed variable also under the model's own name for it."""
        variable = self.setting.observed[0]
        return run._replace(values={**run.values, self.observable_for(variable): run.values[variable]})

    def state(self, p: Values) -> Array:
        return jnp.atleast_1d(jnp.asarray(self.initial(p), float))

    def rate(self, t: Array, x: Array, p: Values) -> Array:
        return jnp.reshape(jnp.asarray(self.drift(t, x, p), float), x.shape)

    def measure(self, t: Array, x: Array, p: Values, variables: Sequence[str]) -> Array:
        """These variables at one state, (variables,)."""
        seen = self.observe(t, x, p)
        return jnp.stack(
            [jnp.reshape(jnp.asarray(seen[self.observable_for(v)], float), ()) for v in variables]
        )

    def trajectory(self, time: Array, p: Values, variables: Sequence[str]) -> Array:
        """These variables along the ODE's solution, (rows, variables)."""
        return jax.vmap(lambda t, x: self.measure(t, x, p, variables))(time, self.solve(time, p))

    @cached_property
    def constants(self) -> dict[str, float]:
        """The parameters that are held fixed, in the data's units."""
        fixed = {name: spec.fixed for name, spec in self.parameters.items() if spec.fixed is not None}
        return fixed | self.converted(self.parameters, "constants")

    @cached_property
    def given_start(self) -> dict[str, float]:
        return self.converted(self.parameters, "start")

    def converted(
        self, declared: Mapping[str, Parameter], key: Literal["constants", "start"]
    ) -> dict[str, float]:
        """What the config gives under `key` for these parameters, in the data's units."""
        return {
            name: units.convert(value, self.unit_of(declared[name]), f"{key}.{name}", "omega" in name)
            for name, value in getattr(self.setting, key).items()
            if name in declared
        }

    def unit_of(self, spec: Parameter) -> str:
        return units.label(spec.unit, self.setting.units) if spec.unit else ""

    def default(self, name: str) -> float:
        spec = self.parameters[name]
        return (spec.minimum or 0.0) + self.setting.size_of(spec.unit) if spec.start is None else spec.start

    def complete(self, guess: Mapping[str, float], run: Trace) -> dict[str, float]:
        """A value for every parameter: the config's, else the run's, else the guess's, else a default."""
        measured = {"kT": run.kT} if np.isfinite(run.kT) else {}
        defaults = {name: self.default(name) for name in self.parameters}
        return {**defaults, **guess, **self.given_start, **measured, **self.constants}

    @cached_property
    def known(self) -> set[str]:
        """The parameters that need no fitting."""
        measured = all(np.isfinite(run.kT) for run in self.setting.runs)
        return set(self.constants) | ({"kT"} if measured else set())
