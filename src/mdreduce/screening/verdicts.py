"""Keep, trim or drop each run, and say why."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from mdreduce.config.ensemble import ScreenSettings
from mdreduce.core.errors import InputError
from mdreduce.core.progress import Bar
from mdreduce.ensemble.traces import SECONDS_BEFORE_PROGRESS, Run, unstack
from mdreduce.screening import thresholds
from mdreduce.screening.blow_up import blow_up, heating
from mdreduce.screening.conservation import conservation
from mdreduce.screening.copies import copy_reason, find_copies
from mdreduce.screening.evidence import Evidence, Fault, Verdict, moment
from mdreduce.screening.forced import forced_verdicts
from mdreduce.screening.outliers import outliers
from mdreduce.screening.phase import phase, slow_shift
from mdreduce.screening.stages import experiment_starts, from_time, stopped_early
from mdreduce.screening.statistics import median
from mdreduce.screening.wild_start import wild_starts

OWN_CHECKS = {"blow_up": blow_up, "conservation": conservation, "phase": phase}
REASONS_SHOWN = 5
# A dropped run is compared with about this many sound ones, to say how it differs.
PEERS_FOR_A_REASON = 30


@dataclass
class Screened:
    """One run, with what has been found against it."""

    run: Run
    faults: list[Fault] = field(default_factory=list)
    # How long the ensemble's runs usually last.
    usual_span: float = 0.0
    note: str = ""
    # Why its first rows were cut off, if they were.
    late_start: str = ""
    # The variable that shows why, if one does.
    start_variable: str = ""

    @property
    def end(self) -> float:
        """The last sound time, or -inf if too little is sound."""
        time = self.run.time
        if not len(time):
            return -np.inf
        span = time[-1] - time[0]
        least = max(thresholds.LEAST_MARGIN * span, 2 * span / len(time))
        limit = min((fault.onset - max(fault.margin, least) for fault in self.faults), default=np.inf)
        rows = int(np.searchsorted(time, limit))
        shortest = thresholds.LEAST_REMAINDER * max(span, self.usual_span)
        enough = rows >= thresholds.FEWEST_ROWS and time[rows - 1] - time[0] >= shortest
        return float(time[rows - 1]) if enough or rows == len(time) else -np.inf

    def verdict(self) -> Verdict:
        name, time, end = self.run.name, self.run.time, self.end
        if len(time) and end == time[-1]:
            if not self.late_start:
                return Verdict(name, "keep", self.note, time[0], end)
            variable = self.start_variable or next(iter(self.run.values))
            return Verdict(name, "trim", _joined(self.late_start, self.note), time[0], end, variable)
        # Each check gives one reason, though several variables show it. Faults of the whole run come first.
        ordered = sorted(self.faults, key=lambda fault: fault.onset - fault.margin > -np.inf)
        by_check = {fault.check: fault for fault in ordered[::-1]}
        # A blow-up explains any sudden loss of conservation.
        if "blow_up" in by_check and by_check.get("conservation", ordered[0]).onset > -np.inf:
            by_check.pop("conservation", None)
        shown = [fault for fault in ordered if by_check.get(fault.check) is fault]
        reason = "; ".join(fault.reason for fault in shown)
        variable = next(
            (fault.variable for fault in shown if fault.variable), next(iter(self.run.values), "")
        )
        if end == -np.inf:
            if all(fault.onset - fault.margin > -np.inf for fault in self.faults):
                reason += "; too little comes before that to keep"
            return Verdict(name, "drop", reason, variable=variable)
        return Verdict(name, "trim", _joined(reason, self.late_start), time[0], end, variable)


def _joined(*reasons: str) -> str:
    return "; ".join(filter(None, reasons))


def screen(traces: xr.Dataset, **keys: Any) -> pd.DataFrame:
    """A verdict on each run. The arguments are the keys under `screen` in the config.

    The columns are run, status (keep, trim or drop), reason, the start and end of the time kept, and the
    variable that shows the fault. It is an `InputError` if no run is left.
    """
    settings = ScreenSettings.parse(keys, "screen")
    runs = unstack(traces)
    cases = [Screened(run, _recorded_faults(run)) for run in runs]
    forced = forced_verdicts(runs, settings)
    # Copies go first, or they would narrow the scatter against which the other runs are judged.
    copies = {} if "copy" in settings.skip else _copy_verdicts(runs, forced)
    forced = copies | forced
    counted = [case for case in cases if case.run.values and case.run.name not in copies]
    open_cases = [case for case in counted if case.run.name not in forced]
    with np.errstate(all="ignore"):
        if "preparation" not in settings.skip:
            _cut_preparation(open_cases)
        if "wild_start" not in settings.skip:
            _cut_wild_starts(open_cases)
        usual_span = median(np.array([np.ptp(case.run.time) for case in counted] or [0.0]))
        for case in cases:
            case.usual_span = usual_span
        _examine(open_cases, list(settings.skip))
    rows = [forced.get(case.run.name) or case.verdict() for case in cases]
    verdicts = pd.DataFrame(rows, columns=Verdict._fields)
    if (verdicts["status"] == "drop").all():
        reasons = [f"\n  {row.run}: {row.reason}" for row in rows[:REASONS_SHOWN]]
        more = f"\n  and {len(rows) - REASONS_SHOWN} more" if len(rows) > REASONS_SHOWN else ""
        raise InputError(
            f"No run is left after screening.{''.join(reasons)}{more}\nIf the runs are as you meant them, "
            "list them under `screen: {keep: [...]}`, or load only the sound part with `window`."
        )
    return verdicts


def _copy_verdicts(runs: list[Run], forced: dict[str, Verdict]) -> dict[str, Verdict]:
    dropped = {name for name, verdict in forced.items() if verdict.status == "drop"}
    # Of equal copies the first is kept, so a run that the config keeps goes first.
    runs = sorted((run for run in runs if run.name not in dropped), key=lambda run: run.name not in forced)
    verdicts = {}
    for copy, original in find_copies(runs).items():
        name, variable = runs[copy].name, next(iter(runs[copy].values))
        verdicts[name] = Verdict(name, "drop", copy_reason(runs[original].name), variable=variable)
    return verdicts


def _recorded_faults(run: Run) -> list[Fault]:
    """What reading the files found."""
    if not run.values:
        return [Fault("unreadable", "", run.records.get("problem") or "has no values")]
    faults, unit = [], run.attrs["time"]["units"]
    if error := run.records.get("engine_error"):
        time = run.records["engine_error_time"]
        faults.append(
            Fault("engine_error", "", f"the engine stopped at {moment(time, unit)} with {error}", time)
        )
    found = [
        (run.time[np.isinf(values)][0], name) for name, values in run.values.items() if np.isinf(values).any()
    ]
    if name := run.records.get("nonfinite_variable"):
        found.append((run.records["nonfinite_time"], name))
    if found:
        time, name = min(found)
        faults.append(Fault("nonfinite", name, f"{name} is not finite at {moment(time, unit)}", time))
    return faults


def _examine(cases: list[Screened], skip: list[str]) -> None:
    """Add to each run the faults that it shows by itself, and then those that show against the others."""
    evidence = [Evidence.of(case.run) for case in cases]
    own_checks = [check for name, check in OWN_CHECKS.items() if name not in skip]
    progress = Bar(cases, "Screening", unit="run", delay=SECONDS_BEFORE_PROGRESS, leave=False)
    for case, whole in zip(progress, evidence, strict=True):
        crashed = case.end < case.run.time[-1]
        for check in own_checks:
            # Each check sees what the earlier ones kept, and is repeated until that passes.
            part = whole if check is own_checks[0] else whole.until(case.end)
            while found := check(part):
                case.faults += found
                part = whole.until(case.end)
        if crashed:
            case.faults = [fault._replace(could_be_intended=False) for fault in case.faults]
            if "blow_up" not in skip:
                case.faults += heating(whole.until(case.end))
    _excuse_shared_events(cases)
    _compare_runs(cases, evidence, skip)


def _compare_runs(cases: list[Screened], evidence: list[Evidence], skip: list[str]) -> None:
    """The checks that judge what is left of each run against the others."""
    sound = {
        index: whole.until(case.end) for index, (case, whole) in enumerate(zip(cases, evidence, strict=True))
    }
    if "phase" not in skip:
        shifts = {index: slow_shift(part) for index, part in sound.items() if part.series}
        sizes = sorted(size for size, _ in shifts.values())
        # Where most runs warm or cool, that is the relaxation under study.
        if len(sizes) < 2 or sizes[(len(sizes) - 1) // 2] < thresholds.USUAL_SHIFT:
            for index, (_, fault) in shifts.items():
                if fault:
                    cases[index].faults.append(fault)
    sound = {index: part for index, part in sound.items() if cases[index].end > -np.inf}
    changed = {
        index: evidence[index]
        for index, case in enumerate(cases)
        if index not in sound and {fault.check for fault in case.faults} == {"phase"}
    }
    for index, fault in outliers(sound, skip).items():
        cases[index].faults.append(fault)
    if changed:
        # These are dropped already, but how they differ from the others completes the reason.
        peers = dict(list(sound.items())[: PEERS_FOR_A_REASON + 3 * len(changed)])
        for index, fault in outliers(peers | changed, skip).items():
            if index in changed:
                cases[index].faults.append(fault)
    if "outlier" not in skip:
        for index, fault in stopped_early([case.run for case in cases]).items():
            cases[index].faults.append(fault)


def _cut_preparation(cases: list[Screened]) -> None:
    for case, start in zip(cases, experiment_starts([case.run for case in cases]), strict=True):
        at = moment(start, case.run.attrs["time"]["units"])
        if start >= case.run.time[-1]:
            case.faults.append(Fault("stage", "", f"stopped in its preparation, which others end at {at}"))
        elif start > case.run.time[0]:
            case.run = from_time(case.run, start)
            case.late_start = (
                f"is being prepared until {at}, when the script disturbs the atoms or ends a thermostat"
            )


def _cut_wild_starts(cases: list[Screened]) -> None:
    for index, (start, variable, reason) in wild_starts([case.run for case in cases]).items():
        case = cases[index]
        case.run, case.start_variable = from_time(case.run, start), variable
        case.late_start = _joined(case.late_start, reason)


def _excuse_shared_events(cases: list[Screened]) -> None:
    """Failures come at random. What nearly all runs do at one moment is in the input script."""
    for check in OWN_CHECKS:
        found = [[fault for fault in case.faults if fault.check == check] for case in cases]
        onsets = np.array([max(fault.onset for fault in faults) for faults in found if faults])
        if len(onsets) < 2:
            continue
        usual = np.sort(onsets)[len(onsets) // 2]
        reach = thresholds.SAME_MOMENT * cases[0].usual_span
        present = [index for index, case in enumerate(cases) if case.run.time[-1] > usual + reach]
        together = [
            index
            for index in present
            if any(
                fault.could_be_intended and np.isclose(fault.onset, usual, rtol=0, atol=reach)
                for fault in found[index]
            )
        ]
        if len(together) >= max(2, thresholds.NEARLY_ALL * len(present), len(cases) / 2):
            for index in together:
                intended = [
                    fault
                    for fault in found[index]
                    if fault.could_be_intended and fault.onset <= usual + reach
                ]
                cases[index].faults = [fault for fault in cases[index].faults if fault not in intended]
                cases[index].note = f"{intended[0].reason}; so do the other runs, so it is taken as intended"
