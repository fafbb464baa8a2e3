"""Sort a heap of files into ensembles, each a few `{run}` patterns, reading only some of the files."""

import glob
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from mdreduce.core.errors import InputError
from mdreduce.ensemble.discovery import ONLY_RUN, RUN, natural
from mdreduce.readers import BlockSummary, list_blocks

FILES_SAMPLED = 3
# Words that mark the part of a path that counts replicas, where another part counts conditions or stages.
REPLICA_WORD = re.compile(r"run|rep|seed|sim|traj|sample|trial", re.IGNORECASE)
# Inputs, structures and documents, some of which would pass for tables.
NOT_OUTPUT = re.compile(
    r"^(in|data)\.(?!csv|txt|dat|tsv|nc)|\.(in|inp|data|lmp|mdp|top|itp|gro|pdb|psf|ndx|py|sh|md|json|png|pdf)$"
    r"|^(config\.yaml|readme.*)$",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Series:
    """The same file of every run."""

    pattern: str
    files: dict[str, str]
    """By run."""
    sample: str
    block: BlockSummary
    """The last block of the file `sample`."""

    @property
    def path(self) -> Path:
        return Path(self.sample)


def survey(arguments: list[str]) -> list[list[Series]]:
    """The ensembles among these folders, files and patterns, or in this folder if none is given.

    In each, the series with the most runs is first.
    """
    ensembles: list[list[Series]] = []
    files = _files(arguments or ["."])
    if len(files) == 1 and arguments:
        # If the one file cannot be read, its reader says why.
        with warnings.catch_warnings(action="ignore"):
            list_blocks(files[0])
    readable = _series(files)
    found = [series for series in readable if not _is_doubtful(series)] or (readable if arguments else [])
    for series in sorted(found, key=lambda one: (-len(one.files), natural(one.pattern))):
        # A second series with the same columns is another experiment, and no further file of the same runs.
        homes = [
            ensemble
            for ensemble in ensembles
            if series.files.keys() & ensemble[0].files.keys()
            and all(_kind(other.block) != _kind(series.block) for other in ensemble)
        ]
        if homes:
            max(homes, key=lambda home: _likeness(home[0].pattern, series.pattern)).append(series)
        else:
            ensembles.append([series])
    return ensembles


def _is_doubtful(series: Series) -> bool:
    name = Path(series.sample).name
    return name.startswith("slurm-") or (
        series.block.attrs["format"] == "table" and bool(NOT_OUTPUT.search(name))
    )


def _files(arguments: list[str]) -> list[str]:
    files: list[str] = []
    for argument in arguments:
        pattern = str(Path(argument.replace(RUN, "*")).expanduser())
        matches = [argument] if Path(argument).exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
        if not matches:
            raise InputError(f"nothing matches {argument!r}. Give the folder of your runs, or their files.")
        files += [match for match in matches if Path(match).is_file()]
        files += [file for match in matches for file in _walk(match)]
    return sorted({_shortest(file) for file in files}, key=natural)


def _walk(top: str) -> Iterator[str]:
    seen = set()
    for folder, subfolders, names in os.walk(top, followlinks=True):
        # Passed over: a link back up the tree, a Python environment, and the workflow's own results.
        if (real := Path(folder).resolve()) in seen or "pyvenv.cfg" in names or ".batches" in subfolders:
            subfolders.clear()
            continue
        seen.add(real)
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        yield from (
            str(Path(folder, name)) for name in names if name[0] != "." and Path(folder, name).is_file()
        )


def _shortest(file: str) -> str:
    """Relative if it is in this folder, so that the study can move."""
    path = Path(os.path.normpath(file))
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)


def _series(files: list[str]) -> list[Series]:
    groups: dict[str, dict[str, str]] = {}
    ranks: dict[str, tuple[bool, int]] = {}
    for file in files:
        for depth, (pattern, run, context) in enumerate(_placements(file)):
            groups.setdefault(pattern, {})[run] = file
            ranks[pattern] = (bool(REPLICA_WORD.search(context)), depth)
    found, left = [], set(files)
    for pattern in sorted(groups, key=lambda one: (ranks[one], len(groups[one])), reverse=True):
        members = {run: file for run, file in groups[pattern].items() if file in left}
        if len(members) < 2:
            continue
        sampled = list(members.values())[:: max(1, len(members) // FILES_SAMPLED)]
        blocks = [(file, block) for file in sampled if (block := _last_block(file))]
        kinds = [_kind(block) for _, block in blocks]
        usual = max(kinds, key=kinds.count, default=None)
        # A shared suffix alone is weak evidence: in.lammps is no failed replica of log.lammps.
        by_suffix = ranks[pattern][1] == 0
        if usual and 2 * kinds.count(usual) > len(sampled if by_suffix else blocks):
            found.append(Series(pattern, members, *blocks[kinds.index(usual)]))
        elif blocks or by_suffix:
            continue
        left -= set(members.values())
    folders = tuple(
        f"{Path(file).parent}/"
        for one in found
        if RUN in str(Path(one.pattern).parent)
        for file in one.files.values()
    )
    # A file that only one of many runs has is no experiment of its own.
    lone = [file for file in files if file in left and not file.startswith(folders)]
    return found + [
        Series(file, {ONLY_RUN: file}, file, block) for file in lone if (block := _last_block(file))
    ]


def _placements(file: str) -> Iterator[tuple[str, str, str]]:
    """Each way to read a path as a pattern, a run's name and the text before it. The likeliest is last."""
    *folders, name = file.split("/")
    stem, dot, suffixes = name.partition(".")
    yield "/".join([*folders, RUN + dot + suffixes]), stem, ""
    for index, folder in enumerate(folders):
        if folder not in ("", ".."):
            own_name = re.sub(rf"(?<![^\W_]){re.escape(folder)}(?![^\W_])", RUN, name)
            yield "/".join([*folders[:index], RUN, *folders[index + 1 :], own_name]), folder, folder
    for number in re.finditer(r"(?<!\.bz)(?<!\.cp)[0-9]+", name):
        before, after = name[: number.start()], name[number.end() :]
        if re.fullmatch(r"(run|rep|replica|seed)[_-]?", before, re.IGNORECASE):
            yield "/".join([*folders, RUN + after]), before + number[0], before
        else:
            yield "/".join([*folders, before + RUN + after]), number[0], before


def _likeness(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))  # noqa: RUF071


def _kind(block: BlockSummary) -> tuple[str, ...]:
    return block.attrs["format"], *(column.name for column in block.columns)


@cache
def _last_block(file: str) -> BlockSummary | None:
    with warnings.catch_warnings(action="ignore"):
        try:
            block = list_blocks(file)[-1]
        except InputError:
            return None
    return block if block.rows > 1 and block.columns else None
