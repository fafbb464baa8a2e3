"""The fits that a set of files supports, from their columns' units and from what the data do."""

import re
import warnings
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from mdreduce.commands.behaviour import Behaviour, behaviour, spreads
from mdreduce.commands.species import species, topology_beside
from mdreduce.commands.survey import Series
from mdreduce.core.errors import InputError
from mdreduce.core.units import factor
from mdreduce.ensemble.traces import unstack
from mdreduce.readers import Column, matching
from mdreduce.readers.source import Source
from mdreduce.workflow.sample import sample_traces

ENERGY_NAME = re.compile(r"(?<![a-z])(ke|e|ekin|kinetic)(?![a-z])|energy", re.IGNORECASE)
VELOCITY_NAME = re.compile(r"^([vcf]_)?v(?!_|ol|ir|dw|ar|al)|veloc|(?<![a-z])vel(?![a-z])", re.IGNORECASE)
ATOM_VELOCITY = re.compile(r"([vcf]_)?(v[xyz]|vel(ocity)?)_?\d*", re.IGNORECASE)
SHEAR_STRESS = re.compile(r"(v_)?p(res)?-?(xy|xz|yz)", re.IGNORECASE)
USERS_OWN = re.compile(r"[vcf]_")
# Functions of a lag that some tool has already averaged. Their rows are no trace of the dynamics.
ANALYSIS = re.compile(r"msd|mean squared? disp|acf|correlat|C\(t\)", re.IGNORECASE)
LABELS = re.compile(rb"^@ *(?:title|yaxis).*", re.MULTILINE)
UNITS = {"energy": ("eV", "epsilon"), "velocity": ("m/s", "sigma/tau"), "length": ("m", "sigma")}
FEWEST_ALIKE = 3
MOST_COLUMNS_TRIED = 24
MOST_LINES = 8
MOST_ALIKE_MODES = 4
# Of a total kinetic energy's variance, which one mode must explain. A crystal's first moments ring with many.
ONE_MODE = 0.6
MOST_SERIES_TRIED = 4


@dataclass
class Proposal:
    """An ensemble and a fit to it. Without a `fit`, `why` says what is lacking."""

    name: str
    why: str
    ensemble: dict[str, Any]
    fit: dict[str, Any] = field(default_factory=dict)
    hint: str = ""
    """A further key that helps, as YAML."""


class Signal(NamedTuple):
    series: Series
    column: Column
    does: Behaviour

    @property
    def is_own(self) -> bool:
        return _is_users_own(self.series, self.column)


@dataclass(frozen=True)
class Files:
    """The files that the runs of one experiment have."""

    series: list[Series]

    def ensemble(self, used: list[Series], variables: dict[str, Any], **keys: Any) -> dict[str, Any]:
        # A log brings the clock, the temperature and the energies that screening looks at.
        logs = [one for one in self.series if any(column.role for column in one.block.columns)]
        logs = [] if any(one in logs for one in used) else logs[:1]
        taken = [one for one in self.series if one in used or one in logs]
        if all(one.block.time_unit in ("step", "row") for one in taken):
            keys["units"] = {"time": "step"}
        return {"files": [one.pattern for one in taken], **keys, "variables": variables}

    def of(self, **signals: Signal) -> dict[str, Any]:
        used = [signal.series for signal in signals.values()]
        return self.ensemble(used, {name: signal.column.name for name, signal in signals.items()})


def proposals(series: list[Series]) -> list[Proposal]:
    """At least one. A driven experiment gets the fit of its response, and none that assumes equilibrium."""
    files = Files(series)
    signals = list(_signals(files))
    found = _responses(files, signals) or [
        *_lines(files, signals),
        *_diffusion(files, signals),
        *_viscosity(files, signals),
        *_angles(files),
        *_box(files, _that(signals, "steady")),
    ]
    found += [] if any(one.fit for one in found) else _averages(files, signals)
    if found:
        return found
    first = min(series, key=lambda one: bool(one.block.dimension))
    column = next((one for one in first.block.columns if _is_users_own(first, one)), first.block.columns[0])
    why = "no column was seen to ring, to relax or to be steady, so choose the column and the model yourself"
    variable = {"column": column.name, "select": 1} if first.block.size > MOST_COLUMNS_TRIED else column.name
    return [Proposal("", why, files.ensemble([first], {"value": variable}))]


