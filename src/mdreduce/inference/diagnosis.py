"""What the optimiser and the sampler show to be wrong with a fit, in plain words."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import jax
import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtri, stdtrit

from mdreduce.core.findings import Finding, ModelError
from mdreduce.inference.pool import LEAST_SHARE_FITTED_ALONE, UPPER, WIDEST_IDENTIFIED

if TYPE_CHECKING:
    from mdreduce.inference.parametric import Parametric

WIDEST_INTERVAL = 4
WORST_RHAT = 1.05
FEWEST_EFFECTIVE_DRAWS = 100
# In robust standard deviations between runs, and as a share of the value.
STRAY, LEAST_STRAY = 10, 0.1
FEWEST_RUNS_FOR_SCATTER = 3
MUCH_VAGUER = 3
# A term with a free rate fits noise better than its count of parameters suggests.
CHANCE_OF_AN_IDLE_TERM = 0.005


def overconfidence(runs: pd.DataFrame) -> dict[str, float]:
    """The scatter between runs over the median error that one run reports. 1 is honest."""
    ratios = {}
    for name, each in runs.dropna().groupby("parameter", sort=False):
        estimates, sd = each["estimate"].to_numpy(), each["sd"].to_numpy()
        typical = np.median(sd)
        # Where one run cannot measure a parameter, the ratio says nothing.
        if len(each) >= FEWEST_RUNS_FOR_SCATTER and 0 < typical < abs(np.median(estimates)):
            # A much shorter run says that it is vague, and is judged by its own error.
            errors = np.where(sd > MUCH_VAGUER * typical, sd / typical, 1)
            deviations = (estimates - np.average(estimates, weights=errors**-2.0)) / errors
            ratios[str(name)] = float(np.sqrt(np.sum(deviations**2) / (len(each) - 1)) / typical)
    return ratios


def findings(found: "Parametric", runs: pd.DataFrame) -> list[Finding]:
    return [
        *_convergence(found),
        *_identification(found),
        *_too_vague(found),
        *_idle_terms(found),
        *_priors(found),
        *_sampling(found),
        *_strays(found, runs),
    ]


def _listed(found: "Parametric", chosen: np.ndarray) -> str:
    runs = found.likelihood.model.setting.runs
    names = [runs[index].name for index in np.flatnonzero(chosen).tolist()]
    return f"{len(names)} of {len(runs)} runs ({', '.join(names[:10])}{', ...' if len(names) > 10 else ''})"


def _convergence(found: "Parametric") -> Iterator[Finding]:
    if not found.optimum.converged.any():
        yield Finding(
            "The fit did not converge. Check that the model suits the data, and give `start` values or hold "
            "some parameters as `constants`.",
            fatal=True,
        )
    elif found.scheme == "scatter" and not found.apart.converged.all():
        yield Finding(f"{_listed(found, ~found.apart.converged)} found no optimum, and are left out.")


def _identification(found: "Parametric") -> Iterator[Finding]:
    coordinates, errors = found.objective.coordinates, found.likelihood.own
    loose = [
        (name, spec.role != "background")
        for name, spec, sd in zip(coordinates.names, coordinates.specs, found.laplace_sd, strict=True)
        if sd > WIDEST_IDENTIFIED
        and not spec.optional
        and name not in errors
        and name not in coordinates.priors
    ]
    for matter in (True, False):
        if names := [name for name, matters in loose if matters == matter]:
            yield Finding(
                f"{', '.join(names)} {'is' if len(names) == 1 else 'are'} not identified by the data: very "
                "different values fit as well. Hold a parameter under `constants`, use a simpler model, or "
                "fit longer runs.",
                withholds=names if matter else (),
            )


def _too_vague(found: "Parametric") -> Iterator[Finding]:
    """Two runs give a wide interval for lack of degrees of freedom alone, so those are not counted."""
    coordinates, pooled = found.objective.coordinates, found.pooled
    spans = 2 * np.sqrt(np.diag(pooled.covariance)) * stdtrit(np.maximum(pooled.dof, 3), UPPER)
    for name, transform, span in zip(coordinates.names, coordinates.transforms, spans, strict=True):
        is_logarithm = transform.lower == 0 and transform.upper == np.inf
        errors = [each.sd for each in found.findings if isinstance(each, ModelError) and each.name == name]
        widened = np.hypot(span, 2 * ndtri(UPPER) * max(errors, default=0))
        if name in headline(found) and is_logarithm and widened > np.log(WIDEST_INTERVAL):
            yield Finding(
                f"{name} is not identified by the data: its interval spans over a factor of "
                f"{WIDEST_INTERVAL}. Fit more runs or longer ones, or hold a parameter under `constants`.",
                withholds=[name],
            )


def _idle_terms(found: "Parametric") -> Iterator[Finding]:
    """In a sum of independent terms, one that could start at zero describes nothing."""
    coordinates, optimum = found.objective.coordinates, found.optimum
    if found.likelihood.model.hooks.independent_blocks == 1:
        return
    variance = np.diagonal(optimum.whitening.covariance(optimum.problem), axis1=2, axis2=3)
    squares = (optimum.u**2 / variance).reshape(found.u.shape)
    for index, (name, spec) in enumerate(zip(coordinates.names, coordinates.specs, strict=True)):
        signed = (
            spec.role == "initial" and not spec.circular and coordinates.transforms[index].lower == -np.inf
        )
        if signed and chdtrc(len(squares), squares[:, index].sum()) > CHANCE_OF_AN_IDLE_TERM:
            yield Finding(
                f"The term with {name} is not identified by the data: it could be zero. Use fewer terms.",
                fatal=True,
            )


def _priors(found: "Parametric") -> Iterator[Finding]:
    """A prior rules if it gives most of the precision, or holds the estimate far from the data's optimum."""
    coordinates, sd = found.objective.coordinates, found.laplace_sd
    for index, name in enumerate(coordinates.names):
        if name not in coordinates.priors or not coordinates.priors[name].from_user:
            continue
        u, step = float(np.median(found.optimum.u[..., index])), 1e-3 * min(sd[index], 1)
        points = u + step * np.array([-1.0, 0.0, 1.0])
        below, at, above = np.asarray(jax.jit(coordinates.log_prior, static_argnums=0)(index, points))
        gradient, curvature = (above - below) / (2 * step), (above - 2 * at + below) / step**2
        stretch = np.diff(coordinates.transforms[index].log_jacobian(points[::2]))[0] / (2 * step)
        # Runs fitted apart each carry a share of the prior, and pool to a narrower interval.
        pooled = found.scheme == "scatter" and not found.per_run[index]
        variance = sd[index] ** 2 / (len(found.u) if pooled else 1)
        if variance * (gradient * stretch - curvature) > 0.5:
            why = "says more about it than the data do. Widen the prior, or add data"
        elif abs(gradient) * np.sqrt(variance) > 2:
            why = "holds it far from what the data favour. Check the prior and its units"
        else:
            continue
        yield Finding(
            f"{name} is ruled by its prior, which {why}.", coordinates.specs[index].role == "dynamics"
        )


