rule read:
    """Read one batch of runs. The task file lists their files, with their digests."""
    input:
        task=task("read"),
    output:
        layout.batch,
        receipt=receipt("read"),
    log:
        layout.log("read"),
    message:
        "Reading {wildcards.ensemble}, batch {wildcards.batch}"
    group:
        reading_group
    resources:
        mem_mb=memory_mb(plan, "read"),
        runtime=minutes(plan, "read"),
        gpu=0,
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
        traces=layout.traces,
        verdicts=report(
            layout.screening,
            category="Screening",
            subcategory="{ensemble}",
            labels={"figure": "verdicts"},
        ),
        receipt=receipt("screen"),
    log:
        layout.log("screen"),
    message:
        "Screening {wildcards.ensemble}"
    group:
        "screen"
    resources:
        mem_mb=memory_mb(plan, "screen"),
        runtime=minutes(plan, "screen"),
        gpu=0,
    conda:
        ENVIRONMENT
    shell:
        JOB
