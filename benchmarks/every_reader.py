"""Every reader, on a small and a large file: from Python, by `mdreduce inspect`, and from file to report."""

import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from timing import MDREDUCE, best_seconds, print_rows, whole_process, whole_workflow

import mdreduce

ROWS = 1000, 50_000


def engine_files(rows: int) -> dict[str, tuple[bytes, str, np.ndarray]]:
    """The tests' file of each format with this many rows, a column of it, and the values in that."""
    source, found = (Path(__file__).parents[1] / "tests/readers/engine_files.py").read_text(), {}
    exec(source.replace("ROWS = 6", f"ROWS = {rows}"), found)
    dataset = xr.Dataset({"energy": ("time", found["KINETIC"])}, {"time": found["TIME"]})
    files = {name: (sample.content, sample.column) for name, sample in found["SAMPLES"].items()}
    files["netcdf"] = bytes(dataset.to_netcdf(engine="scipy")), "energy"
    return {name: (*file, found["KINETIC"]) for name, file in files.items()}


def timings(content: bytes, column: str, truth: np.ndarray) -> tuple[float, float, float, float]:
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        path = Path(folder, "output")
        path.write_bytes(content)
        data = mdreduce.read(path)
        time, series = data["time"], data[column].to_numpy().reshape(len(truth), -1).T
        assert any(np.allclose(values, truth, rtol=1e-9) for values in series)
        seconds = best_seconds(partial(mdreduce.read, path), calls=3)
        inspect = whole_process([*MDREDUCE, "inspect", path])
        clock = {"timestep": "2 fs"} if time.attrs.get("units") in ("step", "row") else {}
        workflow = whole_workflow(
            path.parent, {"files": [path.name], "variables": {"value": column}, **clock}
        )
    return 1e3 * seconds, len(content) / 1e6 / seconds, inspect.seconds, workflow.seconds


def table() -> Iterator[tuple]:
    files = {rows: engine_files(rows) for rows in ROWS}
    for name in files[ROWS[0]]:
        for rows in ROWS:
            yield name, f"{rows:,}", *timings(*files[rows][name])


if __name__ == "__main__":
    print_rows(["Reader", "rows", "read, ms", "MB/s", "inspect, s", "workflow, s"], table())
