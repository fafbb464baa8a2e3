"""`mdreduce init`: a commented config.yaml that runs as it stands."""

import json
import re
import shutil
import textwrap
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import yaml

from mdreduce.commands.folder_conditions import count_conditions, generalised, runs_as_temperatures, with_text
from mdreduce.commands.inspect import printable
from mdreduce.commands.proposals import Proposal, proposals, sample
from mdreduce.commands.survey import Series, survey
from mdreduce.config.study import TAKEN_IN_RESULTS
from mdreduce.core.bundle import BUNDLE
from mdreduce.core.errors import InputError
from mdreduce.core.storage import whole_file
from mdreduce.ensemble import check_ensemble
from mdreduce.ensemble.discovery import RUN, find_runs

CONFIG = Path("config.yaml")
MOST_COLUMNS_LISTED = 40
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


@dataclass
class Draft:
    """One ensemble, with its fit if it has one."""

    name: str
    series: list[Series]
    proposal: Proposal
    conditions: int = 1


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
    drafts = _joined_by_condition(
        [one for pair in zip(_names(ensembles), ensembles, strict=True) for one in _drafts(*pair)]
    )
    for index, draft in enumerate(drafts):
        draft.name = _unused(draft.name, [other.name for other in drafts[:index]])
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
        names.append(_unused(text, names))
    return names


def _unused(text: str, names: list[str]) -> str:
    """The text as a folder's name that is not among these."""
    name = base = re.sub(r"[^\w.+=-]+", "_", text)[:80].strip("_.+=-") or "runs"
    while name.casefold() in (*TAKEN_IN_RESULTS, *map(str.casefold, names)):
        name = f"{base}_{len(names) + 1}" if name == base else f"{name}_"
    return name


def _drafts(name: str, ensemble: list[Series]) -> list[Draft]:
    runs = ensemble[0].files
    complete = [series for series in ensemble if len(series.files) >= COMPLETE_ENOUGH * len(runs)]
    found = [_tried(proposal) for proposal in proposals(complete)]
    given, drafts = {run for series in ensemble for run in series.files}, []
    for proposal in found:
        settings, conditions = proposal.ensemble, 1
        if others := [run for run in find_runs(settings["files"]) if run not in given]:
            traces = sample(settings)
            splits = traces is not None and (traces["run"] != traces["source_run"]).any()
            settings["screen"] = {"drop": [f"{run}:*" if splits else run for run in others]}
        elif pattern := runs_as_temperatures(list(runs)):
            proposal.ensemble, conditions = with_text(settings, RUN, pattern), len(runs)
        drafts.append(Draft(f"{name}_{proposal.name}" if found[1:] else name, ensemble, proposal, conditions))
    return drafts


def _tried(proposal: Proposal) -> Proposal:
    """Without its fit, and with the reason, if the workflow would refuse that."""
    try:
        with warnings.catch_warnings(action="ignore"):
            check_ensemble(proposal.ensemble)
            if proposal.fit and (traces := sample(proposal.ensemble)) is not None:
                from mdreduce.api.fitting import check_fit

                check_fit(traces, **proposal.fit)
    except InputError as error:
        lacking = f"{proposal.fit['model']} is left out" if proposal.fit else "mend this first"
        return replace(proposal, why=f"{lacking}: {str(error).removesuffix('.')}", fit={})
    return proposal


def _joined_by_condition(drafts: list[Draft]) -> list[Draft]:
    """Ensembles that differ only by a number in their paths, and get the same fit, become one."""
    joined, left = [], list(drafts)
    while left:
        first = left.pop(0)
        for settings in generalised(first.proposal.ensemble) if first.conditions == 1 else ():
            alike = [
                other
                for other in left
                if other.proposal.fit == first.proposal.fit
                and settings in generalised(other.proposal.ensemble)
            ]
            # The pattern must take in no folder besides these.
            if alike and count_conditions(settings) == len(alike) + 1:
                left = [other for other in left if other not in alike]
                name = re.sub(r"[_-]?[0-9][0-9.]*(_?K)?", "", first.name, count=1)
                first = Draft(name, first.series, replace(first.proposal, ensemble=settings), len(alike) + 1)
                break
        joined.append(first)
    return joined


def _ensemble_lines(draft: Draft) -> list[str]:
    settings, block = draft.proposal.ensemble, draft.series[0].block
    lines = [f"  {_yaml(draft.name)}:"]
    if RUN in settings["files"][0]:
        lines += _comment(f"{RUN} names the replica. A run's files are joined on step.")
    if draft.conditions > 1:
        lines += _comment("Any other name in braces is a condition, which is fitted apart.")
    lines.append(f"    files: {json.dumps(settings['files'], ensure_ascii=False)}")
    if "topology" in settings:
        lines.append(f"    topology: {_yaml(settings['topology'])}")
    for series in draft.series:
        columns = [column.name for column in series.block.columns]
        listed = ", ".join(columns[:MOST_COLUMNS_LISTED]) + ", ..." * (len(columns) > MOST_COLUMNS_LISTED)
        lines += _comment(
            f"{series.pattern} ({series.block.attrs['format']}, in {len(series.files)} run(s)) has: {listed}"
        )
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
    proposal = draft.proposal
    if not proposal.fit:
        return [line[2:] for line in _comment(f"No fit to {draft.name}: {proposal.why}.")]
    lines = [f"  {_yaml(draft.name)}:", *_comment(f"Why: {proposal.why}.")]
    lines += [f"    {key}: {_yaml(value)}" for key, value in {"ensemble": draft.name, **proposal.fit}.items()]
    lines += [f"    # {proposal.hint}"] if proposal.hint else []
    if draft.conditions > 2:
        lines.append("    # laws: {QUANTITY: {linear: CONDITION}}  # or power, or arrhenius")
    return [*lines, ""]


def _summary(draft: Draft) -> str:
    settings, fit, count = draft.proposal.ensemble, draft.proposal.fit, len(draft.series[0].files)
    columns = {
        name: one["column"] if isinstance(one, dict) else one for name, one in settings["variables"].items()
    }
    variables = ", ".join(
        f"{name} = {one if isinstance(one, str) else _yaml(one)}" for name, one in columns.items()
    )
    extent = f"{draft.conditions} conditions" if draft.conditions > 1 else f"{count} run{'s' * (count != 1)}"
    lines = [f"  {draft.name}: {extent} in {' and '.join(settings['files'])}"]
    lines.append(
        f"    {variables}; " + (f"model: {fit['model']}" if fit else f"no fit: {draft.proposal.why}")
    )
    if "units" in settings:
        lines.append(f"    {NO_CLOCK}")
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
