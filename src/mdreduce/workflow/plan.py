"""From a config and the files on disk to the task of every job."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mdreduce.config.catalogue import own_model_file
from mdreduce.config.study import Study
from mdreduce.core.errors import InputError
from mdreduce.ensemble.discovery import find_runs
from mdreduce.workflow.tasks import Task, code_hash, content_hash

# A batch takes several times as long to read as its process takes to start.
RUNS_PER_BATCH = 250
MB_PER_BATCH = 1000
COMPRESSION_RATIO = {".gz": 4, ".bz2": 5, ".xz": 5}


@dataclass
class Batch:
    """Runs that one job reads."""

    runs: list[str] = field(default_factory=list)
    stamps: list[tuple[str, int, int]] = field(default_factory=list)
    text_mb: float = 0

    def add(self, run: str, files: list[Path]) -> None:
        self.runs.append(run)
        for path in files:
            try:
                status = path.stat()
            except OSError:
                continue
            # Any other time counts as a change: a file copied in with its old date is not newer.
            self.stamps.append((str(path), status.st_size, status.st_mtime_ns))
            self.text_mb += status.st_size * COMPRESSION_RATIO.get(path.suffix, 1) / 1e6


class Plan:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.batches = {name: _batches(name, ensemble.files) for name, ensemble in study.ensembles.items()}
        self.tasks: dict[tuple[str, ...], Task] = {}
        for name in study.ensembles:
            self._plan_ensemble(name)
        for name in study.fits:
            self._plan_fit(name)
        self._add(self.report(list(study.ensembles), list(study.fits), {}))

    def task_file(self, job: str, wildcards: Mapping[str, str]) -> str:
        return str(self.tasks[job, *wildcards.values()].path)

    def report(self, ensembles: list[str], fits: list[str], failures: dict[str, str]) -> Task:
        return self._drawing("report", {}, ensembles=ensembles, fits=fits, failures=failures)

    def check(self) -> Task | None:
        """The task that tries the settings on the files, for whatever is new since the last call."""
        new = {key[:2] for key, task in self.tasks.items() if not task.is_saved}
        changed = {name for name in self.study.ensembles if ("screen", name) in new}
        fits = {
            name: self.tasks["fit", name].arguments
            for name, fit in self.study.fits.items()
            # A user's model runs only in its own job, since a fault in its code must not stop the others.
            if (("fit", name) in new or changed.intersection(fit.ensemble)) and not own_model_file(fit.model)
        }
        needed = changed.union(*(self.study.fits[name].ensemble for name in fits))
        style = self.study.style if ("report",) in new else []
        if not (needed or style):
            return None
        ensembles = {name: self._settings(name) for name in needed}
        return Task("check", {}, {"ensembles": ensembles, "fits": fits, "style": style})

    def _plan_ensemble(self, name: str) -> None:
        settings = self._settings(name)
        reading = {key: value for key, value in settings.items() if key != "screen"}
        parts = []
        for index, batch in enumerate(self.batches[name]):
            wildcards = {"ensemble": name, "batch": str(index)}
            arguments: dict[str, Any] = {"settings": reading, "runs": batch.runs}
            parts.append(self._add(Task("read", wildcards, arguments, [code_hash("ingest"), batch.stamps])))
        arguments = {"batches": len(parts), "settings": settings}
        self._add(Task("screen", {"ensemble": name}, arguments, [part.path.name for part in parts]))
        self._add(self._drawing("draw_screening", {"ensemble": name}))

    def _plan_fit(self, name: str) -> None:
        fit = self.study.fits[name]
        model_file = own_model_file(fit.model)
        model = content_hash(model_file) if model_file else None
        if model_file and not model:
            raise InputError(
                f"fits.{name}.model: there is no file {Path(model_file).absolute()}. Correct its path."
            )
        arguments = {"ensembles": fit.ensemble, "settings": fit.settings, "seed": self.study.seed}
        self._add(Task("fit", {"fit": name}, arguments | {"gpu": fit.gpu}, [code_hash("fit"), model]))
        self._add(self._drawing("draw_fit", {"fit": name}))

    def _drawing(self, job: str, wildcards: dict[str, str], **arguments: Any) -> Task:
        style = self.study.style
        return Task(
            job, wildcards, arguments | {"style": style}, [code_hash("draw"), *map(content_hash, style)]
        )

    def _settings(self, ensemble: str) -> dict[str, Any]:
        return self.study.ensembles[ensemble].model_dump(mode="json", exclude_unset=True)

    def _add(self, task: Task) -> Task:
        self.tasks[task.job, *task.wildcards.values()] = task
        return task


def _batches(ensemble: str, patterns: list[str]) -> list[Batch]:
    try:
        runs = find_runs(patterns)
    except InputError as error:
        raise InputError(f"ensembles.{ensemble}.{error}") from None
    batches = [Batch()]
    for run, files in runs.items():
        if len(batches[-1].runs) >= RUNS_PER_BATCH or batches[-1].text_mb >= MB_PER_BATCH:
            batches.append(Batch())
        batches[-1].add(run, files)
    return batches
