"""Fit a model of one mode to the main line of a trace that holds more than that."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np
from scipy import fft

from mdreduce.core.lines import main_line
from mdreduce.likelihoods.near_line import BACKGROUND, MEAN_SQUARE_OF_HANN, NearLine
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.numerics.compilation import compiled

# The band's half-width, in decay rates. The wings beyond say little of the width, and memory bends them.
HALF_WIDTH = 5
# Short runs need the wings too, since they have few frequencies in the line itself.
FEWEST_FREQUENCIES_A_SIDE = 16


def near_line(
    draft: Stochastic, starts: Sequence[Mapping[str, float]]
) -> tuple[NearLine, dict[str, float], str] | None:
    """The likelihood, the first of the starts that swings within its band, and the choice in a sentence.

    None if the data have no sharp line, or the model is not that of one mode.
    """
    model, setting = draft.model, draft.model.setting
    one_mode = model.dependence.centred and model.dependence.size == 2 and len(draft.observed) == 1
    if not one_mode or setting.periods or len(setting.conditions) > 1:
        return None
    rows = draft.rows(setting.runs)
    if not rows.is_even or model.dependence.is_nonlinear(name := draft.observed[0]):
        return None
    known = [(run.time, *run.series(name)) for run in map(draft.thin, setting.sample)]
    series = [np.interp(*each) for each in known]
    if (line := main_line(series)) is None:
        return None
    half = min(line.turn / 2, max(HALF_WIDTH * line.decay, FEWEST_FREQUENCIES_A_SIDE * 2 * np.pi / line.rows))
    spacing = float(rows.gaps[0, 1])
    jacobian = compiled(lambda p: jax.jacfwd(model.drift, 1)(0.0, np.zeros(2), p), quick=True)
    # From a line that is far too narrow, the background would take over the band before the line could widen.
    measured = {"line place": line.turn / spacing, "line width": line.decay / spacing}
    shown = {n: measured[seen] for n in draft.free if (seen := draft.parameters[n].seen_as or "") in measured}
    for start in ({**start, **shown, **model.given_start} for start in starts):
        rates = np.nan_to_num(jacobian({key: float(start[key]) for key in model.parameters}))
        if abs(np.linalg.eigvals(rates).imag.max() * spacing - line.turn) < half:
            low, high = line.turn - half, line.turn + half
            methods = (
                "One mode does not describe the whole spectrum, so the SDE was fitted to the angular "
                f"frequencies from {low / spacing:.4g} to {high / spacing:.4g}, around the main line, by the "
                "innovations of a Kalman filter. The error of a single run allows for the scatter between "
                "blocks of its time."
            )
            return NearLine(model, (low, high)), _with_noise(draft, start, series, (low, high)), methods
    return None


def _with_noise(
    draft: Stochastic, start: dict[str, float], series: Sequence[np.ndarray], band: tuple[float, float]
) -> dict[str, float]:
    """With both noises near their optima, or a step that gains much on them could lose the line."""
    tapered = [(values - values.mean()) * np.hanning(len(values)) for values in series]
    power = (
        np.concatenate([np.abs(fft.rfft(each)) ** 2 / len(each) for each in tapered]) / MEAN_SQUARE_OF_HANN
    )
    turns = np.concatenate([2 * np.pi * fft.rfftfreq(len(each)) for each in tapered])
    inside = (turns > band[0]) & (turns < band[1])
    start = {**start, BACKGROUND: float(np.sqrt(np.quantile(power[inside], 0.25)))}
    # This is exact at once for a standard deviation, and converges for a variance.
    for name in draft.fitted_noise * 4:
        start[name] *= float(np.sqrt(power[~inside].mean() / draft.noise(start)[0]))
    return start
