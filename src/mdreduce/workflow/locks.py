"""Locks that the operating system releases when their process ends, however it ends."""

import fcntl
import hashlib
import os

from mdreduce.workflow.layout import STATE


def acquire_lock(name: str, *, wait: bool) -> bool:
    """Take a lock until this process ends. False if another process has it."""
    folder = STATE / "locks"
    folder.mkdir(parents=True, exist_ok=True)
    descriptor = os.open(
        folder / hashlib.sha256(name.encode()).hexdigest()[:16], os.O_RDWR | os.O_CREAT, 0o666
    )
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:
        os.close(descriptor)
        # Any other error means that the file system has no locks, which must not stop the work.
        return not isinstance(error, BlockingIOError)
    return True
