"""How often 95% intervals cover the truth, on simulated thermal ring-downs, beside curve_fit.

    .venv/bin/python benchmarks/intervals.py [RUNS] [SEED]

Pooled intervals come from random sets of the fitted runs, through the product's own pooling.
"""

import sys
from pathlib import Path

import numpy as np
from scipy import optimize, stats

import mdreduce
from mdreduce.config.fit import FitSettings
from mdreduce.inference.planning import plan_fit
from mdreduce.inference.pool import from_scatter
from mdreduce.inference.selection import select
from mdreduce.inference.summary import Tables
from mdreduce.models.load import load_model
from mdreduce.numerics.batches import take

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from ringdowns import DECAY_RATE, MASS, OMEGA, ringdowns

SETS = 1000


def wave_energy(time: np.ndarray, *p: float) -> np.ndarray:
    energy, decay_rate, omega, phase, floor = p
    return floor + energy * np.exp(-2 * decay_rate * time) * np.cos(omega * time + phase) ** 2


def curve_fit_interval(time: np.ndarray, energy: np.ndarray) -> list[float]:
    """Started at the truth."""
    best, covariance = optimize.curve_fit(wave_energy, time, energy, [15, DECAY_RATE, OMEGA, 0, 1])
    return [best[1], *stats.norm.interval(0.95, best[1], np.sqrt(covariance[1, 1]))]


def print_row(name: str, intervals: np.ndarray) -> None:
    value, lower, upper = np.transpose(intervals)
    covered = np.mean((lower < DECAY_RATE) & (upper > DECAY_RATE))
    bias, width = value.mean() / DECAY_RATE - 1, np.median(upper - lower) / 2 / DECAY_RATE
    print(f"| {name} | {covered:.1%} | {bias:+.1%} | ±{width:.1%} |", flush=True)


def main(runs: int = 200, seed: int = 1) -> None:
    traces = ringdowns(runs, seed)
    settings = FitSettings.parse({"model": "oscillator", "observe": "energy", "constants": {"mass": MASS}})
    setting = select({"bar": traces}, {"bar": mdreduce.screen(traces)}, settings).setting
    model = load_model(settings.model, setting)
    plan = plan_fit(model, settings)
    found = plan.estimator(plan, settings, 0)
    summary, random = Tables(found), np.random.default_rng(seed)

    print("| Interval of decay_rate | Covers | Mean error | Median half-width |\n|---|---|---|---|")
    time = traces["time"].to_numpy()
    print_row(
        "curve_fit, one run", np.array([curve_fit_interval(time, run) for run in traces["energy"].values])
    )
    alone = summary.runs().query("parameter == 'decay_rate'")
    print_row("Default, one run", alone[["estimate", "lower", "upper"]].to_numpy())
    for replicas in (3, 5, 20):
        sets = [take(found.apart, random.choice(len(found.u), replicas)) for _ in range(SETS)]
        pooled = [summary.pooled_intervals(from_scatter(summary.coordinates, apart)) for apart in sets]
        print_row(
            f"Default, {replicas} replicas", np.array([each["decay_rate"][[0, 2, 3]] for each in pooled])
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
