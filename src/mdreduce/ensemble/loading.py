"""Load an ensemble: read each run's files, join them, and stack the runs."""

import hashlib
import warnings
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from mdreduce.config.ensemble import EnsembleConfig
from mdreduce.core.conditions import conditions_attrs
from mdreduce.core.errors import InputError
from mdreduce.core.progress import Bar
from mdreduce.core.units import convert
from mdreduce.ensemble.clocks import RunFile, SettingError, set_times
from mdreduce.ensemble.columns import Column, Columns, style_unit
from mdreduce.ensemble.conditions import split_ensemble
from mdreduce.ensemble.discovery import match_files, topology_of
from mdreduce.ensemble.sources import read_files, with_atoms_selected
from mdreduce.ensemble.traces import SECONDS_BEFORE_PROGRESS, Run, in_common_units, stack, unstack
from mdreduce.ensemble.variables import replicas
from mdreduce.ensemble.volume import mean_volume
from mdreduce.readers import TRAJECTORIES
from mdreduce.readers.topology import Topology, read_topology

RUNS_CHECKED = 5
BYTES_CHECKED = 50_000_000
WARNINGS_SHOWN = 10

Settings = EnsembleConfig | Mapping[str, Any]


def load_ensemble(
    files: Any = None, variables: Any = None, *, root: str | Path = ".", **keys: Any
) -> xr.Dataset:
    """The traces of one ensemble, on (run, time). The arguments are the keys of its entry in the config.

    A run that cannot be read stays in, with no values, so that `screen` drops it and says why.
    """
    config = _given(files, variables, keys)
    if config.placeholders:
        raise InputError(
            f"files: {{{config.placeholders[0]}}} is a condition. Use mdreduce.load_conditions, or name the "
            "replicas {run}."
        )
    return _load(config, root)


def load_conditions(
    files: Any = None, variables: Any = None, *, root: str | Path = ".", **keys: Any
) -> dict[str, xr.Dataset]:
    """The traces of each condition in `files`, under labels such as "T=300". See `load_ensemble`.

    A condition with no readable run is an empty Dataset, whose attribute `problem` says why.
    """
    config = _given(files, variables, keys)
    if not config.placeholders:
        raise InputError("files: they name no condition. Put one in, as in wire_{T}K/{run}/log.lammps.")
    loaded = {}
    for where, part in split_ensemble(config, root).items():
        try:
            loaded[where] = _load(part, root)
        except InputError as error:
            loaded[where] = xr.Dataset(attrs={"problem": str(error), **conditions_attrs(part.conditions)})
    problems = {where: one.attrs["problem"] for where, one in loaded.items() if "problem" in one.attrs}
    if len(problems) == len(loaded):
        raise InputError(next(iter(problems.values())))
    for where, problem in problems.items():
        warnings.warn(f"{where} is left out: {problem}", stacklevel=2)
    return loaded


def _given(files: Any, variables: Any, keys: dict[str, Any]) -> EnsembleConfig:
    paths = [files] if isinstance(files, str | Path) else files
    paths = [str(path) for path in paths] if isinstance(paths, Iterable) else paths
    topology = {"topology": str(keys["topology"])} if isinstance(keys.get("topology"), Path) else {}
    return EnsembleConfig.parse({"files": paths, "variables": variables, **keys, **topology})


def _load(config: EnsembleConfig, root: str | Path) -> xr.Dataset:
    traces = gather([load_batch(config, root=root)]).assign_attrs(conditions_attrs(config.conditions))
    notes = [line for text in traces["warnings"].to_numpy() for line in text.splitlines()]
    notes += [f"{run} is left out: {why}" for run, why in traces["problem"].to_series().items() if why]
    notes = list(dict.fromkeys(notes))
    for note in notes[:WARNINGS_SHOWN]:
        warnings.warn(note, stacklevel=3)
    if len(notes) > WARNINGS_SHOWN:
        warnings.warn(
            f"{len(notes) - WARNINGS_SHOWN} more are in the `warnings` and `problem` coordinates.",
            stacklevel=3,
        )
    return traces


