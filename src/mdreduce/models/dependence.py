"""What each part of a model depends on, read from its traced program, so that a model need not say."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from mdreduce.models.parameters import Values
from mdreduce.numerics.compilation import compiled
from mdreduce.numerics.tracing import Names, inputs_of

if TYPE_CHECKING:
    from mdreduce.models.bound import BoundModel

# These stand for the arguments t and x among the names of parameters.
TIME, STATE = "<t>", "<x>"
PROBES = 8


class Dependence:
    """Each set holds names of parameters."""

    def __init__(self, model: "BoundModel") -> None:
        self.model = model
        self.size: int = jax.eval_shape(model.initial, model.ones).size

    def _inputs(self, function: Callable[[Array, Array, Values], Any]) -> Any:
        arguments = {**self.model.ones, TIME: 1.0, STATE: np.ones(self.size)}
        return inputs_of(lambda given: function(given.pop(TIME), given.pop(STATE), given), arguments)

    def _parameters(self, function: Callable[[Array, Array, Values], Any]) -> Any:
        return jax.tree.map(lambda names: names - {TIME, STATE}, self._inputs(function))

    @cached_property
    def _ode(self) -> tuple[Names, Names]:
        model = self.model.noise_free
        return self._inputs(lambda t, x, p: (model.initial(p), model.drift(t, x, p)))

    @cached_property
    def path(self) -> Names:
        """The ODE's solution."""
        closed = self._inputs(lambda t, x, p: self.model.closed_form(jnp.stack([t, t]), p))
        return frozenset().union(*self._ode, closed or ()) - {TIME, STATE}

    @property
    def is_forced(self) -> bool:
        """Whether the ODE's drift depends on time."""
        return TIME in self._ode[1]

    @cached_property
    def _observed(self) -> dict[str, Names]:
        return self._parameters(self.model.observe)

    def mean(self, variables: Sequence[str]) -> Names:
        """These variables along the ODE's solution."""
        return self.path.union(*(self._observed[self.model.observable_for(name)] for name in variables))

    @cached_property
    def _noise(self) -> dict[str, Names]:
        return self._parameters(lambda t, x, p: self.model.noise(p))

    def noise(self, variable: str) -> Names | None:
        """`Model.noise` of this variable. None if it has none."""
        return self._noise.get(self.model.observable_for(variable))

    @cached_property
    def diffusion(self) -> Names | None:
        """None for an ODE."""
        return self._parameters(lambda *at: g if (g := self.model.diffusion(*at)).size else None)

    @cached_property
    def derived(self) -> dict[str, Names]:
        return self._parameters(lambda t, x, p: self.model.derive(p))

    def with_derived(self, names: Sequence[str]) -> list[str]:
        """These parameters, and the quantities derived from any of them."""
        return [*names, *(name for name, inputs in self.derived.items() if inputs.intersection(names))]

    @cached_property
    def initial(self) -> Names:
        """The parameters of that role in the starting state."""
        return frozenset(
            n for n in self._ode[0] - {TIME, STATE} if self.model.parameters[n].role == "initial"
        )

    @cached_property
    def drift(self) -> Names:
        return self._parameters(self.model.drift)

    @cached_property
    def motion(self) -> Names:
        """The drift, the diffusion and the observables, at a given state."""
        return self.drift.union(self.diffusion or (), *self._observed.values())

    @cached_property
    def steady(self) -> Names | None:
        """The covariance of a steady state that runs sample. None if they may start anywhere."""
        return self._parameters(lambda t, x, p: self.model.initial_covariance(p))

    @cached_property
    def linear(self) -> bool:
        """Whether the drift is affine in x, the diffusion is constant, and neither depends on time."""
        model = self.model
        if model.has_networks:
            return False
        jacobian, diffusion, drift = self._inputs(
            lambda *at: (jax.jacfwd(model.drift, 1)(*at), model.diffusion(*at), model.drift(*at))
        )
        return not {TIME, STATE} & (jacobian | diffusion) and TIME not in drift

    @cached_property
    def _gradient_inputs(self) -> dict[str, Names]:
        return self._inputs(jax.jacfwd(self.model.observe, 1))

    @cached_property
    def centred(self) -> bool:
        """Whether a linear drift vanishes at x = 0, and no observable's gradient depends on time."""
        return (
            self.linear
            and not any(TIME in names for names in self._gradient_inputs.values())
            and not self._probed["at_rest"].any()
        )

    def is_nonlinear(self, variable: str) -> bool:
        """Whether it is not linear in the state. One that is only wrapped counts as linear."""
        name = self.model.observable_for(variable)
        return STATE in self._gradient_inputs[name] and bool(self._probed["hessian"][name].any())

    def shows_state(self, variables: Sequence[str]) -> bool:
        """Whether these are the state, in other linear coordinates."""
        if len(variables) != self.size or any(map(self.is_nonlinear, variables)):
            return False
        return not _dependent_rows(self._gradients(variables)).any()

    def undriven(self, variables: Sequence[str]) -> list[str]:
        """Those that are part of some sum that no noise drives."""
        dependent = _dependent_rows(self._gradients(variables) @ self._probed["diffusion"][-1])
        return [name for name, found in zip(variables, dependent, strict=True) if found]

    def _gradients(self, variables: Sequence[str]) -> np.ndarray:
        return np.array([self._probed["gradient"][self.model.observable_for(name)][-1] for name in variables])

    @cached_property
    def _probed(self) -> dict[str, Any]:
        """Values at a few times and states, for what the program's form alone cannot tell."""
        model = self.model
        # A parameter that starts at zero would hide the terms that it multiplies.
        p = {name: float(model.constants.get(name, model.default(name) or 0.01)) for name in model.parameters}

        def at(t: Array, offset: Array, p: Values) -> dict[str, Any]:
            start = model.initial(p)
            x = jnp.where(start == 0, offset, start * (1 + offset / 10))
            return {
                "at_rest": model.drift(t, jnp.zeros_like(x), p),
                "gradient": jax.jacfwd(model.observe, 1)(t, x, p),
                "hessian": jax.hessian(model.observe, 1)(t, x, p),
                "diffusion": model.diffusion(t, x, p),
            }

        times = np.linspace(0, model.setting.runs[0].time[-1], PROBES + 1)[1:]
        offsets = np.random.default_rng(0).uniform(0.1, 1, (PROBES, self.size))
        # Compiled explicitly, so that it gives numbers even while a likelihood is being traced.
        probe = compiled(jax.vmap(at, (0, 0, None)), quick=True).lower(times, offsets, p).compile()
        return jax.device_get(probe(times, offsets, p))


def _dependent_rows(matrix: np.ndarray) -> np.ndarray:
    """Which rows are zero or a sum of the others, whatever the units of the rows and columns."""
    matrix = np.nan_to_num(matrix)
    for axis in (0, 1):
        matrix = matrix / (np.abs(matrix).max(axis=axis, keepdims=True) + 1e-300)
    squares, axes = np.linalg.eigh(matrix @ matrix.T)
    return np.sum(axes[:, squares < 1e-13] ** 2, axis=1) > 1e-9
