"""Where the workflow keeps each file, from the folder that it runs in."""

from pathlib import Path

RESULTS = "results"
BATCH = "results/.batches/{ensemble}/{batch}.nc"
TRACES = "results/{ensemble}/traces.nc"
SCREENING = "results/{ensemble}/screening.csv"
SCREENING_FIGURES = "results/{ensemble}/figures"
FIT = "results/fits/{fit}"
FIT_FIGURES = "results/fits/{fit}/figures"
REPORT = "results/report.html"

LOGS = {
    "read": "results/.logs/read/{ensemble}/{batch}.log",
    "screen": "results/.logs/screen/{ensemble}.log",
    "draw_screening": "results/.logs/draw_screening/{ensemble}.log",
    "fit": "results/.logs/fit/{fit}.log",
    "draw_fit": "results/.logs/draw_fit/{fit}.log",
    "report": "results/.logs/report.log",
    "check": ".snakemake/mdreduce/check.log",
}

STATE = Path(".snakemake/mdreduce")
# A report that lacks a failed fit is written without this mark, so that the next call writes it again.
REPORT_IS_WHOLE = "results/.logs/report.whole"
