rule fit:
    """Fit one model, then predict and score the runs with it."""
    input:
        task=task("fit"),
        data=fitted_data,
    output:
        multiext(f"{layout.fit}/", "fit.nc", "prediction.nc", "runs.csv", "metrics.json"),
        report(
            f"{layout.fit}/parameters.csv",
            category="Fits",
            subcategory="{fit}",
            labels={"figure": "parameters"},
        ),
        receipt=receipt("fit"),
    log:
        layout.log("fit"),
    message:
        "Fitting {wildcards.fit}"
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
