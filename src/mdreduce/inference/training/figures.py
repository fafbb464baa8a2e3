"""The curves of a neural fit: what it learned, and how the training went."""

import jax
import jax.numpy as jnp
import numpy as np
import xarray as xr
from jax import Array

from mdreduce.core.curves import Axis, Line, curve
from mdreduce.inference.training.train import History
from mdreduce.inference.training.windows import JoinedRuns, in_pieces, thinned
from mdreduce.likelihoods.windowed import Windowed
from mdreduce.models.parameters import Parameter
from mdreduce.numerics.compilation import compiled

MOST_VARIABLES, MOST_STEPS = 4, 200_000
MOST_BINS, STEPS_IN_A_BIN = 30, 50


def history_curve(history: History) -> xr.Dataset:
    return curve(
        "training",
        "The negative log-likelihood during training. The weights kept are the last that did not do worse on "
        "the data that they were not trained on.",
        history.steps,
        (Axis("step"), Axis("NLL of one value")),
        {
            "trained": Line("trained on", history.training),
            "spared": Line("not trained on", history.validation),
        },
        history.steps[history.best],
    )


def field_curves(likelihood: Windowed, joined: JoinedRuns) -> dict[str, xr.Dataset]:
    """Each variable's drift and diffusion, averaged over the states visited, beside the data's.

    Both are taken over one fitted step, in which the drift turns and the noise spreads to other variables.
    """
    model, stride = likelihood.model, likelihood.stride
    starts = thinned(np.r_[joined.starts(2, stride, False), joined.starts(2, stride, True)], MOST_STEPS)
    rows, names = joined.windows(starts, 2, stride), likelihood.observed
    states, steps, gaps = rows.values[:, 0], np.diff(rows.values, axis=1)[:, 0], rows.gaps[:, 1:]
    p = model.ones | model.single_precision_weights

    def field(x: Array, gap: Array) -> Array:
        mean, covariance = likelihood.carried(p, (x, jnp.zeros((len(x), len(x)))), gap)
        return jnp.stack([mean - x, jnp.diag(covariance)]) / gap

    fields = compiled(jax.vmap(field), quick=True, networks=True)
    drift, squared_diffusion = in_pieces(
        lambda i: fields(states[i], gaps[i, 0]), np.arange(len(states)), 1000
    ).swapaxes(0, 1)
    for k, name in enumerate(names):
        if period := model.setting.periods.get(name):
            states[:, k] = period.wrap(states[:, k])
    count = int(np.clip(len(states) / STEPS_IN_A_BIN, 2, MOST_BINS))
    bins = [np.array_split(np.argsort(column, kind="stable"), count) for column in states.T]

    def means(values: np.ndarray, along: int) -> np.ndarray:
        return np.array([values[members].mean() for members in bins[along]])

    def axis(label: str, dimension: str) -> Axis:
        return Axis(label, model.unit_of(Parameter(dimension)))

    measured = (
        " The MD's steps include the noise of observation; the model's do not." if model.noise(p) else ""
    )
    curves: dict[str, xr.Dataset] = {}
    for k, name in enumerate(names[:MOST_VARIABLES]):
        panels = {"drift": (f"{name}/time", drift[:, k], (steps / gaps)[:, k], "mean change")}
        if likelihood.stochastic:
            kicks = ((steps - drift * gaps) ** 2 / gaps)[:, k]
            panels["diffusion"] = (
                f"{name}^2/time",
                squared_diffusion[:, k],
                kicks,
                "mean square of the rest",
            )
        for what, (dimension, learned, seen, words) in panels.items():
            along = int(np.argmax([means(learned, other).var() for other in range(len(names))]))
            centre = means(seen, along)
            half_width = 2 * np.array(
                [seen[members].std() / np.sqrt(len(members) / stride) for members in bins[along]]
            )
            label = f"drift of {name}" if what == "drift" else f"diffusion² of {name}"
            curves[f"{name} {what}"] = curve(
                "learned",
                f"The learned {label}, beside the MD's {words} per unit time, both over one fitted step."
                + (measured if not curves else ""),
                means(states[:, along], along),
                (axis(names[along], names[along]), axis(label, dimension)),
                {
                    "md": Line("MD", centre, (centre - half_width, centre + half_width), "points"),
                    "model": Line("model", means(learned, along)),
                },
            )
    return curves
