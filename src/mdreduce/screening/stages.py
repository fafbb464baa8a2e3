"""Tell an experiment from the preparation that came before it in the same files."""

from collections import Counter
from dataclasses import replace

import numpy as np

from mdreduce.ensemble.traces import Run
from mdreduce.screening import thresholds
from mdreduce.screening.evidence import Fault


def experiment_starts(runs: list[Run]) -> list[float]:
    """When each run's preparation ends, if most runs have one on the experiment's clock; else -inf."""
    stages = [run.records.get("stage_time", np.nan) for run in runs]
    long_enough = [
        stage
        for run, stage in zip(runs, stages, strict=True)
        if run.time[0] < stage <= run.time[-1] - thresholds.EXPERIMENT_SHARE * np.ptp(run.time)
    ]
    if 2 * len(long_enough) <= len(runs):
        return [-np.inf] * len(runs)
    return np.fmin(stages, max(long_enough)).tolist()


def from_time(run: Run, start: float) -> Run:
    rows = run.time >= start
    return replace(run, time=run.time[rows], values={name: one[rows] for name, one in run.values.items()})


def stopped_early(runs: list[Run]) -> dict[int, Fault]:
    """A run that stopped while it was equilibrating has that stage as its last block."""
    if len(runs) < thresholds.FEWEST_RUNS:
        return {}
    counts = [run.records.get("blocks", np.nan) for run in runs]
    usual = Counter(counts).most_common(1)[0][0]
    spans = [np.ptp(run.time) for run, count in zip(runs, counts, strict=True) if count == usual]
    reason = "stopped at an earlier stage: its files have {:.0f} block(s) where the others have {:.0f}"
    return {
        index: Fault("stage", "", reason.format(count, usual))
        for index, (run, count) in enumerate(zip(runs, counts, strict=True))
        if count < usual
        and not np.isclose(np.ptp(run.time), spans, rtol=thresholds.SAME_LENGTH, atol=0).any()
    }
