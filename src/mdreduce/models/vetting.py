"""Try a user's model out, so that a mistake is named here and does not surface in the middle of a fit."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp

from mdreduce.models.bound import BoundModel, bind
from mdreduce.models.parameters import Parameter
from mdreduce.models.protocol import Model, with_attributes
from mdreduce.models.setting import Setting

ROLES, SCOPES = ("dynamics", "initial", "background"), ("study", "condition", "run")


class NameClashError(Exception):
    """A helper of the user's has a name that mdreduce reserves."""


def bind_users_model(kind: type[Model], setting: Setting) -> BoundModel:
    _check_reserved_names(kind)
    for name, spec in {**kind.parameters, **kind.derived}.items():
        _check_declaration(name, spec)
    model = bind(kind, setting)
    # Hertz would be off by 2π for the usual meaning of this name, so it needs no flag.
    parameters = model.equations.parameters
    marked = {name: replace(spec, angular=True) for name, spec in parameters.items() if "omega" in name}
    model = replace(model, equations=with_attributes(model.equations, parameters={**parameters, **marked}))
    for name, spec in model.parameters.items():
        if spec.start is not None and spec.minimum is not None and spec.start <= spec.minimum:
            raise ValueError(f"the start of {name!r} must be above its minimum")
    jax.eval_shape(lambda p: _trace(model, p), model.ones)
    model.guesses(model.setting.runs[0])
    return model


def _check_reserved_names(kind: type[Model]) -> None:
    """Each member that replaces one of ours must be of the same sort, and take the same arguments."""
    base = next(parent for parent in kind.__mro__ if parent.__module__.startswith("mdreduce.models."))
    for name in dir(base):
        ours, theirs = getattr(base, name), getattr(kind, name)
        if name.startswith("_") or theirs is ours:
            continue
        if not callable(ours):
            if callable(theirs):
                raise NameClashError(f"`{name}` is reserved for a setting of the model, not a method")
        elif inspect.isfunction(ours):
            arguments = list(inspect.signature(ours).parameters)
            bound_to_self = inspect.isfunction(inspect.getattr_static(kind, name))
            try:
                inspect.signature(theirs).bind(*arguments[not bound_to_self :])
            except (TypeError, ValueError):
                raise NameClashError(f"`{name}` is reserved for {name}({', '.join(arguments)})") from None


def _check_declaration(name: str, spec: Any) -> None:
    if not isinstance(spec, Parameter):
        raise TypeError(f"parameter {name!r} must be a mdreduce.Parameter")
    if spec.role not in ROLES or spec.scope not in (None, *SCOPES):
        raise ValueError(
            f"{name!r} needs a role among {', '.join(ROLES)} and a scope among {', '.join(SCOPES)}"
        )


def _trace(model: BoundModel, p: dict) -> None:
    equations, given = model.equations, model.arguments(p)
    t, x = jnp.ones(()), model.initial(p)
    if (size := jnp.size(jnp.asarray(equations.drift(t, x, given)))) != x.size:
        raise ValueError(f"drift gives {size} numbers for a state of {x.size}")
    for name in ("noise", "derive"):
        if not isinstance(getattr(equations, name)(given), Mapping):
            raise NameClashError(f"`{name}` is reserved for a method that gives a dict")
    time = jnp.asarray(model.setting.runs[0].time)
    if (states := model.closed_form(time, p)) is not None and jnp.shape(states) != (len(time), x.size):
        raise ValueError(f"solve must give an array of shape (rows, {x.size}), not {jnp.shape(states)}")
    diffusion = model.diffusion(t, x, p)
    if diffusion.ndim != 2 or len(diffusion) != x.size:
        raise ValueError(f"diffusion must be an array of shape ({x.size}, k), not {diffusion.shape}")
    if set(model.derive(p)) != set(model.derived):
        raise ValueError("derive must give exactly the names that `derived` declares")
    model.invariants(x, p)
