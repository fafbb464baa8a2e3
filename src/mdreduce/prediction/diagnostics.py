"""Curves that set a fit beside the MD: its residuals, and a variable's autocorrelation and spectrum."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import xarray as xr
from scipy import fft
from scipy.special import ndtr, ndtri

from mdreduce.core import units as unit_algebra
from mdreduce.core.curves import Axis, Line, curve
from mdreduce.core.series import autocorrelation
from mdreduce.prediction.predictor import Predicted

MOST_RUNS = 64
MOST_POINTS = 600
FEWEST_ROWS = 16


def mean_autocorrelation(series: Sequence[np.ndarray], lags: int) -> np.ndarray:
    """Over runs, each weighted by its sum of squares."""
    total = np.zeros(lags)
    for values in series:
        own = autocorrelation(values, lags) * (values @ values)
        total[: len(own)] += own
    return total / (total[0] or 1)


def residual_curves(
    name: str, whitened: list[np.ndarray], predicted: list[Predicted], stride: int
) -> dict[str, xr.Dataset]:
    scores = np.concatenate(whitened)
    if not len(scores):
        return {}
    lags = min(60, max(2, max(map(len, whitened)) // 2))
    raw = [run.known().error[::stride] for run in predicted[:MOST_RUNS]]
    chance = ndtri(0.975) / np.sqrt(len(scores))
    normal = np.linspace(-1, 1, min(len(scores), 101)) * -ndtri(0.5 / len(scores))
    return {
        f"{name} residual autocorrelation": curve(
            "residuals",
            f"Autocorrelation of the residuals of {name}. "
            "If the error model is true, the whitened ones lie in the band.",
            np.arange(1, lags),
            (Axis("lag in fitted rows"), Axis("autocorrelation")),
            {
                "md": Line("residuals", mean_autocorrelation(raw, lags)[1:]),
                "whitened": Line("whitened", mean_autocorrelation(whitened, lags)[1:], style="points"),
                "white": Line("white noise", np.zeros(lags - 1), (-chance, chance)),
            },
        ),
        f"{name} residual quantiles": curve(
            "residuals",
            f"Quantiles of the whitened residuals of {name}, against a standard normal's.",
            normal,
            (Axis("normal quantile"), Axis("whitened residual")),
            {
                "md": Line("residuals", np.quantile(scores, ndtr(normal), method="hazen"), style="points"),
                "normal": Line("normal", normal),
            },
        ),
    }


def labeller(name: str, units: Mapping[str, str]) -> Callable[[str], str]:
    """From a dimension over `time` and `x`, which stands for this variable, to its unit."""
    known = {"time": units.get("time", ""), "x": units.get(name, "")}
    return lambda dimension: unit_algebra.label(dimension, known)


def evenly_spaced(predicted: Sequence[Predicted]) -> tuple[float, list[np.ndarray], list[np.ndarray]]:
    """A common spacing, and each run's MD and simulated values at it."""
    runs = [known for run in predicted[:MOST_RUNS] if len((known := run.known()).md) >= FEWEST_ROWS]
    if not runs:
        return np.nan, [], []
    spacing = np.median(
        [max(np.median(np.diff(run.time)), np.ptp(run.time) / (4 * len(run.time))) for run in runs]
    )
    grids = [run.time[0] + spacing * np.arange(round(np.ptp(run.time) / spacing) + 1) for run in runs]
    pairs = list(zip(grids, runs, strict=True))
    return (
        spacing,
        [np.interp(t, run.time, run.md) for t, run in pairs],
        [np.interp(t, run.time, run.sample) for t, run in pairs],
    )


def dynamics_curves(name: str, predicted: list[Predicted], units: Mapping[str, str]) -> dict[str, xr.Dataset]:
    """The MD beside runs simulated from the fit, through the same estimators."""
    spacing, *both = evenly_spaced(predicted)
    if not both[0]:
        return {}
    if period := predicted[0].period:
        # An angle has no mean, so its cosine and its sine are correlated.
        both = [
            [wave(2 * np.pi / period.length * x) for x in series for wave in (np.cos, np.sin)]
            for series in both
        ]
        units = {**units, name: "1"}
    md, simulated = ([values - values.mean() for values in series] for series in both)
    rows = max(map(len, md))
    correlations = [mean_autocorrelation(series, rows // 2) for series in (md, simulated)]
    # Lags are shown up to twice the time in which both first fade. Later revivals are chance.
    size = np.abs(correlations).max(axis=0, initial=0)
    # Bartlett's standard error of a correlation that is zero from each lag on.
    chance = np.sqrt(2 * np.cumsum(size**2) / sum(map(len, md)))
    strong = np.flatnonzero(size > np.clip(3 * chance, 0.1, 0.5))
    faded = np.diff(strong, append=rows) > 4 + strong / 4
    lags = min(rows // 2, max(40, 2 * strong[faded].min(initial=rows)))
    shown = np.arange(0, lags, -(-lags // (3 * MOST_POINTS)))
    frequencies = 2 * np.pi * fft.rfftfreq(rows, spacing)[1:]
    edges = np.unique(np.geomspace(1, len(frequencies) + 1, MOST_POINTS).astype(int) - 1)[:-1]

    def binned(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values, edges) / np.diff(edges, append=len(values))

    def spectrum(series: list[np.ndarray]) -> np.ndarray:
        power = np.sum([np.abs(fft.rfft(values, rows)[1:]) ** 2 for values in series], axis=0)
        return binned(power * spacing / (np.pi * sum(map(len, series))))

    label = labeller(name, units)
    return {
        f"{name} autocorrelation": curve(
            "dynamics",
            f"Autocorrelation of {name}, in the MD and in runs simulated from the fit.",
            shown * spacing,
            (Axis("lag", label("time")), Axis(f"autocorrelation of {name}")),
            {"md": Line("MD", correlations[0][shown]), "model": Line("model", correlations[1][shown])},
        ),
        f"{name} spectrum": curve(
            "dynamics",
            f"Power spectrum of {name}, likewise.",
            binned(frequencies),
            (Axis("angular frequency", label("1/time"), "log"), Axis("power", label("x^2*time"), "log")),
            {"md": Line("MD", spectrum(md)), "model": Line("model", spectrum(simulated))},
        ),
    }