def _sampling(found: "Parametric") -> Iterator[Finding]:
    if found.draws is None:
        return
    checks, total = found.draws.diagnostics, found.draws.statistics["diverging"].size
    unmixed = ~(found.draws.rhat.max(axis=1) < WORST_RHAT)
    remedy = "Raise `warmup` and `draws`, or simplify the model"
    if found.scheme == "scatter" and 0 < unmixed.mean() <= 1 - LEAST_SHARE_FITTED_ALONE:
        yield Finding(
            f"The chains of {_listed(found, unmixed)} disagree, so their own intervals are not to be "
            "trusted. The pooled one rests on the scatter between runs, and holds."
        )
    elif unmixed.any():
        yield Finding(f"The chains did not converge (R-hat {checks['rhat_max']:.2f}). {remedy}.", fatal=True)
    elif checks["ess_min"] < FEWEST_EFFECTIVE_DRAWS:
        yield Finding(f"The chains are worth only {checks['ess_min']:.0f} independent draws. {remedy}.")
    if checks["divergences"] > total / 500:
        yield Finding(
            f"{checks['divergences']} of {total} draws diverged, so the posterior's tails may be cut short. "
            "Simplify the model or its errors.",
            fatal=checks["divergences"] > total / 20,
        )


def _strays(found: "Parametric", runs: pd.DataFrame) -> Iterator[Finding]:
    """A run whose answer is far from all the others' did something else."""
    for name in headline(found):
        estimate, sd = runs.loc[runs["parameter"] == name, ["estimate", "sd"]].to_numpy().T
        if (
            name in found.likelihood.free
            and np.isfinite(estimate).sum() >= FEWEST_RUNS_FOR_SCATTER
            and not found.conditions
        ):
            deviations = np.abs(estimate - np.nanmedian(estimate))
            usual = STRAY * np.maximum(1.48 * np.nanmedian(deviations), sd)
            if (strays := deviations > np.maximum(usual, LEAST_STRAY * abs(np.nanmedian(estimate)))).any():
                yield Finding(
                    f"{name} scatters because {_listed(found, strays)} lie far from the rest. The pooled "
                    "interval allows for that. Look at them, and drop them under `screen` if they failed."
                )


def headline(found: "Parametric") -> list[str]:
    model, free = found.likelihood.model, found.likelihood.free
    return [name for name in model.headline if name in free or name in model.derived] or free[:1]
