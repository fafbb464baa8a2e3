"""The lines of one or several variables, as one list in the order of frequency."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import xarray as xr

from mdreduce.config.fit import FitSettings
from mdreduce.core.curves import Axis, Line, curve
from mdreduce.core.findings import Direct, Evidence
from mdreduce.core.units import label
from mdreduce.inference.plan import Plan
from mdreduce.inference.spectral.estimate import SpectralEstimate
from mdreduce.inference.spectral.intervals import Interval
from mdreduce.inference.spectral.level import HEAVY_TAPER, sources_of, stacks_of
from mdreduce.inference.spectral.line import RINGING, LineFit, ring_down
from mdreduce.inference.spectral.search import Found, Search
from mdreduce.models.setting import Trace
from mdreduce.models.spectral import MOST_LINES, line_key
from mdreduce.numerics.periodogram import transform

NAMES = ("omega", "decay_rate")
# Lines of two variables are one mode if they agree within this many standard errors.
SAME = 4
MOST_POINTS = 1500


class Sighting(NamedTuple):
    """A line in one variable."""

    variable: str
    fit: LineFit
    whole: list[Interval]
    alone: list[list[Interval | None]]

    def agrees_with(self, other: "Sighting") -> bool:
        return self.variable != other.variable and all(
            abs(np.log(a.estimate / b.estimate)) < SAME * np.hypot(a.spread, b.spread)
            for a, b in zip(self.whole, other.whole, strict=True)
        )

    @property
    def variance(self) -> float:
        """What the noise keeps up."""
        return self.fit.peak.height * self.fit.peak.rate

    @property
    def amplitudes(self) -> dict[int, complex]:
        """By run, at its first row. There are none in a steady state."""
        each = np.concatenate([solved.amplitudes for solved in self.fit.solved])
        owners = np.concatenate([part.stack.owners for part in self.fit.parts])
        rings = np.mean(np.abs(each) ** 2) / 2 > RINGING * self.variance
        rings &= self.fit.prominence > RINGING
        # A run with gaps has several pieces, and its first is written last.
        return dict(zip(owners[::-1].tolist(), each[::-1], strict=True)) if rings else {}


class Survey:
    def __init__(self, runs: Sequence[Trace], settings: FitSettings) -> None:
        self.stacks = {name: stacks_of([run.series(name) for run in runs], name) for name in settings.observe}
        self.transforms = {name: [transform(one, 0) for one in own] for name, own in self.stacks.items()}
        self.searches = {name: Search(own, self.transforms[name]) for name, own in self.stacks.items()}
        sources, replicas = sources_of(runs)[1], settings.pooling == "replicas"
        sightings = [
            Sighting(name, fit, *fit.intervals(sources, replicas))
            for name in settings.observe
            for fit in self._fits(name)
        ]
        modes: list[list[Sighting]] = []
        for sighting in sorted(sightings, key=lambda each: -each.fit.start.gain):
            if same := next((mode for mode in modes if all(map(sighting.agrees_with, mode))), None):
                same.append(sighting)
            else:
                modes.append([sighting])
        self.count = len(modes)
        kept = modes[: settings.options.get("lines") or MOST_LINES]
        self.modes = sorted(kept, key=lambda mode: mode[0].fit.peak.omega)
        """Each is reported from its first sighting, which is the clearest."""

    def _fits(self, name: str) -> list[LineFit]:
        """A taper would cut off a quick ring-down. But without one, a strong ring-down hides faint lines."""
        found = self.searches[name].lines()
        fits = self._fitted(name, found)
        if not any(fit.prominence > RINGING for fit in fits):
            return fits
        tapered = Search(self.stacks[name], [transform(stack, HEAVY_TAPER) for stack in self.stacks[name]])
        hidden = [
            line
            for line in tapered.lines()
            if not any(
                line.peak.reaches(fit.window) or fit.peak.reaches(tapered.window(line.peak)) for fit in fits
            )
        ]
        return self._fitted(name, [*found, *hidden]) if hidden else fits

    def _fitted(self, name: str, found: Sequence[Found]) -> list[LineFit]:
        """Twice, since each line is fitted with the others held."""
        peaks = [line.peak for line in found]
        fits: list[LineFit] = []
        for _ in range(min(len(found), 2)):
            fits = []
            for index, line in enumerate(found):
                others = peaks[:index] + peaks[index + 1 :]
                fits.append(
                    LineFit(self.searches[name], self.stacks[name], self.transforms[name], line, others)
                )
                peaks[index] = fits[-1].peak
        return [fit for fit in fits if fit.peak.swings]


class LinesEstimate(SpectralEstimate):
    def __init__(self, plan: Plan, settings: FitSettings, seed: int, survey: Survey) -> None:
        super().__init__(plan, settings, seed)
        self.survey = survey
        self.lines = {number: mode[0] for number, mode in enumerate(survey.modes, 1)}

    def with_runs(self, runs: Sequence[Trace]) -> Mapping[str, Interval]:
        """Other runs may have other lines, whose numbers would not match."""
        return {}

    def from_data(self) -> dict[str, Interval]:
        found = {
            f"{name}_{number}": each
            for number, line in self.lines.items()
            for name, each in zip(NAMES, line.whole, strict=True)
        }
        return found or dict.fromkeys(self.model.headline, Interval(np.nan, np.nan, np.nan))

    def each_source(self) -> Mapping[str, Sequence[Interval | None]]:
        return {
            f"{name}_{number}": each
            for number, line in self.lines.items()
            for name, each in zip(NAMES, line.alone, strict=True)
        }

    def _sightings(self, variable: str) -> dict[int, Sighting]:
        modes = enumerate(self.survey.modes, 1)
        return {number: each for number, mode in modes for each in mode if each.variable == variable}

    def _powers(self, variable: str) -> tuple[np.ndarray, ...]:
        """Of the largest stack: omega, the mean power, that of the ring-downs and of the thermal lines, and a
        smooth background that makes up the rest."""
        stacks, transforms = self.survey.stacks[variable], self.survey.transforms[variable]
        stack, values = max(zip(stacks, transforms, strict=True), key=lambda pair: pair[1].size)
        omega, ringing, thermal = 2 * np.pi * stack.frequency, np.zeros_like(values), 0 * stack.frequency
        for line in self._sightings(variable).values():
            peak, amplitudes = line.fit.peak, line.amplitudes
            starts = np.array([amplitudes.get(owner, 0) for owner in stack.owners])[:, None]
            for sign, start in ((1, starts), (-1, starts.conj())):
                ringing += start * ring_down(omega, stack, complex(-peak.rate, sign * peak.omega))
            resolved = max(peak.rate, 1 / stack.duration)
            thermal += peak._replace(rate=resolved, height=line.variance / resolved, tilt=0).spectrum(
                omega, stack.spacing
            )
        power, rest, rung = (
            np.mean(np.abs(each) ** 2, axis=0) for each in (values, values - ringing, ringing)
        )
        edges = np.unique(
            np.r_[0, np.geomspace(8, max(8, len(omega)), 48)[:-1].astype(int)].clip(0, len(omega) - 1)
        )
        sizes, background = np.diff(edges, append=len(omega)), np.full(len(omega), rest.mean())
        for _ in range(30):
            share = background / (background + thermal)
            factor = np.add.reduceat(share * rest / (background + thermal), edges) / np.add.reduceat(
                share, edges
            )
            background = np.maximum(background * np.repeat(factor, sizes), 1e-24 * power.max())
        middles = edges + sizes // 2
        return (
            omega,
            power,
            rung + thermal,
            np.exp(np.interp(omega, omega[middles], np.log(background[middles]))),
        )

    @cached_property
    def _spectra(self) -> dict[str, tuple[np.ndarray, ...]]:
        return {variable: self._powers(variable) for variable in self.setting.observed}

    @cached_property
    def _starts(self) -> dict[str, dict[int, dict[str, complex]]]:
        """By variable, line and run."""
        return {
            variable: {
                number: {self.runs[owner].name: start for owner, start in line.amplitudes.items()}
                for number, line in self._sightings(variable).items()
            }
            for variable in self.setting.observed
        }

    def table_for(self, run: Trace) -> dict[str, float]:
        """A held-out run starts as the mean of the others does."""
        table: dict[str, float] = {}
        for k, (variable, (omega, _, _, background)) in enumerate(self._spectra.items()):
            table |= self.likelihood.table(
                variable, omega / (2 * np.pi), background, run.series(variable)[1].mean()
            )
            for number, line in self._sightings(variable).items():
                starts = self._starts[variable][number]
                start = starts[run.name] if run.name in starts else sum(starts.values()) / max(len(starts), 1)
                entries = {"variance": line.variance, "cosine": start.real, "sine": -start.imag}
                table |= {line_key(name, k, number): value for name, value in entries.items()}
        return table

    def _spectrum_curve(self, variable: str) -> xr.Dataset:
        omega, power, lines, background = self._spectra[variable]
        peaks = [line.fit.peak for line in self._sightings(variable).values()]
        shown = np.searchsorted(
            omega, 1.6 * max((peak.omega + 4 * peak.rate for peak in peaks), default=np.inf)
        )
        narrowest = min((peak.rate for peak in peaks), default=0) / omega[0]
        edges = np.arange(0, shown, max(1, int(narrowest / 2), int(shown) // MOST_POINTS))
        x, md, model = (
            np.add.reduceat(each[:shown], edges) / np.diff(edges, append=shown)
            for each in (omega, power, lines + background)
        )
        units = self.setting.units
        return curve(
            "lines",
            f"The spectrum of {variable}, with its lines on a smooth background.",
            x,
            (
                Axis("angular frequency", self.unit("omega_1")),
                Axis("power", label(f"{variable}^2*time", units), "log"),
            ),
            {"md": Line("MD", md), "model": Line("fit", model)},
        )

    def _lifetime_curve(self) -> xr.Dataset:
        omega, rate = (np.array([self.intervals[f"{name}_{n}"][:3] for n in self.lines]).T for name in NAMES)
        return curve(
            "lifetimes",
            "The lifetime of each line's energy, 1/(2·decay_rate), with its 95% interval.",
            omega[0],
            (
                Axis("angular frequency", self.unit("omega_1")),
                Axis("lifetime", self.setting.units.get("time", ""), "log"),
            ),
            {"model": Line("lines", 0.5 / rate[0], (0.5 / rate[2], 0.5 / rate[1]), "points")},
        )

    def described(self) -> tuple[str, Sequence[Evidence], Mapping[str, xr.Dataset]]:
        direct = [
            Direct(f"{name}_{number}", *each[:3], f"the {how} of the power near the line")
            for number, line in self.lines.items()
            for name, each, how in zip(NAMES, line.fit.direct() or (), ("median", "quartiles"), strict=False)
        ]
        curves = {f"{variable} lines": self._spectrum_curve(variable) for variable in self.setting.observed}
        methods = (
            f"Lines that stand out from the spectrum: {self.survey.count}. Each was fitted near its own "
            "frequency by Whittle's likelihood, with a free amplitude at the start of each series."
        )
        return methods, direct, curves | ({"lifetimes": self._lifetime_curve()} if self.lines else {})
