"""The digests of files' contents, kept between calls so that an unchanged file is not read again."""

import json
import os
import stat
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from mdreduce.core.ownership import sha256
from mdreduce.workflow.layout import STATE

CACHE = STATE / "digests.json"
# File systems round their times, by up to this much. A second write within it could leave the same status.
CLOCK_RESOLUTION_NS = 2_000_000_000
# A larger input is known by its status alone, so that planning never spends minutes on one file.
LARGEST_INPUT_HASHED = 4_000_000_000
THREADS = 8


class Digests:
    """A file is read again only if its size, modification time, change time or inode differs.

    Programs such as rsync can set the first two, but no program can set the change time.
    """

    def __init__(self) -> None:
        self._cached: dict[str, list[str]] = {}
        with suppress(OSError, ValueError):
            self._cached = json.loads(CACHE.read_bytes())
        self._used: dict[str, list[str]] = {}

    def __call__(self, path: Path) -> str:
        """The SHA-256 of the file; "" if there is none that can be read."""
        return self._digest(path, file_status(path))

    def of_inputs(self, statuses: dict[Path, os.stat_result]) -> dict[Path, str]:
        """A text for each file that changes with its content. New files are read side by side."""
        found = {
            path: _stamp(status) if status.st_size > LARGEST_INPUT_HASHED else self._remembered(path, status)
            for path, status in statuses.items()
        }
        if new := [path for path, digest in found.items() if not digest]:
            from mdreduce.core.progress import progress_bar

            with ThreadPoolExecutor(THREADS) as pool, progress_bar("Checking files", len(new)) as bar:
                for path, digest in zip(
                    new, pool.map(self._digest, new, map(statuses.get, new)), strict=True
                ):
                    found[path] = digest
                    bar.update()
        return found

    def save(self) -> None:
        """Keep what this call has learnt, and the entries of other configs whose files are still there."""
        if any(self._cached.get(name) != entry for name, entry in self._used.items()):
            others = {n: e for n, e in self._cached.items() if n not in self._used and Path(n).exists()}
            self._cached = others | self._used
            with suppress(OSError):
                CACHE.parent.mkdir(parents=True, exist_ok=True)
                CACHE.write_text(json.dumps(self._cached), encoding="ascii")

    def _remembered(self, path: Path, status: os.stat_result) -> str:
        entry = self._used.get(str(path)) or self._cached.get(str(path))
        if not entry or entry[0] != _stamp(status):
            return ""
        self._used[str(path)] = entry
        return entry[1]

    def _digest(self, path: Path, status: os.stat_result | None) -> str:
        if status is None:
            return ""
        if digest := self._remembered(path, status):
            return digest
        is_settled = time.time_ns() - status.st_ctime_ns > CLOCK_RESOLUTION_NS
        with suppress(OSError):
            digest = sha256(path)
            if is_settled:
                self._used[str(path)] = [_stamp(status), digest]
        return digest


def file_status(path: Path) -> os.stat_result | None:
    """None unless the path leads to an ordinary file."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status if stat.S_ISREG(status.st_mode) else None


def file_statuses(paths: Iterable[Path]) -> dict[Path, os.stat_result]:
    return {path: status for path in paths if (status := file_status(path))}


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
