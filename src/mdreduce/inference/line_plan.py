"""Fit a model of one mode to the main line of a trace that holds more than that."""

from collections.abc import Mapping, Sequence

import jax
import numpy as np

from mdreduce.core.lines import main_line
from mdreduce.likelihoods.near_line import BACKGROUND, NearLine
from mdreduce.likelihoods.stochastic import Stochastic
from mdreduce.numerics.compilation import compiled

# The band's half-width, in decay rates. The wings beyond say little of the width, and memory bends them.
HALF_WIDTH = 5
FEWEST_FREQUENCIES_A_SIDE = 6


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
    if (line := main_line([np.interp(*each) for each in known])) is None:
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
            return NearLine(model, (low, high)), {**start, BACKGROUND: 0.1 * setting.sizes[name]}, methods
    return None
