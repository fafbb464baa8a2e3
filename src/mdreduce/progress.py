"""Progress on stderr, for work that turns out to be long."""

import sys

from tqdm import tqdm


def progress_bar(label: str, total: int | None = None) -> tqdm:
    """Silent for two seconds. A log file keeps every update, so there they are seldom, and whole lines."""
    if sys.stderr.isatty():
        return tqdm(desc=label, total=total, delay=2, unit="", leave=False)
    line = "{desc}: {n_fmt} of {total_fmt} after {elapsed}\n"
    return tqdm(desc=label, total=total, delay=2, mininterval=5, position=0, bar_format=line)
