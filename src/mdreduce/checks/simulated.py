"""Check any SDE's fit: measure the same features in the data and in runs simulated from the fit.

A gap beyond their joint noise convicts the model. A quantity that the gap would move much is withheld. The
interval of one that it would move little is widened by that much.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np

from mdreduce.checks.features import Family, Feature, Series, families
from mdreduce.checks.outcome import Outcome
from mdreduce.core.findings import Evidence, Finding, ModelError, Repair
from mdreduce.core.jackknife import Measured
from mdreduce.likelihoods.protocol import pack
from mdreduce.models.parameters import Table
from mdreduce.numerics.batches import Batched, take
from mdreduce.prediction.sde import SdeProcess

MOST_ROWS, MOST_RUNS, FEWEST_ROWS = 2**19, 256, 32
# A run is cut in two at a gap of more rows than this.
LONGEST_GAP = 4
SIMULATIONS = 8
# Gaps between the data and the simulations, in standard deviations.
SUSPECT = 2.0  # Worth more simulations.
SUGGESTED = 2.5  # Widens a quantity that it measures.
SHOWN = 3.0  # Stands out among all features.
PROVEN = 4.0  # Withholds.
# The largest of a few gaps is about this large by chance.
BY_CHANCE = 1.3
# The relative error beyond which a quantity is withheld, and that which is not worth a word.
MATTERS, HARMLESS = 0.15, 0.02
# A relative error that makes the 95% interval span a factor of four.
USELESS = 0.35
# The relative change of a parameter by which a feature's sensitivity to it is measured.
NUDGE = 0.2


class Gap(NamedTuple):
    """Between the data and the simulated runs, relative to the feature's size."""

    feature: Feature
    of_a_line: bool
    size: float
    noise: float

    def beyond(self, deviations: float) -> bool:
        return abs(self.size) > deviations * self.noise

    def finding(self, names: Sequence[str], repair: Repair | None = None) -> Finding:
        factor = np.exp(min(abs(self.size), 9))
        amount = f"{abs(self.size):.0%}" if self.feature.scale else f"{factor:.2g} times"
        lost = f", so {', '.join(names)} would be wrong" if names else ""
        return Finding(
            f"The model does not describe the data: {self.feature.label} is {amount} "
            f"{'higher' if self.size > 0 else 'lower'} in them than in runs simulated from the fit{lost}. "
            f"Try {self.feature.remedy}.",
            withholds=names,
            repair=repair,
        )


