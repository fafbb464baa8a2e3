"""`mdreduce init`: a commented config.yaml that runs as it stands."""

import json
import re
import shutil
import textwrap
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from mdreduce.commands.choose import Choice, choose_variables
from mdreduce.commands.first_choice import FirstChoice, first_choice
from mdreduce.commands.inspect import printable
from mdreduce.commands.survey import Series, survey
from mdreduce.config.catalogue import BUILT_IN
from mdreduce.config.study import TAKEN_IN_RESULTS
from mdreduce.core.bundle import BUNDLE
from mdreduce.core.errors import InputError
from mdreduce.core.storage import whole_file
from mdreduce.ensemble import check_ensemble
from mdreduce.ensemble.discovery import RUN, find_runs
from mdreduce.readers import read
from mdreduce.workflow.sample import sample_traces

CONFIG = Path("config.yaml")
MOST_COLUMNS_LISTED = 40
MOST_ATOMS_TAKEN = 32
# Below this share of the runs, a file is left out: every run that lacked it would be dropped.
COMPLETE_ENOUGH = 0.75
HEADER = """\
# Written by `mdreduce init`. Check `variables` and `model`, then start with `mdreduce run`.
# `mdreduce inspect FILE` shows a file's blocks, columns and units. Paths count from this folder.
seed: 0
"""
TEMPLATE = """\
ensembles:
  runs:
    files: ["runs/{run}/log.lammps"]  # {run} names the replica
    variables: {energy: KinEng}  # our name: the file's column
"""
NO_CLOCK = (
    "The files give no time, so times count steps or rows. Replace `units` with `timestep: 2 fs`, or yours."
)
BY_ID = (
    "Each {} is a replica; `select` picks ids. For the energy of all together, write "
    "`energy: {{kinetic_energy: COLUMN, mass: MASS}}`."
)


@dataclass
class Draft:
    """One ensemble, and a first fit to it."""

    name: str
    series: list[Series]
    settings: dict[str, Any]
    fit: FirstChoice
    problem: str


def unpack_example() -> str:
    _refuse_to_replace(CONFIG, Path("example"))
    shutil.copytree(BUNDLE / "example", "example", copy_function=shutil.copyfile)
    _write((BUNDLE / "config.yaml").read_text(encoding="utf-8"))
    return "Wrote config.yaml and example/. Next: mdreduce run"


def write_config(arguments: list[str]) -> str:
    """Write the config for these folders, files or patterns, and say what it holds."""
    _refuse_to_replace(CONFIG)
    ensembles = survey(arguments)
    if not ensembles and arguments:
        raise InputError(
            "none of these files is MD output with two rows or more. `mdreduce inspect FILE` says why."
        )
    if not ensembles:
        _write(f"{HEADER}\n{TEMPLATE}")
        return "No MD output was found here, so config.yaml is a template. Put your files and columns in it."
    drafts = [_draft(name, series) for name, series in zip(_names(ensembles), ensembles, strict=True)]
    lines = [HEADER, "ensembles:  # an ensemble is the replicas of one experiment"]
    lines += [line for draft in drafts for line in _ensemble_lines(draft)]
    lines += ["fits:", *(line for draft in drafts for line in _fit_lines(draft))]
    _write("\n".join(lines))
    return "\n".join(["Wrote config.yaml.", *map(_summary, drafts), "Check it, then: mdreduce run"])


def _refuse_to_replace(*paths: Path) -> None:
    for path in paths:
        if path.exists() or path.is_symlink():
            raise InputError(
                f"{path} is already here, and init replaces nothing. Move it, or use another folder."
            )


def _write(text: str) -> None:
    with whole_file(CONFIG) as path:
        path.write_text(text, encoding="utf-8")


def _names(ensembles: list[list[Series]]) -> list[str]:
    """The words of each ensemble's path that set it apart from the others; for one alone, its folder."""
    paths = [[part.replace(RUN, "") for part in one[0].pattern.split("/")] for one in ensembles]
    names: list[str] = []
    for parts in paths:
        own = [part for part in parts if any(part not in other for other in paths)]
        words = own or [part for part in parts[:-1] if part.strip(".")][-1:]
        text = "_".join(word.partition(".")[0] if word == parts[-1] else word for word in words)
        name = base = re.sub(r"[^\w.+=-]+", "_", text)[:60].strip("_.+=-") or "runs"
        while name.casefold() in (*TAKEN_IN_RESULTS, *map(str.casefold, names)):
            name = f"{base}_{len(names) + 1}" if name == base else f"{name}_"
        names.append(name)
    return names


