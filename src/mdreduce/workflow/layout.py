"""Where the workflow keeps each file. Paths count from the folder that it runs in."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from mdreduce.core.ownership import Digest, own_files, sha256

STATE = Path(".snakemake/mdreduce")
FIT_FILES = ("fit.nc", "prediction.nc", "parameters.csv", "runs.csv", "metrics.json")
SERIES_FILES = ("conditions.csv", "laws.csv", "metrics.json")
CAPTIONS = "captions.json"
# What each job works on. It fills in the paths of that job's log and state.
SUBJECTS = {
    "read": "/{ensemble}/{batch}",
    "screen": "/{ensemble}",
    "draw_screening": "/{ensemble}",
    "fit": "/{fit}",
    "draw_fit": "/{fit}",
    "gather_conditions": "/{series}",
    "report": "",
}


class Destination(NamedTuple):
    """A folder that a job writes to."""

    folder: Path
    names: tuple[str, ...]
    """The files that the job always writes."""
    patterns: tuple[str, ...] = ()
    """What its other files may be called. Their names depend on the data."""

    @property
    def paths(self) -> list[Path]:
        return [self.folder / name for name in self.names]

    def own_files(self, digest: Digest = sha256) -> list[Path]:
        """The job's files that are there, as it wrote them."""
        # An ensemble's folder and the top one may also hold a fit that the user saved from Python.
        return [path for path in own_files(self.folder, digest) if self.patterns or path.name in self.names]


@dataclass(frozen=True)
class Layout:
    """The paths as templates, with `{ensemble}`, `{batch}`, `{fit}` and `{series}` to fill in."""

    results: str

    @property
    def batch(self) -> str:
        return self._in_results(".batches/{ensemble}/{batch}.nc")

    @property
    def traces(self) -> str:
        return self._in_results("{ensemble}/traces.nc")

    @property
    def screening(self) -> str:
        return self._in_results("{ensemble}/screening.csv")

    @property
    def screening_figures(self) -> str:
        return self._in_results("{ensemble}/figures")

    @property
    def fit(self) -> str:
        return self._in_results("fits/{fit}")

    @property
    def fit_figures(self) -> str:
        return self._in_results("fits/{fit}/figures")

    @property
    def series(self) -> str:
        """Of a fit at several conditions. Each condition's own fit is in a folder inside."""
        return self._in_results("fits/{series}")

    @property
    def report(self) -> str:
        return self._in_results("report.html")

    @property
    def comparison(self) -> str:
        return self._in_results("comparison.csv")

    @property
    def outdated(self) -> "Layout":
        """Where the results of fits and ensembles go when they leave the config."""
        return Layout(self._in_results(".outdated"))

    def log(self, job: str) -> str:
        return (
            self._in_results(f".logs/{job}{SUBJECTS[job]}.log") if job in SUBJECTS else f"{STATE}/{job}.log"
        )

    def state(self, job: str, kind: str) -> str:
        """A file or folder that only the workflow reads. Each folder of results has its own."""
        # The suffix keeps the state of "wire" apart from the folder that holds that of "wire/T=300".
        key = hashlib.sha256(self.results.encode()).hexdigest()[:8]
        return f"{STATE}/jobs-{key}/{kind}/{job}{SUBJECTS.get(job, '')}.state"

    def destinations(self, job: str, wildcards: dict[str, str]) -> list[Destination]:
        """Where a job writes what users see."""
        pictures = ("*.png", "*.pdf")
        templates: dict[str, list[tuple]] = {
            "screen": [(self._in_results("{ensemble}"), ("traces.nc", "screening.csv"))],
            "draw_screening": [(self.screening_figures, (CAPTIONS,), ("screening*.png", "screening*.pdf"))],
            "fit": [(self.fit, FIT_FILES, FIT_FILES)],
            "draw_fit": [(self.fit_figures, (CAPTIONS,), pictures)],
            "gather_conditions": [
                (f"{self.series}/figures", (CAPTIONS,), pictures),
                (self.series, SERIES_FILES),
            ],
            "report": [
                (self._in_results("figures"), (CAPTIONS,), ("comparison*.png", "comparison*.pdf")),
                (self.results, ("report.html", "comparison.csv")),
            ],
        }
        return [
            Destination(Path(folder.format(**wildcards)), *rest) for folder, *rest in templates.get(job, [])
        ]

    def _in_results(self, path: str) -> str:
        return str(Path(self.results, path))
