"""Split an ensemble whose patterns hold conditions, and a fit to it, into one for each condition."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mdreduce.config.ensemble import EnsembleConfig
from mdreduce.config.laws import Law
from mdreduce.core.conditions import Condition, Value, condition_of, filled, label, own_runs
from mdreduce.core.errors import InputError, suggest
from mdreduce.ensemble.discovery import find_conditions

# A unit that is written straight after a condition, as in wire_{T}K.
UNIT_IN_PATH = r"[_-]?(K|bar|kbar|atm|[kMG]Pa|nm|fs|ps|ns|eV|meV)(?![^\W_])"


def split_ensemble(config: EnsembleConfig, root: str | Path = ".") -> dict[str, EnsembleConfig]:
    """By label, an ensemble that states its condition. One whose files name none has the label ""."""
    if not config.placeholders:
        return {"": config}
    given = config.model_dump(mode="json", exclude_unset=True)
    units = {name: config.units.get(name) or _unit_in_path(name, config) for name in config.placeholders}
    parts: dict[str, EnsembleConfig] = {}
    for texts in find_conditions(config.files, root):
        own = {
            name: f"{text} {units[name]}".strip() if isinstance(Value.of(text).value, float) else text
            for name, text in texts.items()
        }
        where = label(condition_of(own))
        files = [filled(pattern, texts) for pattern in config.files]
        if twin := next((part for key, part in parts.items() if key.casefold() == where.casefold()), None):
            raise InputError(f"files: {twin.files[0]} and {files[0]} are both {where}. Rename one.")
        keys = given | {"files": files, "conditions": own | config.conditions}
        keys["units"] = {name: unit for name, unit in config.units.items() if name not in units}
        if config.topology:
            keys["topology"] = filled(config.topology, texts)
        if "screen" in given:
            screen = {key: own_runs(getattr(config.screen, key), where) for key in ("keep", "drop")}
            trims = given["screen"].get("trim", {}).items()
            trim = {run: span for name, span in trims for run in own_runs([name], where)}
            keys["screen"] = given["screen"] | screen | {"trim": trim}
        parts[where] = EnsembleConfig.parse(keys)
    for name in (*config.screen.keep, *config.screen.drop, *config.screen.trim):
        if not any(own_runs([name], where) for where in parts):
            raise InputError(f"screen: {name!r} starts with no condition. {suggest(name, parts)}")
    return parts


def _unit_in_path(name: str, config: EnsembleConfig) -> str:
    found = re.search(rf"\{{{name}\}}{UNIT_IN_PATH}", "\n".join(config.files))
    return found[1] if found else ""


def comparable(conditions: Mapping[str, Condition]) -> dict[str, Condition]:
    """Each ensemble's condition under the first one's names, and in its units."""
    (first_name, first), result = next(iter(conditions.items())), {}
    for ensemble, own in conditions.items():
        if odd := sorted(own.keys() ^ first.keys()):
            raise InputError(
                f"ensemble: only one of {first_name} and {ensemble} has the condition {odd[0]!r}. State it "
                "under the other's `conditions`."
            )
        converted = {
            name: own[name] if isinstance(like.value, str) else own[name].in_unit(like.unit)
            for name, like in first.items()
        }
        if odd := [name for name, one in converted.items() if one is None]:
            raise InputError(
                f"ensemble: {first_name} and {ensemble} give {odd[0]} in units that do not agree."
            )
        result[ensemble] = {name: one for name, one in converted.items() if one}
    return result


def split_fit(
    settings: Mapping[str, Any], conditions: Mapping[str, Condition]
) -> dict[str, tuple[list[str], dict[str, Any]]]:
    """By label, the ensembles and the keys of each fit. With `per_condition` there is one, of them all."""
    if settings.get("per_condition"):
        return {"together": (list(conditions), dict(settings))}
    parts: dict[str, tuple[list[str], dict[str, Any]]] = {}
    for ensemble, condition in conditions.items():
        keys = dict(settings)
        if "holdout" in keys:
            keys["holdout"] = own_runs(keys["holdout"], label(condition))
        parts.setdefault(label(condition), ([], keys))[0].append(ensemble)
    return parts


def check_laws(laws: Mapping[str, Law], conditions: Mapping[str, Condition]) -> None:
    """Refuse a law that these conditions cannot carry."""
    known = next(iter(conditions.values()))
    for quantity, law in laws.items():
        key, names = f"laws.{quantity}.{law.form}", law.formula.names
        if not known:
            raise InputError(
                f"{key}: there are no conditions. Put one in `files`, as in wire_{{T}}K/{{run}}/log.lammps, "
                "or state each ensemble's under `conditions`."
            )
        used = [name for name in names if name in known]
        if unknown := [name for name in names if name not in known and not (law.expression and used)]:
            raise InputError(f"{key}: there is no condition {unknown[0]!r}. {suggest(unknown[0], known)}")
        for name in used:
            if words := [own[name].value for own in conditions.values() if isinstance(own[name].value, str)]:
                raise InputError(f"{key}: {name} is {words[0]!r}, which is no number. Narrow the pattern.")
        if law.at and len(used) > 1:
            raise InputError(f"laws.{quantity}.at: it needs a law of one condition. Remove it.")