def _draft(name: str, ensemble: list[Series]) -> Draft:
    runs = ensemble[0].files
    complete = [series for series in ensemble if len(series.files) >= COMPLETE_ENOUGH * len(runs)]
    chosen = choose_variables(complete)
    used = [series for series in complete if any(choice.series is series for choice in chosen.values())]
    # A log brings the clock, the temperature and the energies that screening looks at.
    logs = [series for series in complete if any(column.role for column in series.block.columns)]
    used += [] if any(series in logs for series in used) else logs[:1]
    settings: dict[str, Any] = {"files": [series.pattern for series in used]}
    settings["variables"] = {variable: _variable(choice) for variable, choice in chosen.items()}
    if all(series.block.time_unit in ("step", "row") for series in used):
        settings["units"] = {"time": "step"}
    given = {run for series in ensemble for run in series.files}
    if others := [run for run in find_runs(settings["files"]) if run not in given]:
        splits = any("*" in choice.column or choice.series.block.dimension for choice in chosen.values())
        settings["screen"] = {"drop": [f"{run}:*" if splits else run for run in others]}

    problem, samples = "", dict.fromkeys(chosen, np.empty(0))
    try:
        check_ensemble(settings)
        if (traces := sample_traces(settings, however_slow=True)) is not None:
            samples = {
                key: max((row[np.isfinite(row)] for row in traces[key].to_numpy()), key=len) for key in chosen
            }
    except InputError as error:
        problem = str(error)
    fit = first_choice(samples)
    settings["variables"] = {
        fit.observed_as if key == fit.observe else key: one for key, one in settings["variables"].items()
    }
    return Draft(name, ensemble, settings, fit, problem)


def _variable(choice: Choice) -> str | dict[str, Any]:
    """Each atom of a dump is a replica, so a first look takes only some."""
    block = choice.series.block
    if block.size <= MOST_ATOMS_TAKEN:
        return choice.column
    with warnings.catch_warnings(action="ignore"):
        ids = read(choice.series.sample, columns=[choice.column])[block.dimension].to_numpy()
    return {"column": choice.column, "select": ids[:MOST_ATOMS_TAKEN].tolist()}


def _ensemble_lines(draft: Draft) -> list[str]:
    settings, block = draft.settings, draft.series[0].block
    lines = [f"  {_yaml(draft.name)}:"]
    if RUN in draft.series[0].pattern:
        lines += _comment(f"{RUN} names the replica. A run's files are joined on step.")
    lines.append(f"    files: {json.dumps(settings['files'], ensure_ascii=False)}")
    for series in draft.series:
        columns = [column.name for column in series.block.columns]
        listed = ", ".join(columns[:MOST_COLUMNS_LISTED]) + ", ..." * (len(columns) > MOST_COLUMNS_LISTED)
        unused = f", not used; in {len(series.files)} run(s)" * (series.pattern not in settings["files"])
        lines += _comment(f"{series.pattern} ({series.block.attrs['format']}{unused}) has: {listed}")
        if series.block.dimension and not unused:
            lines += _comment(BY_ID.format(series.block.dimension.lower()))
    lines.append(f"    variables: {_yaml(settings['variables'])}  # our name: the file's column")
    if "units" in settings:
        lines += [*_comment(NO_CLOCK), f"    units: {_yaml(settings['units'])}"]
    elif not any("unit_style" in series.block.attrs for series in draft.series):
        lines.append(
            "    # units: {time: ps, energy: eV}  # or a style such as metal, for what the files do not say"
        )
    if block.attrs["blocks"] > 1:
        lines.append(f"    # block: -1  # the last of {block.attrs['blocks']}; the first is 0")
    if stages := [one.block.attrs["last_stage"] for one in draft.series if "last_stage" in one.block.attrs]:
        lines.append(f"    # time_origin: {stages[0]:.12g}  # counts time from the script's last stage")
    lines.append("    # window: [0, null]  # the span of time to use")
    if "screen" in settings:
        lines += [
            *_comment("The pattern also matches these, which you did not name."),
            f"    screen: {_yaml(settings['screen'])}",
        ]
    return [*lines, ""]


def _fit_lines(draft: Draft) -> list[str]:
    lines = [f"  {_yaml(draft.name)}:", f"    ensemble: {_yaml(draft.name)}"]
    lines += _comment(f"A first guess: {draft.fit.why}. The models are {', '.join(BUILT_IN)}.")
    lines += [f"    model: {draft.fit.model}", f"    observe: {draft.fit.observed_as}"]
    if draft.fit.validate:
        lines.append(f"    validate: {draft.fit.validate}  # predicted and scored, never fitted")
    if draft.fit.constants:
        lines.append(
            f"    # constants: {draft.fit.constants}  # put in your own, to fix the velocity's scale"
        )
    return [*lines, "    # holdout: []  # runs left out of the fit and used only for scores", ""]


def _summary(draft: Draft) -> str:
    settings, count = draft.settings, len(draft.series[0].files)
    columns = {
        name: one if isinstance(one, str) else one["column"] for name, one in settings["variables"].items()
    }
    variables = ", ".join(f"{name} = {column}" for name, column in columns.items())
    lines = [f"  {draft.name}: {count} run{'s' * (count != 1)} in {' and '.join(settings['files'])}"]
    lines += [f"    {variables}; model: {draft.fit.model}"]
    if "units" in settings:
        lines.append(f"    {NO_CLOCK}")
    if draft.problem:
        lines.append(f"    Mend this first: {draft.problem}")
    return "\n".join(map(printable, lines))


def _comment(text: str) -> list[str]:
    return textwrap.wrap(
        printable(text), 110, initial_indent="    # ", subsequent_indent="    #   ", break_on_hyphens=False
    )


def _yaml(value: Any) -> str:
    """On one line, quoted where it must be."""
    text = yaml.safe_dump(
        [value], default_flow_style=True, allow_unicode=True, sort_keys=False, width=float("inf")
    )
    return text.strip()[1:-1]
