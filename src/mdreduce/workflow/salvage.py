"""After jobs have failed: remove the results that they left out of date, and report on the rest."""

import sys
from pathlib import Path

from mdreduce.workflow.plan import Plan
from mdreduce.workflow.runner import logged_error
from mdreduce.workflow.tasks import Task

NOT_RUN = "It was not run."
STOPPED = "its job was stopped, perhaps for lack of memory, time or disk space."


def salvage(plan: Plan) -> None:
    report = plan.tasks["report",]
    if _error([report], "report"):
        return

    bad_ensembles: dict[str, str] = {}
    without_traces = set()
    for name in plan.study.ensembles:
        tasks = plan.tasks_of("ensemble", name)
        if why := _error(tasks, f"ensemble {name}") or _not_run(tasks):
            bad_ensembles[name] = why
        if plan.tasks["screen", name] in _remove_from_first_failure(tasks):
            without_traces.add(name)

    bad_fits: dict[str, str] = {}
    for name, fit in plan.study.fits.items():
        tasks = plan.tasks_of("fit", name)
        if lost := [one for one in fit.ensemble if one in without_traces]:
            bad_fits[name] = " ".join(f"Ensemble {one} failed: {bad_ensembles[one]}" for one in lost)
            for task in tasks:
                task.remove_outputs()
        elif why := _error(tasks, f"fit {name}") or _not_run(tasks):
            bad_fits[name] = why
            _remove_from_first_failure(tasks)

    for name, series in plan.series.items():
        task = plan.tasks["gather_conditions", name]
        if gaps := {part: bad_fits[part] for part in series.parts if part in bad_fits}:
            why = "" if plan.gather(name, gaps).run() else logged_error(task.log) or STOPPED
            task.state("finished").unlink(missing_ok=True)
        else:
            why = _error([task], f"fit {name}") or _not_run([task])
        if why:
            bad_fits[name] = why
            task.remove_outputs()

    if failures := {f"Ensemble '{name}'": why for name, why in bad_ensembles.items()} | bad_fits:
        ensembles = [name for name in plan.study.ensembles if name not in bad_ensembles]
        fits = [name for name in plan.study.fits if name not in bad_fits]
        gathered = [name for name in plan.series if name not in bad_fits]
        if plan.report(ensembles, fits, gathered, failures).run():
            print(f"The rest is in {Path(plan.layout.report).absolute()}", file=sys.stderr)
        # Without its receipt, the report is written again by the next call.
        report.state("finished").unlink(missing_ok=True)


def _error(tasks: list[Task], label: str) -> str:
    """Why one of these tasks failed in this call, which is also printed; "" if none did."""
    failed = [task for task in tasks if task.has_failed]
    if not failed:
        return ""
    why = next(filter(None, (logged_error(task.log) for task in failed)), STOPPED)
    print(f"Failed: {label}: {why}", file=sys.stderr)
    return why


def _not_run(tasks: list[Task]) -> str:
    is_whole = all(task.is_finished and _has_outputs(task) for task in tasks if task.outputs)
    return "" if is_whole else NOT_RUN


def _remove_from_first_failure(tasks: list[Task]) -> list[Task]:
    """Remove the results of the first task that failed, and of those after it. Returns those tasks."""
    for index, task in enumerate(tasks):
        # A job that the queue refused never starts, but Snakemake deletes its outputs.
        if task.has_failed or not _has_outputs(task):
            for later in tasks[index:]:
                later.remove_outputs()
            return tasks[index:]
    return []


def _has_outputs(task: Task) -> bool:
    return all(path.exists() for path in task.outputs)
