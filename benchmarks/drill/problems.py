"""A problem with a known answer, and how a fit to it is judged."""

import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

import mdreduce

# A fit to a misfit may lie this share outside its interval before it counts as wrong.
HARMLESS = 0.02


class Problem(NamedTuple):
    name: str
    make: Callable[[np.random.Generator], Any]
    """Gives traces, or a list of them."""
    keys: Mapping[str, Any]
    """Of `mdreduce.fit`. A model of one's own is a file of this folder."""
    quantity: str
    truth: float | None
    """None if the quantity has no true value, so that it must be withheld."""
    misfit: bool = False
    """Whether the model is false."""
    late: bool = False
    """Whether it was written after the checks were finished."""


class Answer(NamedTuple):
    verdict: str
    """right, missed or withheld for a true model; right, wrong or withheld for a misfit; or crashed."""
    text: str
    runs_covered: int = 0
    runs: int = 0
    """How many runs have an interval of their own."""


def traces(time: np.ndarray, **variables: np.ndarray) -> xr.Dataset:
    """Each variable is (runs, rows)."""
    runs = [f"run_{n}" for n in range(len(next(iter(variables.values()))))]
    columns = {name: (("run", "time"), values) for name, values in variables.items()}
    return xr.Dataset(columns, {"run": runs, "time": time})


def answer(problem: Problem, random: np.random.Generator) -> Answer:
    try:
        with warnings.catch_warnings(action="ignore"):
            fit = mdreduce.fit(problem.make(random), **problem.keys, root=Path(__file__).parent)
    except mdreduce.InputError as error:
        return Answer("withheld", str(error))
    except Exception as error:
        return Answer("crashed", f"{type(error).__name__}: {error}")
    if fit.metrics["problems"] or problem.quantity in fit.metrics["withheld"]:
        return Answer("withheld", fit.metrics["withheld"].get(problem.quantity) or fit.metrics["problems"][0])
    found, truth = fit[problem.quantity], problem.truth
    text = f"{found.estimate:.4g} ({found.lower:.4g} to {found.upper:.4g}) for {truth}"
    if truth is None:
        return Answer("wrong", text)
    if problem.misfit:
        # One and a half half-widths are three standard errors, so chance alone seldom makes an answer wrong.
        edge = found.upper if truth > found.estimate else found.lower
        allowed = 1.5 * abs(edge - found.estimate) + HARMLESS * abs(truth)
        return Answer("right" if abs(found.estimate - truth) <= allowed else "wrong", text)
    each = fit.runs[fit.runs["parameter"] == problem.quantity].dropna()
    covered = int(((each["lower"] <= truth) & (truth <= each["upper"])).sum())
    return Answer("right" if found.lower <= truth <= found.upper else "missed", text, covered, len(each))
