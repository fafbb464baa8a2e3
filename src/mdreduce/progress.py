"""Progress on stderr, for work that turns out to be long."""

import sys

from tqdm import tqdm


def progress_bar(label: str, total: int | None = None) -> tqdm:
    """Silent for two seconds. In a log file it then updates seldom, since every update is kept."""
    interval = 0.2 if sys.stderr.isatty() else 5.0
    return tqdm(desc=label, total=total, delay=2, mininterval=interval, unit="", leave=False)