class Comparison:
    """Some runs of one condition, beside runs simulated from their first rows."""

    def __init__(self, outcome: Outcome, process: SdeProcess, members: np.ndarray) -> None:
        self.outcome, self.process, self.likelihood = outcome, process, process.likelihood
        self.setting = self.likelihood.model.setting
        rows = np.cumsum([len(self.setting.runs[index].time) for index in members])
        self.members = members[: min(MOST_RUNS, max(1, np.searchsorted(rows, MOST_ROWS)))]
        self.runs = [self.setting.runs[index] for index in self.members]
        self.values: Table = take(dict(outcome.found.values), self.members)
        self.families: list[tuple[str, Family]] = []
        data = self._stretches([run.values for run in self.runs])
        for name, series in data.items():
            if series and np.ptp(np.concatenate(series)) > 0:
                found = families(name, series, self._spacings[name], self.likelihood)
                self.families += [(name, family) for family in found]
        self.features = [feature for _, family in self.families for feature in family.features]
        self.scales = np.array([feature.scale or 1 for feature in self.features])
        self.seen = [family.measure(data[name]) for name, family in self.families]

    @cached_property
    def _spacings(self) -> dict[str, float]:
        return {
            name: float(np.median(np.concatenate([np.diff(run.series(name)[0]) for run in self.runs])))
            for name in self.likelihood.observed
        }

    def _stretches(self, columns: Sequence[Table]) -> dict[str, Series]:
        """Evenly spaced, where the data have rows, and after the rows that a simulation starts from."""
        found: dict[str, list[np.ndarray]] = {name: [] for name in self.likelihood.observed}
        for name, spacing in self._spacings.items():
            for run, own in zip(self.runs, columns, strict=True):
                known = np.flatnonzero(np.isfinite(run.values[name]))
                known = known[known >= self.process.window][:MOST_ROWS]
                cuts = np.flatnonzero(np.diff(run.time[known]) > (LONGEST_GAP + 0.5) * spacing) + 1
                for rows in (rows for rows in np.split(known, cuts) if len(rows) >= FEWEST_ROWS):
                    time = run.time[rows]
                    even = np.linspace(time[0], time[-1], max(round(np.ptp(time) / spacing), 1) + 1)
                    found[name].append(np.interp(even, time, own[name][rows]))
        return {**found}

    def _measure(self, columns: Sequence[Table]) -> Measured:
        """Every feature of simulated runs. A run that went off to infinity is left out."""
        series, found = self._stretches(columns), []
        for (name, family), seen in zip(self.families, self.seen, strict=True):
            finite = [values for values in series[name] if np.abs(values).max() < 1e100]
            found.append(family.measure(finite) if finite else seen._replace(values=np.nan * seen.values))
        return _joined(found)

    @cached_property
    def _sampler(self) -> Batched:
        process, predictor = self.process, self.outcome.predictor
        return Batched(
            lambda rows, p, index: process.sample(
                p, rows, jax.random.fold_in(jax.random.key(predictor.seed), index)
            ),
            len(self.runs),
            predictor.length,
            networks=self.likelihood.model.has_networks,
        )

    def simulated(self, values: Table, draw: int) -> np.ndarray:
        """The features of new runs. One `draw` has the same noise at any values."""
        predictor, index = self.outcome.predictor, np.arange(len(self.runs))
        rows = pack(self.runs, self.likelihood.observed, predictor.length)
        arguments = rows, index, dict(values), self.members + (draw + 1) * len(self.setting.runs)
        # A nonlinear model's prediction takes many paths for its band, and only one is wanted here.
        linear = self.likelihood.model.dependence.linear
        samples = predictor.predict(*arguments).sample if linear else self._sampler(*arguments)
        return self._measure([dict(zip(self.process.variables, s.T, strict=False)) for s in samples]).values

    @cached_property
    def _draws(self) -> np.ndarray:
        return np.array([self.simulated(self.values, draw) for draw in range(SIMULATIONS)])

    def gaps(self) -> list[Gap]:
        """Where simulating is slow, there are none unless the runs that validation drew raise suspicion."""
        predicted, seen = self.outcome.validation.predicted, _joined(self.seen)
        first = self._measure(
            [{name: each[i].sample for name, each in predicted.items()} for i in self.members]
        )
        alike = np.all(np.abs(seen.values - first.values) < SUSPECT * np.hypot(seen.sd, first.sd))
        quick = (
            self.likelihood.model.dependence.linear
            and len(self.runs) * self.outcome.predictor.length < MOST_ROWS / 2
        )
        if alike and not quick:
            return []
        draws = np.ma.masked_invalid(np.r_[self._draws, first.values[None]])
        # Blocks of one run understate the noise of what is slower than they are. Whole simulations do not.
        noise = np.fmax(seen.sd, draws.std(axis=0, ddof=1).filled(np.inf)) * np.sqrt(1 + 1 / len(draws))
        sizes = np.nan_to_num(seen.values - draws.mean(axis=0).filled(np.nan)) / self.scales
        lines = [family.of_a_line for _, family in self.families for _ in family.features]
        return list(map(Gap, self.features, lines, sizes, noise / self.scales))

    def leverage(self, name: str) -> np.ndarray:
        """For each feature, the relative error in this parameter that a unit gap implies.

        That is one over the feature's sensitivity if the parameter rules it. If the feature hardly depends
        on the parameter, the gap has other causes, and implies as little.
        """
        nudged = self.simulated({**self.values, name: self.values[name] * np.exp(-NUDGE)}, 0)
        sensitivity = np.nan_to_num(np.abs(nudged - self._draws[0]) / self.scales / NUDGE, nan=1)
        return sensitivity / np.maximum(sensitivity, 1) ** 2


def _joined(parts: Sequence[Measured]) -> Measured:
    return Measured(np.concatenate([m.values for m in parts]), np.concatenate([m.sd for m in parts]), np.nan)


def check_simulated(outcome: Outcome) -> Iterator[Evidence]:
    process = outcome.predictor.process
    if not (isinstance(process, SdeProcess) and process.forecasts):
        return
    setting = process.model.setting
    conditions = np.array([run.condition for run in setting.runs])
    for condition in setting.conditions:
        with np.errstate(all="ignore"):
            comparison = Comparison(outcome, process, np.flatnonzero(conditions == condition))
            suffix = f"[{condition}]" if len(setting.conditions) > 1 else ""
            evidence = [*_direct(comparison, suffix), *_judged(comparison)] if comparison.features else []
        yield from evidence


def _shown_by(comparison: Comparison) -> dict[str, Feature]:
    """The quantities that have a direct estimate."""
    model = comparison.likelihood.model
    specs = {name: model.parameters[name] for name in comparison.likelihood.free if name in model.parameters}
    return {
        name: feature
        for name, spec in (specs | model.derived).items()
        for feature in reversed(comparison.features)
        if feature.shows and feature.shows == spec.seen_as
    }


