"""Replace and remove only the files that mdreduce wrote.

Each folder of results holds a hidden record of their SHA-256 digests. Any other file is the user's, and so is
one of ours that has been edited. Only the standard library is used, to keep the workflow quick to start.
"""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mdreduce.core.errors import InputError
from mdreduce.core.unrecorded import recognised_files

RECORD = ".mdreduce.json"
SCRATCH = ".mdreduce-partial"

Digest = Callable[[Path], str]


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def writing_into(folder: str | Path) -> Iterator[Path]:
    """An empty scratch folder, whose files move into `folder` if the block finishes.

    If one of them would replace a file of the user's, none moves, and an `InputError` names that file.
    """
    scratch = Path(folder, SCRATCH)
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(parents=True)
    try:
        yield scratch
        files = [path for path in scratch.rglob("*") if path.is_file()]
        _install({path: Path(folder, path.relative_to(scratch)) for path in files})
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def own_files(folder: Path, digest: Digest = sha256) -> list[Path]:
    """The files directly in the folder that are as mdreduce wrote them."""
    record = read_record(folder)
    return [path for path in map(folder.joinpath, record) if _is_recorded(path, record, digest)]


def refuse_to_replace(paths: Iterable[Path], remedy: str, digest: Digest = sha256) -> None:
    """Raise an `InputError` unless each path is free or holds a file of ours."""
    for path in paths:
        if os.path.lexists(path) and not _is_recorded(path, read_record(path.parent), digest):
            raise InputError(
                f"{path} would be replaced, but mdreduce did not write it, or it has been changed since. "
                f"Move it away, or {remedy}."
            )
        nearest = next((folder for folder in path.parents if os.path.lexists(folder)), Path())
        if not nearest.is_dir():
            raise InputError(
                f"{nearest} is no folder, and results would go in it. Move it away, or {remedy}."
            )


def remove_own(folder: Path, paths: Iterable[Path]) -> None:
    """Remove those of the folder's `paths` that are ours, and the folder if that leaves it empty."""
    for path in set(paths).intersection(own_files(folder)):
        path.unlink()
    shutil.rmtree(folder / SCRATCH, ignore_errors=True)
    with suppress(OSError):
        if [path.name for path in folder.iterdir()] in ([], [RECORD]):
            (folder / RECORD).unlink(missing_ok=True)
            folder.rmdir()


def move_own(folder: Path, paths: Iterable[Path], target: Path) -> None:
    """Move those of the folder's `paths` that are ours into the folder `target`."""
    _install({path: target / path.name for path in set(paths).intersection(own_files(folder))})
    remove_own(folder, [])


def adopt(folder: Path) -> None:
    """Give a record to results that were written before there were records."""
    if not (folder / RECORD).exists() and (record := read_record(folder)):
        _write_record(folder, record)


def read_record(folder: Path) -> dict[str, list[str]]:
    """For each file's name, the digests that it may have."""
    try:
        record = json.loads((folder / RECORD).read_bytes())
        return {name: list(digests) for name, digests in record.items() if Path(name).name == name}
    except (OSError, ValueError, AttributeError, TypeError):
        return {path.name: [sha256(path)] for path in recognised_files(folder)}


def _is_recorded(path: Path, record: dict[str, list[str]], digest: Digest) -> bool:
    # mdreduce writes no links.
    return (
        path.name in record and path.is_file() and not path.is_symlink() and digest(path) in record[path.name]
    )


def _install(moves: dict[Path, Path]) -> None:
    refuse_to_replace(moves.values(), "write to another folder")
    # The record comes first and keeps the old digest too, so that it is true wherever a kill falls.
    records = {folder: read_record(folder) for folder in {target.parent for target in moves.values()}}
    for source, target in moves.items():
        old = [sha256(target)] if target.exists() else []
        records[target.parent][target.name] = sorted({*old, sha256(source)})
    for folder, record in records.items():
        _write_record(folder, record)
    for source, target in moves.items():
        shutil.move(source, target)


def _write_record(folder: Path, record: dict[str, list[str]]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    scratch = folder / f"{SCRATCH}{RECORD}"
    scratch.unlink(missing_ok=True)
    scratch.write_text(json.dumps(record, indent=1, sort_keys=True) + "\n", encoding="ascii")
    scratch.replace(folder / RECORD)
