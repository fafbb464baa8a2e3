"""One sample path of any model, under jit and vmap."""

import copy
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mdreduce.core.errors import InputError
from mdreduce.models.linear import affine_step, times
from mdreduce.models.protocol import Model, Values
from mdreduce.simulation import schemes
from mdreduce.simulation.schemes import Equation, apply, root

Method = Literal["auto", "exact", "euler", "milstein"]

# A step of `auto` is at most this share of the drift's fastest time scale, and of the noise's.
DRIFT_SHARE, NOISE_SHARE = 0.15, 0.02
# Steps start short and lengthen slowly, since the time scales at one state say little about the next.
FIRST_SHARE, GROWTH = 1 / 64, 1.2
MOST_STEPS_IN_A_ROW = 100_000
PROJECTIONS = 3


def simulate_path(
    model: Model,
    p: Values,
    time: ArrayLike,
    start: ArrayLike,
    key: Array,
    method: Method = "auto",
    substeps: int = 1,
) -> Array:
    """The states (N, n) at times (N,) that never fall, from the state `start` at time[0].

    `euler` and `milstein` take `substeps` steps between rows. `auto` is `exact` for a linear model, and
    otherwise takes at least that many steps of `schemes.split`. Whatever the model's `invariants(x, p)` give
    is held at its starting value.
    """
    time, start = jnp.asarray(time, float), jnp.asarray(start, float)

    def diffusion(t: Array, x: Array) -> Array:
        factor = model.diffusion(t, x, p)
        return jnp.zeros((len(x), 0)) if factor is None else jnp.asarray(factor, float)

    sde = Equation(lambda t, x: model.rate(t, x, p), diffusion)
    if model.delay:
        return _discrete(sde, model.delay, time, start, key)
    if method == "exact" and not model.linear:
        raise InputError("method: only a linear model can be simulated exactly. Use auto.")
    if model.linear and method in ("auto", "exact"):
        later = _exact(sde, time, start, key)
    elif method == "auto" and model.stiff and not diffusion(time[0], start).size:
        return _restarted(model, time[0], start).solve(time - time[0], p)
    else:
        conserved = getattr(model, "invariants", None)
        invariants = conserved and (lambda x: jnp.atleast_1d(conserved(x, p)))
        later = _stepped(sde, invariants, time, start, key, method, substeps)
    return jnp.concatenate([start[None], later])


def _restarted(model: Model, origin: Array, start: Array) -> Model:
    """The same ODE from another state and time, for the implicit solver."""
    moved: Any = copy.copy(model)
    moved.initial = lambda p: start
    moved.drift = lambda t, x, p: model.drift(origin + t, x, p)
    return moved


def _discrete(sde: Equation, delay: float, time: Array, start: Array, key: Array) -> Array:
    """A model in discrete time, at its step nearest to each time."""

    def advance(x: Array, span: Array) -> tuple[Array, Array]:
        def step(n: Array, x: Array) -> Array:
            return schemes.euler(sde, n * delay, x, jnp.asarray(delay), jax.random.fold_in(key, n))

        x = jax.lax.fori_loop(span[0], span[1], step, x)
        return x, x

    steps = jnp.rint((time - time[0]) / delay).astype(int)
    return jax.lax.scan(advance, start, jnp.c_[jnp.r_[0, steps[:-1]], steps])[1]


def _exact(sde: Equation, time: Array, start: Array, key: Array) -> Array:
    size, g = len(start), sde.diffusion(time[0], start)

    def law(gap: Array) -> tuple[Array, Array]:
        transition, shift, covariance = affine_step(
            partial(sde.drift, time[0]), jnp.zeros(size), times(g, g.T), gap
        )
        return gap, jnp.c_[transition, shift, root(covariance)]

    def advance(carry: tuple, row: tuple[Array, Array]) -> tuple[tuple, Array]:
        (x, known), (gap, normal) = carry, row
        # Only when the gap changes. A loop, because under vmap a `cond` would always run.
        known = jax.lax.while_loop(lambda known: abs(known[0] - gap) > 1e-8 * gap, lambda _: law(gap), known)
        x = apply(known[1], jnp.concatenate([x, jnp.ones(1), normal]))
        return (x, known), x

    unknown = (-jnp.ones(()), jnp.zeros((size, 2 * size + 1)))
    rows = (jnp.diff(time), jax.random.normal(key, (len(time) - 1, size)))
    return jax.lax.scan(advance, (start, unknown), rows)[1]


