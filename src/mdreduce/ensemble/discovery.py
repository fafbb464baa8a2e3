"""Find the runs that file patterns match. Only the standard library is used, to keep the workflow quick."""

import glob
import os
import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from mdreduce.config.limits import (
    MOST_ENSEMBLES,
    MOST_PATHS_MATCHED,
    MOST_PATTERNS,
    MOST_RUNS,
    MOST_WILDCARDS,
)
from mdreduce.core.conditions import PLACEHOLDER
from mdreduce.core.errors import InputError, suggest

RUN = "{run}"
ONLY_RUN = "run"
ANY_NAME = re.compile(rf"{re.escape(RUN)}|{PLACEHOLDER.pattern}")


def find_runs(files: Sequence[str], root: str | Path = ".") -> dict[str, list[Path]]:
    """The files of each run, in natural order of the runs' names.

    A file that a run lacks is listed all the same, so that loading drops the run and says why.
    """
    return {
        run: [Path(root, name) for names in entries for name in names]
        for run, entries in match_files(files, root).items()
    }


def match_files(files: Sequence[str], root: str | Path) -> dict[str, list[list[str]]]:
    """For each run and each pattern, the matching paths as the config would write them."""
    if len(files) > MOST_PATTERNS:
        raise InputError(f"files: it has more than the limit of {MOST_PATTERNS:,} entries. Use * and {RUN}.")
    patterns = [os.path.normpath(Path(pattern).expanduser()) for pattern in files]
    matches = [_match(pattern, Path(root)) for pattern in patterns]
    named = {run for pattern, found in zip(patterns, matches, strict=True) if RUN in pattern for run in found}
    if len(named) > MOST_RUNS:
        raise InputError(
            f"files: {len(named):,} runs match, and the limit is {MOST_RUNS:,}. Narrow the pattern."
        )
    return {
        run: [
            found.get(run if RUN in pattern else ONLY_RUN, [pattern.replace(RUN, run)])
            for pattern, found in zip(patterns, matches, strict=True)
        ]
        for run in sorted(named or {ONLY_RUN}, key=natural)
    }


def find_conditions(files: Sequence[str], root: str | Path = ".") -> list[dict[str, str]]:
    """Each set of texts that the patterns' conditions stand for, in natural order."""
    patterns = [os.path.normpath(Path(pattern).expanduser()) for pattern in files[:MOST_PATTERNS]]
    names = list(dict.fromkeys(PLACEHOLDER.findall("\n".join(patterns))))
    if not (whole := [pattern for pattern in patterns if set(PLACEHOLDER.findall(pattern)) == set(names)]):
        raise InputError(f"files: no entry names all of {', '.join(names)}. Put them all in one.")
    found = {tuple(match[name] for name in names) for one in whole for match in _matches(one, Path(root))}
    if len(found) > MOST_ENSEMBLES:
        raise InputError(
            f"files: {len(found):,} conditions match, and the limit is {MOST_ENSEMBLES:,}. "
            f"Name the replicas {RUN}."
        )
    if odd := [text for texts in found for text in texts if {"*", "?", "{"} & set(text)]:
        raise InputError(f"files: {odd[0]!r} cannot be a condition, since it reads as a pattern. Rename it.")
    return [
        dict(zip(names, texts, strict=True))
        for texts in sorted(found, key=lambda one: list(map(natural, one)))
    ]


def topology_of(pattern: str | None, run: str) -> list[str]:
    """The path of a run's topology, if it has one."""
    return [os.path.normpath(Path(pattern.replace(RUN, run)).expanduser())] if pattern else []


def natural(name: str) -> tuple[list[str | int], str]:
    """A sort key that puts run_2 before run_10."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], name


def wildcards(pattern: str, character: str = ".") -> str:
    """A regular expression in which only * and ? are special, since names often hold brackets."""
    return re.escape(pattern).replace(r"\*", f"({character}*)").replace(r"\?", f"({character})")


def _match(pattern: str, root: Path) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for match in _matches(pattern, root):
        found.setdefault(match["run"] if RUN in pattern else ONLY_RUN, []).append(match[0])
    return found


def _matches(pattern: str, root: Path) -> list[re.Match[str]]:
    """Of each file that fits, with a group for each placeholder."""
    if pattern.count("*") + len(ANY_NAME.findall(pattern)) > MOST_WILDCARDS:
        raise InputError(f"files: {pattern!r} has more than {MOST_WILDCARDS} of * and {RUN}. Use fewer.")
    first, *rest = ANY_NAME.split(pattern)
    expression = wildcards(first, "[^/]")
    for condition, text in zip(rest[::2], rest[1::2], strict=True):
        # A run's name takes as much as it can, and a condition as little: {T}_{run} splits 300_run_1 rightly.
        name, fits = (condition, "[^/]+?") if condition else ("run", "[^/]+")
        expression += f"(?P={name})" if f"(?P<{name}>" in expression else f"(?P<{name}>{fits})"
        expression += wildcards(text, "[^/]")
    matches = map(re.compile(expression).fullmatch, sorted(_glob(pattern, root), key=natural))
    if not (found := [match for match in matches if match and (root / match[0]).is_file()]):
        raise InputError(f"files: no file matches {pattern!r} in {root.resolve()}. {_hint(pattern, root)}")
    return found


def _glob(pattern: str, root: Path) -> list[str]:
    whole = Path(ANY_NAME.sub("*", pattern.replace("[", "[[]")))
    # Folders are counted on the way down, since a search can be vast and still match nothing.
    for part in [*(one for one in reversed(whole.parents) if {"*", "?"} & set(one.name)), whole]:
        # Path.glob refuses absolute patterns, and would take in hidden files.
        found = list(islice(glob.iglob(str(part), root_dir=root), MOST_PATHS_MATCHED + 1))  # noqa: PTH207
        if len(found) > MOST_PATHS_MATCHED:
            raise InputError(
                f"files: {pattern!r} reaches over {MOST_PATHS_MATCHED:,} paths. Narrow the pattern."
            )
    return found


def _hint(pattern: str, root: Path) -> str:
    if other := re.search(r"\{[^}]*\}", ANY_NAME.sub("", pattern)):
        return f"A placeholder is {RUN} or a name such as {{T}}, not {other[0]}."
    path = Path(pattern)
    for part in (path, *path.parents):
        if beside := _glob(str(part.parent / "*"), root):
            names = sorted({Path(name).name for name in beside}, key=natural)
            return f"Nothing fits {part.name!r}. {suggest(part.name, names)}"
    return "Paths count from the folder of config.yaml."
