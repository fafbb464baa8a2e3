rule read:
    """Read one batch of runs. The task file lists their files, with sizes and dates."""
    input:
        task=task("read"),
    output:
        layout.BATCH,
    log:
        layout.LOGS["read"],
    message:
        "Reading {wildcards.ensemble}, batch {wildcards.batch}"
    group:
        reading_group
    resources:
        mem_mb=memory_mb(plan, "read"),
        runtime=minutes(plan, "read"),
    conda:
        ENVIRONMENT
    shell:
        JOB


rule screen:
    """Gather the batches, then keep, trim or drop each run."""
    input:
        task=task("screen"),
        batches=batches,
    output:
        traces=layout.TRACES,
        verdicts=report(
            layout.SCREENING,
            category="Screening",
            subcategory="{ensemble}",
            labels={"figure": "verdicts"},
        ),
    log:
        layout.LOGS["screen"],
    message:
        "Screening {wildcards.ensemble}"
    group:
        "screen"
    resources:
        mem_mb=memory_mb(plan, "screen"),
        runtime=minutes(plan, "screen"),
    conda:
        ENVIRONMENT
    shell:
        JOB