class _Walker(NamedTuple):
    x: Array
    left: Array
    """The time to the next row."""
    allowed: Array
    """The longest step that `auto` may take next."""
    reach: Array
    """(n,), the most that each component has moved in a step: a scale in its own units."""
    taken: Array
    """The steps so far."""


def _stepped(
    sde: Equation,
    invariants: Callable[[Array], Array] | None,
    time: Array,
    start: Array,
    key: Array,
    method: Method,
    substeps: int,
) -> Array:
    scheme = {"euler": schemes.euler, "milstein": schemes.milstein}.get(method, schemes.split)
    target = jnp.zeros(0) if invariants is None else invariants(start)

    def row(walker: _Walker, span: tuple[Array, Array]) -> tuple[_Walker, Array]:
        end, gap = span

        def advance(walker: _Walker) -> _Walker:
            t, allowed, longest = end - walker.left, walker.allowed, gap / substeps
            if method == "auto":
                allowed = jnp.where(allowed > 0, GROWTH * jnp.minimum(allowed, gap), FIRST_SHARE * longest)
                allowed = jnp.fmax(jnp.fmin(allowed, _safe_step(sde, t, walker.x)), gap / MOST_STEPS_IN_A_ROW)
                longest = jnp.minimum(longest, allowed)
            count = jnp.ceil(walker.left / longest - 1e-6)
            step = walker.left / jnp.maximum(count, 1)
            x = scheme(sde, t, walker.x, step, jax.random.fold_in(key, walker.taken))
            reach = jnp.maximum(walker.reach, jnp.abs(x - walker.x))
            if invariants is not None:
                x = _projected(lambda x: invariants(x) - target, x, reach)
            more = (count > 1) & jnp.isfinite(x).all()
            return _Walker(x, jnp.where(more, walker.left - step, 0), allowed, reach, walker.taken + 1)

        walker = jax.lax.while_loop(lambda walker: walker.left > 0, advance, walker._replace(left=gap))
        return walker, walker.x

    first = _Walker(start, jnp.zeros(()), jnp.zeros(()), jnp.zeros_like(start), jnp.zeros((), jnp.uint32))
    return jax.lax.scan(row, first, (time[1:], jnp.diff(time)))[1]


def _safe_step(sde: Equation, t: Array, x: Array) -> Array:
    """From traces of powers of the Jacobians, which do not depend on the components' units."""
    slope = jnp.abs(jax.jacfwd(sde.drift, 1)(t, x))
    square = times(slope, slope)
    rate = jnp.maximum(jnp.sqrt(jnp.trace(square)), jnp.cbrt(jnp.sum(square * slope.T)))
    rate = jnp.maximum(rate, jnp.sum(square * square.T) ** 0.25)
    bend = jnp.abs(jax.jacfwd(sde.diffusion, 1)(t, x))
    return jnp.fmin(DRIFT_SHARE / rate, NOISE_SHARE / jnp.sum(bend * bend.T))


def _projected(excess: Callable[[Array], Array], x: Array, reach: Array) -> Array:
    """The nearest state with no excess, by Newton's method, with each component measured by its reach.

    A step's excess has no mean to first order, so removing it leaves the order of the scheme as it is.
    """

    def correct(_: int, x: Array) -> Array:
        slopes, errors, move = list(jax.jacrev(excess)(x) * reach), list(excess(x)), jnp.zeros_like(x)
        while slopes:  # Gram–Schmidt over the invariants
            slope, error = slopes.pop(), errors.pop()
            direction = jnp.where(jnp.any(slope != 0), slope / apply(slope, slope), 0)
            move -= error * direction
            overlaps = [apply(other, direction) for other in slopes]
            slopes = [other - overlap * slope for other, overlap in zip(slopes, overlaps, strict=True)]
            errors = [other - overlap * error for other, overlap in zip(errors, overlaps, strict=True)]
        # Where the gradient vanishes, rounding alone would otherwise throw the state far away.
        return x + reach * move / jnp.maximum(1, jnp.abs(move).max())

    return jax.lax.fori_loop(0, PROJECTIONS, correct, x)
