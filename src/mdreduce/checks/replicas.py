"""Whether the runs that share a quantity are one experiment, so that it has one value."""

from collections.abc import Iterator
from functools import cache

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc, stdtr

from mdreduce.checks.outcome import Outcome
from mdreduce.core.findings import Finding, Repair
from mdreduce.models.setting import Trace

# Of each test. A few quantities meet a few tests, and a sound fit may be withheld once in a hundred.
FALSE_ALARM = 1e-3
# A difference under this share of a quantity is no other experiment, however well it is measured.
LEAST_DIFFERENCE = 0.02
# Runs were set up differently if the middle 80% of their temperatures or starting states span more e-folds.
LEAST_SPREAD = {"kT": 0.15, "initial": 0.6}
# The degrees of freedom that the runs' own error bars are worth.
PRIOR_DOF = 4
SIMULATED_NULLS = 20_000


def check_replicas(outcome: Outcome) -> Iterator[Finding]:
    likelihood, table = outcome.found.likelihood, outcome.summary.runs
    model, listed = likelihood.model, set(table["run"])
    # An estimator that pools the series of one simulation lists that in their place.
    by_name = {run.name if run.name in listed else run.source: run for run in model.setting.runs}
    runs = list(by_name.values())
    if table.empty or len(runs) < 2:
        return
    estimates, sd = (
        table.pivot(index="run", columns="parameter", values=each).loc[list(by_name)]
        for each in ("estimate", "sd")
    )
    conditions = np.array([run.condition for run in runs])
    split = {name.partition("[")[0] for name in outcome.summary.parameters["parameter"] if "[" in name}
    own = {
        *model.scalars(outcome.settings.per_run or []),
        *(n for n, s in likelihood.parameters.items() if s.scope == "run"),
    }
    covariates = _covariates(outcome, runs, estimates, sd)
    between, within = [], []
    for name in (name for name in model.headline if name in estimates and name not in own):
        values, errors = estimates[name].to_numpy(), sd[name].to_numpy()
        # A run that cannot measure the quantity says nothing on it.
        if (known := errors < np.abs(values)).mean() < 0.75:
            continue
        if (values[known] > 0).all():
            values, errors = np.log(np.abs(values)), errors / np.abs(values)
        else:
            values, errors = np.array([values, errors]) / np.median(np.abs(values[known]))
        if _groups_differ(values[known], errors[known], conditions[known]):
            between.append(name)
        for condition in np.unique(conditions):
            chosen = known & (conditions == condition)
            if why := _mixed(values[chosen], errors[chosen], {k: v[chosen] for k, v in covariates.items()}):
                within.append((name, why))
    for name, why in within[:1]:
        yield Finding(
            f"The runs are no replicas of one experiment: their {name} {why}. Put each experiment in "
            "an ensemble of its own.",
            fatal=True,
        )
    if shared := [name for name in between if name not in split]:
        fitted = [name for name in model.headline if name in likelihood.free and name not in own]
        yield Finding(
            f"The ensembles are different experiments: they do not share {', '.join(shared)}. Fit each by "
            "itself, or name what differs under `per_condition`.",
            withholds=shared,
            repair=Repair({"per_condition": fitted}, "The ensembles differ, so each has its own parameters."),
        )
    for name in set(between) & split:
        text = f"{name} differs between the ensembles, so only each one's own value is given."
        yield Finding(text, withholds=[name], overall_only=True)


def _covariates(
    outcome: Outcome, runs: list[Trace], estimates: pd.DataFrame, sd: pd.DataFrame
) -> dict[str, np.ndarray]:
    """The logarithm of what was set differently in these runs, although the model takes no account of it."""
    likelihood = outcome.found.likelihood
    found = {"temperature": (np.array([run.kT for run in runs]), LEAST_SPREAD["kT"])}
    for name in likelihood.free:
        spec = likelihood.parameters[name]
        # If the drift reads it, the model already allows for it.
        if spec.role == "initial" and not spec.circular and name not in likelihood.model.dependence.motion:
            size = np.abs(estimates[name].to_numpy())
            found[name] = size, max(LEAST_SPREAD["initial"], 10 * np.nanmedian(sd[name].to_numpy() / size))
    logs = {
        name: (np.log(np.where(values > 0, values, np.nan)), least) for name, (values, least) in found.items()
    }
    return {
        name: log
        for name, (log, least) in logs.items()
        if np.isfinite(log).any() and np.ptp(np.nanquantile(log, [0.1, 0.9], method="nearest")) > least
    }


def _groups_differ(values: np.ndarray, errors: np.ndarray, labels: np.ndarray) -> bool:
    """By an analysis of variance. The runs' own errors moderate the scatter, which few runs measure badly."""
    names, index, counts = np.unique(labels, return_inverse=True, return_counts=True)
    if len(names) < 2:
        return False
    means = np.bincount(index, values) / counts
    between, dof = np.sum(counts * (means - values.mean()) ** 2), len(values) - len(names)
    scatter, claimed = np.sum((values - means[index]) ** 2) / max(dof, 1), np.median(errors) ** 2
    between, chance = between / (len(names) - 1), chdtrc(len(names) - 1, between / claimed)
    if dof:
        moderated = max(scatter, (dof * scatter + PRIOR_DOF * claimed) / (dof + PRIOR_DOF))
        # Errors that are too large, as a conservative model gives, must not hide what the scatter shows.
        chance = min(
            fdtrc(len(names) - 1, dof + PRIOR_DOF, between / moderated),
            fdtrc(len(names) - 1, dof, between / (scatter + 1e-300)),
        )
    return bool(chance < FALSE_ALARM and np.ptp(means) > LEAST_DIFFERENCE)


def _mixed(values: np.ndarray, errors: np.ndarray, covariates: dict[str, np.ndarray]) -> str:
    """How these runs show that they are several experiments; "" if they do not."""
    if len(values) < 3 or np.ptp(values) < LEAST_DIFFERENCE:
        return ""
    for name, covariate in covariates.items():
        if np.isfinite(covariate).all() and np.ptp(covariate):
            correlation, dof = np.corrcoef(covariate, values)[0, 1], len(values) - 2
            t = abs(correlation) * np.sqrt(dof / (1 - correlation**2 + 1e-15))
            if 2 * stdtr(dof, -t) < 10 * FALSE_ALARM and abs(correlation) * np.ptp(values) > LEAST_DIFFERENCE:
                return f"changes with their {name}"
    if len(values) >= 4 and np.ptp(values) > 6 * np.median(errors):
        some = np.quantile(values, np.linspace(0, 1, min(len(values), 40)), method="nearest")
        if _separation(some) > _chance_separation(len(some)):
            return "falls into separate groups"
    return ""


def _separation(values: np.ndarray) -> np.ndarray:
    """The widest gap in values (..., n) that has two or more on each side, over the scatter there."""
    values, count = np.sort(values, axis=-1), values.shape[-1]
    ratios = []
    for cut in range(2, count - 1):
        low, high = values[..., :cut], values[..., cut:]
        scatter = np.sqrt((low.var(axis=-1) * cut + high.var(axis=-1) * (count - cut)) / (count - 2))
        ratios.append((high[..., 0] - low[..., -1]) / (scatter + 1e-300))
    return np.max(ratios, axis=0)


@cache
def _chance_separation(count: int) -> float:
    """What replicas reach once in a thousand. Their estimates have tails like those of a Student's t."""
    draws = np.random.default_rng(0).standard_t(5, (SIMULATED_NULLS, count))
    return float(np.quantile(_separation(draws), 1 - FALSE_ALARM))
