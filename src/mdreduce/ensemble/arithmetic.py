"""A variable that is an expression of columns."""

from functools import reduce

import numpy as np

from mdreduce.core.expressions import DimensionError, Expression
from mdreduce.core.units import factor
from mdreduce.ensemble.clocks import SettingError
from mdreduce.ensemble.columns import Column


def evaluated(name: str, expression: Expression, operands: dict[str, Column], given_unit: str) -> Column:
    """The expression at the times that all its columns share. `given_unit` is what `units` says."""
    try:
        expression, unit = _with_unit(expression, operands, given_unit)
    except DimensionError as error:
        raise SettingError(
            f"{error} If its numbers carry the missing units, give the result's, "
            f"as in `units: {{{name}: eV}}`."
        ) from None
    first = next(iter(operands.values()))
    time = reduce(_shared, (column.time for column in operands.values()))
    if not len(time):
        raise SettingError(f"{expression.key}: its columns share no times. Write them at the same steps.")
    values = {key: column.values[np.searchsorted(column.time, time)] for key, column in operands.items()}
    return Column(
        first.name,
        time,
        expression.evaluate(values),
        unit,
        has_blanks=any(column.has_blanks for column in operands.values()),
        units_set_by=max(column.units_set_by for column in operands.values()),
    )


def _shared(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return one if np.array_equal(one, other) else np.intersect1d(one, other)


def _with_unit(expression: Expression, operands: dict[str, Column], given: str) -> tuple[Expression, str]:
    """If the columns' units do not lead to the `given` one, the expression's numbers make up the rest."""
    try:
        converting, unit = expression.with_units({key: column.unit for key, column in operands.items()})
    except DimensionError:
        if not given:
            raise
        return expression, given
    scale = factor(unit, given) if unit and given else 1.0
    if scale is None:
        return converting, given
    for number in expression.numbers if abs(scale - 1) > 0.01 else ():
        if np.isclose(number, [scale, 1 / scale], rtol=0.01, atol=0).any():
            raise SettingError(
                f"{expression.key}: `units` converts the result from {unit} to {given}, and {number:g} looks "
                "like the same conversion. Remove that number."
            )
    return converting, unit
