"""What happens in Snakemake's own process, before the first job and after the last."""

import hashlib
import os
import pickle
import shutil
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mdreduce.config.study import command_line_overrides, load_study
from mdreduce.core.errors import InputError
from mdreduce.workflow import folders
from mdreduce.workflow.digests import Digests
from mdreduce.workflow.layout import STATE
from mdreduce.workflow.locks import acquire_lock
from mdreduce.workflow.plan import Plan

# On a cluster, each job reads the Snakefile again. This variable names the plan that it belongs to.
PLAN_VARIABLE = "MDREDUCE_PLAN"


def submitted_plan() -> Plan | None:
    """In a cluster job, the plan that it belongs to, whatever has happened to the files since."""
    path = STATE / "plans" / os.environ.get(PLAN_VARIABLE, "")
    return pickle.loads(path.read_bytes()) if path.is_file() else None


def prepare(config_files: Sequence[str | Path], config: Mapping[str, Any]) -> Plan:
    """The checked plan, with its task files written. `config` is Snakemake's own reading of the settings."""
    with _one_message():
        # Only the files given are read, so that a user's config inherits nothing from the example's.
        study = load_study(config_files or ["config.yaml"], command_line_overrides(config_files, config))
        digests = Digests()
        plan = Plan(study, digests)
        try:
            folders.protect_users_files(plan, digests)
            if (check := plan.check()) and not check.run():
                sys.exit(1)
            folders.bring_back_restored(plan)
            for task in plan.tasks.values():
                if not task.is_saved:
                    task.save()
                if task.has_other_outputs(digests):
                    task.state("finished").unlink(missing_ok=True)
        finally:
            digests.save()
        os.environ[PLAN_VARIABLE] = _save(plan)
    return plan


def start(plan: Plan) -> None:
    """Before the first job of a call that has work to do."""
    with _one_message():
        # Snakemake's own lock outlives a killed call, so the default profile turns it off.
        if not acquire_lock(f"workflow {plan.layout.results}", wait=False):
            raise InputError(
                f"another call is writing to {plan.layout.results}. Wait until it ends, or stop it."
            )
        shutil.rmtree(plan.tasks["report",].state("started").parent, ignore_errors=True)
        folders.set_aside_removed(plan)


def cancel_timers() -> None:
    """Python waits for pending timers before it exits, and the scheduler leaves one of a second behind."""
    for thread in threading.enumerate():
        if isinstance(thread, threading.Timer):
            thread.cancel()


def _save(plan: Plan) -> str:
    name = hashlib.sha256("".join(task.path.name for task in plan.tasks.values()).encode()).hexdigest()[:16]
    path = STATE / "plans" / name
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        scratch = path.with_suffix(f".{os.getpid()}")
        scratch.write_bytes(pickle.dumps(plan))
        scratch.replace(path)
    return name


@contextmanager
def _one_message() -> Iterator[None]:
    """End the process with the error's message, where Snakemake would add a traceback."""
    try:
        yield
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
