"""Importing and tracing make millions of objects that live on, and Python would search them for cycles."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

OBJECTS_BETWEEN_COLLECTIONS = 200_000


@contextmanager
def seldom_collected() -> Iterator[None]:
    before = gc.get_threshold()
    # Of calls that overlap in threads, only the one that raised the threshold puts it back.
    if not 0 < before[0] < OBJECTS_BETWEEN_COLLECTIONS:
        yield
        return
    gc.set_threshold(OBJECTS_BETWEEN_COLLECTIONS)
    try:
        yield
    finally:
        gc.set_threshold(*before)
