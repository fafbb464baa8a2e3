"""The keys under a fit's `derive` and `laws`."""

import math
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, model_validator

from mdreduce.config.section import Section, as_list
from mdreduce.core.expressions import Expression, parse

FORMS = ("linear", "power", "arrhenius", "expression")


class Derived(Section):
    """One entry under `derive`. An expression alone will do."""

    expression: str
    """Arithmetic on the fit's quantities, its constants and its conditions, such as `omega / (2 * pi)`."""
    unit: str = ""
    """The unit to report it in. By default, the one that the expression gives."""

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, given: Any) -> Any:
        return {"expression": given} if isinstance(given, str) else given

    @model_validator(mode="after")
    def _parses(self) -> Self:
        parse(self.expression)
        return self


def _place(value: Any) -> str:
    """As text, since JSON has no infinity."""
    text = str(value).replace(".inf", "inf")
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if math.isnan(number):
        raise ValueError(f"give a number in the condition's unit, or inf, not {value!r}.")
    return f"{number:.12g}"


class Law(Section):
    """One entry under `laws`: how a quantity y depends on the conditions."""

    linear: str | None = None
    """y = intercept + slope·x, where x is this condition, or an expression of conditions such as `1/L`."""
    power: str | None = None
    """y = prefactor·x^exponent."""
    arrhenius: str | None = None
    """y = prefactor·exp(−activation_energy/kT), where T is this condition."""
    expression: str | None = None
    """y as arithmetic on conditions. Every other name in it is a coefficient to fit."""
    at: Annotated[list[Annotated[str, BeforeValidator(_place)]], BeforeValidator(as_list)] = []
    """Values of the law's condition at which to report y, such as `0` or `inf`."""
    start: dict[str, float] = {}
    """Starting values for the coefficients of an `expression`, in place of the automatic ones."""
    units: dict[str, str] = {}
    """The unit in which to report a coefficient, such as `activation_energy: kJ/mol`."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(bool(getattr(self, form)) for form in FORMS) != 1:
            raise ValueError(f"give exactly one of {', '.join(FORMS)}, as in {{power: T}}.")
        if not self.formula.names:
            raise ValueError(f"{self.form} names no condition.")
        if self.start and not self.expression:
            raise ValueError("start goes with expression only. Remove it.")
        return self

    @property
    def form(self) -> str:
        return next(form for form in FORMS if getattr(self, form))

    @property
    def formula(self) -> Expression:
        """x, or the whole expression."""
        return parse(getattr(self, self.form), self.form)
