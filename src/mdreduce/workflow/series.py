"""The study with an ensemble and a fit for each condition, under names such as "wire/T=300"."""

from typing import Any, NamedTuple

from mdreduce.config.ensemble import EnsembleConfig
from mdreduce.config.limits import MOST_ENSEMBLES, MOST_FITS_IN_ALL_CONDITIONS
from mdreduce.config.study import FitJob, Study
from mdreduce.core.conditions import Condition, condition_of, entry_of
from mdreduce.core.errors import InputError
from mdreduce.ensemble.conditions import check_laws, comparable, split_ensemble, split_fit


class SeriesPlan(NamedTuple):
    """What gathers the fits of one entry of the config."""

    conditions: dict[str, Condition]
    """By ensemble."""
    parts: dict[str, list[str]]
    """The ensembles of each fit."""
    laws: dict[str, Any]


def split_study(study: Study) -> tuple[Study, dict[str, SeriesPlan]]:
    ensembles: dict[str, EnsembleConfig] = {}
    for name, config in study.ensembles.items():
        try:
            ensembles |= {_joined(name, where): part for where, part in split_ensemble(config).items()}
        except InputError as error:
            raise InputError(f"ensembles.{name}.{error}") from None
        if len(ensembles) > MOST_ENSEMBLES:
            raise InputError(f"ensembles: they have over {MOST_ENSEMBLES:,} conditions. Split the study.")
    fits: dict[str, FitJob] = {}
    series: dict[str, SeriesPlan] = {}
    for name, fit in study.fits.items():
        members = [one for entry in fit.ensemble for one in ensembles if entry_of(one) == entry]
        conditions = {one: condition_of(ensembles[one].conditions) for one in members}
        # A list of ensembles is fitted in one likelihood, unless a law needs each one's own result.
        if members == fit.ensemble and not (fit.laws or (fit.per_condition and all(conditions.values()))):
            fits[name] = fit
            continue
        try:
            conditions = comparable(conditions)
            check_laws(fit.laws, conditions)
        except InputError as error:
            raise InputError(f"fits.{name}.{error}") from None
        parts = {_joined(name, where): part for where, part in split_fit(fit.settings, conditions).items()}
        for key, (own, settings) in parts.items():
            fits[key] = FitJob.parse({**settings, "ensemble": own, "gpu": fit.gpu}, f"fits.{name}")
        if len(fits) > MOST_FITS_IN_ALL_CONDITIONS:
            raise InputError(
                f"fits: over all conditions they exceed {MOST_FITS_IN_ALL_CONDITIONS:,}. Give fewer."
            )
        laws = fit.model_dump(mode="json", exclude_unset=True).get("laws", {})
        series[name] = SeriesPlan(conditions, {key: own for key, (own, _) in parts.items()}, laws)
    return study.model_copy(update={"ensembles": ensembles, "fits": fits}), series


def _joined(name: str, where: str) -> str:
    return f"{name}/{where}" if where else name
