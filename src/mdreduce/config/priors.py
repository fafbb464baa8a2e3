"""How the config spells a prior."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, PositiveFloat, model_validator

from mdreduce.config.section import Section


def _number_or_text(value: Any) -> float | str:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        raise ValueError(f'give a number, or a number and a unit such as "51133 amu", not {value!r}.')
    try:
        # YAML reads 1e-3 as text.
        return float(value)
    except ValueError:
        return str(value)


# A number in the data's units, or text with a unit.
Quantity = Annotated[float | str, BeforeValidator(_number_or_text)]


class Normal(Section):
    mean: Quantity
    """The centre."""
    sigma: Quantity
    """The standard deviation."""


class LogNormal(Section):
    median: Quantity
    """The centre."""
    sigma: PositiveFloat
    """The standard deviation of the natural logarithm."""


class Uniform(Section):
    lower: Quantity
    """The least value."""
    upper: Quantity
    """The greatest value."""


class HalfNormal(Section):
    sigma: Quantity
    """The standard deviation of the normal that is folded at zero."""


class Gamma(Section):
    shape: PositiveFloat
    """The shape; the mean is shape × scale."""
    scale: Quantity
    """The scale, in the parameter's unit."""


class StudentT(Section):
    nu: PositiveFloat
    """The degrees of freedom."""
    mean: Quantity
    """The centre."""
    sigma: Quantity
    """The scale."""


class Prior(Section):
    """One family, with its arguments."""

    normal: Normal | None = None
    lognormal: LogNormal | None = None
    uniform: Uniform | None = None
    half_normal: HalfNormal | None = None
    gamma: Gamma | None = None
    student_t: StudentT | None = None

    @model_validator(mode="after")
    def _one_family(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("give exactly one family, such as {lognormal: {median: 0.02, sigma: 1}}.")
        return self

    @property
    def family(self) -> str:
        return next(iter(self.model_fields_set))
