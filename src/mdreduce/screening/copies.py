"""Runs that hold the same numbers as another run, and so are no replicas.

Two runs are copies if each of the user's variables agrees in every row that both have, to the digits that the
coarser one was printed with. Rows are counted from the start and from the end, so either may have been cut.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from mdreduce.ensemble.traces import Run, in_common_units, unstack
from mdreduce.ensemble.trimming import apply_screening
from mdreduce.screening import thresholds
from mdreduce.screening.evidence import own_variables

COPY = "is a copy of "
# The precision of a column is read from this many of its rows.
ROWS_FOR_PRECISION = 64
# Runs that agree in the last row are compared in this many rows before they are compared in all.
PROBE_ROWS = 4


class Column(NamedTuple):
    """The finite values of one variable, and the most that rounding can have moved each."""

    values: np.ndarray
    tolerance: np.ndarray


Columns = dict[str, Column]


def find_copies(runs: Sequence[Run]) -> dict[int, int]:
    """For each copy, the index of the run to keep: the longest, then the most precise, then the first."""
    if len(runs) < 2:
        return {}
    with np.errstate(all="ignore"):
        columns = [_columns(run) for run in runs]
        candidates = [index for index, own in enumerate(columns) if _digits(own) >= thresholds.COPY_DIGITS]
        candidates.sort(key=lambda index: (-_rows(columns[index]), -round(_digits(columns[index]), 6)))
        originals = dict(_matches({index: columns[index] for index in candidates}))
        if len({_rows(columns[index]) for index in candidates}) > 1:
            left = {index: _part(columns[index], slice(None, None, -1)) for index in candidates}
            originals |= _matches({index: own for index, own in left.items() if index not in originals})
    return {copy: originals.get(original, original) for copy, original in originals.items()}


def copy_reason(original: str) -> str:
    return f"{COPY}{original}: it has the same numbers, as a copied file or a repeated seed gives"


def is_copy(verdicts: pd.DataFrame) -> pd.Series:
    """Which rows of the verdicts drop a run as a copy."""
    return verdicts["reason"].astype(str).str.startswith(COPY)


def drop_copies_between(
    ensembles: Mapping[str, xr.Dataset], verdicts: Mapping[str, pd.DataFrame], observed: Sequence[str]
) -> tuple[dict[str, pd.DataFrame], list[str]]:
    """The verdicts for one fit, without the runs that are copies in what it observes, and warnings on those.

    Screening cannot see a copy in another ensemble, nor replicas that share just the observed column.
    """
    kept = [
        (name, run)
        for name, traces in ensembles.items()
        for run in unstack(apply_screening(traces, verdicts[name]))
    ]
    as_observed = [
        replace(run, values={key: values for key, values in run.values.items() if key in observed})
        for run in in_common_units([run for _, run in kept])
    ]
    reasons: dict[str, dict[str, str]] = {name: {} for name in ensembles}
    for copy, original in sorted(find_copies(as_observed).items()):
        (name, run), (other_name, other) = kept[copy], kept[original]
        # A whole copy within one ensemble has passed screening only because the config asks for it.
        if name != other_name or not find_copies([run, other]):
            reasons[name][run.name] = copy_reason(f"{other_name}/{other.name}")
    changed, warnings = {}, []
    for name, found in reasons.items():
        table = changed[name] = verdicts[name].copy()
        if found:
            rows = table["run"].astype(str).isin(found)
            table.loc[rows, ["status", "start", "end"]] = ["drop", np.nan, np.nan]
            table.loc[rows, "reason"] = table["run"][rows].astype(str).map(found)
            run_name, reason = next(iter(found.items()))
            warnings.append(
                f"Left out of {name} as copies in {' and '.join(observed)}: {len(found)} run(s). "
                f"For one, {name}/{run_name} {reason}."
            )
    return changed, warnings


def _columns(run: Run) -> Columns:
    finite = {name: run.values[name][np.isfinite(run.values[name])] for name in own_variables(run)}
    return {name: Column(values, _tolerance(values)) for name, values in finite.items() if len(values)}


def _tolerance(values: np.ndarray) -> np.ndarray:
    """Half of the last printed digit, whether the format fixes the decimals or the significant digits."""
    leading = 10 ** np.floor(np.log10(np.abs(values)))
    sample = slice(None, None, -(-len(values) // ROWS_FOR_PRECISION))
    decimals = _last_digit(values[sample])
    significant = _last_digit(np.nan_to_num(values[sample] / leading[sample])) * leading
    return np.maximum(decimals, significant) / 2 + thresholds.COPY_PRECISION * np.abs(values)


def _last_digit(values: np.ndarray) -> float:
    """The largest power of ten, from 1 down, of which all the values are whole multiples; else 0."""
    steps = 10.0 ** -np.arange(13)
    multiples = values / steps[:, None]
    whole = (np.abs(multiples - np.rint(multiples)) <= 1e-12 * np.abs(multiples)).all(axis=1)
    return float(steps[whole].max(initial=0))


def _rows(columns: Columns) -> int:
    return sum(len(column.values) for column in columns.values())


def _part(columns: Columns, rows: slice) -> Columns:
    return {name: Column(values[rows], tolerance[rows]) for name, (values, tolerance) in columns.items()}


def _digits(columns: Columns) -> float:
    """How many digits the changes from row to row hold. A constant column holds none."""
    ratios = [
        np.abs(np.diff(values)) / (tolerance[1:] + tolerance[:-1]) for values, tolerance in columns.values()
    ]
    return float(sum(np.log10(ratio[ratio > 1]).sum() for ratio in ratios))


def _agree(one: Column, other: Column) -> np.ndarray:
    # The finer run was rounded too, by at most a tenth as much.
    return np.abs(one.values - other.values) <= 1.1 * np.maximum(one.tolerance, other.tolerance)


def _are_copies(one: Columns, other: Columns) -> bool:
    shared = {}
    for name in one.keys() & other.keys():
        rows = min(len(one[name].values), len(other[name].values))
        first, second = (Column(*(array[:rows] for array in run[name])) for run in (one, other))
        if not _agree(first, second).all():
            return False
        shared[name] = Column(first.values, np.maximum(first.tolerance, second.tolerance))
    return _digits(shared) >= thresholds.COPY_DIGITS


def _matches(runs: dict[int, Columns]) -> Iterator[tuple[int, int]]:
    """Each run that is a copy of an earlier one, with that one. The runs come longest first.

    A run looks up its last value in a sorted table of that row, so it is compared with very few others.
    """
    indices, ordered = list(runs), list(runs.values())

    @cache
    def across_runs(name: str, row: int) -> tuple[Column, np.ndarray, np.ndarray, float]:
        """One row of every run, the order that sorts it, its sorted values and its largest tolerance."""
        cells = np.full((2, len(ordered)), np.nan)
        for position, run in enumerate(ordered):
            if name in run and row < len(run[name].values):
                cells[:, position] = run[name].values[row], run[name].tolerance[row]
        order = np.argsort(cells[0])
        return Column(*cells), order, cells[0, order], np.nanmax(cells[1])

    def near(name: str, column: Column) -> np.ndarray:
        _, order, values, tolerance = across_runs(name, len(column.values) - 1)
        first = np.searchsorted(values, column.values[-1] - 2 * tolerance, side="left")
        return order[first : np.searchsorted(values, column.values[-1] + 2 * tolerance, side="right")]

    is_original = np.zeros(len(ordered), bool)
    for position, run in enumerate(ordered):
        name, others = min(((name, near(name, run[name])) for name in run), key=lambda pair: len(pair[1]))
        others = np.sort(others[is_original[others]])
        for row in np.linspace(0, len(run[name].values) - 1, PROBE_ROWS, dtype=int) if others.size else ():
            values, tolerance = across_runs(name, row)[0]
            own = Column(values[position], tolerance[position])
            others = others[_agree(own, Column(values[others], tolerance[others]))]
        original = next((other for other in others if _are_copies(run, ordered[other])), None)
        if original is None:
            is_original[position] = True
        else:
            yield indices[position], indices[original]
