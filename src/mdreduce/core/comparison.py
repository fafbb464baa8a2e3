"""Compare finished fits with their data and with each other, from what they store. Imports no JAX."""

import json
from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from mdreduce.core.results import Fit

COLUMNS = [
    *("data", "rank", "fit", "model", "errors", "score", "score_sd", "difference", "difference_sd"),
    *("velocity_r2", "overconfidence", "verdict"),
]


def r2_by_run(fit: Fit, name: str) -> np.ndarray:
    """The share of each run's variance that the prediction explains. Periodic values differ the short way."""
    md, mean = fit.prediction[f"{name}_md"], fit.prediction[name]
    md = md.where(np.isfinite(md) & np.isfinite(mean))
    with np.errstate(all="ignore"):
        if period := mean.attrs.get("period"):
            phase = np.exp(2j * np.pi * md / period)
            residual = np.angle(phase * np.exp(-2j * np.pi * mean / period))
            deviation = np.angle(phase * phase.sum("time").conj())
        else:
            residual, deviation = (md - mean).to_numpy(), (md - md.sum("time") / md.count("time")).to_numpy()
        return 1 - np.nansum(residual**2, axis=1) / np.nansum(deviation**2, axis=1)


def compare(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """One row for each fit that shares its data with another, the best of each group first.

    A fit that is no result, or has no score, has no rank and no numbers.
    """
    rows = []
    for group in _groups(fits):
        ranked = _ranked({name: fit for name, fit in group.items() if not fit.metrics["problems"]})
        for name in dict.fromkeys([*ranked, *group]):
            about = group[name].description
            data = f"{', '.join(about['observed'])} of {', '.join(about['ensembles'])}"
            unranked = {"verdict": "not a result" if group[name].metrics["problems"] else "not scored"}
            row = {"data": data, "fit": name, "model": about["model"], "errors": about["errors"]}
            rows.append(row | ranked.get(name, unranked))
    return pd.DataFrame(rows, columns=COLUMNS).astype({"rank": "Int64"})


def _groups(fits: Mapping[str, Fit]) -> list[dict[str, Fit]]:
    groups: dict[str, dict[str, Fit]] = {}
    for name, fit in fits.items():
        about = fit.description
        key = json.dumps(
            [sorted(about["ensembles"]), sorted(about["observed"]), about["inputs"]], sort_keys=True
        )
        groups.setdefault(key, {})[name] = fit
    return [group for group in groups.values() if len(group) > 1]


def _scores(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """A column for each fit that is scored, on the cases that all of them have."""
    held = {name: fit.groups["scores"] for name, fit in fits.items() if fit.groups.get("scores")}
    # A fit may hold several kinds of score. The last that all of them hold is the most telling.
    kinds = [kind for kind in next(iter(held.values()), ()) if all(kind in own for own in held.values())]
    scores = pd.DataFrame({name: own[kinds[-1]].to_series() for name, own in held.items() if kinds})
    return scores.dropna(axis=1, how="all").dropna()


def _ranked(fits: Mapping[str, Fit]) -> dict[str, dict[str, Any]]:
    from scipy.special import stdtrit

    scores = _scores(fits)
    order = scores.mean().dropna().sort_values(kind="stable").index
    rows = {}
    for rank, name in enumerate(order, 1):
        headline, metrics = fits[name].description["headline"], fits[name].metrics
        # Scores are compared case by case, since the runs differ from each other far more than the fits do.
        behind = scores[name] - scores[order[0]]
        if rank == 1:
            verdict = "predicts best" if len(order) > 1 else "has no rival"
        else:
            clearly = behind.mean() > stdtrit(len(behind) - 1, 0.975) * behind.sem()
            verdict = "predicts worse" if clearly else "predicts as well"
        overconfidence = (metrics["overconfidence"].get(headline[0]) if headline else None) or np.nan
        if overconfidence > 2:
            verdict += "; single-run error bars too small"
        rows[name] = {
            "rank": rank,
            "score": scores[name].mean(),
            "score_sd": scores[name].sem(),
            "difference": behind.mean(),
            "difference_sd": behind.sem(),
            "velocity_r2": np.nan if metrics["velocity_r2"] is None else metrics["velocity_r2"],
            "overconfidence": overconfidence,
            "verdict": verdict,
        }
    return rows


def disagreements(fits: Mapping[str, Fit]) -> list[str]:
    """Where two error models, on the same model and data, give intervals that do not overlap."""
    sentences = []
    for group in _groups({name: fit for name, fit in fits.items() if not fit.metrics["problems"]}):
        for (one, first), (other, second) in combinations(group.items(), 2):
            configs = [fit.description["config"] for fit in (first, second)]
            errors = [(fit.description["errors"], fit.description["kernel"]) for fit in (first, second)]
            if errors[0] == errors[1] or any(
                configs[0].get(key) != configs[1].get(key) for key in ("model", "options")
            ):
                continue
            for name in first.description["headline"]:
                if name not in second.description["headline"]:
                    continue
                a, b = first[name], second[name]
                if a["upper"] < b["lower"] or b["upper"] < a["lower"]:
                    sentences.append(
                        f"{one} ({errors[0][0]} errors) and {other} ({errors[1][0]} errors) disagree on "
                        f"{name} by more than their intervals: {a['estimate']:.4g} against "
                        f"{b['estimate']:.4g}. Trust the one whose overconfidence is nearer 1."
                    )
    return sentences
