"""Say in plain words why a fit is no result, or what to distrust in it."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd

from mdreduce.inference.estimate import WIDEST_IDENTIFIED, Estimate

WORST_RHAT = 1.05
FEWEST_EFFECTIVE_DRAWS = 100
MOST_OVERCONFIDENCE = 2.0
FEWEST_RUNS_FOR_SCATTER = 3


class Finding(NamedTuple):
    text: str
    fatal: bool = False


def overconfidence(runs: pd.DataFrame) -> dict[str, float]:
    """The scatter between runs over the median error that one run reports. 1 is honest."""
    grouped = runs.dropna().groupby("parameter", sort=False)
    ratios = grouped["estimate"].std() / grouped["sd"].median()
    enough = grouped.size() >= FEWEST_RUNS_FOR_SCATTER
    return {str(name): float(ratio) for name, ratio in ratios[enough].items() if np.isfinite(ratio)}


def findings(found: Estimate, ratios: dict[str, float]) -> list[Finding]:
    return [
        *_convergence(found),
        *_identification(found),
        *_priors(found),
        *_sampling(found),
        *_honesty(found, ratios),
    ]


def _convergence(found: Estimate) -> Iterator[Finding]:
    runs = found.objective.likelihood.model.setting.runs
    if not found.optimum.converged.any():
        yield Finding(
            "The fit did not converge. Check that the model suits the data, and give `start` values or hold some "
            "parameters as `constants`.",
            fatal=True,
        )
    elif found.scheme == "scatter" and not found.apart.converged.all():
        failed = [
            run.name for run, converged in zip(runs, found.apart.converged, strict=True) if not converged
        ]
        listed = ", ".join(failed[:10]) + (", ..." if len(failed) > 10 else "")
        yield Finding(
            f"{len(failed)} of {len(runs)} runs found no optimum and are left out of the estimate: {listed}."
        )


def _identification(found: Estimate) -> Iterator[Finding]:
    coordinates, errors = found.objective.coordinates, found.objective.likelihood.own
    loose = [
        (name, spec.role != "background")
        for name, spec, sd in zip(coordinates.names, coordinates.specs, found.laplace_sd, strict=True)
        if sd > WIDEST_IDENTIFIED and name not in errors and name not in coordinates.priors
    ]
    for fatal in (True, False):
        if names := [name for name, matters in loose if matters == fatal]:
            yield Finding(
                f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} not identified by the data: very different "
                "values fit as well. Hold a parameter under `constants`, use a simpler model, or fit longer runs.",
                fatal,
            )


def _priors(found: Estimate) -> Iterator[Finding]:
    """A prior rules if it gives most of the posterior's precision, or holds it far from the data's optimum."""
    coordinates = found.objective.coordinates
    runs, sd = len(found.u), found.laplace_sd
    for index, name in enumerate(coordinates.names):
        if name not in coordinates.priors:
            continue
        u, step = float(np.median(found.optimum.u[..., index])), 1e-3 * min(sd[index], 1)
        points = u + step * np.array([-1.0, 0.0, 1.0])
        below, at, above = np.asarray(jax.jit(coordinates.log_prior, static_argnums=0)(index, points))
        force, bend = (above - below) / (2 * step), (above - 2 * at + below) / step**2
        stretch = np.diff(coordinates.axes[index].log_slope(points[::2]))[0] / (2 * step)
        # Runs fitted apart each carry a share of the prior, and pool to a narrower interval.
        variance = sd[index] ** 2 / (runs if found.scheme == "scatter" and not found.per_run[index] else 1)
        fatal = coordinates.specs[index].role == "dynamics"
        if variance * (force * stretch - bend) > 0.5:
            yield Finding(
                f"{name} is ruled by its prior, which says more about it than the data do. Widen the prior, or add data.",
                fatal,
            )
        elif abs(force) * np.sqrt(variance) > 2:
            yield Finding(
                f"{name} is ruled by its prior, which holds it far from what the data favour. Check the prior and its units.",
                fatal,
            )


def _sampling(found: Estimate) -> Iterator[Finding]:
    if found.draws is None:
        return
    checks, total = found.draws.diagnostics, found.draws.statistics["diverging"].size
    if not checks["rhat_max"] < WORST_RHAT:
        yield Finding(
            f"The chains did not converge (R-hat {checks['rhat_max']:.2f}). Raise `warmup` and `draws`, or simplify the model.",
            True,
        )
    elif checks["ess_min"] < FEWEST_EFFECTIVE_DRAWS:
        yield Finding(f"The chains are worth only {checks['ess_min']:.0f} independent draws. Raise `draws`.")
    if checks["divergences"]:
        text = f"{checks['divergences']} of {total} draws diverged, so the posterior's tails may be cut short. Simplify the model or its errors."
        yield Finding(text, fatal=checks["divergences"] > total / 20)


def _honesty(found: Estimate, ratios: dict[str, float]) -> Iterator[Finding]:
    name = next((name for name in headline(found) if name in ratios), None)
    if name is None or ratios[name] < MOST_OVERCONFIDENCE:
        return
    scatter = f"{name} scatters between runs {ratios[name]:.1f} times more than their own error bars say"
    if found.scheme == "shared":
        yield Finding(
            f"{scatter}, so its interval is too narrow by about that factor. Use pooling: replicas."
        )
    else:
        yield Finding(f"{scatter}. The pooled interval allows for that; those of single runs do not.")


def headline(found: Estimate) -> list[str]:
    model, free = found.objective.likelihood.model, found.objective.coordinates.names
    dynamics = [name for name, spec in model.parameters.items() if spec.role == "dynamics"]
    names = [
        name
        for name in model.headline or [*dynamics, *model.derived]
        if name in free or name in model.derived
    ]
    return names or free[:1]
