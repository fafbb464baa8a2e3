"""MD runs in, validated reduced models out. The settings are in ./config.yaml, or in --configfile."""

from mdreduce.workflow import hooks
from mdreduce.workflow.salvage import salvage

submitted_plan = hooks.submitted_plan()
plan = submitted_plan or hooks.prepare(workflow.configfiles, config)
study, layout = plan.study, plan.layout


envvars:
    hooks.PLAN_VARIABLE,


report: "workflow/report/workflow.rst"


include: "workflow/rules/common.smk"
include: "workflow/rules/ingest.smk"
include: "workflow/rules/fit.smk"
include: "workflow/rules/report.smk"


rule all:
    default_target: True
    localrule: True
    input:
        rules.report.output,
        rules.report.input,
    message:
        f"Open {layout.report}"


onstart:
    hooks.start(plan)


onsuccess:
    hooks.cancel_timers()


onerror:
    salvage(plan)
