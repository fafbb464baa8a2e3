"""Adaptive Runge–Kutta integration of an ODE in scaled units."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

TOLERANCE, STIFF_TOLERANCE = 1e-8, 1e-6
# A step that was shortened for a derivative or a row counts as MINOR_STEP towards the limit.
MOST_STEPS, MINOR_STEP = 20_000, 0.1
# As a share of a run.
FIRST_STEP = 1e-5
# The most rows at which a solver with `short_steps` stops, and the fewest steps that it takes.
MOST_STOPS, FEWEST_STEPS = 4000, 500


class _Progress(NamedTuple):
    t: Any
    y: Array
    solver_state: Any
    step: Any
    steps: Any
    rows: Any
    """How many of `found` are filled."""
    found: Array


def integrate(
    derivative: Callable[[Array, Array], Array],
    start: Array,
    weights: Array,
    time: Array,
    stiff: bool,
    short_steps: bool,
) -> Array:
    """The solution (rows, n, k) of y′ = derivative(t, y). Steps suit each column of y times its weight.

    With `short_steps`, they also end at the rows. A long one could leap over a pulse in time, and an
    implicit one is accurate only at its ends.

    The steps are diffrax's. Its own loop, `diffeqsolve`, is slower to compile, and makes a whole fit of
    six runs with `cubic_stiffness` take 1.5 times as long.
    """
    relative = STIFF_TOLERANCE if stiff else TOLERANCE
    solver: Any = (
        diffrax.Kvaerno5(root_finder=diffrax.VeryChord(relative, TOLERANCE), scan_kind="lax")
        if stiff
        else diffrax.Tsit5(scan_kind="lax")
    )
    term = diffrax.ODETerm(lambda t, y, _: derivative(jnp.asarray(t), y))
    last_time = jnp.where(time[-1] > 0, time[-1], FIRST_STEP)

    def advance(now: _Progress) -> _Progress:
        # No step is empty, and none passes the last row, beyond which the solution may not exist.
        end = wanted = jnp.minimum(now.t + now.step, last_time)
        if short_steps:
            stop = jnp.maximum(time[now.rows], now.t + last_time / MOST_STOPS)
            end = jnp.minimum(end, jnp.minimum(stop, now.t + last_time / FEWEST_STEPS))
        y, error, dense, solver_state, _ = solver.step(term, now.t, end, now.y, None, now.solver_state, False)
        allowed = TOLERANCE / weights + relative * jnp.maximum(jnp.abs(y), jnp.abs(now.y))
        error_ratios = jax.lax.stop_gradient(jnp.sqrt(jnp.mean((error / allowed) ** 2, axis=0)))
        error_ratio = error_ratios.max()
        # The limit is on what the state itself needs, so other steps count for less.
        spent = jnp.where((error_ratios[0] < error_ratio) | (end < wanted), MINOR_STEP, 1)
        interpolant = solver.interpolation_cls(t0=now.t, t1=end, **dense)

        def is_passed(filled: tuple[Array, Array]) -> Array:
            return (error_ratio < 1) & (filled[0] < len(time)) & (time[filled[0]] <= end)

        def fill(filled: tuple[Array, Array]) -> tuple[Array, Array]:
            row, found = filled
            return row + 1, jax.lax.dynamic_update_index_in_dim(
                found, interpolant.evaluate(time[row]), row, 0
            )

        t, y, solver_state = jax.tree.map(
            partial(jnp.where, error_ratio < 1), (end, y, solver_state), now[:3]
        )
        step = (end - now.t) * jnp.minimum(jnp.fmax(0.9 * error_ratio**-0.2, 0.2), 10)
        return _Progress(
            t, y, solver_state, step, now.steps + spent, *jax.lax.while_loop(is_passed, fill, now[-2:])
        )

    solver_state, empty = (
        solver.init(term, 0.0, FIRST_STEP, start, None),
        jnp.zeros((len(time), *start.shape)),
    )
    last = jax.lax.while_loop(
        lambda now: (now.rows < len(time)) & (now.steps < MOST_STEPS) & (now.t + now.step > now.t),
        advance,
        _Progress(
            np.float64(0), start, solver_state, np.float64(FIRST_STEP), np.float64(0), np.uint32(0), empty
        ),
    )
    return jnp.where(last.rows == len(time), last.found, jnp.nan)
