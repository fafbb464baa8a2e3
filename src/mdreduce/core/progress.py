"""Progress on stderr, for work that turns out to be long."""

import sys
from threading import RLock

from tqdm import tqdm


class Bar(tqdm):
    """With a lock for threads alone. tqdm's own is a named semaphore, which a job's quick exit would leak."""


Bar.set_lock(RLock())


def progress_bar(label: str, total: int | None = None) -> tqdm:
    """Silent for two seconds. A log file keeps every update, so there they are seldom, and whole lines."""
    if sys.stderr.isatty():
        return Bar(desc=label, total=total, delay=2, unit="", leave=False)
    line = "{desc}: {n_fmt} of {total_fmt} after {elapsed}\n"
    return Bar(desc=label, total=total, delay=2, mininterval=5, position=0, bar_format=line)
