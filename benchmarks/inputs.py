"""Simulated runs, and the files that an engine would write of them."""

from pathlib import Path

import numpy as np
from scipy import linalg, signal

OMEGA, DECAY_RATE, MASS, KT = 1.382, 0.0245, 768.0, 0.3
# The other modes of a bar: (frequency, decay rate) relative to the wave's.
OTHER_MODES = [(1, 1), (1.98, 3), (1.98, 3), (2.93, 6), (3.8, 10)]
# LAMMPS's default formats for the step and for a value, since 2022 and before.
LAYOUTS = {"padded": ("%10d ", " %-14.8g"), "aligned": ("%8d", " %12.8g")}


def linear_motion(
    drift: list, runs: int, rows: int, gap: float, kick: float = 0, seed: int = 0
) -> np.ndarray:
    """Paths (n, runs, rows) of dx = drift·x·dt + noise, with unit variances; `kick` adds to x₁(0)."""
    step = linalg.expm(gap * np.array(drift, float))
    variances, axes = np.linalg.eigh(np.eye(len(step)) - step @ step.T)
    noise = np.random.default_rng(seed).normal(size=(len(step), runs, rows))
    noise[..., 1:] = np.tensordot(axes * np.sqrt(np.abs(variances)), noise[..., 1:], 1)
    noise[0, :, 0] += kick
    poles, modes = np.linalg.eig(step)
    driving = np.tensordot(np.linalg.inv(modes), noise, 1)
    paths = [signal.lfilter([1], [1, -pole], kicks) for pole, kicks in zip(poles, driving, strict=True)]
    return np.tensordot(modes, paths, 1).real


def damped(omega: float, rate: float) -> list:
    """The drift of a velocity and its scaled position."""
    natural = np.hypot(omega, rate)
    return [[-2 * rate, -natural], [natural, 0]]


def ringdowns(runs: int, rows: int) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Times over three decay times, and a bar's energy, slab velocity and temperature, each (runs, rows)."""
    gap = 120 / rows
    wave = linear_motion(damped(OMEGA, DECAY_RATE), runs, rows, gap, kick=10)[0]
    energy, velocity = wave**2, 0.9 * wave
    for seed, (faster, damper) in enumerate(OTHER_MODES, 1):
        mode = linear_motion(damped(OMEGA * faster, DECAY_RATE * damper), runs, rows, gap, seed=seed)[0]
        energy, velocity = energy + mode**2, velocity + 0.67 * mode
    return gap * np.arange(rows), {
        "energy": KT * energy / 2,
        "velocity": np.sqrt(KT / MASS) * velocity,
        "temperature": KT * (1 + 0.01 * np.random.default_rng(0).normal(size=(runs, rows))),
    }


def write_log(path: Path, time: np.ndarray, columns: dict[str, np.ndarray], layout: str = "padded") -> None:
    """A LAMMPS log with a row every six steps."""
    steps, (step_format, value_format) = 6 * np.arange(len(time)), LAYOUTS[layout]
    row = step_format + value_format * (1 + len(columns)) + " \n"
    table = np.column_stack([steps, time, *columns.values()])
    with path.open("w") as file:
        file.write(f"LAMMPS (22 Jul 2025)\nunits lj\nthermo_modify norm no\ntimestep {time[1] / 6:.12g}\n")
        file.write(
            f"run {steps[-1]}\nPer MPI rank memory allocation (min/avg/max) = 3.8 | 3.8 | 3.8 Mbytes\n"
        )
        file.write("   ".join(["Step", "Time", *columns]) + "\n")
        for part in np.array_split(table, 1 + len(table) // 10_000):
            file.write(row * len(part) % tuple(part.ravel().tolist()))
        file.write(f"Loop time of 7.2 on 1 procs for {steps[-1]} steps with 1536 atoms\n")


def write_table(path: Path, **columns: np.ndarray) -> None:
    np.savetxt(
        path, np.column_stack(list(columns.values())), "%.12g", ",", header=",".join(columns), comments=""
    )
