"""What a model is: equations and the names of their parameters. It is frozen, and holds no data."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import FrozenInstanceError
from typing import Any, TypeVar

from jax import Array
from jax.typing import ArrayLike

import mdreduce.numerics.compilation  # noqa: F401
from mdreduce.models.parameters import Parameter, Values
from mdreduce.models.setting import Trace


class _FrozenOnceBuilt(type):
    def __call__(cls, *arguments: Any, **keys: Any) -> Any:
        model = super().__call__(*arguments, **keys)
        vars(model)["_is_frozen"] = True
        return model


class Model(metaclass=_FrozenOnceBuilt):
    """dx = drift(t, x, p)·dt + diffusion(t, x, p)·dW from x(0) = initial(p), seen through observe(t, x, p).

    A model defines `parameters`, `initial`, `drift` and `observe` with `jax.numpy`. The rest is optional, and
    any other name is free for its own use.
    """

    parameters: Mapping[str, Parameter] = {}
    derived: Mapping[str, Parameter] = {}
    """The quantities that `derive` gives."""
    headline: Sequence[str] = ()
    """What the report leads with. By default, the parameters of the dynamics."""
    convention: str = ""
    """One sentence that says how to read the headline."""
    stiff: bool | None = None
    """Whether to integrate implicitly. By default, a trial decides."""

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
        """Each quantity that `derived` declares."""
        return {}

    def solve(self, time: Array, p: Values) -> Array | None:
        """The ODE's states (rows, n) at these times in closed form, or None to have it integrated."""
        return None

    def guess(self, run: Trace) -> Sequence[Values]:
        """Places to start the search, each naming some of the parameters. By default, a scatter of them."""
        return []

    def invariants(self, x: Array, p: Values) -> Array | None:
        """Quantities that simulation holds at their starting values."""
        return None

    def __setattr__(self, name: str, value: Any) -> None:
        if "_is_frozen" in vars(self):
            raise FrozenInstanceError(f"a model is frozen, so it cannot keep {name!r} on self")
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        raise FrozenInstanceError(f"a model is frozen, so it cannot delete {name!r}")


Some = TypeVar("Some", bound=Model)


def with_attributes(model: Some, **attributes: Any) -> Some:
    """A copy with these attributes, as `dataclasses.replace` gives of a model that is a dataclass."""
    changed = copy(model)
    vars(changed).update(attributes)
    return changed
