"""Arithmetic that a user writes in the config, such as "c_Thot - c_Tcold" or "omega / (2 * pi)".

The text is parsed into a tree and is never executed. `with_units` works out the unit of the result and builds
any conversions into the tree. `evaluate` then takes plain numbers or arrays.
"""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from mdreduce.core.errors import InputError, suggest
from mdreduce.core.units import factor, label

LONGEST_TEXT = 2000
DEEPEST_NESTING = 50
MOST_OPERATIONS = 200
TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    r"|(?P<name>[^\W\d]\w*(?:\.\w+|\[[0-9]+\])*)|`(?P<quoted>[^`]+)`|(?P<mark>\*\*|[-+*/^(),])|(?P<other>\S)"
)
# NumPy's name for each operator, and how tightly it binds.
OPERATORS = {"+": ("add", 1), "-": ("subtract", 1), "*": ("multiply", 2), "/": ("divide", 2)}
OPERATORS |= dict.fromkeys(("^", "**"), ("power", 4))
SIGN_PRECEDENCE = 3
# NumPy's name for each function.
FUNCTIONS = {name: name for name in ("sqrt", "abs", "exp", "log", "log10", "sin", "cos", "tan")}
FUNCTIONS |= {name: name for name in ("sinh", "cosh", "tanh", "hypot")}
FUNCTIONS |= {"asin": "arcsin", "acos": "arccos", "atan": "arctan", "atan2": "arctan2"}
FUNCTIONS |= {"min": "minimum", "max": "maximum"}
# These take two arguments, which must be in one unit.
OF_LIKE_QUANTITIES = ("add", "subtract", "minimum", "maximum", "hypot", "arctan2")


class DimensionError(InputError):
    """The units in an expression do not go together."""


class Operation(NamedTuple):
    function: str
    """NumPy's name."""
    arguments: tuple["Node", ...]
    text: str = ""
    """As the user wrote it."""


# A number, a name, or an operation.
Node = float | str | Operation


@dataclass(frozen=True)
class Expression:
    """What `parse` gives. `key` names the setting in errors."""

    tree: Node
    key: str

    @property
    def names(self) -> list[str]:
        """The names that need values, in order of first use."""
        return list(dict.fromkeys(leaf for leaf in _leaves(self.tree) if isinstance(leaf, str)))

    @property
    def numbers(self) -> list[float]:
        return [leaf for leaf in _leaves(self.tree) if isinstance(leaf, float)]

    def evaluate(self, values: Mapping[str, Any], xp: Any = None) -> Any:
        """The result for numbers or arrays that broadcast. `xp` is NumPy, or a module like it, such as JAX's.

        Where a function is not defined, the result is NaN or infinite.
        """
        import numpy as np

        self._check_names(values)

        def value_of(node: Node) -> Any:
            if isinstance(node, Operation):
                return getattr(xp or np, node.function)(*map(value_of, node.arguments))
            return 1.0 * values[node] if isinstance(node, str) else node

        with np.errstate(all="ignore"):
            return value_of(self.tree)

    def with_units(self, units: Mapping[str, str]) -> tuple["Expression", str]:
        """The expression for values in these units, and the unit of its result. "" is an unknown unit.

        A sum is in the unit of its first term that has one, and a bare number added to it is in that unit.
        Raises `DimensionError` if the units do not go together.
        """
        self._check_names(units)
        tree, unit = self._resolve(self.tree, units)
        return replace(self, tree=tree), unit

    def _check_names(self, known: Mapping[str, Any]) -> None:
        for name in self.names:
            if name not in known:
                raise InputError(f"{self.key}: unknown name {name!r}. {suggest(name, known)}")

    def _resolve(self, node: Node, units: Mapping[str, str]) -> tuple[Node, str]:
        if not isinstance(node, Operation):
            return node, units[node] if isinstance(node, str) else "1"
        arguments, own = map(list, zip(*(self._resolve(one, units) for one in node.arguments), strict=True))
        if node.function in OF_LIKE_QUANTITIES:
            stated = [unit for one, unit in zip(arguments, own, strict=True) if not _is_constant(one)]
            unit = next(filter(None, stated), "" if stated else "1")
            if len(stated) == 2:
                arguments[1] = self._converted(arguments[1], own[1], unit, node)
            unit = "rad" if node.function == "arctan2" else unit
        elif node.function == "divide" and all(own) and "1" not in own and factor(*own):
            arguments[0], unit = self._converted(arguments[0], own[0], own[1], node), "1"
        elif node.function in ("multiply", "divide"):
            unit = label("a*b" if node.function == "multiply" else "a/b", {"a": own[0], "b": own[1]})
        elif node.function in ("negative", "abs"):
            unit = own[0]
        elif node.function == "sqrt":
            unit = label("a^0.5", {"a": own[0]})
        elif node.function == "power" and math.isfinite(exponent := self._constant(arguments[1])):
            unit = label(f"a^({exponent!r})", {"a": own[0]})
        else:
            # The other functions take pure numbers. This also turns degrees into radians.
            arguments = [self._converted(*pair, "1", node) for pair in zip(arguments, own, strict=True)]
            unit = (
                "rad"
                if node.function.startswith("arc")
                else "1"
                if node.function != "power" or own[0]
                else ""
            )
        return node._replace(arguments=tuple(arguments)), unit

    def _constant(self, node: Node) -> float:
        return float(replace(self, tree=node).evaluate({})) if _is_constant(node) else math.nan

    def _converted(self, node: Node, unit: str, target: str, within: Operation) -> Node:
        scale = factor(unit, target) if unit and target else 1.0
        if scale is None:
            wanted = "a pure number" if target == "1" else target
            raise DimensionError(f"{self.key}: {within.text!r} has a term in {unit} where it needs {wanted}.")
        return node if scale == 1 else Operation("multiply", (scale, node))


