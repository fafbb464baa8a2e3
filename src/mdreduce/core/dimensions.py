"""The units that the unknown coefficients of an expression must have."""

from collections.abc import Mapping

import numpy as np

from mdreduce.core.expressions import OF_LIKE_QUANTITIES, Expression, Node, Operation
from mdreduce.core.units import label, powers_of


def units_of_unknowns(expression: Expression, known: Mapping[str, str], result: str) -> dict[str, str]:
    """For each name that is not `known`. It is "" where the expression, or an unknown unit, leaves it open.

    The dimension of each part is linear in those of the names, so the terms of sums give linear equations.
    """
    unknown = [name for name in expression.names if name not in known]
    # A unit that is not known is a base of its own, which `label` then finds to be blank.
    given = {
        name: powers_of(unit, []) if unit else {f"_{name}": 1} for name, unit in {**known, "": result}.items()
    }
    bases = list(dict.fromkeys(base for powers in given.values() for base in powers))
    axes = dict(
        zip([*unknown, *(f"[{base}]" for base in bases)], np.eye(len(unknown) + len(bases)), strict=True)
    )
    zero, equations = np.zeros(len(axes)), []

    def dimension(node: Node) -> np.ndarray:
        if isinstance(node, str):
            own = given.get(node)
            return (
                axes[node] if own is None else sum((power * axes[f"[{b}]"] for b, power in own.items()), zero)
            )
        if not isinstance(node, Operation):
            return zero
        parts = [dimension(argument) for argument in node.arguments]
        if node.function in ("multiply", "divide"):
            return parts[0] + (parts[1] if node.function == "multiply" else -parts[1])
        if node.function in ("negative", "abs", "sqrt"):
            return parts[0] / (2 if node.function == "sqrt" else 1)
        if node.function in OF_LIKE_QUANTITIES:
            equations.append(parts[0] - parts[1])
            return zero if node.function == "arctan2" else parts[0]
        if node.function == "power" and not (exponent := Expression(node.arguments[1], "")).names:
            return parts[0] * exponent.evaluate({})
        equations.extend(parts)
        return zero

    equations.append(dimension(expression.tree) - dimension(""))
    left, right = np.hsplit(np.array(equations), [len(unknown)])
    powers, _, rank, _ = np.linalg.lstsq(left, -right)
    if rank < len(unknown) or not np.allclose(left @ powers, -right):
        return dict.fromkeys(unknown, "")
    units = {f"b{index}": "" if base.startswith("_") else base for index, base in enumerate(bases)}
    return {
        name: label(
            "*".join(f"b{i}^({power})" for i, power in enumerate(row.round(6)) if power) or "1", units
        )
        for name, row in zip(unknown, powers, strict=True)
    }
