"""Integrate a model's ODE, with derivatives in its parameters from the sensitivity equations."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import SymbolicZero

from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Values
from mdreduce.numerics import ode
from mdreduce.numerics.compilation import compiled

# Derivatives need fewer digits than the state. They set the step where it is at rest, or not smooth.
SENSITIVITY_WEIGHT = 1e-3
# The fastest decay, in e-folds over a run, from which an implicit solver takes fewer steps.
LEAST_STIFFNESS = 5_000


def is_stiff(model: BoundModel) -> bool:
    """Whether stability, not accuracy, would set an explicit solver's steps from the first guess."""
    run = model.setting.runs[0]
    time = np.linspace(0, run.time[-1], 17)

    def jacobians(p: Values) -> Array:
        return jax.vmap(jax.jacfwd(model.drift, 1), (0, 0, None))(time, integrate(model, time, p), p)

    found = np.asarray(compiled(jacobians, quick=True)(model.complete(model.guesses(run)[0], run)))
    return bool(
        not np.isfinite(found).all() or -np.linalg.eigvals(found).real.min() * time[-1] > LEAST_STIFFNESS
    )


def integrate(model: BoundModel, time: Array | np.ndarray, p: Values) -> Array:
    """The states (rows, n) at rising times from 0 on; NaN if the solver gives up."""
    # Each parameter passed on costs a sensitivity, so those that the ODE does not read are left out.
    read = {name: jnp.asarray(p[name], float) for name in sorted(model.dependence.path)}
    return _differentiable(model, jnp.asarray(time), read)


def integrate_from(model: BoundModel, start: Array, time: Array, p: Values) -> Array:
    """The states (rows, n) from `start` at time[0], without derivatives."""
    duration = model.setting.sizes["time"]
    size = _state_size(start, model.drift(time[0], start, p), duration)

    def derivative(t: Array, y: Array) -> Array:
        return (model.drift(time[0] + t * duration, y[:, 0] * size, p) * duration / size)[:, None]

    elapsed, first = (time - time[0]) / duration, (start / size)[:, None]
    return ode.integrate(derivative, first, jnp.ones(1), elapsed, model.implicit, True)[..., 0] * size


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(model: BoundModel, time: Array, p: Values) -> Array:
    return _one_by_one(model, (), time, p)[0]


@partial(_differentiable.defjvp, symbolic_zeros=True)
def _tangent(model: BoundModel, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Through the Jacobian: with few parameters, forward mode compiles and runs faster than an adjoint."""
    moving = {name: d for name, d in tangents[1].items() if not isinstance(d, SymbolicZero)}
    states, jacobian = _one_by_one(model, tuple(moving), *primals)
    return states, sum((jacobian[..., k] * d for k, d in enumerate(moving.values())), jnp.zeros_like(states))


def _one_by_one(model: BoundModel, moving: tuple[str, ...], time: Array, p: Values) -> tuple[Array, Array]:
    """Runs take different steps, so a batch of them is solved faster in turn than side by side."""
    return sequential_vmap(lambda *run: _solution(model, moving, *run))(time, p)


# Jitted so that a fit's several functions trace the solver once.
@partial(jax.jit, static_argnums=(0, 1))
def _solution(model: BoundModel, moving: tuple[str, ...], time: Array, p: Values) -> tuple[Array, Array]:
    """The states (rows, n), and their derivatives (rows, n, moving)."""
    p = model.ones | dict(p)
    # In scaled time and state, so that one tolerance suits any units.
    duration, first = model.setting.sizes["time"], model.initial(p)
    size = _state_size(first, model.drift(jnp.zeros(()), first, p), duration)
    point = jnp.array([p[name] for name in moving])

    def values(point: Array) -> Values:
        return {**p, **dict(zip(moving, point, strict=True))}

    def start(point: Array) -> Array:
        return model.initial(values(point)) / size

    def derivative(t: Array, y: Array, point: Array) -> Array:
        return model.drift(t * duration, y * size, values(point)) * duration / size

    def with_sensitivities(t: Array, y: Array) -> Array:
        """The state's derivative, and in the further columns those of its sensitivities."""
        along = partial(jax.jvp, partial(derivative, t), (y[:, 0], point))
        return jnp.column_stack(
            jax.vmap(lambda *d: along(d), (1, 0), (None, 1))(y[:, 1:], np.eye(len(point)))
        )

    short_steps = model.implicit or model.dependence.is_forced
    solve = partial(ode.integrate, time=time / duration, stiff=model.implicit, short_steps=short_steps)

    def state_only(point: Array) -> Array:
        return solve(lambda t, y: derivative(t, y[:, 0], point)[:, None], start(point)[:, None], jnp.ones(1))

    if not moving:
        found = state_only(point)
    elif model.implicit:
        # Newton's method would take the sensitivities for one large system, so the solver is differentiated.
        jacobian, states = jax.jacfwd(lambda point: (state_only(point)[..., 0],) * 2, has_aux=True)(point)
        found = jnp.concatenate([states[..., None], jacobian], axis=-1)
    else:
        usual = np.array([model.setting.size_of(model.parameters[name].unit) for name in moving])
        weights = jnp.r_[1, SENSITIVITY_WEIGHT * jnp.where(point != 0, jnp.abs(point), usual)]
        found = solve(with_sensitivities, jnp.c_[start(point), jax.jacfwd(start)(point)], weights)
    return found[..., 0] * size, found[..., 1:] * size[:, None]


def _state_size(start: Array, drift: Array, duration: float) -> Array:
    """Each component's starting value or, if that is zero, how far it would get in a hundredth of a run."""
    moved, largest = jnp.abs(drift) * duration / 100, jnp.abs(start).max()
    size = jnp.where(start != 0, jnp.abs(start), jnp.where(largest > 0, jnp.minimum(moved, largest), moved))
    size = jnp.maximum(size, jnp.minimum(moved, largest))
    return jnp.where(size > 0, size, jnp.where(size.max() > 0, size.max(), 1.0))
