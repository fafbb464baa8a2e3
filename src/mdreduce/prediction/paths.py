"""One sample path of any model, under jit and vmap."""

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from mdreduce.core.errors import InputError
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Values
from mdreduce.numerics import schemes
from mdreduce.numerics.linear import affine_step, cholesky, matmul, matvec
from mdreduce.numerics.schemes import Equation

Method = Literal["auto", "exact", "euler", "milstein"]

# A step of `auto` is at most this share of the drift's fastest time scale, and of the noise's.
DRIFT_SHARE, NOISE_SHARE = 0.15, 0.02
# Steps start short and lengthen slowly, since the time scales at one state say little about the next.
FIRST_SHARE, GROWTH = 1 / 64, 1.2
MOST_STEPS_IN_A_ROW = 100_000
PROJECTIONS = 3


def simulate_path(
    model: BoundModel,
    p: Values,
    time: ArrayLike,
    start: ArrayLike,
    key: Array,
    method: Method = "auto",
    substeps: int = 1,
) -> Array:
    """The states (N, n) at times (N,) that never fall, from the state `start` at time[0].

    `euler` and `milstein` take `substeps` steps between rows. `auto` is `exact` for a linear model, and
    otherwise takes at least that many steps of `schemes.strang`. Whatever the model's `invariants(x, p)` give
    is held at its starting value.
    """
    time, start, dependence = jnp.asarray(time, float), jnp.asarray(start, float), model.dependence
    sde = Equation(partial(model.drift, p=p), partial(model.diffusion, p=p))
    if method == "exact" and not dependence.linear:
        raise InputError("method: only a linear model can be simulated exactly. Use auto.")
    if dependence.linear and method in ("auto", "exact"):
        later = _exact(sde, time, start, key)
    elif method == "auto" and model.implicit and dependence.diffusion is None:
        from mdreduce.models.solve import integrate_from

        return integrate_from(model, start, time, p)
    else:
        later = _stepped(sde, partial(model.invariants, p=p), time, start, key, method, substeps)
    return jnp.concatenate([start[None], later])


def _exact(sde: Equation, time: Array, start: Array, key: Array) -> Array:
    size, g = len(start), sde.diffusion(time[0], start)

    def law(gap: Array) -> tuple[Array, Array]:
        transition, shift, covariance = affine_step(
            partial(sde.drift, time[0]), jnp.zeros(size), matmul(g, g.T), gap
        )
        return gap, jnp.c_[transition, shift, cholesky(covariance)]

    def advance(carry: tuple, row: tuple[Array, Array]) -> tuple[tuple, Array]:
        (x, known), (gap, normal) = carry, row
        # Only a new gap needs a new step. This is a loop because under vmap a `cond` would always run.
        known = jax.lax.while_loop(lambda known: abs(known[0] - gap) > 1e-8 * gap, lambda _: law(gap), known)
        x = matvec(known[1], jnp.concatenate([x, jnp.ones(1), normal]))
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
    largest_move: Array
    """(n,), the most that each component has moved in a step: a scale in its own units."""
    taken: Array
    """The steps so far."""


def _stepped(
    sde: Equation,
    invariants: Callable[[Array], Array],
    time: Array,
    start: Array,
    key: Array,
    method: Method,
    substeps: int,
) -> Array:
    scheme = {"euler": schemes.euler, "milstein": schemes.milstein}.get(method, schemes.strang)
    target = invariants(start)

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
            largest_move = jnp.maximum(walker.largest_move, jnp.abs(x - walker.x))
            if len(target):
                x = _projected(lambda x: invariants(x) - target, x, largest_move)
            more = (count > 1) & jnp.isfinite(x).all()
            return _Walker(x, jnp.where(more, walker.left - step, 0), allowed, largest_move, walker.taken + 1)

        walker = jax.lax.while_loop(lambda walker: walker.left > 0, advance, walker._replace(left=gap))
        return walker, walker.x

    first = _Walker(start, jnp.zeros(()), jnp.zeros(()), jnp.zeros_like(start), jnp.zeros((), jnp.uint32))
    return jax.lax.scan(row, first, (time[1:], jnp.diff(time)))[1]


def _safe_step(sde: Equation, t: Array, x: Array) -> Array:
    """From traces of powers of the Jacobians, which do not depend on the components' units."""
    jacobian = jnp.abs(jax.jacfwd(sde.drift, 1)(t, x))
    square = matmul(jacobian, jacobian)
    rate = jnp.maximum(jnp.sqrt(jnp.trace(square)), jnp.cbrt(jnp.sum(square * jacobian.T)))
    rate = jnp.maximum(rate, jnp.sum(square * square.T) ** 0.25)
    by_noise = jnp.abs(jax.jacfwd(sde.diffusion, 1)(t, x))
    return jnp.fmin(DRIFT_SHARE / rate, NOISE_SHARE / jnp.sum(by_noise * by_noise.T))


def _projected(excess: Callable[[Array], Array], x: Array, largest_move: Array) -> Array:
    """The nearest state with no excess, by Newton's method, with each component in units of its largest move.

    A step's excess has no mean to first order, so removing it leaves the order of the scheme as it is.
    """

    def correct(_: int, x: Array) -> Array:
        gradients, errors, move = (
            list(jax.jacrev(excess)(x) * largest_move),
            list(excess(x)),
            jnp.zeros_like(x),
        )
        while gradients:  # Gram–Schmidt over the invariants
            gradient, error = gradients.pop(), errors.pop()
            direction = jnp.where(jnp.any(gradient != 0), gradient / matvec(gradient, gradient), 0)
            move -= error * direction
            overlaps = [matvec(other, direction) for other in gradients]
            gradients = [
                other - overlap * gradient for other, overlap in zip(gradients, overlaps, strict=True)
            ]
            errors = [other - overlap * error for other, overlap in zip(errors, overlaps, strict=True)]
        # Where the gradient vanishes, rounding alone would otherwise throw the state far away.
        return x + largest_move * move / jnp.maximum(1, jnp.abs(move).max())

    return jax.lax.fori_loop(0, PROJECTIONS, correct, x)
