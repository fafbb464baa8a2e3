"""Locks that the system lets go of when their process dies, however it dies."""

import fcntl
import os
from urllib.parse import quote

from mdreduce.workflow.layout import STATE


def hold(name: str, *, wait: bool) -> bool:
    """Take a lock until this process ends. False if another has it, or the file system has no locks."""
    folder = STATE / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(folder / quote(name, safe="")[-200:], os.O_RDWR | os.O_CREAT, 0o666)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(descriptor)
        return False
    return True
