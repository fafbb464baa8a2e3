rule draw_screening:
    input:
        rules.screen.output,
        task=task("draw_screening"),
    output:
        figures(layout.SCREENING_FIGURES, "Screening", "{ensemble}"),
    log:
        layout.LOGS["draw_screening"],
    message:
        "Drawing the screening of {wildcards.ensemble}"
    group:
        "screen"
    resources:
        mem_mb=memory_mb(plan, "draw_screening"),
        runtime=minutes(plan, "draw_screening"),
    conda:
        ENVIRONMENT
    shell:
        JOB


rule draw_fit:
    input:
        rules.fit.output,
        task=task("draw_fit"),
    output:
        figures(layout.FIT_FIGURES, "Fits", "{fit}"),
    log:
        layout.LOGS["draw_fit"],
    message:
        "Drawing {wildcards.fit}"
    group:
        "fit"
    resources:
        mem_mb=memory_mb(plan, "draw_fit"),
        runtime=minutes(plan, "draw_fit"),
    conda:
        ENVIRONMENT
    shell:
        JOB


rule report:
    input:
        expand([*rules.screen.output, layout.SCREENING_FIGURES], ensemble=study.ensembles),
        expand([*rules.fit.output, layout.FIT_FIGURES], fit=study.fits),
        task=task("report"),
    output:
        report(layout.REPORT, category="Report"),
        touch(layout.REPORT_IS_WHOLE),
    log:
        layout.LOGS["report"],
    message:
        "Writing the report"
    resources:
        mem_mb=memory_mb(plan, "report"),
        runtime=minutes(plan, "report"),
    conda:
        ENVIRONMENT
    shell:
        JOB
