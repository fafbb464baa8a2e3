"""What can be measured of one variable without a model, in the data and in simulated runs alike."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from mdreduce.core.findings import Direct
from mdreduce.core.jackknife import BLOCKS, Measured, block_sums, jackknife
from mdreduce.core.lines import main_line
from mdreduce.core.long_times import SpectrumAtZero, wanders
from mdreduce.core.periods import Period
from mdreduce.inference.pool import UPPER
from mdreduce.likelihoods.stochastic import Stochastic

Series = Sequence[np.ndarray]

LAGS_IN_AN_OCTAVE = 3
QUANTILES = (0.1, 0.3, 0.5, 0.7, 0.9)
WITH_MEMORY = "a model with memory, such as gle or markov"
MORE_FLEXIBLE = "a more flexible force, or landscape for a slow coordinate"


class Feature(NamedTuple):
    label: str
    remedy: str
    """The model to try if the fit misses it."""
    shows: str = ""
    """The `Parameter.seen_as` that it measures. The first such feature is the direct estimate."""
    scale: float = 0.0
    """The size against which a difference is judged. With none, the value is a logarithm."""
    factor: float = 1.0
    """From the value, or its exponential, to the quantity that it shows."""

    def direct(self, name: str, value: float, sd: float, dof: float) -> Direct:
        values = value + np.array([0, -1, 1]) * sd * stdtrit(dof, UPPER)
        estimate, lower, upper = self.factor * (values if self.scale else np.exp(values))
        return Direct(name, estimate, lower, upper, self.label)


class Family(NamedTuple):
    """Features that one estimator gives, with whatever it had to choose taken from the data."""

    features: Sequence[Feature]
    measure: Callable[[Series], Measured]
    of_a_line: bool = False


def families(name: str, series: Series, spacing: float, likelihood: Stochastic) -> Iterator[Family]:
    """Those of which the fit claims something: no lag below its stride, and no frequency outside its band."""
    model, unbounded = likelihood.model, wanders(series)
    claimed, period = (
        {spec.seen_as for spec in (model.parameters | model.derived).values()},
        model.setting.periods.get(name),
    )
    if line := main_line(series):
        where, remedy = f"the main line of {name}", "modes"
        rate = {"scale": line.decay, "factor": 1 / spacing}
        features = [
            Feature(f"the place of {where}", remedy, "line place", line.turn, 1 / spacing),
            Feature(f"the width of {where}", remedy, "line width", **rate),
            Feature(f"the later decay of {where}", remedy, "line width", **rate),
            Feature(f"the power of {where}", remedy),
        ]
        yield Family(features, line.measure, of_a_line=True)
        if likelihood.band:
            return
    remedy = "modes" if line else WITH_MEMORY if model.dependence.linear else MORE_FLEXIBLE
    stride = max(1, round(likelihood.stride * model.setting.spacing / spacing))
    yield _changes(name, series, spacing, stride, remedy)
    if unbounded and (slope := SpectrumAtZero.suited_to(_steps(series))):
        label = f"the slope of the mean square displacement of {name}"
        feature = Feature(label, "diffusion", "spreading", factor=1 / (2 * spacing))
        yield Family([feature] * (1 + len(slope.bands)), lambda series: slope.measure(_steps(series)))
    # Beside a line the spectrum at zero is a remainder, which matters only to an integral.
    elif (not line or "integral" in claimed) and (level := SpectrumAtZero.suited_to(series)):
        feature = Feature(f"the spectrum of {name} at zero", remedy, "integral", factor=spacing / 2)
        yield Family([feature] * (1 + len(level.bands)), level.measure)
    # A linear model is fitted by means and covariances alone, and holds for noise of any distribution.
    if not model.dependence.linear and (period or not unbounded):
        yield _distribution(name, series, period)


def _steps(series: Series) -> Series:
    return [np.diff(values) for values in series]


def _summed(series: Series, terms: Callable[[np.ndarray], Iterator[np.ndarray]]) -> np.ndarray:
    """(blocks, S), from the S series of terms that each run gives."""
    blocks = -(-BLOCKS // len(series))
    return np.concatenate([np.stack([block_sums(t, blocks) for t in terms(v)], axis=1) for v in series])


def _changes(name: str, series: Series, spacing: float, stride: int, remedy: str) -> Family:
    """The mean square change in each octave of lags: the variance, the autocorrelation and the spreading."""
    longest = np.median([len(values) for values in series]) / (4 * stride)
    octaves = 2 ** np.arange(int(np.log2(max(longest, 2))))
    lags = stride * (octaves[:, None] * 2 ** (np.arange(LAGS_IN_AN_OCTAVE) / LAGS_IN_AN_OCTAVE)).astype(int)

    def terms(values: np.ndarray) -> Iterator[np.ndarray]:
        for octave in lags:
            origins = np.arange(0, len(values) - octave[-1], stride * (1 + octave[0] // (8 * stride)))
            yield np.mean((values[origins + octave[:, None]] - values[origins]) ** 2, axis=0)
            yield np.ones(len(origins))

    def measure(series: Series) -> Measured:
        return jackknife(_summed(series, terms), lambda sums: np.log(sums[..., ::2] / sums[..., 1::2]))

    label = f"the mean square change of {name} over a time of"
    return Family([Feature(f"{label} {lag * spacing:.3g}", remedy) for lag in lags[:, 1]], measure)


def _distribution(name: str, series: Series, period: Period | None) -> Family:
    """The share of rows between each two of the data's quantiles."""
    wrap = period.wrap if period else np.asarray
    edges = np.unique(np.quantile(wrap(np.concatenate(series)), QUANTILES))

    def terms(values: np.ndarray) -> Iterator[np.ndarray]:
        bins = np.searchsorted(edges, wrap(values))
        yield from (bins == index for index in range(len(edges) + 1))

    def measure(series: Series) -> Measured:
        return jackknife(_summed(series, terms), lambda n: np.log((n + 1) / n.sum(axis=-1, keepdims=True)))

    ranges = [f"below {edges[0]:.3g}", *(f"just above {edge:.3g}" for edge in edges)]
    return Family([Feature(f"the share of {name} {where}", MORE_FLEXIBLE) for where in ranges], measure)
