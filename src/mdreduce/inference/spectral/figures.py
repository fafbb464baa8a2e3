"""The curves by which a spectrum's value at zero is judged."""

from collections.abc import Mapping

import numpy as np
import xarray as xr
from scipy import fft

from mdreduce.core.curves import Axis, Line, curve
from mdreduce.core.series import evenly_chosen
from mdreduce.core.units import label
from mdreduce.inference.spectral.intervals import Interval
from mdreduce.inference.spectral.level import Level

MOST_POINTS = 400
MOST_SERIES = 512


def per_time(time: str) -> str:
    return label("1/time", {"time": time})


def _largest(level: Level) -> int:
    return int(np.argmax([stack.values.size for stack in level.stacks]))


def band(found: Interval, scale: np.ndarray) -> Line:
    return Line(
        "estimate and 95% interval", found.estimate * scale, (found.lower * scale, found.upper * scale)
    )


def running_integral(level: Level, found: Interval, axis: Axis, time: str) -> xr.Dataset:
    stack, values = level.stacks[_largest(level)], level.periodogram.transforms[_largest(level)]
    rows, power = stack.values.shape[1], np.mean(np.abs(values) ** 2, axis=0)
    # The mean was taken out, so its neighbour stands in for zero frequency.
    correlation = fft.irfft(np.r_[power[0], power, power[-1]], rows)
    lags = evenly_chosen(int(np.clip(2.5 / (level.knee * stack.spacing), 12, rows / 4)), MOST_POINTS)
    running = (2 * np.cumsum(correlation) - correlation - correlation[0])[lags]
    return curve(
        "integral",
        "The autocorrelation's integral up to each time. It should level off in the band, and then wander.",
        lags * stack.spacing,
        (Axis("upper limit", time), axis),
        {"md": Line("MD", running), "model": band(found, np.ones(len(lags)))},
    )


def spectrum(level: Level, axis: Axis, time: str) -> xr.Dataset:
    bands = level.bands
    return curve(
        "integral",
        "The spectrum, which levels off at the lowest frequencies. The cut-off with most weight is marked.",
        bands.frequency,
        (Axis("frequency", per_time(time), "log"), axis._replace(scale="log")),
        {"md": Line("MD", bands.power, style="points"), "model": Line("fit", level.plateau.spectrum)},
        level.plateau.cutoff,
    )


def displacement(level: Level, found: Interval, variable: str, units: Mapping[str, str]) -> xr.Dataset:
    """`level` is of velocities over √2."""
    stack = level.stacks[_largest(level)]
    paths = np.cumsum(stack.values[evenly_chosen(len(stack.values), MOST_SERIES)], axis=1) * stack.spacing
    lags = np.unique(np.geomspace(1, paths.shape[1] // 2, 40).astype(int))
    # Origins closer than a quarter of the lag add next to nothing.
    squares = [
        2 * np.mean((paths[:, lag :: 1 + lag // 4] - paths[:, : -lag : 1 + lag // 4]) ** 2) for lag in lags
    ]
    return curve(
        "displacement",
        "The mean square displacement along one axis. At long times it should join the band, which is 2·D·t.",
        lags * stack.spacing,
        (
            Axis("time", units.get("time", ""), "log"),
            Axis("mean square displacement", label(f"{variable}^2", units), "log"),
        ),
        {"md": Line("MD", squares, style="points"), "model": band(found, 2 * lags * stack.spacing)},
    )
