"""Integrate a model's ODE, with derivatives in its parameters."""

from functools import partial
from typing import Any

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero

from mdreduce.models.protocol import Model, Values

TOLERANCE = 1e-8
MOST_STEPS = 20_000


def integrate(model: Model, time: Array, p: Values) -> Array:
    """The states (rows, n) at rising times from 0 on; NaN if the solver gives up."""
    p = {name: jnp.asarray(value, float) for name, value in sorted(p.items())}
    # Each parameter passed on costs a tangent, so leave out those that the ODE does not read.
    graph = jax.make_jaxpr(lambda p: (model.state(p), model.rate(time[0], model.state(p), p)))(p).jaxpr
    read = {id(variable) for step in graph.eqns for variable in step.invars} | set(map(id, graph.outvars))
    used = {name: p[name] for name, variable in zip(p, graph.invars, strict=True) if id(variable) in read}
    return _differentiable(model, jnp.asarray(time), used)


def _solution(model: Model, time: Array, p: Values, stiff: bool) -> Any:
    # In scaled time and state, so that one tolerance suits any units.
    duration = model.setting.sizes["time"]
    start = model.state(p)
    size = jax.lax.stop_gradient(_state_size(model, start, p, duration))
    controller = diffrax.PIDController(rtol=TOLERANCE * (100 if stiff else 1), atol=TOLERANCE)
    return diffrax.diffeqsolve(
        diffrax.ODETerm(lambda t, y, p: model.rate(jnp.asarray(t * duration), y * size, p) * duration / size),
        diffrax.Kvaerno5() if stiff else diffrax.Tsit5(),
        t0=0.0,
        t1=time[-1] / duration,
        dt0=None,
        y0=start / size,
        args=p,
        saveat=diffrax.SaveAt(ts=time / duration, fn=lambda t, y, p: y * size),
        stepsize_controller=controller,
        adjoint=diffrax.ForwardMode(),
        max_steps=MOST_STEPS,
        throw=False,
    )


def _state_size(model: Model, start: Array, p: Values, duration: float) -> Array:
    """Each component's starting value or, if that is zero, how far it would get in a hundredth of a run."""
    reach = jnp.abs(model.rate(jnp.zeros(()), start, p)) * duration / 100
    largest = jnp.abs(start).max()
    size = jnp.where(start != 0, jnp.abs(start), jnp.where(largest > 0, jnp.minimum(reach, largest), reach))
    size = jnp.maximum(size, jnp.minimum(reach, largest))
    return jnp.where(size > 0, size, jnp.where(size.max() > 0, size.max(), 1.0))


def is_stiff(model: Model) -> bool:
    """Whether stability, not accuracy, would set an explicit solver's steps from the first guess."""
    run = model.setting.runs[0]
    p = model.complete(model.guess(run)[0], run)
    time = np.linspace(0, run.time[-1], 16)

    @jax.jit
    def fastest_decay(p: Values) -> tuple[Array, Array]:
        states = jnp.concatenate(
            [model.state(p)[None], _solution(model, jnp.asarray(time), p, stiff=False).ys]
        )
        return states, jax.vmap(jax.jacfwd(model.rate, 1), (0, 0, None))(np.r_[0, time], states, p)

    _, jacobians = fastest_decay(p)
    return bool(
        not np.isfinite(jacobians).all() or -np.linalg.eigvals(jacobians).real.min() * time[-1] > 5_000
    )


# These two are jitted so that a fit's several functions trace the solver once, which takes a second.
@partial(jax.jit, static_argnums=(0, 1))
def _states(model: Model, stiff: bool, time: Array, p: Values) -> Array:
    solution = _solution(model, time, dict.fromkeys(model.parameters, 1.0) | dict(p), stiff)
    return jnp.where(solution.result == diffrax.RESULTS.successful, solution.ys, jnp.nan)


@partial(jax.jit, static_argnums=(0, 1))
def _jacobian(model: Model, stiff: bool, time: Array, p: Values, moving: Values) -> tuple[Values, Array]:
    return jax.jacfwd(lambda moving: (_states(model, stiff, time, {**p, **moving}),) * 2, has_aux=True)(
        moving
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(model: Model, time: Array, p: Values) -> Array:
    return _states(model, bool(model.stiff), time, p)


@partial(_differentiable.defjvp, symbolic_zeros=True)
def _tangent(model: Model, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Through the Jacobian: with few parameters, forward mode compiles and runs faster than an adjoint."""
    time, p = primals
    moving = {name: d for name, d in tangents[1].items() if not isinstance(d, SymbolicZero)}
    jacobian, found = _jacobian(model, bool(model.stiff), time, p, {name: p[name] for name in moving})
    return found, sum((jacobian[name] * d for name, d in moving.items()), jnp.zeros_like(found))
