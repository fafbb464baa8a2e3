"""What happens in Snakemake's own process, before the first job and after a failed one."""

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
from mdreduce.workflow.locks import hold
from mdreduce.workflow.plan import Plan
from mdreduce.workflow.runner import logged_error
from mdreduce.workflow.tasks import Task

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
        if not hold(f"workflow {plan.layout.results}", wait=False):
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


def salvage(plan: Plan) -> None:
    """After jobs have failed: remove the results that they left out of date, and report on the rest."""
    study, report = plan.study, plan.tasks["report",]
    subjects = [("ensemble", name) for name in study.ensembles] + [("fit", name) for name in study.fits]
    errors = {subject: why for subject in subjects if (why := _error(plan.tasks_of(*subject)))}
    for (kind, name), why in errors.items():
        print(f"Failed: {kind} {name}: {why}", file=sys.stderr)
    if why := _error([report]):
        print(f"Failed: report: {why}", file=sys.stderr)
        return

    failures, lost, whole = {}, set(), set()
    for kind, name in subjects:
        sources = [("ensemble", one) for one in study.fits[name].ensemble] if kind == "fit" else []
        is_lost = bool(lost.intersection(sources))
        tasks = [task for task in plan.tasks_of(kind, name) if task.outputs]
        for task in tasks:
            # Snakemake has removed what a failed job always writes. The rest of its files follow here.
            if is_lost := is_lost or not task.state("finished").exists():
                lost.update([(kind, name)] if task is tasks[0] else [])
                task.remove_outputs()
        if whole.issuperset(sources) and all(_is_whole(task) for task in tasks):
            whole.add((kind, name))
        else:
            causes = [f"Ensemble {one[1]} failed: {errors[one]}" for one in sources if one in errors]
            label = name if kind == "fit" else f"Ensemble '{name}'"
            failures[label] = errors.get((kind, name)) or " ".join(causes) or "It was not run."
    if not failures:
        return
    report.remove_outputs()
    ensembles = [name for name in study.ensembles if ("ensemble", name) in whole]
    if plan.report(ensembles, [name for name in study.fits if ("fit", name) in whole], failures).run():
        print(f"The rest is in {Path(plan.layout.report).absolute()}", file=sys.stderr)
    # Without its receipt, the report is written again by the next call.
    report.state("finished").unlink(missing_ok=True)


def _is_whole(task: Task) -> bool:
    return task.is_finished and all(path.exists() for path in task.outputs)


def _error(tasks: list[Task]) -> str:
    """Why one of these tasks began in this call and did not finish; "" if none did."""
    failed = [task for task in tasks if task.state("started").exists() and not task.is_finished]
    stopped = "its job was stopped, perhaps for lack of memory, time or disk space." if failed else ""
    return next(filter(None, (logged_error(task.log) for task in failed)), stopped)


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