def parse(text: str, key: str = "expression") -> Expression:
    """The expression in `text`, or an `InputError` that starts with `key`."""
    if len(text) > LONGEST_TEXT:
        raise InputError(f"{key}: it is longer than the limit of {LONGEST_TEXT:,} characters.")
    parser = _Parser(text, key, list(TOKEN.finditer(text)))
    tree = parser.expression(0, 0)
    if parser.upcoming():
        raise parser.error("an operator")
    return Expression(tree, key)


@dataclass
class _Parser:
    """Precedence climbing over the tokens."""

    text: str
    key: str
    tokens: list[re.Match[str]]
    at: int = 0
    operations: int = 0

    def upcoming(self) -> str:
        return self.tokens[self.at][0] if self.at < len(self.tokens) else ""

    def error(self, expected: str) -> InputError:
        found = (
            f"{self.upcoming()!r} at character {self.tokens[self.at].start() + 1}"
            if self.upcoming()
            else "its end"
        )
        return InputError(
            f"{self.key}: expected {expected} but found {found} in {self.text[:200]!r}. "
            "Use + - * / ^ and brackets, and put a name with other marks or blanks in `backticks`."
        )

    def expression(self, least_precedence: int, depth: int) -> Node:
        if depth > DEEPEST_NESTING:
            raise InputError(f"{self.key}: it is nested deeper than the limit of {DEEPEST_NESTING} levels.")
        first, node = self.at, self._operand(depth)
        while (found := OPERATORS.get(self.upcoming())) and found[1] >= least_precedence:
            function, precedence = found
            self.at += 1
            # Powers group from the right, and the other operators from the left.
            right = self.expression(precedence + (function != "power"), depth + 1)
            node = self._operation(function, [node, right], first)
        return node

    def _operand(self, depth: int) -> Node:
        first, word = self.at, self.upcoming()
        kind = self.tokens[first].lastgroup if word else None
        if kind not in ("number", "name", "quoted") and word not in ("(", "+", "-"):
            raise self.error("a number or a name")
        self.at += 1
        if word == "(":
            inner = self.expression(0, depth + 1)
            self._expect(")")
            return inner
        if kind == "mark":
            signed = self.expression(SIGN_PRECEDENCE, depth + 1)
            return signed if word == "+" else self._operation("negative", [signed], first)
        if kind == "number":
            if not math.isfinite(float(word)):
                raise InputError(f"{self.key}: the number {word[:50]} is too large.")
            return float(word)
        if kind == "name" and self.upcoming() == "(":
            return self._call(word, first, depth)
        return math.pi if word == "pi" else word.strip("`")

    def _call(self, name: str, first: int, depth: int) -> Node:
        if name not in FUNCTIONS:
            raise InputError(
                f"{self.key}: unknown function {name!r}. If it starts a name with brackets, put that in "
                f"`backticks`. {suggest(name, FUNCTIONS)}"
            )
        arguments = []
        for mark in "(," if FUNCTIONS[name] in OF_LIKE_QUANTITIES else "(":
            self._expect(mark)
            arguments.append(self.expression(0, depth + 1))
        self._expect(")")
        return self._operation(FUNCTIONS[name], arguments, first)

    def _expect(self, mark: str) -> None:
        if self.upcoming() != mark:
            raise self.error(repr(mark))
        self.at += 1

    def _operation(self, function: str, arguments: list[Node], first: int) -> Operation:
        self.operations += 1
        if self.operations > MOST_OPERATIONS:
            raise InputError(f"{self.key}: it has more than the limit of {MOST_OPERATIONS} operations.")
        text = self.text[self.tokens[first].start() : self.tokens[self.at - 1].end()]
        return Operation(function, tuple(arguments), text)


def _leaves(node: Node) -> Iterator[float | str]:
    if isinstance(node, Operation):
        for argument in node.arguments:
            yield from _leaves(argument)
    else:
        yield node


def _is_constant(node: Node) -> bool:
    return not any(isinstance(leaf, str) for leaf in _leaves(node))
