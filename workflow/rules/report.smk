rule draw_screening:
    input:
        rules.screen.output,
        task=task("draw_screening"),
    output:
        f"{layout.screening_figures}/{CAPTIONS}",
        pictures("draw_screening", "Screening", "{ensemble}"),
        receipt=receipt("draw_screening"),
    log:
        layout.log("draw_screening"),
    message:
        "Drawing the screening of {wildcards.ensemble}"
    group:
        "screen"
    resources:
        mem_mb=memory_mb(plan, "draw_screening"),
        runtime=minutes(plan, "draw_screening"),
        gpu=0,
    conda:
        ENVIRONMENT
    shell:
        JOB


rule draw_fit:
    input:
        rules.fit.output,
        task=task("draw_fit"),
    output:
        f"{layout.fit_figures}/{CAPTIONS}",
        pictures("draw_fit", "Fits", "{fit}"),
        receipt=receipt("draw_fit"),
    log:
        layout.log("draw_fit"),
    message:
        "Drawing {wildcards.fit}"
    resources:
        mem_mb=memory_mb(plan, "draw_fit"),
        runtime=minutes(plan, "draw_fit"),
        gpu=0,
    conda:
        ENVIRONMENT
    shell:
        JOB


rule gather_conditions:
    """Tabulate a fit's conditions, fit its laws and draw them."""
    input:
        fits_of_series,
        task=task("gather_conditions"),
    output:
        multiext(f"{layout.series}/", "conditions.csv", "laws.csv", "metrics.json"),
        f"{layout.series}/figures/{CAPTIONS}",
        pictures("gather_conditions", "Fits", "{series}"),
        receipt=receipt("gather_conditions"),
    log:
        layout.log("gather_conditions"),
    message:
        "Gathering the conditions of {wildcards.series}"
    resources:
        mem_mb=memory_mb(plan, "gather_conditions"),
        runtime=minutes(plan, "gather_conditions"),
        gpu=0,
    conda:
        ENVIRONMENT
    shell:
        JOB


rule report:
    input:
        expand([*rules.screen.output, *rules.draw_screening.output], ensemble=study.ensembles),
        expand([*rules.fit.output, *rules.draw_fit.output], fit=study.fits),
        expand(rules.gather_conditions.output, series=plan.series),
        task=task("report"),
    output:
        report(layout.report, category="Report"),
        layout.comparison,
        receipt=receipt("report"),
    log:
        layout.log("report"),
    message:
        "Writing the report"
    resources:
        mem_mb=memory_mb(plan, "report"),
        runtime=minutes(plan, "report"),
        gpu=0,
    conda:
        ENVIRONMENT
    shell:
        JOB