def _is_users_own(series: Series, column: Column) -> bool:
    """In an engine's log, which has columns with roles, only LAMMPS's computes, fixes and variables are."""
    is_log = sum(bool(other.role) for other in series.block.columns) > 1
    return bool(USERS_OWN.match(column.name) or not is_log)


def _measures(column: Column) -> str:
    """By its unit: a key of `UNITS`, "other", or "" if it has none."""
    known = (name for name, units in UNITS.items() if any(factor(column.units, unit) for unit in units))
    return column.quantity or (next(known, "other") if column.units else "")


def sample(settings: dict[str, Any]) -> xr.Dataset | None:
    try:
        with warnings.catch_warnings(action="ignore"):
            return sample_traces(settings, however_slow=True)
    except InputError:
        return None


def _signals(files: Files) -> Iterator[Signal]:
    """What each likely column does in most of the first few runs."""
    seen: set[str] = set()
    # Logs come first, since a column that is also in another file needs no joining there.
    for series in sorted(files.series, key=lambda one: not any(column.role for column in one.block.columns)):
        about = series.block.attrs["format"] + str(LABELS.findall(Source(series.path).head))
        if series.block.dimension or ANALYSIS.search(about):
            continue
        columns = [
            column
            for column in series.block.columns
            if column.name not in seen and not (column.period or ANALYSIS.search(column.name))
            if _is_users_own(series, column)
            or column.role in ("temperature", "kinetic_energy", "potential_energy")
            or column.name.casefold().startswith(("density", "volume"))
            or SHEAR_STRESS.fullmatch(column.name)
        ][:MOST_COLUMNS_TRIED]
        seen |= {column.name for column in columns}
        entry = files.ensemble([series], {})["files"].index(series.pattern) + 1
        variables = {f"c{at}": {"column": column.name, "file": entry} for at, column in enumerate(columns)}
        if not columns or (traces := sample(files.ensemble([series], variables))) is None:
            continue
        runs, seen_doing = unstack(traces), {}
        for key, column in zip(variables, columns, strict=True):
            kept = [run.values[key][~(run.time < run.records["stage_time"])] for run in runs]
            seen_doing[column] = _agreed([behaviour(values[np.isfinite(values)]) for values in kept])
        for column, does in seen_doing.items():
            # Among many atoms, one will seem to relax by chance.
            alike = [own for other, own in seen_doing.items() if _stem(other.name) == _stem(column.name)]
            is_odd = len(alike) > MOST_ALIKE_MODES and _agreed(alike).kind != does.kind
            yield Signal(series, column, Behaviour("unclear") if is_odd else does)


def _agreed(behaviours: list[Behaviour]) -> Behaviour:
    """The first that is of the majority's kind."""
    kind, votes = Counter(one.kind for one in behaviours).most_common(1)[0]
    return (
        next(one for one in behaviours if one.kind == kind)
        if 2 * votes > len(behaviours)
        else Behaviour("unclear")
    )


def _stem(name: str) -> str:
    return re.sub(r"\d+", "", name)


def _that(signals: list[Signal], kind: str) -> list[Signal]:
    return [signal for signal in signals if signal.does.kind == kind]


def _observable(signal: Signal) -> str:
    """An energy swings twice as fast as its wave, so the unit and the data count before the name."""
    column, measures = signal.column, _measures(signal.column)
    looks_like_energy = signal.does.sinks or (signal.does.is_positive and ENERGY_NAME.search(column.name))
    if measures == "energy" or (not measures and looks_like_energy):
        return "energy"
    is_velocity = measures == "velocity" or (not measures and VELOCITY_NAME.search(column.name))
    return "velocity" if is_velocity else "position"


def _pattern(series: Series, names: list[str]) -> str | list[str]:
    """A pattern for just these columns, or else their list."""
    everything = [column.name for column in series.block.columns]
    patterns = ("*", re.sub(r"\d+", "*", names[0]))
    return next((one for one in patterns[::-1] if matching(one, everything) == names), names)


