"""The user's priors, in the data's units."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
import xarray as xr

from mdreduce.config import priors as config
from mdreduce.config.fit import FitSettings
from mdreduce.core import units
from mdreduce.core.errors import InputError
from mdreduce.likelihoods.protocol import Likelihood
from mdreduce.models.bound import BoundModel
from mdreduce.models.parameters import Parameter

UNITLESS = {("lognormal", "sigma"), ("gamma", "shape"), ("student_t", "nu")}
POSITIVE = {"sigma", "median", "scale"}


class Prior(NamedTuple):
    distribution: Any
    """From NumPyro."""
    lower: float
    upper: float
    text: str
    from_user: bool = True


def priors_for(likelihood: Likelihood, settings: FitSettings) -> dict[str, Prior]:
    """The priors that the fit uses, by parameter."""
    if settings.method == "mle":
        return {}
    model, found = likelihood.model, {}
    given = {element: prior for name, prior in settings.priors.items() for element in model.scalars([name])}
    for name in likelihood.free:
        spec = likelihood.parameters[name]
        if name in given:
            found[name] = _converted(given[name], name, model.unit_of(spec), spec)
        elif spec.unsigned and settings.errors in ("student_t", "copula"):
            largest = max(np.nanmax(run.values[spec.unit]) for run in model.setting.runs)
            wide = config.Prior.parse({"half_normal": {"sigma": float(spec.prior_width * largest)}})
            found[name] = _converted(wide, name, "", spec)._replace(from_user=False)
    return found


def prior_draws(
    priors: Mapping[str, Prior], model: BoundModel, specs: Mapping[str, Parameter], seed: int, count: int
) -> xr.Dataset:
    """Of the user's priors, as ArviZ's group. A draw that is out of bounds is NaN."""
    variables = {}
    for name, prior in priors.items():
        if prior.from_user:
            draws = np.asarray(prior.distribution.sample(jax.random.key(seed), (1, count)))
            inside = np.where((draws > prior.lower) & (draws < prior.upper), draws, np.nan)
            variables[name] = (("chain", "draw"), inside, {"units": model.unit_of(specs[name])})
    return xr.Dataset(variables, {"chain": [0], "draw": np.arange(count)})


def _converted(prior: config.Prior, name: str, unit: str, spec: Parameter) -> Prior:
    """The prior of one parameter, cut off at the parameter's own minimum."""
    from numpyro import distributions

    family, where = prior.family, f"priors.{name}.{prior.family}"
    given = {
        key: units.convert(value, "1" if (family, key) in UNITLESS else unit, f"{where}.{key}", spec.angular)
        for key, value in getattr(prior, family)
    }
    for key in POSITIVE & set(given):
        if given[key] <= 0:
            raise InputError(f"{where}.{key}: give a number above zero, not {given[key]:g}.")
    lower = given.get("lower", -np.inf if family in ("normal", "student_t") else 0.0)
    lower, upper = max(lower, -np.inf if spec.minimum is None else spec.minimum), given.get("upper", np.inf)
    if lower >= upper:
        raise InputError(f"{where}.upper: give a number above {lower:g}, not {upper:g}.")
    build = {
        "normal": lambda mean, sigma: distributions.Normal(mean, sigma),
        "lognormal": lambda median, sigma: distributions.LogNormal(np.log(median), sigma),
        "uniform": lambda lower, upper: distributions.Uniform(lower, upper),
        "half_normal": lambda sigma: distributions.HalfNormal(sigma),
        "gamma": lambda shape, scale: distributions.Gamma(shape, 1 / scale),
        "student_t": lambda nu, mean, sigma: distributions.StudentT(nu, mean, sigma),
    }
    arguments = ", ".join(f"{key} {value:g}" for key, value in given.items())
    return Prior(build[family](**given), lower, upper, f"{family} ({arguments})")  # type: ignore[operator]
