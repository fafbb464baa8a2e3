"""What happens in Snakemake's own process, before the first job and after a failed one."""

import shutil
import sys
from pathlib import Path
from typing import Any

from mdreduce.config.study import load_study
from mdreduce.core.errors import InputError
from mdreduce.workflow.layout import RESULTS
from mdreduce.workflow.locks import hold
from mdreduce.workflow.plan import Plan
from mdreduce.workflow.runner import logged_error

DEFAULT_JOBS_PER_SECOND = 100, 1


def prepare(workflow: Any) -> Plan:
    """The checked plan, with its task files written. Bad settings end the process with one message."""
    given = workflow.config_settings
    try:
        # Only the files given are read, so that a user's config inherits nothing from the example's.
        plan = Plan(load_study(given.configfiles or ["config.yaml"], given.config))
        if workflow.is_main_process:
            if hold("workflow", wait=False):
                # No other call is alive, so Snakemake's locks are those of a killed one.
                shutil.rmtree(".snakemake/locks", ignore_errors=True)
            if (check := plan.check()) and not check.run():
                sys.exit(1)
        for task in plan.tasks.values():
            if not task.is_saved:
                task.save()
    except (InputError, OSError) as error:
        sys.exit(f"Error: {error}")
    return plan


def lift_rate_limit(workflow: Any) -> None:
    """Snakemake's default limit means nothing on one machine, but its timer delays the exit by a second."""
    limit = workflow.scheduling_settings.max_jobs_per_timespan
    if workflow.local_exec and limit and (limit.max_jobs, limit.timespan) == DEFAULT_JOBS_PER_SECOND:
        workflow.scheduler.job_rate_limiter = None


def salvage(workflow: Any, plan: Plan) -> None:
    """After jobs have failed: remove the results that they left out of date, and report on the rest."""
    errors: dict[Any, str] = {}
    for scheduled in workflow.scheduler.failed:
        members = list(scheduled.jobs) if scheduled.is_group() else [scheduled]
        logged = {job: logged_error(Path(job.log[0])) for job in members}
        stopped = "its job was stopped, perhaps for lack of memory, time or disk space."
        errors |= {job: why for job, why in logged.items() if why} or dict.fromkeys(members, stopped)
    if not errors:
        return
    unfinished = list(workflow.dag.needrun_jobs())
    for output in (Path(name) for job in unfinished for name in job.output):
        if output.is_dir():
            shutil.rmtree(output)
        else:
            output.unlink(missing_ok=True)

    reasons = {_subject(job): why for job, why in sorted(errors.items(), key=lambda item: item[0].log[0])}
    lacking = {_subject(job) for job in unfinished}
    ensembles = [name for name in plan.study.ensembles if ("ensemble", name) not in lacking]
    failures = {
        name: reasons.get(("fit", name)) or _upstream_reason(fit.ensemble, reasons)
        for name, fit in plan.study.fits.items()
        if ("fit", name) in lacking
    }
    fits = [name for name in plan.study.fits if name not in failures]
    wanted = ("report", "") in lacking and ("report", "") not in reasons
    reported = wanted and bool(ensembles) and plan.report(ensembles, fits, failures).run()
    for (kind, name), why in reasons.items():
        print(f"Failed: {f'{kind} {name}'.strip()}: {why}", file=sys.stderr)
    if reported:
        print(f"The rest is in {Path(RESULTS, 'report.html').absolute()}", file=sys.stderr)


def _subject(job: Any) -> tuple[str, str]:
    return next(iter(job.wildcards_dict.items()), ("report", ""))


def _upstream_reason(ensembles: list[str], reasons: dict[tuple[str, str], str]) -> str:
    failed = [(name, reasons["ensemble", name]) for name in ensembles if ("ensemble", name) in reasons]
    return " ".join(f"Ensemble {name} failed: {why}" for name, why in failed) or "It was not run."