def _responses(files: Files, signals: list[Signal]) -> list[Proposal]:
    """The fit of a ring-down or a relaxation, or the mean that a box settles to."""
    ringing = [
        one
        for one in _that(signals, "rings down")
        if one.is_own or (one.column.role == "kinetic_energy" and one.does.clarity > ONE_MODE)
    ]
    if ringing := [one for one in ringing if one.is_own] or ringing:
        return [_modes(files, parts) if (parts := _components(ringing)) else _ring_down(files, ringing)]
    relaxing = [one for one in _that(signals, "relaxes") if one.is_own and not _is_box(one)]
    if not relaxing and (settling := _box(files, _that(signals, "relaxes"))):
        return settling
    relaxing = relaxing or [one for one in _that(signals, "relaxes") if one.column.role == "temperature"]
    if not relaxing:
        return []
    best = max(relaxing, key=lambda one: one.does.clarity)
    name = "temperature" if best.column.role == "temperature" else "value"
    name = "energy" if _measures(best.column) == "energy" else name
    why = f"{best.column.name} approaches a level without swinging, so this fits an exponential"
    return [Proposal("relaxation", why, files.of(**{name: best}), {"model": "relaxation", "observe": name})]


def _box(files: Files, signals: list[Signal]) -> list[Proposal]:
    if not (box := min(filter(_is_box, signals), key=lambda one: one.column.name.casefold(), default=None)):
        return []
    name = "density" if box.column.name.casefold().startswith("density") else "box_volume"
    why = f"the box changes, so this finds where {box.column.name} has settled, and its mean"
    return [Proposal(name, why, files.of(**{name: box}), {"model": "average", "observe": name})]


def _is_box(signal: Signal) -> bool:
    return signal.column.name.casefold().startswith(("density", "volume"))


def _ring_down(files: Files, ringing: list[Signal]) -> Proposal:
    energies = [one for one in ringing if _observable(one) == "energy"]
    best = energies[0] if energies else max(ringing, key=lambda one: round(one.does.clarity, 1))
    name, fit, hint = _observable(best), {}, ""
    variables = {name: best}
    if energies and (velocities := [one for one in ringing if _observable(one) == "velocity"]):
        variables["velocity"], fit = velocities[0], {"validate": "velocity"}
        hint = "constants: {mass: 1, shape: 1, probe_mass: 1}  # put in your own, to fix the velocity's scale"
    why = f"{best.column.name} swings and dies away like a wave's {name}, so this fits one damped mode"
    if name == "position" and not _measures(best.column):
        why += ". If it is a velocity, rename the variable: mass and kT depend on that, but the rate does not"
    return Proposal(
        "ringdown", why, files.of(**variables), {"model": "oscillator", "observe": name, **fit}, hint
    )


def _components(ringing: list[Signal]) -> list[Signal]:
    """Those of a LAMMPS vector, such as c_q[1] to c_q[4], which are so many modes."""
    parts = [one for one in ringing if one.column.name.endswith("]") and USERS_OWN.match(one.column.name)]
    return [one for one in parts if _observable(one) != "energy"][:MOST_LINES] if parts[1:] else []


def _modes(files: Files, signals: list[Signal]) -> Proposal:
    variables = {f"signal_{at}" if signals[1:] else "signal": one for at, one in enumerate(signals, 1)}
    names = ", ".join(one.column.name for one in signals)
    why = f"there are lines in the spectrum of {names}, so this finds the frequency and damping of each"
    return Proposal("modes", why, files.of(**variables), {"model": "modes", "observe": list(variables)})


def _lines(files: Files, signals: list[Signal]) -> list[Proposal]:
    """Of modes in equilibrium."""
    ringing = [one for one in _that(signals, "rings") if one.is_own and _observable(one) != "energy"]
    ringing = [one for one in ringing if len(_velocities(one.series)) < FEWEST_ALIKE]
    return [_modes(files, _components(ringing) or ringing[:1])] if ringing else []


