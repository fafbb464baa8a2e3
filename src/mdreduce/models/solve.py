"""Integrate a model's ODE, with derivatives in its parameters."""

from collections.abc import Callable
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_batching import sequential_vmap
from jax.custom_derivatives import SymbolicZero

from mdreduce.models.protocol import Model, Values
from mdreduce.numerics.compilation import compiled

TOLERANCE, STIFF_TOLERANCE = 1e-8, 1e-6
MOST_STEPS, MINOR_STEP = 20_000, 0.1
# As a share of a run.
FIRST_STEP = 1e-5
# The most rows at which a `cautious` solver stops, and the fewest steps that it takes.
MOST_STOPS, FEWEST_STEPS = 4000, 500
# Derivatives need fewer digits than the state. They set the step where it is at rest, or not smooth.
SLOPE_WEIGHT = 1e-3
# The fastest decay, in e-folds over a run, from which an implicit solver takes fewer steps.
LEAST_STIFFNESS = 5_000


def integrate(model: Model, time: Array, p: Values) -> Array:
    """The states (rows, n) at rising times from 0 on; NaN if the solver gives up."""
    p = {name: jnp.asarray(value, float) for name, value in sorted(p.items())}
    # Each parameter passed on costs a tangent, so leave out those that the ODE does not read.
    rate = model.noise_free.rate
    read = _reads(lambda p: (model.state(p), rate(time[0], model.state(p), p)), p)
    return _differentiable(model, jnp.asarray(time), dict(compress(p.items(), read)))


def _reads(function: Callable[[Any], Any], argument: Any) -> list[bool]:
    """For each array in the argument, whether the function uses it."""
    graph = jax.make_jaxpr(function)(argument).jaxpr
    read = {id(variable) for step in graph.eqns for variable in step.invars} | set(map(id, graph.outvars))
    return [id(variable) in read for variable in graph.invars]


def is_stiff(model: Model) -> bool:
    """Whether stability, not accuracy, would set an explicit solver's steps from the first guess."""
    run = model.setting.runs[0]
    time = np.linspace(0, run.time[-1], 17)

    def slopes(p: Values) -> Array:
        states = _solution(model, False, (), time, p)[0]
        return jax.vmap(jax.jacfwd(model.noise_free.rate, 1), (0, 0, None))(time, states, p)

    found = np.asarray(compiled(slopes, brief=True)(model.complete(model.guess(run)[0], run)))
    return bool(
        not np.isfinite(found).all() or -np.linalg.eigvals(found).real.min() * time[-1] > LEAST_STIFFNESS
    )


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(model: Model, time: Array, p: Values) -> Array:
    return _in_turn(model, (), time, p)[0]


