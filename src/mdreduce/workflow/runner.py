"""One job's process: its threads, its log, and how it fails."""

import faulthandler
import json
import logging
import os
import platform
import shutil
import sys
import warnings
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

from mdreduce.config.catalogue import own_model_file
from mdreduce.core.errors import InputError
from mdreduce.core.garbage import seldom_collected
from mdreduce.workflow import jobs
from mdreduce.workflow.layout import STATE
from mdreduce.workflow.locks import acquire_lock
from mdreduce.workflow.tasks import Task

ERROR = "Error: "
NEARLY_FULL_BYTES = 10_000_000


def main(task_file: str, threads: str) -> NoReturn:
    """Do the task in the file, and end the process. Progress goes to stderr, not to the log."""
    task = Task(**json.loads(Path(task_file).read_text(encoding="ascii")))
    status = _run_task(task, threads)
    if task.job == "fit" and own_model_file(task.arguments["settings"]["model"]):
        sys.exit(status)  # A normal exit closes any files that the user's code left open.
    # Every file is closed by now. A normal exit would spend a third of a second unloading the libraries.
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


@seldom_collected()
def _run_task(task: Task, threads: str) -> int:
    # A job can outlive its killed workflow. Wait for it, so that two never write the same files.
    acquire_lock(str(task.log), wait=True)
    _limit_libraries(threads, gpu=task.job == "fit" and task.arguments["gpu"])
    _keep_compiled_code()
    log = _open_log(task.log)
    try:
        task.mark_started()
        task.remove_outputs()
        getattr(jobs, task.job)(task.layout, **task.wildcards, **task.arguments)
        task.mark_finished()
    except (InputError, OSError) as error:
        message = str(error)
    except Exception as error:
        log.debug("Unexpected failure", exc_info=True)
        message = f"{type(error).__name__}: {error} (details in {task.log})"
    else:
        return 0
    # NetCDF's message for a full disk does not name the cause.
    if shutil.disk_usage(task.log.parent).free < NEARLY_FULL_BYTES:
        message += " The disk is nearly full: make room, then run again."
    log.error("%s%s", ERROR, message)
    return 1


def logged_error(log: Path) -> str:
    """The message with which a job failed; "" if it left none."""
    text = log.read_text(encoding="utf-8", errors="replace") if log.exists() else ""
    _, found, message = f"\n{text}".rpartition(f"\n{ERROR}")
    return message.strip() if found else ""


def _limit_libraries(threads: str, gpu: bool) -> None:
    os.environ["PJRT_NPROC"] = threads
    # The last bits of a threaded BLAS's sums depend on its thread count.
    os.environ.update(OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1", OMP_NUM_THREADS="1")
    # Network file systems may refuse HDF5's locks. They are not needed, since no file is read while written.
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
    if not gpu:
        os.environ["JAX_PLATFORMS"] = "cpu"


def _keep_compiled_code() -> None:
    """Compiling is half of a small fit's time, and a changed fit needs much the same code again."""
    # Compiled code is specific to a processor, so each machine has a cache. JAX recompiles a damaged entry.
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(STATE / "compiled" / platform.node()))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    warnings.filterwarnings("ignore", "Error (reading|writing) persistent compilation cache")


def _open_log(path: Path) -> logging.Logger:
    path.parent.mkdir(parents=True, exist_ok=True)
    file = logging.FileHandler(path, "w", encoding="utf-8")
    screen = logging.StreamHandler(sys.stderr)
    screen.setLevel(logging.INFO)
    log = logging.getLogger(jobs.__name__)
    log.handlers, log.propagate = [file, screen], False
    log.setLevel(logging.DEBUG)
    logging.raiseExceptions = False
    warnings.showwarning = lambda message, *_: log.warning("Warning: %s", message)
    faulthandler.enable(file.stream or sys.stderr)
    return log
