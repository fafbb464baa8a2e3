"""Fit a model at each condition of a study, from Python."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from mdreduce.api.fitting import by_name, check_fit, fit
from mdreduce.api.series import name_in_fit, series_of
from mdreduce.config.fit import FitConfig
from mdreduce.core.conditions import stated
from mdreduce.core.errors import InputError
from mdreduce.core.results import Fit
from mdreduce.core.series_of_fits import Series
from mdreduce.ensemble.conditions import check_laws, comparable, split_fit


def fit_conditions(
    ensembles: Sequence[xr.Dataset] | Mapping[str, xr.Dataset],
    *,
    screening: Mapping[str, pd.DataFrame] | None = None,
    seed: int = 0,
    root: str | Path = ".",
    **keys: Any,
) -> Series:
    """Fit each condition that `load_conditions` found, or each of several ensembles that state theirs.

    The arguments are those of `fit`, and `laws`. A condition that fails leaves a gap, unless they all do.
    """
    traces = by_name(ensembles, xr.Dataset)
    config = FitConfig.parse({**keys, "ensemble": list(traces)})
    settings = config.model_dump(mode="json", exclude_unset=True, exclude={"ensemble", "laws"})
    conditions = comparable({name: stated(one) for name, one in traces.items()})
    if not all(conditions.values()):
        raise InputError("ensembles: they have no conditions. Use load_conditions, or give `conditions`.")
    check_laws(config.laws, conditions)
    parts = split_fit(settings, conditions)
    fits: dict[str, Fit | str] = {}
    for part, (names, own) in parts.items():
        inner = {name_in_fit(name, len(names)): name for name in names}
        try:
            if problem := next(filter(None, (traces[name].attrs.get("problem") for name in names)), ""):
                raise InputError(problem)
            data = {key: traces[name] for key, name in inner.items()}
            if config.laws and not any(isinstance(one, Fit) for one in fits.values()):
                check_fit(data, root, config.laws, **own)
            verdicts = screening and {
                key: screening[name] for key, name in inner.items() if name in screening
            }
            fits[part] = fit(data, screening=verdicts or None, seed=seed, root=root, **own)
        except InputError as error:
            fits[part] = str(error)
    if all(isinstance(one, str) for one in fits.values()):
        raise InputError(next(iter(fits.values())))
    return series_of(conditions, {part: names for part, (names, _) in parts.items()}, fits, config.laws)
