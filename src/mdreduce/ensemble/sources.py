"""Read the files of one run, and no more of a large dump than the variables need."""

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
from mdreduce.ensemble.variables import column_of_masses
from mdreduce.readers import list_blocks, matching, read
from mdreduce.readers.lammps_box import CARTESIAN, derivable
from mdreduce.readers.source import Source

DUMP_COLUMNS = re.compile(rb"\nITEM: ATOMS(.*)")
REPLICA_COLUMN = re.compile(
    r"(run|rep|replica|seed|traj|trajectory|atom|particle)([ _]?(id|no))?", re.IGNORECASE
)
FAILED_NUMBER = re.compile(rb"\bnan\b|\*{5}", re.IGNORECASE)


def read_files(entries: list[list[str]], config: EnsembleConfig, root: Path) -> list[RunFile]:
    """The chosen block of each file. `entries` has the paths that each entry of `files` matched."""
    for name in (name for names in entries for name in names):
        if not (root / name).is_file():
            raise InputError(f"{name} is missing.")
    one_block_for_all = len(config.block) == 1 and config.block != [-1] and sum(map(len, entries)) > 1
    files, undivided = [], []
    for entry, names in enumerate(entries):
        format, block = config.format[entry % len(config.format)], config.block[entry % len(config.block)]
        for name in names:
            path = root / name
            whole = one_block_for_all and len(list_blocks(path, format)) == 1
            data = read(path, format, -1 if whole else block, **_part_of_dump(path, config))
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


def _part_of_dump(path: Path, config: EnsembleConfig) -> dict[str, Any]:
    header = DUMP_COLUMNS.search(Source(path).head)
    if not header:
        return {}
    names = header[1].decode(errors="replace").split()
    names += derivable(names)
    used = [spec for spec in config.variables.values() if any(matching(one, names) for one in spec.columns)]
    if not used:
        wanted = [spec.columns[0] for spec in config.variables.values() if spec.columns][-1]
        raise SettingError(
            f"variables: {path} has no column {wanted!r}, nor any other. {suggest(wanted, names)}"
        )
    wanted_columns = [
        one for spec in used for one in (*spec.columns, spec.position, column_of_masses(spec)) if one
    ]
    for one in wanted_columns:
        if not matching(one, names) and len(config.files) == 1:
            raise SettingError(f"variables: no column {one!r} in {path}. {suggest(one, names)}")
    # A scaled coordinate that serves as a position is read as a length.
    positions = [
        one
        for name, spec in config.variables.items()
        if quantity_named(name) == "length"
        for one in spec.columns
    ]
    wanted_columns += [
        CARTESIAN[name] for one in positions for name in matching(one, names) if name in CARTESIAN
    ]
    select = (
        sorted({one for spec in used for one in spec.select}) if all(spec.select for spec in used) else None
    )
    return {"columns": wanted_columns, "select": select}


def _has_blanks(path: Path, data: xr.Dataset) -> bool:
    numbers = (variable.values for variable in data.variables.values() if variable.dtype.kind == "f")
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
