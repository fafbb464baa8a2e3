rule fit:
    """Fit one model, then predict and score the runs with it."""
    input:
        task=task("fit"),
        data=fitted_data,
    output:
        multiext(f"{layout.FIT}/", "fit.nc", "prediction.nc", "runs.csv", "metrics.json"),
        report(
            f"{layout.FIT}/parameters.csv",
            category="Fits",
            subcategory="{fit}",
            labels={"figure": "parameters"},
        ),
    log:
        layout.LOGS["fit"],
    message:
        "Fitting {wildcards.fit}"
    group:
        "fit"
    priority: 1
    threads: threads_of_fit
    resources:
        mem_mb=memory_mb(plan, "fit"),
        runtime=minutes(plan, "fit"),
        gpu=gpus_of_fit,
    conda:
        ENVIRONMENT
    shell:
        JOB
