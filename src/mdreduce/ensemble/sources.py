"""Read the files of one run, and no more of a trajectory than the variables need."""

import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from mdreduce.config.ensemble import EnsembleConfig
from mdreduce.config.records import quantity_named
from mdreduce.core.errors import InputError, suggest
from mdreduce.ensemble.clocks import RunFile, SettingError
from mdreduce.ensemble.unwrapping import POSITION
from mdreduce.ensemble.variables import column_of_masses
from mdreduce.readers import TRAJECTORIES, format_of, list_blocks, matching, read
from mdreduce.readers.lammps_box import CARTESIAN, derivable
from mdreduce.readers.source import Source
from mdreduce.readers.topology import Topology, own_topology
from mdreduce.readers.trajectory import VECTORS

DUMP_COLUMNS = re.compile(rb"\nITEM: ATOMS(.*)")
REPLICA_COLUMN = re.compile(
    r"(run|rep|replica|seed|traj|trajectory|atom|particle)([ _]?(id|no))?", re.IGNORECASE
)
FAILED_NUMBER = re.compile(rb"\bnan\b|\*{5}", re.IGNORECASE)


def read_files(
    entries: list[list[str]], config: EnsembleConfig, root: Path, topology: Topology | None
) -> list[RunFile]:
    """The chosen block of each file. `entries` has the paths that each entry of `files` matched."""
    one_block_for_all = len(config.block) == 1 and config.block != [-1] and sum(map(len, entries)) > 1
    files, undivided = [], []
    for entry, names in enumerate(entries):
        format, block = config.format[entry % len(config.format)], config.block[entry % len(config.block)]
        for name in names:
            path = root / name
            whole = one_block_for_all and len(list_blocks(path, format)) == 1
            data = read(
                path, format, -1 if whole else block, **_part_of_frames(path, format, config, topology)
            )
            if block == -1 and data.attrs["blocks"] > 1:
                _check_last_block(name, data)
            files.append(RunFile(name, entry, data, has_blanks=_has_blanks(path, data)))
            undivided += files[-1:] if whole else []
    for file in undivided:
        _check_same_block(file, files, config.block[0])
    return files


def _check_last_block(name: str, data: xr.Dataset) -> None:
    """Refuse or warn where the last block, the default, is unlikely to be what the user means."""
    blocks = data.attrs["blocks"]
    if data.sizes["time"] == 1 and "engine_error" not in data.attrs:
        raise SettingError(
            f"the last of the {blocks} blocks of {name} has one row. If that is a closing `run 0`, "
            "set `block: -2`."
        )
    if data.attrs["format"] != "table":
        return
    if label := next(filter(REPLICA_COLUMN.fullmatch, map(str, data.data_vars)), None):
        raise SettingError(
            f"{name} holds {blocks} series, one after another, told apart by {label!r}. Give each its own "
            "file or column, or choose one, as in `block: 0`."
        )
    warnings.warn(f"{name}: only the last of its {blocks} blocks is used; `block` chooses.", stacklevel=1)


def with_atoms_selected(
    config: EnsembleConfig, paths: list[Path], topology: Topology | None
) -> EnsembleConfig:
    """The config with ids in place of each selection."""
    variables = dict(config.variables)
    for name, spec in config.variables.items():
        if not isinstance(spec.select, str):
            continue
        key = f"variables.{name}.select"
        if not (atoms := topology or next(filter(None, map(own_topology, paths)), None)):
            raise SettingError(f"{key}: {spec.select!r} needs the atoms' names. Give a `topology`.")
        try:
            ids = atoms.select(spec.select, by_id=any(DUMP_COLUMNS.search(Source(p).head) for p in paths))
        except InputError as error:
            raise SettingError(f"{key}: {error}") from None
        variables[name] = spec.model_copy(update={"select": ids})
    return config.model_copy(update={"variables": variables})


def _part_of_frames(
    path: Path, format: str | None, config: EnsembleConfig, topology: Topology | None
) -> dict[str, Any]:
    """The arguments with which `read` keeps only the atoms and columns that are needed."""
    if header := DUMP_COLUMNS.search(Source(path).head):
        names = header[1].decode(errors="replace").split()
        names += derivable(names)
    elif (format := format or format_of(path)) in TRAJECTORIES:
        names = [prefix + axis for prefix in VECTORS for axis in "xyz"]
    elif format == "netcdf" and any(
        POSITION.fullmatch(one) and one.startswith("coordinates_") and spec.unwraps(name, on_request=True)
        for name, spec in config.variables.items()
        for one in spec.columns
    ):
        names = [column.name for column in list_blocks(path, format)[-1].columns]
    else:
        return {}
    used = {
        name: spec
        for name, spec in config.variables.items()
        if any(matching(one, names) for one in spec.columns)
    }
    if not used:
        wanted = [spec.columns[0] for spec in config.variables.values() if spec.columns][-1]
        raise SettingError(
            f"variables: {path} has no column {wanted!r}, nor any other. {suggest(wanted, names)}"
        )
    wanted_columns = [
        one for spec in used.values() for one in (*spec.columns, spec.position, column_of_masses(spec)) if one
    ]
    for one in wanted_columns:
        if not matching(one, names) and len(config.files) == 1:
            raise SettingError(f"variables: no column {one!r} in {path}. {suggest(one, names)}")
    box = False
    for name, spec in used.items():
        matches = [match for one in spec.columns for match in matching(one, names)]
        # A scaled coordinate that serves as a position is read as a length.
        if quantity_named(name) == "length":
            wanted_columns += [CARTESIAN[match] for match in matches if match in CARTESIAN]
        for position in filter(None, map(POSITION.fullmatch, matches)):
            if spec.unwraps(name, on_request=format not in TRAJECTORIES):
                needed = [
                    one for axis in "xyz" for one in ((position[1] or "") + axis + position[3], f"i{axis}")
                ]
                wanted_columns, box = wanted_columns + [one for one in needed if one in names], True
    selections = [spec.ids for spec in used.values()]
    select = sorted({one for ids in selections for one in ids}) if all(selections) else None
    masses = topology.masses if topology and not header else None
    return {"columns": wanted_columns, "select": select, "box": box, "masses": masses}


def _has_blanks(path: Path, data: xr.Dataset) -> bool:
    if data.attrs["format"] in TRAJECTORIES:
        # These may write positions and velocities at different intervals.
        return data.attrs["format"] in ("trr", "h5md")
    numbers = (variable.values for variable in data.data_vars.values() if variable.dtype.kind == "f")
    if "edr" in data.attrs.get("format", "") or not any(np.isnan(values).any() for values in numbers):
        return False
    return not any(FAILED_NUMBER.search(chunk) for chunk in Source(path).raw_chunks())


def _check_same_block(file: RunFile, files: list[RunFile], block: int) -> None:
    """A file with one block goes with the chosen block of another only if its steps lie within that."""
    divided = [other for other in files if other.data.attrs["blocks"] > 1]
    if not divided and block != 0:
        raise SettingError(f"{file.name} has no block {block}. Remove `block`.")
    for other in divided:
        own, theirs = file.steps, other.steps
        is_last = block == other.data.attrs["blocks"] - 1
        if not is_last and (
            own is None
            or theirs is None
            or not np.allclose(own[[0, -1]], theirs[[0, -1]], 0, 0.1 * np.ptp(theirs))
        ):
            raise SettingError(
                f"{file.name} has one block, which does not cover the same steps as block {block} of "
                f"{other.name}. Give one block for each file, as in `block: [{block}, -1]`, or leave it out."
            )
