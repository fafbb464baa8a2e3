"""Each value from the last K: an autoregression, whose order and step are chosen from the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from pydantic import Field, PositiveFloat
from scipy.linalg import solve_triangular

from mdreduce.config.section import Section
from mdreduce.core import strides
from mdreduce.core.curves import Axis, Line, curve
from mdreduce.core.errors import InputError
from mdreduce.core.findings import ModelError, Repair
from mdreduce.core.grid import with_missing_rows
from mdreduce.models.adaptive import Structure
from mdreduce.models.autoregressive import Autoregressive
from mdreduce.models.bound import BoundModel
from mdreduce.models.builtin.position import refuse_integrated
from mdreduce.models.parameters import Parameter, Values
from mdreduce.models.setting import Setting

HIGHEST_ORDER = 64
ROWS_THAT_CHOOSE = 200_000
# An order up to this may be the process's own. A higher one cuts off a memory that goes on.
SHORT_ORDER = 4


@dataclass(frozen=True, kw_only=True, eq=False)
class Markov(Autoregressive):
    """Each value depends on the last K: v[n] = Σ coefficient_k·v[n − k] + noise, about a mean.

    The noise has variance 2D·(1 − Σ coefficient_k)²/step, so that D is the autocorrelation's integral.
    """

    class Options(Section):
        order: int | None = Field(None, ge=1, le=256)
        step: PositiveFloat | None = None

    options: Options

    @classmethod
    def for_data(cls, setting: Setting) -> Self:
        options = cls.Options.parse(setting.options, "options")
        return cls(
            parameters={
                "diffusion_coefficient": Parameter("velocity^2*time", minimum=0, seen_as="integral"),
                "mean": Parameter("velocity", start=0, role="background"),
                "coefficient": Parameter("1", start=0, role="background", shape=options.order or 1),
            },
            headline=("diffusion_coefficient",),
            convention="The mean square displacement grows as 2·diffusion_coefficient·t.",
            time_step=options.step or setting.spacing,
            options=options,
        )

    def recursion(self, p: Values) -> tuple[Array, Array]:
        weights = p["coefficient"]
        return weights, jnp.sqrt(2 * p["diffusion_coefficient"] / self.time_step) * (1 - weights.sum())

    def observe(self, t: Array, x: Array, p: Values) -> Mapping[str, ArrayLike]:
        return {"velocity": x[0] + p["mean"]}

    def longer_memory(self, bound: BoundModel) -> Repair | None:
        steps = (
            np.median([len(run.time) for run in bound.setting.runs]) * bound.setting.spacing / self.time_step
        )
        order = int(min(HIGHEST_ORDER, steps / 20))
        text = f"The order was raised to {order}, since the first fit missed the lowest frequencies."
        return Repair({"options": {"order": order}}, text) if order > (self.options.order or 1) else None

    def select_structure(self, bound: BoundModel, stride: int | None) -> Structure:
        refuse_integrated(bound.setting)
        series, spacing = _on_one_grid(bound.setting)
        mean, given = np.nanmean(np.concatenate(series)), self.options.order

        def fitted(stride: int) -> Orders:
            return fit_orders([values[::stride] - mean for values in series], stride * spacing, given or 1)

        if self.options.step:
            stride = max(1, round(self.options.step / spacing))
        # At this stride neighbours still correlate, so the sum over lags is the integral over time.
        longest = stride or max(1, int(min(bound.setting.timescale / spacing, max(map(len, series)) / 64)))
        coarse = fitted(longest)

        def attempt(stride: int, _: strides.Trial | None = None) -> strides.Trial:
            """Closer rows are used only if a short order describes them, and gives the same D."""
            orders, best = fitted(stride) if stride < longest else coarse, coarse.chosen()
            change = np.log(orders.diffusion[orders.chosen()] / coarse.diffusion[best])
            short = orders.simplest() <= (given or SHORT_ORDER)
            return strides.Trial(stride, bool(short and abs(change) < 3 * coarse.sd(best)), orders)

        stride, _, orders, *_ = strides.choose(
            strides.sweep(attempt(stride or 1), attempt, strides.up_to(longest))
        )
        order = given or orders.chosen()
        start = {f"coefficient_{k}": weight for k, weight in enumerate(orders.weights(order), 1)}
        shown = np.arange(1, len(orders.diffusion))
        values, factor = orders.diffusion[shown], np.exp(2 * orders.sd(shown))
        by_order = curve(
            "order",
            f"The diffusion coefficient against the order, from one row in {stride}.",
            shown,
            (
                Axis("order", scale="log"),
                Axis("diffusion_coefficient", bound.unit_of(self.parameters["diffusion_coefficient"])),
            ),
            {"model": Line("estimate and 95% interval", values, (values / factor, values * factor))},
            order,
        )
        return Structure(
            {"order": order, "step": float(f"{stride * spacing:.10g}")},
            stride,
            start | {"mean": mean, "diffusion_coefficient": orders.diffusion[order]},
            f"The order is {order}{'' if given else ', chosen from the data'}.",
            {"order": by_order},
            [ModelError("diffusion_coefficient", orders.doubt(order))],
        )


def _on_one_grid(setting: Setting) -> tuple[list[np.ndarray], float]:
    """Each run on one even grid, NaN in its gaps, and the grid's spacing."""
    series, spacings = [], []
    for run in setting.runs:
        time, values = run.series("velocity")
        grid, index = with_missing_rows(time, bridge=False)
        series.append(np.full(len(grid), np.nan))
        series[-1][index] = values
        spacings += [np.diff(grid).min(), np.diff(grid).max()]
    if max(spacings) > 1.001 * min(spacings):
        raise InputError("model: markov needs rows at one even spacing in all runs. Use model: gle.")
    return series, float(np.median(spacings))


