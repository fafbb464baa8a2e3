"""Whether a path has the right shape: its early and its late part must give the same answer as the whole.

Real MD never fits a model exactly, so a difference is judged by its size as well as by its significance.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import chdtri

from mdreduce.core.findings import Evidence, Finding, ModelError
from mdreduce.core.series import evenly_chosen
from mdreduce.inference.diagnosis import headline
from mdreduce.inference.optimise import minimise
from mdreduce.inference.pool import WIDEST_IDENTIFIED
from mdreduce.numerics.batches import take

if TYPE_CHECKING:
    from mdreduce.inference.parametric import Parametric

MOST_RUNS = 8
FEWEST_ROWS_FOR_A_PARAMETER = 2
# In standard errors of the mean over runs. Two halves and a few parameters are tested.
SIGNIFICANT, SUGGESTIVE = 3.5, 2.3
# A median scatters this much more than a mean. A single run gets the same margin.
MEDIAN_OVER_MEAN = 1.3
# Of the upper bound that the scatter between runs puts on the noise.
CONFIDENCE = 0.99
# As a share of what the fit claims, so that runs which agree exactly do not magnify a trifle.
LEAST_NOISE = 0.25
# In standard errors of one run. A smaller difference hides in the thermal noise of each.
VISIBLE = 2.0
# In e-folds, or as a share of the value. Up to this, a visible difference only widens the interval.
TOLERABLE = 0.25
# No difference of this size is tolerated, however noisy the runs.
GROSS = np.log(2)


def compare_halves(found: "Parametric", splits: np.ndarray) -> Iterator[Evidence]:
    """`splits` has, for each run, the time before which half of the information on a rate lies."""
    coordinates, model = found.objective.coordinates, found.likelihood.model
    chosen = np.flatnonzero(found.apart.converged)
    chosen = chosen[evenly_chosen(len(chosen), MOST_RUNS)]
    if not len(chosen):
        return
    shifts, sd = _refit(found, chosen, splits[chosen])
    for name in filter(coordinates.names.__contains__, headline(found)):
        index = coordinates.names.index(name)
        transform, centre = coordinates.transforms[index], np.median(found.apart.u[chosen, index])
        scale = 1.0 if transform.lower > -np.inf else max(abs(centre), 1e-12)
        for part, moved, own in zip(("early", "late"), shifts[..., index], sd[..., index], strict=True):
            if (usable := own < WIDEST_IDENTIFIED).mean() <= 0.5:
                continue
            shift, runs = np.median(moved[usable]), usable.sum()
            noise = max(np.median(own[usable]), 1.48 * np.median(np.abs(moved[usable] - shift)))
            if runs > 2:
                # A fitted noise strength grows to cover a misfit, so the runs' agreement bounds the noise.
                bound = np.sqrt(runs * moved[usable].var() / chdtri(runs - 1, CONFIDENCE))
                noise = np.clip(bound, LEAST_NOISE * noise, noise)
            visible = abs(shift) > VISIBLE * noise
            score = abs(shift) / (noise * MEDIAN_OVER_MEAN / np.sqrt(runs))
            if score > SIGNIFICANT and abs(shift) / scale > (TOLERABLE if visible else GROSS):
                text = (
                    f"The data have another shape than the model: their {part} part gives {name} = "
                    f"{transform.value(centre + shift):.3g}, and the whole {transform.value(centre):.3g}. "
                    f"{model.hooks.alternatives}"
                )
                yield Finding(text, withholds=[name], repair=model.hooks.richer_form())
                break
            if visible and score > SUGGESTIVE:
                yield ModelError(name, abs(shift) / scale / 2)


def _refit(found: "Parametric", chosen: np.ndarray, splits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each coordinate's change from the whole run's, and its sd, (2, runs, P). A failure has infinite sd."""
    objective, both = found.objective, np.tile(chosen, 2)
    rows = take(found.optimum.problem.cases.rows, both)
    late = rows.time > np.tile(splits, 2)[:, None]
    present = rows.present & (late == np.repeat([False, True], len(chosen))[:, None])[..., None]
    starts = take(dict(found.values), both) | objective.coordinates.values(found.apart.u[both])
    problem = objective.apart(rows._replace(present=present), starts).near(
        found.optimum.problem.closest, both
    )
    optimum = minimise(problem, problem.start, rough=True)
    sd = np.sqrt(np.diagonal(optimum.whitening.covariance(problem)[:, 0], axis1=1, axis2=2))
    enough = present.sum(axis=(1, 2)) >= FEWEST_ROWS_FOR_A_PARAMETER * sd.shape[1]
    # Half of a run knows no more than the whole, whose error bar may have been widened.
    sd = np.maximum(sd, np.sqrt(2) * found.apart.sd[both])
    sd = np.where((enough & np.isfinite(optimum.cost))[:, None], sd, np.inf)
    shape = 2, len(chosen), -1
    return (optimum.u[:, 0] - found.apart.u[both]).reshape(shape), sd.reshape(shape)
