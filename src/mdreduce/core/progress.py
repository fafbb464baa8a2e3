"""Progress on stderr, for work that turns out to be long."""

import sys
from threading import RLock

from tqdm import tqdm


class Bar(tqdm):
    """tqdm with a plain thread lock. Its default lock is a named semaphore, which leaks when a job exits."""


Bar.set_lock(RLock())


def progress_bar(label: str, total: int | None = None) -> tqdm:
    """A bar that appears after two seconds. In a log file it writes one whole line every five seconds."""
    if sys.stderr.isatty():
        return Bar(desc=label, total=total, delay=2, unit="", leave=False)
    line = "{desc}: {n_fmt} of {total_fmt} after {elapsed}\n"
    return Bar(desc=label, total=total, delay=2, mininterval=5, position=0, bar_format=line)
