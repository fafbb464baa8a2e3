"""Reading speed against other readers of logs and .edr files, and the memory for one atom of a large dump.

    python benchmarks/reading.py [--rows 2000 1000000] [--dump-gb 1]

Times are the best of several warm calls, by the wall clock and in CPU time over all threads.
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import lammps_logfile
import log_lammps_reader
import numpy as np
import pyedr
from inputs import LAYOUTS, write_log
from timing import best_seconds, print_rows, print_table

import mdreduce

HEADINGS = ["Temp", "KinEng", "PotEng", "TotEng", "Press", "v_ke_wave", "v_ke_mode"]
READERS: dict[str, Callable[[str], Any]] = {
    "mdreduce": mdreduce.read,
    "lammps-logfile": lammps_logfile.read_log,
    "log-lammps-reader": log_lammps_reader.parse,
}
ATOMS = 20_000
ONE_ATOM = """
import json, re, sys, time
import mdreduce
start = time.perf_counter()
vx = mdreduce.read(sys.argv[1], select=[77], columns=["vx"])["vx"].values[:, 0]
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1])
print(json.dumps([vx.tolist(), time.perf_counter() - start, peak * 1024]))
"""


def write_noise(path: Path, rows: int, layout: str) -> None:
    means = np.array([[0.3, 700, -10_690, -9_983, 0.01, 2, 1]]).T
    values = means * (1 + 0.05 * np.random.default_rng(0).standard_normal((len(means), rows)))
    write_log(path, 0.06 * np.arange(rows), dict(zip(HEADINGS, values, strict=True)), layout)


def compare_log_readers(path: Path, rows: int, layout: str) -> list:
    write_noise(path, rows, layout)
    ours = mdreduce.read(path)
    for name, reader in READERS.items():
        table = reader(str(path))
        for heading in HEADINGS:
            np.testing.assert_allclose(np.asarray(table[heading]), ours[heading], rtol=1e-12, err_msg=name)
    best = {name: np.array([np.inf, np.inf]) for name in READERS}
    for _ in range(3 if rows > 100_000 else 30):
        for name, reader in READERS.items():
            wall, cpu = time.perf_counter(), time.process_time()
            reader(str(path))
            best[name] = np.minimum(best[name], [time.perf_counter() - wall, time.process_time() - cpu])
    least = best.pop("mdreduce")
    return [
        f"{rows:,} rows, {layout}",
        1e3 * least[0],
        *(f"{wall:.1f} ({cpu:.1f})" for wall, cpu in np.array([*best.values()]) / least),
    ]


def compare_edr_readers(path: Path, frames: int = 20_000, terms: int = 40) -> None:
    """In single precision, with running sums in every frame but the first, as GROMACS writes it."""
    names = [f"Term {number:03}" for number in range(terms)]
    values = np.random.default_rng(0).standard_normal((frames, terms, 3)).astype(">f4")
    with path.open("wb") as file:
        file.write(struct.pack(">iii", -55555, 5, terms))
        file.writelines(struct.pack(">i8si4s", 8, name.encode(), 1, b"K") for name in names)
        for frame, row in enumerate(values):
            summed = 10 if frame else 0
            file.write(
                struct.pack(">fiidqiqd", -2e10, -7777777, 5, frame / 50, 10 * frame, summed, 10, 0.002)
            )
            file.write(struct.pack(">i20x", terms) + (row if summed else row[:, 0]).tobytes())
    ours, theirs = mdreduce.read(path), pyedr.edr_to_dict(path)
    for name in names:
        np.testing.assert_array_equal(ours[name], theirs[name])
    seconds = {
        "mdreduce": best_seconds(lambda: mdreduce.read(path), calls=5),
        "pyedr": best_seconds(lambda: pyedr.edr_to_dict(path), calls=5),
    }
    print_table(f".edr, {frames:,} frames of {terms} terms", seconds, target=2)


def write_dump(path: Path, size: float) -> list[float]:
    """A dump of unsorted atoms, and the vx of atom 77 in each frame."""
    random = np.random.default_rng(0)
    bodies, truths = [], []
    for _ in range(7):
        ids, values = random.permutation(ATOMS) + 1, random.standard_normal((ATOMS, 6)).round(5)
        lines = (f"{id} 1 {' '.join(map(str, row))}\n" for id, row in zip(ids, values.tolist(), strict=True))
        bodies.append("".join(lines))
        truths.append(values[ids == 77, 3].item())
    frames = int(np.ceil(size / len(bodies[0])))
    with path.open("w") as file:
        for frame in range(frames):
            file.write(f"ITEM: TIMESTEP\n{10 * frame}\nITEM: NUMBER OF ATOMS\n{ATOMS}\n")
            file.write("ITEM: BOX BOUNDS pp pp pp\n" + "0 30\n" * 3)
            file.write("ITEM: ATOMS id type x y z vx vy vz\n" + bodies[frame % len(bodies)])
    return [truths[frame % len(truths)] for frame in range(frames)]


def measure_dump(path: Path, gigabytes: float) -> None:
    truth = write_dump(path, 1e9 * gigabytes)
    output = subprocess.run([sys.executable, "-c", ONE_ATOM, path], check=True, stdout=subprocess.PIPE).stdout
    vx, seconds, peak = json.loads(output)
    np.testing.assert_array_equal(vx, truth)
    size = path.stat().st_size / 1e9
    print(
        f"\nOne atom of a {size:.2f} GB dump: {seconds:.1f} s, peak memory {peak / 1e6:.0f} MB with imports"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="*", default=[2_000, 1_000_000])
    parser.add_argument("--dump-gb", type=float, default=1.0, help="0 skips the dump")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "output"
        print_rows(
            ["LAMMPS log", "mdreduce, ms", *(f"{name}, ratio (in CPU time)" for name in list(READERS)[1:])],
            (compare_log_readers(path, rows, layout) for rows in options.rows for layout in LAYOUTS),
        )
        compare_edr_readers(path)
        if options.dump_gb:
            measure_dump(path, options.dump_gb)


if __name__ == "__main__":
    main()
