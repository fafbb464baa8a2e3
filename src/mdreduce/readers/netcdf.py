"""NetCDF files with a time dimension, such as xarray writes, and trajectories in the AMBER convention."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from mdreduce.core.errors import InputError
from mdreduce.core.unit_styles import UNIT_STYLES
from mdreduce.readers.drift import Drift
from mdreduce.readers.headings import column_from, columns_from, unit_from
from mdreduce.readers.segment import Column, Segment, components, wanted
from mdreduce.readers.source import Source
from mdreduce.readers.trajectory import set_box, volume_attrs

if TYPE_CHECKING:
    import xarray as xr

# The netCDF library reads zeros past the end of a classic file that was cut; SciPy refuses it.
ENGINES = {b"CDF\x01": "scipy", b"CDF\x02": "scipy", b"\x89HDF": "netcdf4", b"CDF\x05": None}


def recognises(head: bytes) -> bool:
    return head[:4] in ENGINES


def segments(source: Source) -> Iterator[Segment]:
    import xarray as xr

    with source.path.open("rb") as file:
        engine = ENGINES.get(file.read(4))
    if engine is None:
        raise source.error(
            "is not an uncompressed classic or NetCDF-4 file. Convert it with `nccopy -k nc4`."
        )
    try:
        with xr.open_dataset(
            source.path,
            engine=engine,
            decode_times=False,
            decode_timedelta=False,
            create_default_indexes=False,
        ) as data:
            segment = _segment(source, data)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, LookupError, RuntimeError, MemoryError) as error:
        raise source.error(f"is cut short or damaged, and cannot be read as NetCDF ({error}).") from None
    yield segment


def _segment(source: Source, data: "xr.Dataset") -> Segment:
    lines = [str(name) for name, array in data.variables.items() if array.ndim == 1 and _is_numeric(array)]
    clocks = {
        column.role: data[column.name] for column in columns_from(lines) if column.role in ("step", "time")
    }
    clock = clocks.get("time", clocks.get("step"))
    along = (
        next((dim for dim in ("time", "frame") if dim in data.dims), None) if clock is None else clock.dims[0]
    )
    if along is None:
        raise source.error(f"has no time dimension; its dimensions are {', '.join(map(str, data.dims))}.")
    clocks = {role: array for role, array in clocks.items() if array.dims == (along,)}
    source.reserve(data.sizes[along])
    series = _series(data.drop_vars([array.name for array in clocks.values()]), along)
    counts = Counter(dim for array in series.values() for dim in array.dims if dim != along)
    across = "atom" if "atom" in counts else max(counts, key=counts.__getitem__, default=None)
    if skipped := [name for name, array in series.items() if set(array.dims) - {along, across}]:
        source.note(f"skipped {', '.join(skipped)}, which lie on other dimensions")
    names = [name for name in series if name not in skipped]
    names = [names[index] for index in wanted(source.columns, names)] or names
    ids, places = (None, None) if across is None else _ids(source, data, across)
    shape = (
        data.sizes[along],
        *([] if ids is None else [0 if source.summary_only else len(ids)]),
        len(names),
    )
    source.reserve(int(np.prod(shape, dtype=float)))
    values = np.empty(shape)
    for index, name in enumerate(names if values.size else []):
        array = series[name]
        if across in array.dims:
            values[..., index] = array.isel({across: places}).transpose(along, across).to_numpy()
        else:
            values[..., index].T[:] = array.to_numpy()
    step, time = (
        clocks[role].to_numpy().astype(float) if role in clocks else None for role in ("step", "time")
    )
    time_unit = str(clocks["time"].attrs.get("units", "")) if "time" in clocks else ""
    if time_unit in ("step", "row"):
        step, time = time if time_unit == "step" else None, None
    columns = [_column(name, series[name], across) for name in names]
    segment = Segment(columns, values, step, time, unit_from(time_unit), _attrs(data), str(across or ""), ids)
    if {"coordinates", "cell_lengths", "cell_angles"} <= set(data.variables) and along == "frame":
        _add_box(source, data, segment)
    return segment


def _add_box(source: Source, data: "xr.Dataset", segment: Segment) -> None:
    """Of a trajectory in the AMBER convention, whose first edge lies along x and second in the xy plane."""
    a, b, c = data["cell_lengths"].to_numpy().T
    alpha, beta, gamma = np.cos(np.radians(data["cell_angles"].to_numpy().T)).round(7)
    with np.errstate(all="ignore"):
        across = (alpha - beta * gamma) / (sine := np.sqrt(1 - gamma**2))
        rows = [
            [a, 0 * a, 0 * a],
            [b * gamma, b * sine, 0 * a],
            c * [beta, across, np.sqrt(1 - beta**2 - across**2)],
        ]
        edges = np.moveaxis(np.array(rows), -1, 0)
        if not (len(edges) and (np.linalg.det(edges) > 0).all()):
            return
    segment.attrs |= volume_attrs(edges, unit_from(str(data["cell_lengths"].attrs.get("units", ""))))
    if source.box:
        drift = Drift("xyz", source.masses)
        for frame, own in enumerate(edges):
            drift.add(frame, frame, np.linalg.inv(own).T @ data.variables["coordinates"][frame].values.T, own)
        set_box(segment, edges, drift)


def _is_numeric(array: "xr.Variable | xr.DataArray") -> bool:
    return array.dtype.kind in "fiub"


def _series(data: "xr.Dataset", along: Hashable) -> dict[str, "xr.DataArray"]:
    """The numeric variables that change in time, with vectors split into components."""
    series: dict[str, xr.DataArray] = {}
    for name, array in data.data_vars.items():
        if along not in array.dims or not _is_numeric(array):
            continue
        axis = next((dim for dim in array.dims if str(dim).endswith(("spatial", "angular"))), None)
        if axis is not None and array.sizes[axis] == 3:
            series |= {part: array.isel({axis: at}) for at, part in enumerate(components(str(name), 3))}
        else:
            series[str(name)] = array
    return series


def _ids(source: Source, data: "xr.Dataset", across: Hashable) -> tuple[np.ndarray, np.ndarray]:
    """The selected labels of a dimension in rising order, counted from 1 if it has none, and their places."""
    source.reserve(data.sizes[across])
    labels = data[across].to_numpy() if across in data.variables else np.arange(data.sizes[across]) + 1
    ids, places = np.unique(labels, return_index=True)
    if len(ids) < len(labels):
        raise source.error(f"the same {across} appears twice.")
    chosen = slice(None) if source.select is None else np.isin(ids, source.select)
    return ids[chosen], places[chosen]


def _column(name: str, array: "xr.DataArray", across: Hashable) -> Column:
    guess = column_from(name)
    role = str(array.attrs.get("role", guess.role if array.ndim == 1 else ""))
    unit = str(array.attrs.get("units", guess.units))
    per_atom = bool(np.any(array.attrs.get("per_atom", guess.per_atom)))
    quantity = str(array.attrs.get("quantity", ""))
    period = array.attrs.get("period")
    period = float(period) if isinstance(period, np.number) and 0 < period < np.inf else 0.0
    return Column(name, unit_from(unit), role, per_atom, across in array.dims, period, quantity)


def _attrs(data: "xr.Dataset") -> dict[str, Any]:
    """The attributes that `read` gives, so that a Dataset saved from it reads back the same."""
    numbers: tuple[str, ...] = ("atoms", "dimension", "degrees_of_freedom", "thermostatted")
    numbers += ("timestep", "timestep_ps", "timestep_varies", "volume")
    attrs = {key: data.attrs[key].item() for key in numbers if isinstance(data.attrs.get(key), np.number)}
    attrs |= {
        key: str(data.attrs[key])
        for key in ("unit_style", "engine_error", "volume_unit")
        if key in data.attrs
    }
    if attrs.get("unit_style") not in UNIT_STYLES:
        attrs.pop("unit_style", None)
    return attrs
