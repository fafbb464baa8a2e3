"""Read from a traced JAX program which of its inputs each output depends on."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.extend.core import jaxprs_in_params

Names = frozenset[str]

# These only call an inner program with their own arguments. In a loop or a branch, all inputs count.
_CALLS = {"jit", "pjit", "closed_call", "custom_jvp_call", "custom_vjp_call", "checkpoint", "remat2"}


def inputs_of(function: Callable[[Any], Any], arguments: Mapping[str, Any]) -> Any:
    """The result of `function(arguments)`, with each array replaced by the names that it is computed from.

    Nothing is evaluated, so a term counts even if it is zero at some times or states.
    """
    program, result = jax.make_jaxpr(function, return_shape=True)(dict(arguments))
    sources = [frozenset([name]) for name in sorted(arguments) for _ in jax.tree.leaves(arguments[name])]
    return jax.tree.unflatten(jax.tree.structure(result), _follow(program.jaxpr, sources))


def _follow(program: Any, sources: Sequence[Names]) -> list[Names]:
    known = dict(zip(map(id, program.invars), sources, strict=True))

    def read(variables: Sequence[Any]) -> list[Names]:
        return [known.get(id(variable), frozenset()) for variable in variables]

    for step in program.eqns:
        given = read(step.invars)
        if step.primitive.name in _CALLS:
            found = _follow(next(jaxprs_in_params(step.params)), given)
        else:
            found = [frozenset().union(*given)] * len(step.outvars)
        known.update(zip(map(id, step.outvars), found, strict=True))
    return read(program.outvars)
