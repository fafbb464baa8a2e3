"""A job's whole instructions, in a file named by its content.

The file is an input of the job. So whatever it holds (settings, the state of raw files, a hash of the code)
re-runs that job, and only that job, when it changes.
"""

import hashlib
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, fields
from functools import cache, cached_property
from importlib.metadata import distribution, version
from pathlib import Path
from typing import Any

from mdreduce.core.bundle import BUNDLE, PACKAGE
from mdreduce.workflow.layout import LOGS, STATE

SCRIPT = BUNDLE / "workflow" / "scripts" / "job.py"

# Each stage lists the modules and libraries that cannot affect it, so a new one counts until it is listed.
_PLUMBING = ("__main__.py", "commands", "bundled", "core/bundle.py", "config/reference.py", "tqdm")
_READING = ("readers", "pysimdjson")
_FITTING = (
    "api.py",
    "numerics",
    "models",
    "likelihoods",
    "inference",
    "training",
    "simulation",
)
_FITTING_LIBRARIES = ("jax", "ml-dtypes", "optax", "diffrax", "equinox", "numpyro")
_DRAWING = ("report", "matplotlib", "fonttools", "jinja2")
_UNUSED_BY = {
    "ingest": (*_PLUMBING, *_FITTING, *_FITTING_LIBRARIES, *_DRAWING, "core/results.py", "validation"),
    "fit": (*_PLUMBING, *_READING, *_DRAWING),
    "draw": (*_PLUMBING, *_READING, *_FITTING, *_FITTING_LIBRARIES),
}


@dataclass(frozen=True)
class Task:
    job: str
    """A function in `mdreduce.workflow.jobs`."""
    wildcards: dict[str, str]
    arguments: dict[str, Any]
    """The function takes these and the wildcards."""
    depends_on: Any = None
    """Anything else whose change should run the job again."""

    @cached_property
    def text(self) -> str:
        return json.dumps({one.name: getattr(self, one.name) for one in fields(self)}, sort_keys=True)

    @cached_property
    def path(self) -> Path:
        return STATE / "tasks" / f"{self.job}-{hashlib.sha256(self.text.encode()).hexdigest()[:16]}.json"

    @property
    def log(self) -> Path:
        return Path(LOGS[self.job].format(**self.wildcards))

    @property
    def is_saved(self) -> bool:
        return self.path.is_file() and self.path.stat().st_size == len(self.text)

    def save(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.write_text(self.text, encoding="ascii")

    def run(self) -> bool:
        """Do the job now, outside Snakemake's scheduler. True if it succeeded."""
        self.save()
        return subprocess.run([sys.executable, SCRIPT, self.path, "1"], check=False).returncode == 0


def job_environment(in_conda: bool) -> dict[str, str]:
    """The variables from which a rule's command finds its Python, the script, and this copy of mdreduce."""
    homes = [PACKAGE.parent, distribution("mdreduce").locate_file("")] if in_conda else []
    return {
        "MDREDUCE_PYTHON": "python" if in_conda else sys.executable,
        "MDREDUCE_SCRIPT": str(SCRIPT),
        "MDREDUCE_HOME": os.pathsep.join(map(str, homes)),
    }


@cache
def code_hash(stage: str) -> str:
    """A digest of the package's code and the libraries that a stage's results depend on."""
    libraries = [pair for pair in _library_versions() if pair[0] not in _UNUSED_BY[stage]]
    digest = hashlib.sha256(repr(libraries).encode())
    unused = {PACKAGE / name for name in _UNUSED_BY[stage]}
    for folder, subfolders, names in os.walk(PACKAGE):
        subfolders[:] = sorted(s for s in subfolders if s != "__pycache__" and Path(folder, s) not in unused)
        for name in sorted(names):
            if not name.startswith(".") and (file := Path(folder, name)) not in unused:
                digest.update(name.encode() + file.read_bytes())
    return digest.hexdigest()


@cache
def _library_versions() -> list[tuple[str, str]]:
    required = [line for line in distribution("mdreduce").requires or [] if ";" not in line]
    names = [re.split(r"[^\w-]", line)[0] for line in required if not line.startswith("snakemake")]
    return [(name, version(name)) for name in names]


def content_hash(path: str | Path) -> str | None:
    """A digest of a small file, such as a user's model; None if there is no such file."""
    file = Path(path).expanduser()
    return hashlib.sha256(file.read_bytes()).hexdigest() if file.is_file() else None
