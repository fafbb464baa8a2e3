"""A job's whole instructions, in a file named by its content.

The file is an input of the job. So a change to anything in it (settings, digests of raw files, a digest of
the code) runs that job again, with the jobs that follow from it.
"""

import hashlib
import json
import os
import subprocess
import sys
from dataclasses import dataclass, field, fields
from functools import cached_property
from importlib.metadata import distribution
from pathlib import Path
from typing import Any

from mdreduce.core.bundle import BUNDLE, PACKAGE
from mdreduce.core.ownership import Digest, remove_own, sha256
from mdreduce.workflow.layout import STATE, Destination, Layout

SCRIPT = BUNDLE / "workflow" / "scripts" / "job.py"


@dataclass(frozen=True)
class Task:
    results: str
    job: str
    """A function in `mdreduce.workflow.jobs`."""
    wildcards: dict[str, str]
    arguments: dict[str, Any]
    """The function takes the layout, the wildcards and these."""
    depends_on: dict[str, Any] = field(default_factory=dict)
    """Anything else whose change should run the job again."""

    @cached_property
    def text(self) -> str:
        return json.dumps({one.name: getattr(self, one.name) for one in fields(self)}, sort_keys=True)

    @cached_property
    def path(self) -> Path:
        return STATE / "tasks" / f"{self.job}-{hashlib.sha256(self.text.encode()).hexdigest()[:16]}.json"

    @property
    def layout(self) -> Layout:
        return Layout(self.results)

    @property
    def log(self) -> Path:
        return Path(self.layout.log(self.job).format(**self.wildcards))

    @property
    def destinations(self) -> list[Destination]:
        return self.layout.destinations(self.job, self.wildcards)

    @property
    def outputs(self) -> list[Path]:
        return [path for destination in self.destinations for path in destination.paths]

    def state(self, kind: str) -> Path:
        return Path(self.layout.state(self.job, kind).format(**self.wildcards))

    @property
    def is_saved(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size == len(self.text)

    def save(self) -> None:
        _write(self.path, self.text)

    def run(self) -> bool:
        """Do the job now, outside Snakemake's scheduler. True if it succeeded."""
        self.save()
        return subprocess.run([sys.executable, SCRIPT, self.path, "1"], check=False).returncode == 0

    def remove_outputs(self) -> None:
        for destination in self.destinations:
            remove_own(destination.folder, destination.own_files())

    def mark_started(self) -> None:
        _write(self.state("started"), "")

    def mark_finished(self) -> None:
        """Leave a receipt that says which task ran and what it wrote. It is an output of every rule."""
        written = {str(path): sha256(path) for one in self.destinations for path in one.own_files()}
        _write(self.state("finished"), json.dumps({"task": self.path.name, "outputs": written}))
        self.state("started").unlink(missing_ok=True)

    @property
    def is_finished(self) -> bool:
        return self._receipt().get("task") == self.path.name

    @property
    def has_failed(self) -> bool:
        """Whether the job began in this call and did not finish."""
        return self.state("started").exists() and not self.is_finished

    def has_other_outputs(self, digest: Digest) -> bool:
        """Whether a file that the job left has gone or is another's, as after a backup is restored."""
        written = self._receipt().get("outputs", {})
        return any(digest(Path(path)) != before for path, before in written.items())

    def _receipt(self) -> dict[str, Any]:
        try:
            return json.loads(self.state("finished").read_bytes())
        except (OSError, ValueError):
            return {}


def job_environment() -> dict[str, str]:
    """The variables from which a rule's command finds its Python, the script, and this copy of mdreduce."""
    return {
        "MDREDUCE_PYTHON": sys.executable,
        "MDREDUCE_CONDA_PREFIX": os.environ.get("CONDA_PREFIX", ""),
        "MDREDUCE_SCRIPT": str(SCRIPT),
        "MDREDUCE_HOME": os.pathsep.join(
            map(str, [PACKAGE.parent, distribution("mdreduce").locate_file("")])
        ),
    }


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="ascii")
