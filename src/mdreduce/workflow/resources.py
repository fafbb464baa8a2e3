"""What each job asks of a cluster, from the size of its input. Every retry doubles memory and time."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mdreduce.workflow.plan import Batch, Plan

# A larger run is a dump of atoms. It is read in pieces, and only a few of its columns are kept.
MOST_MB_KEPT_OF_A_RUN = 100
MB_PER_THREAD = 20
MOST_THREADS = 8
SAMPLING_SLOWDOWN = 6


class Cost(NamedTuple):
    fixed: float
    per_input_mb: float


MEMORY_MB = {"read": Cost(600, 4), "screen": Cost(600, 8), "fit": Cost(2000, 20)}
MINUTES = {"read": Cost(5, 0.02), "screen": Cost(5, 0.02), "fit": Cost(20, 0.5)}
DRAWING_MEMORY_MB = Cost(1000, 8)
DRAWING_MINUTES = Cost(5, 0.05)


def memory_mb(plan: Plan, job: str) -> Callable[..., int]:
    """The `mem_mb` of a rule."""
    cost = MEMORY_MB.get(job, DRAWING_MEMORY_MB)
    return lambda wildcards, attempt: _request(cost, _data_mb(plan, wildcards), attempt)


def minutes(plan: Plan, job: str) -> Callable[..., int]:
    """The `runtime` of a rule."""

    def request(wildcards: Any, attempt: int) -> int:
        size = _batch(plan, wildcards).text_mb if job == "read" else _data_mb(plan, wildcards)
        samples = job == "fit" and plan.study.fits[wildcards["fit"]].method == "nuts"
        return _request(MINUTES.get(job, DRAWING_MINUTES), size, attempt) * (
            SAMPLING_SLOWDOWN if samples else 1
        )

    return request


def fit_threads(plan: Plan, name: str, shared_cores: int | None) -> int:
    """A thread for each chain, or more for more data.

    Fits that share one machine's cores split them and run side by side, since compiling keeps only one busy.
    """
    fit = plan.study.fits[name]
    wanted = fit.chains if fit.method == "nuts" else 2 + int(_data_mb(plan, {"fit": name}) / MB_PER_THREAD)
    share = max(1, shared_cores // len(plan.study.fits)) if shared_cores else MOST_THREADS
    return min(wanted, share)


def _request(cost: Cost, input_mb: float, attempt: int) -> int:
    return round(cost.fixed + cost.per_input_mb * input_mb) * 2 ** (attempt - 1)


def _batch(plan: Plan, wildcards: Mapping[str, str]) -> Batch:
    return plan.batches[wildcards["ensemble"]][int(wildcards["batch"])]


def _data_mb(plan: Plan, wildcards: Mapping[str, str]) -> float:
    """The size of the traces that a job works on: measured if they exist, else estimated from the text."""
    keys = dict(wildcards.items())
    if "batch" in keys:
        return _kept_mb(_batch(plan, keys))
    if "ensemble" in keys:
        return sum(map(_kept_mb, plan.batches[keys["ensemble"]]))
    if "series" in keys:
        return sum(_data_mb(plan, {"fit": part}) for part in plan.series[keys["series"]].parts)
    names = plan.study.fits[keys["fit"]].ensemble if "fit" in keys else plan.study.ensembles
    files = {name: Path(plan.layout.traces.format(ensemble=name)) for name in names}
    return sum(
        file.stat().st_size / 1e6 if file.exists() else _data_mb(plan, {"ensemble": name})
        for name, file in files.items()
    )


def _kept_mb(batch: Batch) -> float:
    return min(batch.text_mb, MOST_MB_KEPT_OF_A_RUN * len(batch.runs))
