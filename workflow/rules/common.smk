import os
import re

from snakemake.settings.types import DeploymentMethod

from mdreduce.workflow import layout
from mdreduce.workflow.resources import fit_threads, memory_mb, minutes
from mdreduce.workflow.tasks import job_environment

ENVIRONMENT = "../../envs/mdreduce.yaml"

# Every rule runs the function of its own name in mdreduce.workflow.jobs, as its task file says.
# The paths stay out of the command's text, so that installing mdreduce elsewhere re-runs nothing.
JOB = '"$MDREDUCE_PYTHON" "$MDREDUCE_SCRIPT" {input.task:q} {threads}'
in_conda = DeploymentMethod.CONDA in workflow.deployment_settings.deployment_method
os.environ.update(job_environment(in_conda))


wildcard_constraints:
    ensemble="|".join(map(re.escape, study.ensembles)),
    fit="|".join(map(re.escape, study.fits)) or "(?!)",
    batch="[0-9]+",


def task(job):
    return lambda wildcards: plan.task_file(job, dict(wildcards.items()))


def batches(wildcards):
    return expand(layout.BATCH, ensemble=wildcards.ensemble, batch=range(len(plan.batches[wildcards.ensemble])))


def fitted_data(wildcards):
    return expand([layout.TRACES, layout.SCREENING], ensemble=study.fits[wildcards.fit].ensemble)


def reading_group(wildcards):
    """On a cluster, a lone batch is read in the job that screens it."""
    return "read" if len(plan.batches[wildcards.ensemble]) > 1 else "screen"


def threads_of_fit(wildcards):
    on_one_machine = workflow.is_main_process and workflow.local_exec
    return fit_threads(plan, wildcards.fit, workflow.resource_settings.cores if on_one_machine else None)


def gpus_of_fit(wildcards):
    return int(study.fits[wildcards.fit].gpu)


def figures(folder, category, subcategory):
    """A folder of figures, which `snakemake --report` lists."""
    return report(
        directory(folder),
        patterns=["{figure,[^/]+}.png"],
        category=category,
        subcategory=subcategory,
        labels={"figure": "{figure}"},
    )
