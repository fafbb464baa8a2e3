"""Rank fits to the same data by how well they predict what they did not see. Imports no JAX."""

import json
from collections.abc import Mapping
from itertools import combinations

import numpy as np
import pandas as pd

from mdreduce.core.results import Fit

COLUMNS = [
    *("data", "rank", "fit", "model", "errors", "score", "score_sd", "difference", "difference_sd"),
    *("velocity_r2", "overconfidence", "verdict"),
]


def compare(fits: Mapping[str, Fit]) -> pd.DataFrame:
    """One row for each fit that shares its data with another, the best of each group first."""
    rows = []
    for group in _groups(fits):
        # A fit may hold several scores. The last that all of them hold is the most telling.
        kinds = [
            kind
            for kind in next(iter(group.values())).groups["scores"]
            if all(kind in fit.groups["scores"] for fit in group.values())
        ]
        if kinds:
            rows += _ranked(group, str(kinds[-1]))
    return pd.DataFrame(rows, columns=COLUMNS)


def _groups(fits: Mapping[str, Fit]) -> list[dict[str, Fit]]:
    groups: dict[str, dict[str, Fit]] = {}
    for name, fit in fits.items():
        about = fit.description
        key = json.dumps(
            [sorted(about["ensembles"]), sorted(about["observed"]), about["inputs"]], sort_keys=True
        )
        groups.setdefault(key, {})[name] = fit
    return [group for group in groups.values() if len(group) > 1]


def _ranked(group: Mapping[str, Fit], kind: str) -> list[dict]:
    from scipy.special import stdtrit

    scores = pd.DataFrame({name: fit.groups["scores"][kind].to_series() for name, fit in group.items()})
    scores = scores.dropna(axis=1, how="all").dropna().reindex(columns=list(group))
    means = scores.mean().fillna(np.inf)
    order = sorted(group, key=lambda name: (bool(group[name].metrics["problems"]), means[name]))
    rows = []
    for rank, name in enumerate(order, 1):
        about, metrics = group[name].description, group[name].metrics
        # Paired: the runs differ from each other far more than the fits do.
        behind = scores[name] - scores[order[0]]
        overconfidence = (
            metrics["overconfidence"].get(about["headline"][0], np.nan) if about["headline"] else np.nan
        )
        clearly = behind.mean() > stdtrit(len(behind) - 1, 0.975) * behind.sem()
        verdict = "predicts best" if rank == 1 else "predicts worse" if clearly else "predicts as well"
        if overconfidence > 2:
            verdict += "; single-run error bars too small"
        rows.append(
            {
                "data": f"{', '.join(about['observed'])} of {', '.join(about['ensembles'])}",
                "rank": rank,
                "fit": name,
                "model": about["model"],
                "errors": about["errors"],
                "score": scores[name].mean(),
                "score_sd": scores[name].sem(),
                "difference": behind.mean(),
                "difference_sd": behind.sem(),
                "velocity_r2": np.nan if metrics["velocity_r2"] is None else metrics["velocity_r2"],
                "overconfidence": overconfidence,
                "verdict": "not a result" if metrics["problems"] else verdict,
            }
        )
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
