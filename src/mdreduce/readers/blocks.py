"""Join an engine's segments into blocks: stretches of one simulation on one rising clock."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from mdreduce.readers.rounding import RARE_SHARE, even_times, rounding_error, spread_ties
from mdreduce.readers.segment import Segment
from mdreduce.readers.source import Source

MOST_CLOCK_BREAKS = 100_000
FEWEST_FRAME_TIES = 4
LARGEST_STEP = 2.0**63


@dataclass
class Piece:
    """Rows of one segment over which `clock` rises."""

    segment: Segment
    start: int
    clock: np.ndarray

    def of(self, array: np.ndarray | None) -> np.ndarray:
        assert array is not None
        return array[self.start : self.start + len(self.clock)]


@dataclass
class Block:
    pieces: list[Piece]
    notes: list[str] = field(default_factory=list)

    @property
    def segments(self) -> list[Segment]:
        return list({id(piece.segment): piece.segment for piece in self.pieces}.values())

    def gather(self, name: str) -> np.ndarray:
        """The segments' `step`, `time`, `cell` or `drift` at this block's rows."""
        parts = [piece.of(getattr(piece.segment, name)) for piece in self.pieces]
        return np.concatenate(parts) if len(parts) > 1 else parts[0]

    def continues_with(self, piece: Piece) -> bool:
        last, first = self.pieces[-1], piece.clock[0]
        if _layout(last.segment) != _layout(piece.segment):
            return False
        if first >= last.clock[-1]:
            return True
        return first > self.pieces[0].clock[0] and not (piece.start == 0 and piece.segment.clock_was_reset)

    def append(self, piece: Piece) -> None:
        """Add the piece. If it restarts from an earlier point, it replaces the rows from there on."""
        first = piece.clock[0]
        if first < self.pieces[-1].clock[-1]:
            self.notes.append(f"a restart goes back to {first:.12g}; the later rows replace the earlier")
        while self.pieces and self.pieces[-1].clock[0] >= first:
            self.pieces.pop()
        if self.pieces:
            last = self.pieces[-1]
            last.clock = last.clock[: np.searchsorted(last.clock, first)]
        self.pieces.append(piece)


def join(source: Source, segments: Iterable[Segment]) -> list[Block]:
    blocks: list[Block] = []
    for segment in segments:
        for piece in _pieces(source, segment):
            if _clock(piece.segment) is None:
                # Rows are numbered on from the last, so that a file with no clock is one block.
                piece.clock += blocks[-1].pieces[-1].clock[-1] + 1 if blocks else 0
            if blocks and blocks[-1].continues_with(piece):
                blocks[-1].append(piece)
            else:
                blocks.append(Block([piece]))
    return blocks


def rises(clock: np.ndarray) -> bool:
    return bool((clock[1:] > clock[:-1]).all() and np.isfinite(clock).all())


def _layout(segment: Segment) -> tuple[object, ...]:
    names = [(column.name, bool(column.per_atom)) for column in segment.columns]
    clocks = (segment.step is None, segment.time is None, segment.time is not None and segment.time_unit)
    return names, clocks, segment.dimension


def _clock(segment: Segment) -> np.ndarray | None:
    return segment.time if segment.step is None or segment.time_leads else segment.step


def _pieces(source: Source, segment: Segment) -> Iterator[Piece]:
    clock = _clock(segment)
    if clock is not None and not (rises(clock) and _whole_steps(segment).all()):
        if (falls := np.count_nonzero(clock[1:] < clock[:-1])) > max(1, 0.4 * (len(clock) - 1)):
            raise source.error(f"its clock goes back in {falls} of {len(clock)} rows. Sort the rows by time.")
        segment = _separate_ties(_without_damaged_clocks(segment))
        clock = _clock(segment)
    if clock is None:
        clock = np.arange(len(segment.values), dtype=float)
    breaks = np.flatnonzero(clock[1:] <= clock[:-1]) + 1
    if len(breaks) > MOST_CLOCK_BREAKS:
        raise source.error(
            f"its clock stops or goes back more than {MOST_CLOCK_BREAKS:,} times, so it is no time series."
        )
    _refuse_frames(source, segment, clock)
    if len(clock):
        for start, stop in pairwise([0, *breaks.tolist(), len(clock)]):
            yield Piece(segment, start, clock[start:stop])


def _refuse_frames(source: Source, segment: Segment, clock: np.ndarray) -> None:
    """Refuse a file in which most rows share their time. Keeping the last of each would lose the rest."""
    tied = np.flatnonzero(clock[1:] == clock[:-1])
    if len(tied) >= max(FEWEST_FRAME_TIES, 0.45 * len(clock)):
        distinct = segment.values[tied] != segment.values[tied + 1]
        if distinct.reshape(len(tied), -1).any(axis=1).mean() > 0.5:
            raise source.error(
                "has several lines to a record: most of its rows share their time with another. "
                "Give each series its own column or its own file."
            )


def _whole_steps(segment: Segment) -> np.ndarray:
    if segment.step is None:
        return np.array(True)
    return (segment.step == np.rint(segment.step)) & (np.abs(segment.step) < LARGEST_STEP)


def take(segment: Segment, keep: np.ndarray, note: str = "") -> Segment:
    if keep.all():
        return segment
    per_row = (segment.step, segment.time, segment.cell, segment.drift)
    step, time, cell, drift = (None if rows is None else rows[keep] for rows in per_row)
    notes = [*segment.notes, note.format(np.count_nonzero(~keep))] if note else segment.notes
    return replace(
        segment, values=segment.values[keep], step=step, time=time, cell=cell, drift=drift, notes=notes
    )


def _without_damaged_clocks(segment: Segment) -> Segment:
    """Drop rows whose clock is damaged. Such a row would look like a restart and erase good rows."""
    clock = _clock(segment)
    assert clock is not None
    keep = np.isfinite(clock) & _whole_steps(segment)
    rows = np.flatnonzero(keep)
    before, here, after = clock[rows[:-2]], clock[rows[1:-1]], clock[rows[2:]]
    keep[rows[1:-1]] = ~((here < before) & (before < after))
    return take(segment, keep, "dropped {} damaged row(s) whose step or time is missing or out of order")


def _separate_ties(segment: Segment) -> Segment:
    """Keep distinct rows whose times are equal only because they were rounded."""
    if _clock(segment) is not segment.time or segment.time is None or len(segment.time) < 2:
        return segment
    rows = segment.values.reshape(len(segment.time), -1)
    tied = np.diff(segment.time) == 0
    repeated = tied & (rows[1:] == rows[:-1]).all(axis=1)
    # Among many distinct rows with equal times, a few may hold equal values by chance.
    if 2 * np.count_nonzero(repeated) > np.count_nonzero(tied):
        segment = take(segment, np.append(~repeated, True))
    assert segment.time is not None
    time, gaps = segment.time.copy(), np.diff(segment.time)
    if gaps.all():
        return segment
    if not (gaps > 0).any():
        return replace(segment, time=None, notes=[*segment.notes, "time stands still, so rows are numbered"])
    restarts = (gaps < 0) if segment.step is None else (gaps < 0) | (np.diff(segment.step) <= 0)
    for start, stop in pairwise([0, *np.flatnonzero(restarts) + 1, len(time)]):
        if not gaps[start : stop - 1].all():
            step = None if segment.step is None else segment.step[start:stop]
            time[start:stop] = _without_ties(time[start:stop], step, segment.rows_never_repeat)
    kept = np.count_nonzero(gaps == 0) - np.count_nonzero(np.diff(time) == 0)
    notes = (
        [f"kept {kept} distinct row(s) whose rounded times are equal, and spaced them evenly"] if kept else []
    )
    return replace(segment, time=time, notes=[*segment.notes, *notes])


def _without_ties(time: np.ndarray, step: np.ndarray | None, no_repeats: bool) -> np.ndarray:
    """The times made to rise if their ties come from rounding; unchanged if the ties are repeated rows."""
    if (even := even_times(time, step, no_repeats)) is not None:
        return even
    # Rounding makes many of the most coarsely printed times equal, whereas a restart repeats just one.
    error, gaps = rounding_error(time), np.diff(time)
    coarse = gaps[error[1:] > error.max() / 2]
    one_digit_apart = (coarse > 0).any() and coarse[coarse > 0].min() < 3 * error.max()
    often = np.count_nonzero(coarse == 0) >= max(2, RARE_SHARE * len(coarse))
    # Equally many rows at each time are more likely the atoms or bins of one frame.
    in_frames = np.ptp(np.unique(time, return_counts=True)[1]) == 0
    is_rounded = no_repeats or step is not None or (often and one_digit_apart and not in_frames)
    return spread_ties(time) if is_rounded else time