@partial(_differentiable.defjvp, symbolic_zeros=True)
def _tangent(model: Model, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Through the Jacobian: with few parameters, forward mode compiles and runs faster than an adjoint."""
    moving = {name: d for name, d in tangents[1].items() if not isinstance(d, SymbolicZero)}
    states, jacobian = _in_turn(model, tuple(moving), *primals)
    return states, sum((jacobian[..., k] * d for k, d in enumerate(moving.values())), jnp.zeros_like(states))


def _in_turn(model: Model, moving: tuple[str, ...], time: Array, p: Values) -> tuple[Array, Array]:
    """Runs take different steps, so a batch of them is solved faster one by one than side by side."""
    return sequential_vmap(lambda *run: _solution(model, bool(model.stiff), moving, *run))(time, p)


# Jitted so that a fit's several functions trace the solver once.
@partial(jax.jit, static_argnums=(0, 1, 2))
def _solution(
    model: Model, stiff: bool, moving: tuple[str, ...], time: Array, p: Values
) -> tuple[Array, Array]:
    """The states (rows, n), and their derivatives (rows, n, moving)."""
    model, p = model.noise_free, dict.fromkeys(model.parameters, 1.0) | dict(p)
    # In scaled time and state, so that one tolerance suits any units.
    duration = model.setting.sizes["time"]
    size, point = _state_size(model, p, duration), jnp.array([p[name] for name in moving])

    def values(point: Array) -> Values:
        return {**p, **dict(zip(moving, point, strict=True))}

    def start(point: Array) -> Array:
        return model.state(values(point)) / size

    def rate(t: Array, y: Array, point: Array) -> Array:
        return model.rate(t * duration, y * size, values(point)) * duration / size

    def with_slopes(t: Array, y: Array) -> Array:
        """The sensitivity equations, in the columns after the state's."""
        change = jax.vmap(lambda *dots: jax.jvp(partial(rate, t), (y[:, 0], point), dots), (1, 0), (None, 1))
        return jnp.column_stack(change(y[:, 1:], np.eye(len(point))))

    (driven,) = _reads(lambda t: model.rate(t, size, p), time[0])
    march = partial(_march, time=time / duration, stiff=stiff, cautious=stiff or driven)

    def alone(point: Array) -> Array:
        return march(lambda t, y: rate(t, y[:, 0], point)[:, None], start(point)[:, None], jnp.ones(1))

    if not moving:
        found = alone(point)
    elif stiff:  # Newton's method would take the sensitivities for one large system
        slopes, states = jax.jacfwd(lambda point: (alone(point)[..., 0],) * 2, has_aux=True)(point)
        found = jnp.concatenate([states[..., None], slopes], axis=-1)
    else:
        usual = np.array([model.setting.size_of(model.parameters[name].unit) for name in moving])
        weights = jnp.r_[1, SLOPE_WEIGHT * jnp.where(point != 0, jnp.abs(point), usual)]
        found = march(with_slopes, jnp.c_[start(point), jax.jacfwd(start)(point)], weights)
    return found[..., 0] * size, found[..., 1:] * size[:, None]


def _state_size(model: Model, p: Values, duration: float) -> Array:
    """Each component's starting value or, if that is zero, how far it would get in a hundredth of a run."""
    start = model.state(p)
    reach = jnp.abs(model.rate(jnp.zeros(()), start, p)) * duration / 100
    largest = jnp.abs(start).max()
    size = jnp.where(start != 0, jnp.abs(start), jnp.where(largest > 0, jnp.minimum(reach, largest), reach))
    size = jnp.maximum(size, jnp.minimum(reach, largest))
    return jnp.where(size > 0, size, jnp.where(size.max() > 0, size.max(), 1.0))


class _Progress(NamedTuple):
    t: Any
    y: Array
    memory: Any
    """The solver's own."""
    step: Any
    steps: Any
    rows: Any
    """How many of `found` are filled."""
    found: Array


def _march(
    rate: Callable[[Array, Array], Array],
    start: Array,
    weights: Array,
    time: Array,
    stiff: bool,
    cautious: bool,
) -> Array:
    """The solution (rows, n, k) of y′ = rate(t, y), with steps that suit each column of y times its weight.

    If `cautious`, steps are short and end at the rows. A long one could leap over a pulse in time, and an
    implicit one is accurate only at its ends.

    The steps are diffrax's. Its own loop around them takes twice as long to compile, for options that no
    fit uses, and a fit compiles this several times.
    """
    relative = STIFF_TOLERANCE if stiff else TOLERANCE
    solver: Any = (
        diffrax.Kvaerno5(root_finder=diffrax.VeryChord(relative, TOLERANCE), scan_kind="lax")
        if stiff
        else diffrax.Tsit5(scan_kind="lax")
    )
    term = diffrax.ODETerm(lambda t, y, _: rate(jnp.asarray(t), y))
    last_time = jnp.where(time[-1] > 0, time[-1], FIRST_STEP)

    def advance(now: _Progress) -> _Progress:
        # No step is empty, and none passes the last row, beyond which the solution may not exist.
        end = wanted = jnp.minimum(now.t + now.step, last_time)
        if cautious:
            stop = jnp.maximum(time[now.rows], now.t + last_time / MOST_STOPS)
            end = jnp.minimum(end, jnp.minimum(stop, now.t + last_time / FEWEST_STEPS))
        y, error, dense, memory, _ = solver.step(term, now.t, end, now.y, None, now.memory, False)
        allowed = TOLERANCE / weights + relative * jnp.maximum(jnp.abs(y), jnp.abs(now.y))
        excesses = jax.lax.stop_gradient(jnp.sqrt(jnp.mean((error / allowed) ** 2, axis=0)))
        excess = excesses.max()
        # The limit is on what the state itself needs, so other steps count for less.
        spent = jnp.where((excesses[0] < excess) | (end < wanted), MINOR_STEP, 1)
        between = solver.interpolation_cls(t0=now.t, t1=end, **dense)

        def is_passed(filled: tuple[Array, Array]) -> Array:
            return (excess < 1) & (filled[0] < len(time)) & (time[filled[0]] <= end)

        def fill(filled: tuple[Array, Array]) -> tuple[Array, Array]:
            row, found = filled
            return row + 1, jax.lax.dynamic_update_index_in_dim(found, between.evaluate(time[row]), row, 0)

        t, y, memory = jax.tree.map(partial(jnp.where, excess < 1), (end, y, memory), now[:3])
        step = (end - now.t) * jnp.minimum(jnp.fmax(0.9 * excess**-0.2, 0.2), 10)
        return _Progress(
            t, y, memory, step, now.steps + spent, *jax.lax.while_loop(is_passed, fill, now[-2:])
        )

    memory, empty = solver.init(term, 0.0, FIRST_STEP, start, None), jnp.zeros((len(time), *start.shape))
    last = jax.lax.while_loop(
        lambda now: (now.rows < len(time)) & (now.steps < MOST_STEPS) & (now.t + now.step > now.t),
        advance,
        _Progress(np.float64(0), start, memory, np.float64(FIRST_STEP), np.float64(0), np.uint32(0), empty),
    )
    return jnp.where(last.rows == len(time), last.found, jnp.nan)
