"""Run Python's garbage collector less often.

Importing JAX and tracing a model make millions of long-lived objects. At its default threshold the collector
scans them again and again, which costs about a third of a second.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextmanager
def seldom_collected() -> Iterator[None]:
    """Raise the collector's threshold for the length of the block."""
    before = gc.get_threshold()
    # If blocks overlap in several threads, only the one that raised the threshold restores it.
    if not 0 < before[0] < OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
