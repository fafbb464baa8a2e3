"""Positions as continuous paths, by the toroidal scheme (Bullerjahn et al., JCTC 19, 3406, 2023).

Each step is the shortest between two wrapped positions, in the later frame's box. Adding whole boxes
instead would add the barostat's noise, times the number of boxes crossed, to every step.
"""

import re
import warnings
from dataclasses import replace

import numpy as np

from mdreduce.config.ensemble import Variable
from mdreduce.ensemble.clocks import RunFile, SettingError
from mdreduce.ensemble.columns import Column, Columns, Use
from mdreduce.readers.drift import WIDEST_WRAPPED

POSITION = re.compile(r"(coordinates_)?([xyz])s?(u?)")
# A step past half the box is mistaken for a shorter one. Gaussian steps of which this share is longer than
# LONG_STEP lose under 0.1% of their variance that way.
LONG_STEP = 0.4
MOST_LONG_STEPS = 1e-3
# A box that changes by this much of its size between frames has been flipped into an equivalent one.
FLIP = 0.5


def unwrapped(column: Column, spec: Variable, columns: Columns, key: str) -> Column:
    """The coordinate without jumps or the system's drift. Any other column is returned as it is."""
    found = POSITION.fullmatch(column.name)
    sources = [
        one for one in columns.allowed(spec) if "cell" in one.data.coords and column.name in one.columns
    ]
    if not (found and sources):
        return column
    prefix, axis, suffix = found[1] or "", "xyz".index(found[2]), found[3]

    def vector(names: list[str]) -> list[np.ndarray | None]:
        has = [all(name in source.columns for source in sources) for name in names]
        return [
            columns.get(n, spec, key, Use()).values if ok else None for n, ok in zip(names, has, strict=True)
        ]

    position, images = vector([prefix + a + suffix for a in "xyz"]), vector([f"i{a}" for a in "xyz"])
    cell, drift = (_at_times(sources, name, column.time) for name in ("cell", "drift"))
    # An upright box needs no other coordinate.
    tilted = (cell[:, :3] != 0).any(axis=0)
    coupled = np.flatnonzero(np.linalg.matrix_power(tilted | tilted.T | np.eye(3, dtype=bool), 2)[axis])
    if any(position[other] is None for other in coupled):
        raise SettingError(
            f"{key}: the box of {sources[0].name} is tilted, so unwrapping needs x, y and z. Dump all "
            "three, or set `unwrap: false`."
        )
    periodic = np.array(["xyz"[other] in sources[0].data.attrs["periodic"] for other in coupled])
    has_images = not suffix and all(images[other] is not None for other in coupled)
    edges, origin = cell[:, coupled][:, :, coupled], cell[:, 3, coupled]
    own = coupled.tolist().index(axis)

    def paths(is_unwrapped: bool) -> tuple[np.ndarray, float, float]:
        """Also the share of steps that are long, and the most boxes that an atom's coordinate spans."""
        values, long, steps, span = np.full(column.values.shape, np.nan), 0, 0, 0.0
        for atom in range(column.values.shape[1]):
            place = np.stack([np.asarray(position[other])[:, atom] for other in coupled], axis=-1)
            rows = np.flatnonzero(np.isfinite(place).all(axis=1))
            if not len(rows):
                continue
            place, box = place[rows], edges[rows]
            if has_images:
                flags = np.stack([np.asarray(images[other])[rows, atom] for other in coupled], axis=-1)
                place = place + _times(flags, box)
            path, scaled_steps, scaled = toroidal(
                place, box, inverse[rows], origin[rows], periodic, is_unwrapped
            )
            values[rows, atom] = path[:, own] + (column.values[rows[0], atom] - path[0, own])
            long += int(np.sum((np.abs(scaled_steps) > LONG_STEP) & periodic))
            steps, span = steps + scaled_steps.size, max(span, np.ptp(scaled, axis=0).max())
        return values, long / max(steps, 1), span

    inverse, is_unwrapped = np.linalg.inv(edges), bool(suffix) or has_images
    values, long_share, span = paths(is_unwrapped)
    if long_share > MOST_LONG_STEPS and not is_unwrapped:
        if span < WIDEST_WRAPPED:
            raise SettingError(
                f"{key}: the frames of {sources[0].name} are too far apart to unwrap: in {long_share:.1%} of "
                f"its steps an atom moves over {LONG_STEP:g} of the box. Write frames more often, or write "
                "unwrapped positions or image flags. If they are unwrapped already, set `unwrap: false`."
            )
        values = paths(is_unwrapped=True)[0]
    if (centre := _centre(drift, cell, column.time, position[axis])[:, axis]).any():
        warnings.warn(f"{sources[0].name}: removed a drift of the centre of mass.", stacklevel=1)
        values -= centre[:, None]
    return replace(column, values=values)


def toroidal(
    place: np.ndarray,
    edges: np.ndarray,
    inverse: np.ndarray,
    origin: np.ndarray,
    periodic: np.ndarray,
    is_unwrapped: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One atom's path (frames, axes), its steps in fractions of the edges, and its given place in those.

    Positions that `is_unwrapped` by whole boxes show their own crossings, however far apart they are.
    """
    scaled = _times(place - origin, inverse)
    change = np.diff(edges, axis=0)
    change[np.abs(change @ inverse[1:]).max(axis=(1, 2), initial=0) > FLIP] = 0
    # An atom that lies n boxes away is moved n times as far by a change of the box.
    correction = -_times(np.floor(scaled[:-1]) * periodic, change)
    steps = _times(np.diff(place, axis=0) + correction, inverse[1:])
    if not is_unwrapped:
        crossings = np.rint(steps) * periodic
        steps, correction = steps - crossings, correction - _times(crossings, edges[1:])
    return place + np.cumsum(np.vstack([np.zeros(len(periodic)), correction]), axis=0), steps, scaled


def _times(vectors: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return np.einsum("fi,fij->fj", vectors, matrices)


def _at_times(sources: list[RunFile], name: str, time: np.ndarray) -> np.ndarray:
    """A per-frame coordinate of the parts of a run, where the later part wins."""
    table = np.full((len(time), *sources[0].data[name].shape[1:]), np.nan)
    for source in sorted(sources, key=lambda one: one.time[0]):
        _, here, there = np.intersect1d(time, source.time, return_indices=True)
        table[here] = source.data[name].to_numpy()[there]
    return table


def _centre(drift: np.ndarray, cell: np.ndarray, time: np.ndarray, position: np.ndarray | None) -> np.ndarray:
    """The path of the centre of mass. Where a restart hides a step, it goes on at its mean velocity."""
    rows = np.flatnonzero(np.isfinite(np.asarray(position)).any(axis=1))
    steps, gaps = _times(drift[rows], cell[rows, :3])[1:], np.diff(time[rows])[:, None]
    known = np.isfinite(steps).all(axis=1)
    velocity = steps[known].sum(axis=0) / (gaps[known].sum() or 1)
    path = np.zeros((len(time), 3))
    path[rows[1:]] = np.cumsum(np.where(known[:, None], steps, velocity * gaps), axis=0)
    return path
