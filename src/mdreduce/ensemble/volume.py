"""The mean volume of a run's box, from whichever of its files shows it."""

import re

import numpy as np

from mdreduce.ensemble.clocks import RunFile
from mdreduce.ensemble.columns import style_unit
from mdreduce.readers.segment import without_unit
from mdreduce.readers.topology import Topology

VOLUME = re.compile(r"(.*\.)?(box )?vol(ume)?", re.IGNORECASE)
EDGES = (("Lx", "Ly", "Lz"), ("Box-X", "Box-Y", "Box-Z"))
# The unit of a volume that the file leaves bare, where the engine has but one.
ENGINE_UNITS = {"amber": "angstrom^3", "namd": "angstrom^3"}


def mean_volume(
    sources: list[RunFile], topology: Topology | None, style: str, span: tuple[float, float]
) -> tuple[float, str]:
    """The volume and its unit: from a column, else a box, else the topology, which may be out of date."""
    dimension = min(source.data.attrs.get("dimension", 3) for source in sources)
    # A COLVAR's volume is not in the engine's units.
    found = [_of_columns(source, span, dimension) for source in sources if not source.units_set_by]
    if dimension == 3:
        # Frames show the box as it was, and a log only as it was set up.
        boxes = sorted(sources, key=lambda source: "atom" not in source.data.dims)
        found += [
            (one.data.attrs.get("volume", np.nan), one.data.attrs.get("volume_unit", "")) for one in boxes
        ]
        found += [topology.volume] if topology else []
    volume, unit = next((one for one in found if one[0] > 0), (np.nan, ""))
    length = style_unit(style, "length")
    return volume, unit or (f"{length}^{dimension}" if length and volume > 0 else "")


def _of_columns(source: RunFile, span: tuple[float, float], dimension: int) -> tuple[float, str]:
    columns = {without_unit(name): column for name, column in source.columns.items() if column.ndim == 1}
    if name := next(filter(VOLUME.fullmatch, columns), None):
        values = columns[name].values
        unit = columns[name].attrs.get("units") or ENGINE_UNITS.get(source.data.attrs.get("format", ""), "")
    elif edges := next(
        (names[:dimension] for names in EDGES if set(names[:dimension]) <= set(columns)), None
    ):
        values = np.prod([columns[name].values for name in edges], axis=0)
        unit = (length := columns[edges[0]].attrs.get("units", "")) and f"{length}^{dimension}"
    else:
        return np.nan, ""
    values = values[(source.time >= span[0]) & (source.time <= span[1]) & np.isfinite(values)]
    return (float(values.mean()) if len(values) else np.nan), unit
