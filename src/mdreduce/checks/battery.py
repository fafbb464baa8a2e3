"""The checks that every fit goes through. Each skips the fits that it has nothing to say about."""

from collections.abc import Callable, Iterable

from mdreduce.checks.held import check_held
from mdreduce.checks.lines import check_lines
from mdreduce.checks.outcome import Outcome
from mdreduce.checks.path import check_path
from mdreduce.checks.predictions import check_predictions
from mdreduce.checks.replicas import check_replicas
from mdreduce.checks.simulated import check_simulated
from mdreduce.checks.spectral import check_integral, check_mean
from mdreduce.core.findings import Evidence

CHECKS: list[Callable[[Outcome], Iterable[Evidence]]] = [
    check_held,
    check_replicas,
    check_path,
    check_predictions,
    check_simulated,
    check_integral,
    check_mean,
    check_lines,
]


def run_checks(outcome: Outcome) -> list[Evidence]:
    return [evidence for check in CHECKS for evidence in check(outcome)]