def _velocities(series: Series) -> list[str]:
    """The columns that are velocities of single particles."""
    return [
        column.name
        for column in series.block.columns
        if _measures(column) == "velocity" or (not column.units and ATOM_VELOCITY.fullmatch(column.name))
        if not column.name.startswith("Box-")
    ]


def _diffusion(files: Files, signals: list[Signal]) -> Iterator[Proposal]:
    for series in files.series:
        names = _velocities(series)
        kinds = [one.does.kind for one in signals if one.series is series and one.column.name in names]
        if kinds and 2 * kinds.count("steady") > len(kinds):
            why = "these are velocities that fluctuate steadily, so this finds their diffusion coefficient"
            ensemble = files.ensemble(
                [series], {"velocity": _pattern(series, names) if names[1:] else names[0]}
            )
            yield Proposal("diffusion", why, ensemble, {"model": "diffusion", "observe": "velocity"})
        elif series.block.dimension == "atom":
            yield from _diffusion_of_atoms(files, series, names)


def _diffusion_of_atoms(files: Files, series: Series, velocities: list[str]) -> Iterator[Proposal]:
    known = [column.name for column in series.block.columns]
    kinds = ([axis + kind for axis in "xyz" if axis + kind in known] for kind in ("u", "su", "", "s"))
    name, columns = (
        ("position", axes) if (axes := next(filter(None, kinds), [])) else ("velocity", velocities)
    )
    topology = topology_beside(series, same_atoms=True)
    keys = {"topology": topology} if topology else {}
    if columns and not (groups := species(series, topology)):
        why = "no topology was found to tell its atoms apart. Give one, and `select` the atoms to follow"
        yield Proposal("atoms", why, files.ensemble([series], {name: {"column": columns, "select": 1}}))
    for title, selection in list(groups.items())[:MOST_SERIES_TRIED] if columns else ():
        variable = {"column": columns, **({"select": selection} if selection else {})}
        ensemble = files.ensemble([series], {name: variable}, **keys)
        if (traces := sample(ensemble)) is None:
            continue
        paths = traces[name].dropna("time", how="all").to_numpy()
        if spreads(paths if name == "position" else np.nancumsum(paths, axis=1)):
            why = "these atoms wander ever further, so this finds their diffusion coefficient"
            yield Proposal(f"diffusion_{title}", why, ensemble, {"model": "diffusion", "observe": name})


def _viscosity(files: Files, signals: list[Signal]) -> Iterator[Proposal]:
    stresses = [one for one in signals if SHEAR_STRESS.fullmatch(one.column.name)]
    stresses = [one for one in stresses if one.series is stresses[0].series]
    if stresses and stresses == _that(stresses, "steady"):
        series, keys = stresses[0].series, {}
        if "volume" not in series.block.attrs and (topology := topology_beside(series, same_atoms=False)):
            keys["topology"] = topology
        ensemble = files.ensemble([series], {"stress": [one.column.name for one in stresses]}, **keys)
        why = "the shear stress fluctuates steadily, so this finds the viscosity. That takes a fluid at rest"
        yield Proposal("viscosity", why, ensemble, {"model": "viscosity", "observe": "stress"})


def _angles(files: Files) -> Iterator[Proposal]:
    for series in files.series:
        if names := [column.name for column in series.block.columns if column.period]:
            # Many angles that differ only by a number are one coordinate of many molecules.
            alike = [name for name in names if _stem(name) == _stem(names[0])]
            column = _pattern(series, alike) if len(alike) >= MOST_LINES else names[0]
            ensemble = files.ensemble([series], {"angle": column})
            yield Proposal(
                "angle", "it is an angle, and the model for one depends on your question", ensemble
            )


def _averages(files: Files, signals: list[Signal]) -> list[Proposal]:
    steady = _that(signals, "steady")
    if not (steady := [one for one in steady if one.is_own] or [one for one in steady if one.column.role]):
        return []
    why = f"{steady[0].column.name} fluctuates about a level, so this finds its mean"
    return [Proposal("mean", why, files.of(value=steady[0]), {"model": "average", "observe": "value"})]
