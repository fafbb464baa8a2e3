"""From a config and the files on disk to the task of every job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mdreduce.config.catalogue import own_model_file
from mdreduce.config.limits import MOST_FILES_IN_STUDY
from mdreduce.config.study import Study
from mdreduce.core.conditions import entry_of
from mdreduce.core.errors import InputError
from mdreduce.ensemble.discovery import find_runs, topology_of
from mdreduce.workflow.code import code_hash
from mdreduce.workflow.dependencies import dependencies_version
from mdreduce.workflow.digests import Digests, file_statuses
from mdreduce.workflow.layout import Layout
from mdreduce.workflow.series import split_study
from mdreduce.workflow.tasks import Task

# A batch takes several times as long to read as its process takes to start.
RUNS_PER_BATCH = 250
MB_PER_BATCH = 1000
COMPRESSION_RATIO = {".gz": 4, ".bz2": 5, ".xz": 5}


@dataclass
class Batch:
    """Runs that one job reads."""

    runs: list[str] = field(default_factory=list)
    digests: dict[str, str] = field(default_factory=dict)
    text_mb: float = 0


class Plan:
    def __init__(self, study: Study, digests: Digests) -> None:
        study, self.series = split_study(study)
        self.study = study
        """With an ensemble and a fit for each condition."""
        self.layout = Layout(study.results)
        self.tasks: dict[tuple[str, ...], Task] = {}
        self.input_inodes: set[tuple[int, int]] = set()
        """The device and inode of each file that the study reads. They are the same by any path or link."""
        runs = _find_all_runs(study)
        for name, fit in study.fits.items():
            fit.check_runs(sum(len(runs[ensemble]) for ensemble in fit.ensemble), f"fits.{name}")
        self.batches = {name: self._batches(runs[name], digests) for name in runs}
        self._style_digests = [self._input(Path(name).expanduser(), digests) for name in study.style]
        for name in study.ensembles:
            self._plan_ensemble(name)
        for name in study.fits:
            self._plan_fit(name, digests)
        for name in self.series:
            self._add(self.gather(name, {}))
        self._add(self.report(list(study.ensembles), list(study.fits), list(self.series), {}))

    @property
    def names(self) -> dict[str, list[str]]:
        """Of each kind of thing that has results."""
        return {
            "ensemble": list(self.study.ensembles),
            "fit": list(self.study.fits),
            "series": list(self.series),
        }

    def task_file(self, job: str, wildcards: Mapping[str, str]) -> str:
        return str(self.tasks[job, *wildcards.values()].path)

    def tasks_of(self, kind: str, name: str) -> list[Task]:
        """The tasks of one "ensemble" or "fit", in the order in which they run."""
        return [task for task in self.tasks.values() if task.wildcards.get(kind) == name]

    def report(
        self, ensembles: list[str], fits: list[str], series: list[str], failures: dict[str, str]
    ) -> Task:
        return self._drawing(
            "report", {}, [], ensembles=ensembles, fits=fits, series=series, failures=failures
        )

    def gather(self, name: str, failures: dict[str, str]) -> Task:
        """The task that tabulates a fit's conditions. `failures` has the message of each that failed."""
        conditions, parts, laws = self.series[name]
        # As lists, since the keys of a task's dicts are sorted.
        listed = [(ensemble, list(condition.items())) for ensemble, condition in conditions.items()]
        after = [self.tasks["fit", part] for part in parts]
        arguments = {"conditions": listed, "parts": parts, "laws": list(laws.items()), "failures": failures}
        return self._drawing("gather_conditions", {"series": name}, after, **arguments)

    def check(self) -> Task | None:
        """The task that tries the settings on the files, for whatever is new since the last call."""
        new = {key[:2] for key, task in self.tasks.items() if not task.is_saved}
        # The conditions of one entry are checked as one, since the settings are sound if they suit any.
        new = {(job, *map(entry_of, names)) for job, *names in new}
        new |= {
            ("fit", name)
            for name, one in self.series.items()
            if one.laws and ("gather_conditions", name) in new
        }
        laws = {part: one.laws for one in self.series.values() for part in one.parts}
        fits = {
            name: self.tasks["fit", name].arguments | {"laws": laws.get(name, {})}
            for name, fit in self.study.fits.items()
            # A user's model runs only in its own job, since a fault in its code must not stop the others.
            if ("fit", entry_of(name)) in new and not own_model_file(fit.model)
        }
        needed = {name for name in self.study.ensembles if ("screen", entry_of(name)) in new}
        needed = needed.union(*(self.study.fits[name].ensemble for name in fits))
        style = self.study.style if ("report",) in new else []
        if not (needed or style):
            return None
        ensembles = {name: self._settings(name) for name in needed}
        return self._task("check", {}, {"ensembles": ensembles, "fits": fits, "style": style})

    def _batches(self, runs: dict[str, list[Path]], digests: Digests) -> list[Batch]:
        statuses = file_statuses(path for files in runs.values() for path in files)
        self.input_inodes |= {(status.st_dev, status.st_ino) for status in statuses.values()}
        contents = digests.of_inputs(statuses)
        batches = [Batch()]
        for run, files in runs.items():
            if len(batches[-1].runs) >= RUNS_PER_BATCH or batches[-1].text_mb >= MB_PER_BATCH:
                batches.append(Batch())
            batches[-1].runs.append(run)
            for path in filter(statuses.__contains__, files):
                batches[-1].digests[str(path)] = contents[path]
                batches[-1].text_mb += statuses[path].st_size * COMPRESSION_RATIO.get(path.suffix, 1) / 1e6
        return batches

    def _plan_ensemble(self, name: str) -> None:
        settings = self._settings(name)
        reading = {key: value for key, value in settings.items() if key not in ("screen", "conditions")}
        parts = []
        for index, batch in enumerate(self.batches[name]):
            wildcards = {"ensemble": name, "batch": str(index)}
            arguments: dict[str, Any] = {"settings": reading, "runs": batch.runs}
            task = self._task("read", wildcards, arguments, code=code_hash("ingest"), files=batch.digests)
            parts.append(self._add(task))
        arguments = {"batches": len(parts), "settings": settings}
        screen = self._add(self._task("screen", {"ensemble": name}, arguments, after=_names(parts)))
        self._add(self._drawing("draw_screening", {"ensemble": name}, [screen]))

    def _plan_fit(self, name: str, digests: Digests) -> None:
        fit = self.study.fits[name]
        arguments = {"ensembles": fit.ensemble, "settings": fit.settings, "seed": self.study.seed}
        depends_on: dict[str, Any] = {
            "code": code_hash("fit"),
            "after": _names([self.tasks["screen", ensemble] for ensemble in fit.ensemble]),
        }
        if model_file := own_model_file(fit.model):
            depends_on["model"] = self._input(Path(model_file), digests)
            if not depends_on["model"]:
                raise InputError(
                    f"fits.{name}.model: there is no file {Path(model_file).absolute()}. Correct its path."
                )
            listing = Path(self.layout.state("fit", "dependencies").format(fit=name))
            arguments["dependencies"] = dependencies_version(listing, digests)
        task = self._add(self._task("fit", {"fit": name}, arguments | {"gpu": fit.gpu}, **depends_on))
        self._add(self._drawing("draw_fit", {"fit": name}, [task]))

    def _drawing(self, job: str, wildcards: dict[str, str], after: list[Task], **arguments: Any) -> Task:
        depends_on = {"code": code_hash("draw"), "style": self._style_digests, "after": _names(after)}
        return self._task(job, wildcards, arguments | {"style": self.study.style}, **depends_on)

    def _task(
        self, job: str, wildcards: dict[str, str], arguments: dict[str, Any], **depends_on: Any
    ) -> Task:
        return Task(self.study.results, job, wildcards, arguments, depends_on)

    def _input(self, path: Path, digests: Digests) -> str:
        """Note the file as an input, and give its digest."""
        self.input_inodes |= {(status.st_dev, status.st_ino) for status in file_statuses([path]).values()}
        return digests(path)

    def _settings(self, ensemble: str) -> dict[str, Any]:
        return self.study.ensembles[ensemble].model_dump(mode="json", exclude_unset=True)

    def _add(self, task: Task) -> Task:
        self.tasks[task.job, *task.wildcards.values()] = task
        return task


def _names(tasks: list[Task]) -> list[str]:
    return [task.path.name for task in tasks]


def _find_all_runs(study: Study) -> dict[str, dict[str, list[Path]]]:
    runs, count = {}, 0
    for name, ensemble in study.ensembles.items():
        try:
            runs[name] = find_runs(ensemble.files)
        except InputError as error:
            if name == entry_of(name):
                raise InputError(f"ensembles.{name}.{error}") from None
            runs[name] = {}  # This condition's own job fails, and the others go on.
        for run, files in runs[name].items():
            files += map(Path, topology_of(ensemble.topology, run))
        count += sum(map(len, runs[name].values()))
        if count > MOST_FILES_IN_STUDY:
            raise InputError(f"ensembles: they have over {MOST_FILES_IN_STUDY:,} files. Split the study.")
    return runs