class Orders(NamedTuple):
    """Least squares at every order from 0 up, on the same rows."""

    cholesky: np.ndarray
    """The Cholesky factor of the mean products of the earlier values and, last, the next one."""
    variance: np.ndarray
    diffusion: np.ndarray
    rows: int

    def weights(self, order: int) -> np.ndarray:
        return solve_triangular(self.cholesky[:order, :order].T, self.cholesky[-1, :order])

    def sd(self, order: int | np.ndarray) -> np.ndarray:
        """Of log D, when the order is high."""
        return np.sqrt((4 * order + 2) / self.rows)

    def simplest(self) -> int:
        """By the Bayesian information criterion."""
        orders = np.arange(1, len(self.variance))
        return int(orders[np.argmin(self.rows * np.log(self.variance[1:]) + orders * np.log(self.rows))])

    def doubt(self, order: int) -> float:
        """The relative error in D from a memory that goes on past the highest order, and from the step."""
        if order > SHORT_ORDER:
            cut_off = order == len(self.variance) - 1
            return cut_off * abs(np.log(self.diffusion[order] / self.diffusion[order // 2])) / 2
        # A sum over rows overstates the integral of e^(−t), at a step x, by x²/12.
        return np.log(max(1 - self.variance[1] / self.variance[0], 0.01)) ** 2 / 48

    def chosen(self) -> int:
        """High enough that what it leaves out of D is small beside the interval."""
        highest, order = len(self.variance) - 1, self.simplest()
        # A faint, long memory adds up in D though it improves no one-step prediction.
        while order < highest:
            later = np.arange(order + 1, highest + 1)
            change = np.abs(np.log(self.diffusion[later] / self.diffusion[order]))
            if np.all(change < 3.5 * np.sqrt(self.sd(later) ** 2 - self.sd(order) ** 2)):
                break
            order += 1
        return order if order <= SHORT_ORDER else min(2 * order, highest)


def fit_orders(series: Sequence[np.ndarray], step: float, least: int) -> Orders:
    """`series` have mean zero and NaN in gaps. The highest order leaves most rows usable, or is `least`."""
    joined = np.concatenate([np.r_[np.nan, values] for values in series])[:ROWS_THAT_CHOOSE]
    index = np.arange(len(joined))
    known_before = index - np.maximum.accumulate(np.where(np.isnan(joined), index, 0)) - 1
    usable = known_before[known_before >= 0]
    highest = max(least, int(min(HIGHEST_ORDER, np.median(usable) / 2, len(usable) / 20)))
    ends = index[known_before >= highest]
    if len(ends) < 2 * highest + 4:
        raise InputError(
            f"options.order: the runs have too few rows without a gap for order {highest}. "
            "Lower it or `stride`."
        )
    products = np.zeros((highest + 1, highest + 1))
    for part in np.array_split(ends, -(-len(ends) // 4096)):
        block = joined[part[:, None] - np.r_[1 : highest + 1, 0]]
        products += block.T @ block / len(ends)
    cholesky = np.linalg.cholesky(products + 1e-13 * products[0, 0] * np.eye(highest + 1))
    variance = np.cumsum(cholesky[-1, ::-1] ** 2)[::-1]
    sums = np.r_[
        0, np.cumsum(solve_triangular(cholesky[:-1, :-1], np.ones(highest), lower=True) * cholesky[-1, :-1])
    ]
    return Orders(cholesky, variance, variance * step / (2 * (1 - sums) ** 2), len(ends))