def load_batch(config: Settings, runs: Sequence[str] | None = None, root: str | Path = ".") -> xr.Dataset:
    """The traces of the named runs, or of all. A fault in one run's files is recorded, never raised."""
    config = _parsed(config)
    found = match_files(config.files, root)
    if missing := [run for run in runs or () if run not in found]:
        raise InputError(f"The files of run {missing[0]!r} have gone. Run the workflow again.")
    progress = Bar(runs or found, "Reading", unit="run", delay=SECONDS_BEFORE_PROGRESS, leave=False)
    loaded = [one for run in progress for one in _load_run(run, found[run], config, Path(root))[0]]
    return stack(in_common_units(loaded))


def gather(batches: Iterable[xr.Dataset]) -> xr.Dataset:
    """One ensemble from its batches, in their order. It is an `InputError` if no run could be read."""
    runs = in_common_units([run for batch in batches for run in unstack(batch)])
    if not any(run.values for run in runs):
        raise _nothing_read(runs)
    return stack(runs)


def check_ensemble(config: Settings, root: str | Path = ".") -> None:
    """Raise an `InputError` if no file matches or the config does not fit the files, reading few of them."""
    config = _parsed(config)
    found = match_files(config.files, root)
    misfits, failed = [], []
    for run in list(found)[:: -(-len(found) // RUNS_CHECKED)]:
        paths = [Path(root, name) for names in found[run] for name in names]
        if sum(path.stat().st_size for path in paths if path.exists()) > BYTES_CHECKED:
            return
        loaded, error = _load_run(run, found[run], config, Path(root))
        if error is None:
            return
        failed += loaded
        misfits += loaded if isinstance(error, SettingError) else []
    if len(failed) == len(found) or len(misfits) > RUNS_CHECKED // 2:
        raise _nothing_read(misfits or failed)


def _parsed(config: Settings) -> EnsembleConfig:
    return config if isinstance(config, EnsembleConfig) else EnsembleConfig.parse(config)


def _nothing_read(runs: list[Run]) -> InputError:
    kinds = [run.records["problem"].replace(run.name, "") for run in runs]
    usual = runs[kinds.index(Counter(kinds).most_common(1)[0][0])]
    return InputError(("No run can be used. " if len(runs) > 1 else "") + usual.records["problem"])


def _load_run(
    name: str, entries: list[list[str]], config: EnsembleConfig, root: Path
) -> tuple[list[Run], InputError | None]:
    """The replicas in one run's files; or an empty run and the error that emptied it."""
    files = [file for names in entries for file in names] + topology_of(config.topology, name)
    records: dict[str, Any] = {
        "source_run": name,
        "files": "\n".join(files),
        "sha256": "\n".join(_sha256(root / f) for f in files),
    }
    failure = None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            runs = _read_run(name, entries, config, root)
        except InputError as error:
            runs, failure = [Run(name)], error
    notes = {
        "warnings": "\n".join(dict.fromkeys(str(warning.message) for warning in caught)),
        "problem": str(failure or ""),
    }
    for file in files:
        notes = {key: text.replace(str(root / file), file) for key, text in notes.items()}
    for run in runs:
        run.records |= records | notes
    return runs, failure


def _read_run(name: str, entries: list[list[str]], config: EnsembleConfig, root: Path) -> list[Run]:
    files = [file for names in entries for file in names]
    if missing := [file for file in files if not (root / file).is_file()]:
        raise InputError(f"{missing[0]} is missing.")
    try:
        topology = next((read_topology(root / file) for file in topology_of(config.topology, name)), None)
    except InputError as error:
        raise SettingError(f"topology: {error}") from None
    config = with_atoms_selected(config, [root / file for file in files], topology)
    return _joined(name, read_files(entries, config, root, topology), config, topology)


def _sha256(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return "unreadable"


def _joined(
    name: str, sources: list[RunFile], config: EnsembleConfig, topology: Topology | None
) -> list[Run]:
    style = _unit_style(sources, config)
    if style == "lj":
        for source in sources:
            _drop_nominal_units(source.data)
    unit = set_times(sources, config, style_unit(style, "time"))
    start, end = (None if at is None else convert(at, unit, "window") for at in config.window or (0, None))
    span = (max(start or 0, 0), np.inf if end is None else end)
    records: dict[str, Any] = {"blocks": max(source.data.attrs.get("blocks", 1) for source in sources)}
    records["volume"], records["volume_unit"] = mean_volume(sources, topology, style, span)
    for source in sources:
        if "thermostatted" in source.data.attrs:
            records["thermostatted"] = max(
                source.data.attrs["thermostatted"], records.get("thermostatted", 0)
            )
        if "last_stage" in source.data.attrs:
            row = np.abs(source.readings - source.data.attrs["last_stage"]).argmin()
            records["stage_time"] = source.time[row]
        error = source.data.attrs.get("engine_error")
        same_kind = [s for s in sources if s.data.attrs.get("format") == source.data.attrs.get("format")]
        # An error that a later restart got past is no fault of the run.
        if error and all(other.time[0] <= source.time[0] for other in same_kind):
            records |= {"engine_error": error, "engine_error_time": max(s.time[-1] for s in sources)}
    runs = []
    for replica, columns in replicas(Columns(sources, config, style)).items():
        own_name = ":".join(filter(None, [name if "{run}" in "".join(config.files) else "", replica])) or name
        run = _on_one_clock(own_name, columns, span)
        run.attrs["time"] = {"units": unit}
        run.records |= records
        run.unit_style = style
        runs.append(run)
    if not any(run.values for run in runs):
        first, last = min(s.time[0] for s in sources), max(s.time[-1] for s in sources)
        raise SettingError(
            f"{sources[0].name} has no values from time {span[0]:g} to {span[1]:g}; counted from the origin, "
            f"its rows go from {first:g} to {last:g}. Check window and time_origin."
        )
    return runs


def _drop_nominal_units(data: xr.Dataset) -> None:
    """A trajectory's format prescribes its units, but a run in reduced units writes its own numbers there."""
    if data.attrs["format"] in TRAJECTORIES:
        data.attrs.pop("volume_unit", None)
        for variable in data.variables.values():
            if variable.attrs.get("units") not in ("step", "row"):
                variable.attrs["units"] = ""


def _unit_style(sources: list[RunFile], config: EnsembleConfig) -> str:
    stated = {
        source.data.attrs["unit_style"]: source.name
        for source in sources
        if "unit_style" in source.data.attrs
    }
    given = config.units.get("style")
    if given and stated and given not in stated:
        style, file = next(iter(stated.items()))
        raise SettingError(f"units is {given}, but {file} is in {style} units. Remove it.")
    return given or next(iter(stated), "")


def _on_one_clock(name: str, columns: dict[str, Column], span: tuple[float, float]) -> Run:
    run = Run(name)
    clocks = {id(column.time): column.time for column in columns.values()}
    time = reduce(
        lambda one, other: one if np.array_equal(one, other) else np.union1d(one, other), clocks.values()
    )
    has_value = np.zeros(len(time), bool)
    for key, column in columns.items():
        values, finite = column.values, np.isfinite(column.values)
        if len(values) < len(time) or not finite.all():
            # NaN before the first value is a quantity not yet defined, such as an average.
            failed = np.isinf(values) if column.has_blanks else ~finite & np.maximum.accumulate(finite)
            failed &= (column.time >= span[0]) & (column.time <= span[1])
            if failed.any() and column.time[failed][0] < run.records.get("nonfinite_time", np.inf):
                run.records |= {"nonfinite_time": column.time[failed][0], "nonfinite_variable": key}
            values = np.full(len(time), np.nan)
            values[np.searchsorted(time, column.time[finite])] = column.values[finite]
        has_value |= np.isfinite(values)
        run.values[key] = values
        optional = {"role": column.role, "period": column.period}
        run.attrs[key] = {"units": column.unit} | {name: value for name, value in optional.items() if value}
    rows = (time >= span[0]) & (time <= span[1]) & has_value
    if not rows.any():
        return Run(name, records={"problem": "it has no finite values."})
    run.time, run.values = time[rows], {key: values[rows] for key, values in run.values.items()}
    return run
