"""Langevin fits beside stochasticforceinference (SFI) and pymle-diffusion, each as a whole process.

Every process reads the same table. Accuracy is the largest error of a parameter, relative to the truth.
"""

import json
import sys
import tempfile
from pathlib import Path

import numba
import numpy as np
from inputs import linear_motion, write_table
from timing import at_least, print_rows, whole_fit, whole_process

FRICTION, GAP, SUBSTEPS = 0.5, 0.1, 100
FREE = {"friction": FRICTION, "diffusion_coefficient": 1 / FRICTION}
TRAPPED = {**FREE, "force_1": -1.0, "force_3": -0.5}
# Estimates from the same rows agree to this, which allows for a peer's bias from the time step.
AGREEMENT = 0.1
# Equally good estimators err alike on the same rows, to this share of their error.
ALIKE = 0.05


@numba.njit
def trapped_positions(rows: int, linear: float, cubic: float) -> np.ndarray:
    """By fine leapfrog steps with exact friction and noise, at unit kT/mass."""
    np.random.seed(0)
    step, x, v, positions = GAP / SUBSTEPS, 0.0, 1.0, np.empty(rows)
    kept = np.exp(-FRICTION * step)
    for row in range(rows):
        positions[row] = x
        for _ in range(SUBSTEPS):
            v = kept * v + np.sqrt(1 - kept**2) * np.random.normal() + (linear * x + cubic * x**3) * step
            x += v * step
    return positions


def compare(title: str, values: np.ndarray, observe: str, truth: dict, peers: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder, "run.csv")
        write_table(table, time=GAP * np.arange(len(values)), value=values)
        ours, fit = whole_fit(table, model="langevin", observe=observe)
        found = {"mdreduce": (ours, fit.parameters.set_index("parameter")["estimate"])}
        for peer in peers:
            finished = whole_process(
                [sys.executable, Path(__file__).with_name("langevin_peers.py"), peer, table]
            )
            found[peer] = finished.seconds, json.loads(finished.output.splitlines()[-1])
    shares = {who: np.array([found[who][1][name] / truth[name] for name in truth]) for who in found}
    rows = [
        (
            who,
            seconds,
            seconds / ours,
            at_least(seconds / ours, 2) * (who in peers),
            f"{abs(shares[who] - 1).max():.2%}",
        )
        for who, (seconds, _) in found.items()
    ]
    print_rows([f"{title}, {len(values):,} rows", "s", "ratio", "target", "largest error"], rows)
    assert not fit.metrics["problems"], fit.metrics["problems"]
    for peer in peers:
        np.testing.assert_allclose(shares[peer], shares["mdreduce"], rtol=AGREEMENT, err_msg=peer)
        assert abs(shares["mdreduce"] - 1).max() < (1 + ALIKE) * abs(shares[peer] - 1).max(), peer


def main() -> None:
    positions = trapped_positions(100_000, TRAPPED["force_1"], TRAPPED["force_3"])
    compare(
        "Langevin fit to positions in a trap",
        positions,
        "position",
        TRAPPED,
        ["SFI, linear", "SFI, parametric"],
    )
    velocities = linear_motion([[-FRICTION]], 1, 1_000_000, GAP)[0, 0]
    compare("Langevin fit to a free velocity", velocities, "velocity", FREE, ["pymle"])


if __name__ == "__main__":
    main()
