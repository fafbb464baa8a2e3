"""MD runs in, validated reduced models out. The settings are in ./config.yaml, or in --configfile."""

from mdreduce.workflow import hooks

plan = hooks.prepare(workflow)
study = plan.study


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
        "Open results/report.html"


onstart:
    hooks.lift_rate_limit(workflow)


onerror:
    hooks.salvage(workflow, plan)
