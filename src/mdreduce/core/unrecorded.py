"""Recognise, by their content, the results of mdreduce 0.1 and 0.2, which kept no record of their files."""

import json
import mmap
from pathlib import Path

HDF5 = b"\x89HDF"
# How each file starts, and what it holds further on.
SIGNATURES = {
    "traces.nc": (HDF5, b"format_version", b'"mdreduce"'),
    "screening.csv": (b"run,status,reason,start,end",),
    "fit.nc": (HDF5, b"format_version", b'"mdreduce"'),
    "prediction.nc": (HDF5, b"format_version"),
    "parameters.csv": (b"parameter,estimate,sd,lower,upper,unit\n",),
    "runs.csv": (b"run,parameter,estimate,sd,lower,upper\n",),
    "metrics.json": (b"{", b'"problems"', b'"warnings"'),
    "report.html": (b"<!DOCTYPE html>", b"<title>Reduced models of"),
    "comparison.csv": (b"data,rank,fit,model,errors,score,score_sd,difference,difference_sd,",),
}
# A user's table could have our header, so it counts only beside the file that was written with it.
WRITTEN_WITH = {
    "screening.csv": "traces.nc",
    **dict.fromkeys(("prediction.nc", "parameters.csv", "runs.csv", "metrics.json"), "fit.nc"),
}
# A file that is this much younger than the one written with it has been edited.
SECONDS_APART = 60


def recognised_files(folder: Path) -> list[Path]:
    found = _results(folder)
    if folder.name == "figures" and ((folder / ".snakemake_timestamp").exists() or _results(folder.parent)):
        found += _figures(folder)
    return found


def _results(folder: Path) -> list[Path]:
    names = [name for name, signature in SIGNATURES.items() if _matches(folder / name, *signature)]
    return [
        folder / name
        for name in names
        if (first := WRITTEN_WITH.get(name, name)) in names and _is_as_old(folder / name, folder / first)
    ]


def _figures(folder: Path) -> list[Path]:
    listing = folder / "captions.json"
    if not _matches(listing, b"{"):
        return []
    try:
        captions = json.loads(listing.read_bytes())
    except ValueError:
        return []
    drawn = [folder / f"{name}.{suffix}" for name in captions if "/" not in name for suffix in ("png", "pdf")]
    ours = [path for path in drawn if _matches(path, b"", b"Matplotlib") and _is_as_old(path, listing)]
    if captions and not ours:
        return []
    return [listing, *ours, *folder.glob(".snakemake_timestamp")]


def _matches(path: Path, start: bytes, *further_on: bytes) -> bool:
    if path.is_symlink() or not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content[: len(start)] == start and all(content.find(part) >= 0 for part in further_on)


def _is_as_old(path: Path, other: Path) -> bool:
    return path.stat().st_mtime <= other.stat().st_mtime + SECONDS_APART
