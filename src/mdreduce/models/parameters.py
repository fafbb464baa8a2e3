"""How a model declares a parameter, and how an array of them becomes scalars."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any, Literal

import numpy as np

from mdreduce.core.errors import InputError

MOST_SCALARS = 1000

# Parameters by name, in the data's units.
Values = Mapping[str, Any]
# Each parameter's value in each run.
Table = Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Parameter:
    unit: str = ""
    """The dimension, over `time` and the variables' names: "1/time", "energy/velocity^2" or "1"."""
    start: Any = None
    """Where the search starts. By default, the size that the data suggest for this dimension."""
    minimum: float | None = None
    """A bound that the parameter stays above: 0 for a rate."""
    role: Literal["dynamics", "initial", "background", "weights"] = "dynamics"
    """`dynamics` is an answer, `initial` sets the starting state, and a `background` is a nuisance.
    `weights` are those of a network, which are trained and not reported."""
    fixed: Any = None
    """Held at this value, unless `constants` gives another."""
    shape: int | tuple[int, ...] = ()
    """Of an array. Its elements are reported as NAME_1, NAME_2 and so on."""
    scope: Literal["study", "condition", "run"] | None = None
    """What shares one value. By default a run has its own `initial` state, and the study the rest."""
    angular: bool = False
    """An angular frequency, for which a value in hertz is refused."""
    circular: bool = False
    """An angle, which has no mean over runs."""
    optional: bool = False
    """Only some fits need it. The others hold it without a warning."""
    unsigned: bool = False
    """Zero or more in truth. It is bounded only under heavy-tailed errors, which could drive it far below."""
    seen_as: Literal["integral", "spreading", "line place", "line width"] | None = None
    """What measures it without an SDE: the integral of the observed variable's autocovariance, half the slope
    of its mean square displacement, or the angular frequency or decay rate of its main spectral line."""
    prior_width: float = 10.0
    """Of the default prior, in e-folds if there is a minimum and else in typical sizes."""
    customary: str = ""
    """The unit to report it in, such as "mPa*s", if the data's units convert to that."""

    @property
    def dimensions(self) -> tuple[int, ...]:
        return (self.shape,) if isinstance(self.shape, int) else tuple(self.shape)

    @property
    def scope_or_default(self) -> str:
        return self.scope or ("run" if self.role == "initial" else "study")

    def check(self, value: float, key: str, held: bool) -> None:
        """Refuse a value out of bounds. One of the dynamics may be `held` at its minimum."""
        least = self.minimum
        if least is not None and (
            value < least or (value == least and not (held and self.role == "dynamics"))
        ):
            raise InputError(f"{key}: give a number above {least:g}, not {value:g}.")


def elements(name: str, spec: Parameter) -> list[str]:
    """The names of a parameter's scalars, in row-major order."""
    return [name + "".join(f"_{i + 1}" for i in index) for index in np.ndindex(spec.dimensions)]


def as_scalars(declared: Mapping[str, Parameter]) -> dict[str, Parameter]:
    """With each array replaced by its elements."""
    if (count := sum(prod(spec.dimensions) for spec in declared.values())) > MOST_SCALARS:
        raise InputError(f"model: it has {count} parameters, and the limit is {MOST_SCALARS}. Use fewer.")
    scalars: dict[str, Parameter] = {}
    for name, spec in declared.items():
        starts, fixed = (
            np.broadcast_to(v, spec.dimensions).ravel().tolist() for v in (spec.start, spec.fixed)
        )
        for element, start, value in zip(elements(name, spec), starts, fixed, strict=True):
            if element in scalars:
                raise InputError(
                    f"model: {element} names both a parameter and an array's element. Rename one."
                )
            scalars[element] = replace(spec, shape=(), start=start, fixed=value)
    return scalars


def as_table(points: Sequence[Mapping[str, float]]) -> dict[str, np.ndarray]:
    return {name: np.array([point[name] for point in points], float) for name in points[0]}
