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
from mdreduce.workflow.locks import hold
from mdreduce.workflow.tasks import Task

ERROR = "Error: "
NEARLY_FULL_BYTES = 10_000_000


def main(task_file: str, threads: str) -> NoReturn:
    """Do the task in the file, and end the process. Progress goes to stderr, not to the log."""
    task = Task(**json.loads(Path(task_file).read_text(encoding="ascii")))
    status = _status_after(task, threads)
    if task.job == "fit" and own_model_file(task.arguments["settings"]["model"]):
        sys.exit(status)  # the user's code may have files open
    # Every file is closed by now, and taking the libraries apart would add a third of a second.
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)


@seldom_collected()
def _status_after(task: Task, threads: str) -> int:
    # A job of a killed workflow may live on, and would write the same files.
    hold(str(task.log), wait=True)
    _limit_libraries(threads, gpu=task.job == "fit" and task.arguments["gpu"])
    _keep_compiled_code()
    log = _open_log(task.log)
    try:
        getattr(jobs, task.job)(**task.wildcards, **task.arguments)
    except (InputError, OSError) as error:
        message = str(error)
    except Exception as error:
        log.debug("Unexpected failure", exc_info=True)
        message = f"{type(error).__name__}: {error} (details in {task.log})"
    else:
        return 0
    # NetCDF reports a full disk as an error of its own.
    nearly_full = shutil.disk_usage(task.log.parent).free < NEARLY_FULL_BYTES
    log.error("%s%s%s", ERROR, message, " The disk is nearly full: make room, then run again." * nearly_full)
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
    # Files appear whole, so they need none of the locks that network file systems refuse.
    os.environ.setdefault("HDF5_USE_FILE_LOCKING", "FALSE")
    if not gpu:
        os.environ["JAX_PLATFORMS"] = "cpu"


def _keep_compiled_code() -> None:
    """Compiling is half of a small fit's time, and a changed fit needs much the same code again."""
    # The code suits one machine's processor. An entry cut short by a kill only costs its compilation.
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
