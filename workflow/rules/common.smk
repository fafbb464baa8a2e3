import os
import re

from snakemake.exceptions import WorkflowError

from mdreduce.workflow.layout import CAPTIONS
from mdreduce.workflow.resources import fit_threads, memory_mb, minutes
from mdreduce.workflow.tasks import job_environment

ENVIRONMENT = "../../envs/mdreduce.yaml"

# Every rule runs the function of its own name in mdreduce.workflow.jobs, as its task file says.
# The paths stay out of the command's text, so that installing mdreduce elsewhere re-runs nothing.
# Under `--sdm conda`, Snakemake activates another environment for the job, whose Python is then used.
JOB = (
    'if [ "${{CONDA_PREFIX-}}" != "$MDREDUCE_CONDA_PREFIX" ]; then MDREDUCE_PYTHON=python; fi; '
    '"$MDREDUCE_PYTHON" "$MDREDUCE_SCRIPT" {input.task:q} {threads}'
)
os.environ.update(job_environment())


wildcard_constraints:
    ensemble="|".join(map(re.escape, study.ensembles)),
    fit="|".join(map(re.escape, study.fits)) or "(?!)",
    series="|".join(map(re.escape, plan.series)) or "(?!)",
    batch="[0-9]+",


def task(job):
    return lambda wildcards: plan.task_file(job, dict(wildcards.items()))


def batches(wildcards):
    return expand(layout.batch, ensemble=wildcards.ensemble, batch=range(len(plan.batches[wildcards.ensemble])))


def fitted_data(wildcards):
    return expand([layout.traces, layout.screening], ensemble=study.fits[wildcards.fit].ensemble)


def fits_of_series(wildcards):
    return expand(rules.fit.output, fit=plan.series[wildcards.series].parts)


def reading_group(wildcards):
    """On a cluster, a lone batch is read in the job that screens it."""
    return "read" if len(plan.batches[wildcards.ensemble]) > 1 else "screen"


def threads_of_fit(wildcards):
    try:
        shared_cores = None if submitted_plan else workflow.cores
    except WorkflowError:
        # A call that submits to a cluster has no total number of cores.
        shared_cores = None
    return fit_threads(plan, wildcards.fit, shared_cores)


def gpus_of_fit(wildcards):
    return int(study.fits[wildcards.fit].gpu)


def receipt(job):
    return layout.state(job, "finished")


def pictures(job, category, subcategory):
    """Copies of a job's figures, which `snakemake --report` lists.

    Snakemake deletes a folder that is an output with all that is in it, so no folder of results is one.
    """
    return report(
        directory(layout.state(job, "pictures")),
        patterns=["{figure,[^/]+}.png"],
        category=category,
        subcategory=subcategory,
        labels={"figure": "{figure}"},
    )