def _direct(comparison: Comparison, suffix: str) -> Iterator[Evidence]:
    seen = [(*each, part.dof) for part in comparison.seen for each in zip(part.values, part.sd, strict=True)]
    reported = set(comparison.outcome.summary.parameters["parameter"])
    for name, feature in _shown_by(comparison).items():
        value, sd, dof = seen[comparison.features.index(feature)]
        if np.isfinite(value + sd) and name + suffix in reported:
            yield feature.direct(name + suffix, value, sd, dof)


def _judged(comparison: Comparison) -> Iterator[Evidence]:
    gaps, likelihood, model = comparison.gaps(), comparison.likelihood, comparison.likelihood.model
    misfits = [gap for gap in gaps if gap.beyond(SHOWN) and abs(gap.size) > HARMLESS]
    shown_by = _shown_by(comparison) if gaps else {}
    verdicts = {name: _by_own_feature(feature, gaps, misfits) for name, feature in shown_by.items()}
    for name in likelihood.free if misfits else ():
        if name not in verdicts and likelihood.parameters[name].role == "dynamics":
            verdicts[name] = _by_leverage(dict(zip(gaps, comparison.leverage(name), strict=True)), misfits)
    convicted: dict[Gap, list[str]] = {}
    repair = None if comparison.outcome.settings.options else model.hooks.longer_memory(model)
    for name, verdict in verdicts.items():
        if verdict is None:
            continue
        gap, error, proven = verdict
        if proven or error > USELESS:
            convicted.setdefault(gap, []).append(name)
        else:
            yield ModelError(name, error, includes_noise=name in shown_by)
    # Networks report no quantity, so their simulated runs are all that they claim.
    grave = [gap for gap in misfits if gap.beyond(PROVEN) and abs(gap.size) > 2 * MATTERS]
    if model.has_networks and grave:
        convicted[max(grave, key=lambda gap: abs(gap.size))] = []
    yield from (gap.finding(names, repair) for gap, names in convicted.items())


class Judged(NamedTuple):
    gap: Gap
    """The one that bears most on the quantity."""
    error: float
    """The relative error that it implies."""
    proven: bool
    """Whether the quantity is wrong by enough to matter."""


def _by_own_feature(feature: Feature, gaps: Sequence[Gap], misfits: Sequence[Gap]) -> Judged | None:
    """For a quantity that has a direct estimate."""
    own = [gap for gap in gaps if gap.feature.shows == feature.shows]
    related = [gap for gap in misfits if gap.of_a_line == own[0].of_a_line]
    # A line of the wrong strength is not the data's line, whatever its width.
    grave = [gap for gap in related if gap.of_a_line and abs(gap.size) > np.log(2)]
    if proven := [gap for gap in (*own, *grave) if gap.beyond(PROVEN) and abs(gap.size) > MATTERS]:
        return Judged(proven[0], abs(proven[0].size), True)
    suspect = [gap for gap in own if gap.beyond(SUGGESTED if gap.noise < MATTERS else SHOWN)]
    # A tail goes on below the lowest frequencies that show it, so its gap is only a least error.
    if tails := [gap for gap in suspect if gap.size > MATTERS and not gap.of_a_line]:
        return Judged(tails[-1], tails[-1].size, True)
    if not (related or suspect):
        # A tail too faint to convict the model can still hold much of an integral. Whatever part of a gap
        # chance does not explain estimates the bias.
        biases = {gap: gap.size**2 - (BY_CHANCE * gap.noise) ** 2 for gap in own if gap.noise < MATTERS}
        gap = max(biases, key=biases.__getitem__, default=own[0])
        return (
            Judged(gap, np.sqrt(biases[gap]), False) if biases.get(gap, 0) > 0 and not gap.of_a_line else None
        )
    # The precision that the model adds to the direct estimate's is not earned, so the interval must reach
    # the far end of that estimate's.
    reaches = {gap: abs(gap.size) / 2 + gap.noise for gap in (own[0], *suspect)}
    gap = max(reaches, key=reaches.__getitem__)
    return Judged(gap if gap in suspect or not related else related[0], reaches[gap], False)


def _by_leverage(leverage: Mapping[Gap, float], misfits: Sequence[Gap]) -> Judged:
    """For any other parameter."""
    errors = {gap: abs(gap.size) * leverage[gap] for gap in misfits}
    proven = [gap for gap in misfits if gap.beyond(PROVEN) and errors[gap] > MATTERS]
    gap = max(proven or misfits, key=errors.__getitem__)
    return Judged(gap, errors[gap], bool(proven))
