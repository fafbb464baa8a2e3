"""The files that a user's model depends on: the modules that it imports, and the files that it reads.

Only running the model shows which they are. So its job lists them, as a compiler lists a source's headers,
and the next call compares the list with the disk.
"""

import hashlib
import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mdreduce.core.ownership import Digest, sha256
from mdreduce.workflow.digests import file_statuses


def dependencies_version(listing: Path, digest: Digest) -> str:
    """A text that changes when one of the listed files differs from what the last fit saw."""
    try:
        version, seen = json.loads(listing.read_bytes())
    except (OSError, ValueError):
        return ""
    now = {name: digest(Path(name)) for name in seen}
    return version if now == seen else hashlib.sha256(json.dumps([version, now]).encode()).hexdigest()


@contextmanager
def listing_dependencies(listing: Path, version: str, model_file: Path) -> Iterator[None]:
    """List the packages that the block is the first to import, and what it reads of the user's folders."""
    known = {name.partition(".")[0] for name in sys.modules} | sys.stdlib_module_names
    began, opened = time.time_ns(), set()
    folders = [Path.cwd(), model_file.absolute().parent]

    def note(event: str, arguments: tuple[Any, ...]) -> None:
        if (
            event == "open"
            and isinstance(arguments[0], str | Path)
            and arguments[2] & os.O_ACCMODE == os.O_RDONLY
        ):
            opened.add(Path(arguments[0]).absolute())

    sys.addaudithook(note)
    yield
    modules = [module for name, module in sys.modules.copy().items() if name.partition(".")[0] not in known]
    paths = {Path(file) for module in modules if (file := getattr(module, "__dict__", {}).get("__file__"))}
    paths |= {path for path in opened.copy() if any(_is_visible_in(folder, path) for folder in folders)}
    # A file that was edited during the fit gets a digest that never matches.
    seen = {
        _from_here(path): sha256(path) if status.st_ctime_ns < began else "edited"
        for path, status in file_statuses(sorted(paths)).items()
    }
    listing.parent.mkdir(parents=True, exist_ok=True)
    listing.write_text(json.dumps([version, seen]), encoding="ascii")


def _is_visible_in(folder: Path, path: Path) -> bool:
    """Hidden folders and bytecode are caches, which change with no effect on the fit."""
    if not path.is_relative_to(folder) or path.suffix == ".pyc":
        return False
    return not any(part.startswith(".") and part != ".." for part in path.relative_to(folder).parts)


def _from_here(path: Path) -> str:
    """Relative where it can be, so that a copy of the study watches its own files."""
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
