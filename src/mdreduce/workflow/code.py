"""A digest of the code that each stage runs, so that an upgrade repeats only the stages that it affects."""

import hashlib
import re
from functools import cache
from importlib.metadata import distribution, version
from pathlib import Path

from mdreduce.core.bundle import PACKAGE

# A stage uses these parts of the package, and every part that they import.
ENTRY_POINTS = {"ingest": ("ensemble", "screening"), "fit": ("api",), "draw": ("report",)}
IMPORT = re.compile(rb"\n *(?:from|import) (?:mdreduce(?:\.| import ))?(\w+)")


@cache
def code_hash(stage: str, package: Path = PACKAGE) -> str:
    used = _imported_by(ENTRY_POINTS[stage], package)
    used_by_any = _imported_by(sum(ENTRY_POINTS.values(), ()), package)
    # A library that no stage imports by name, such as NetCDF's, may serve any of them.
    libraries = [
        (name, number) for name, number in _library_versions() if name in used or name not in used_by_any
    ]
    digest = hashlib.sha256(repr(libraries).encode())
    for part in sorted({*used, "workflow"}):
        for path, content in _files(part, package).items():
            digest.update(path.name.encode() + content)
    return digest.hexdigest()


def _imported_by(parts: tuple[str, ...], package: Path) -> set[str]:
    """These parts of the package, and the parts and libraries that they import, directly or not."""
    found, waiting = set(), list(parts)
    while waiting:
        if (part := waiting.pop()) not in found:
            found.add(part)
            waiting += _imports(part, package)
    return found


@cache
def _imports(part: str, package: Path) -> set[str]:
    sources = [content for path, content in _files(part, package).items() if path.suffix == ".py"]
    return {name.decode().lower() for source in sources for name in IMPORT.findall(b"\n" + source)}


@cache
def _files(part: str, package: Path) -> dict[Path, bytes]:
    """The files of a subpackage or module; none for a library."""
    paths = sorted([package / f"{part}.py", *(package / part).rglob("[!.]*")])
    return {path: path.read_bytes() for path in paths if path.suffix != ".pyc" and path.is_file()}


@cache
def _library_versions() -> list[tuple[str, str]]:
    required = [line for line in distribution("mdreduce").requires or [] if ";" not in line]
    names = [re.split(r"[^\w-]", line)[0] for line in required if not line.startswith("snakemake")]
    return [(name, version(name)) for name in names]
