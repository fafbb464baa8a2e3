"""Frames with one line for each atom, row or chunk, streamed into an array (frames, ids, columns)."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mdreduce.readers.numbers import count_lines, is_number, parse_lines
from mdreduce.readers.segment import Column, Segment, wanted
from mdreduce.readers.source import Source


class Frames:
    """The frames under one header. Only the selected ids and columns stay in memory."""

    def __init__(
        self,
        source: Source,
        columns: list[Column],
        id_column: int | None,
        numbered: bool = False,
        patterns: Sequence[str] | None = None,
    ) -> None:
        """Without an `id_column`, a line's id is its place in the frame. `numbered` lines start with that.

        `patterns` choose the columns to keep, in place of those that the caller asked for.
        """
        self.patterns = patterns or source.columns
        source.check_width(len(columns))
        self.source, self.columns, self.id_column, self.numbered = source, columns, id_column, numbered
        self.words: list[int] | None = None
        self.kept: list[int] = []
        self.skips_values = source.summary_only
        self.steps: list[float] = []
        self.times: list[float] = []
        """Left empty by formats that give none."""
        self.expected: list[int] = []
        self.received: list[int] = []
        self.damaged_frames: set[int] = set()
        self.on_lines: Callable[[np.ndarray, np.ndarray, np.ndarray], None] | None = None
        """Is shown the frame, id and values of every line, selected or not."""
        self._parsed: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def add(self, bodies: Sequence[bytes]) -> None:
        """Add whole lines. `bodies[0]` continues the current frame, and each further entry begins one."""
        bodies = bodies if self.received else bodies[1:]
        text, counts = b"".join(bodies), np.fromiter(map(count_lines, bodies), int, len(bodies))
        before = self.received.pop() if self.received else 0
        first, totals = len(self.received), counts.copy()
        totals[:1] += before
        self.received += totals.tolist()
        if text and self.words is None:
            self._choose_columns(text[: text.index(b"\n")].split())
        if text and not self.skips_values:
            frame = np.repeat(np.arange(first, first + len(counts), dtype=np.int32), counts)
            place = np.arange(1, len(frame) + 1) + np.repeat(totals - np.cumsum(counts), counts)
            self._parse(text, frame, place)

    def _choose_columns(self, first_row: list[bytes]) -> None:
        names = [column.name for column in self.columns]
        is_whole = len(first_row) == len(names)
        self.words = [place for place, field in enumerate(first_row) if is_whole and not is_number(field)]
        data = [place for place in range(len(names)) if place != self.id_column and place not in self.words]
        self.kept = [data[at] for at in wanted(self.patterns, [names[place] for place in data])]
        if self.words and self.source.columns is None:
            self.source.note(f"skipped the text in {', '.join(repr(names[place]) for place in self.words)}")
        if not self.kept:
            # Only the names are needed, to tell the user which there are.
            self.kept, self.skips_values = data, True

    def _parse(self, text: bytes, frame: np.ndarray, ids: np.ndarray) -> None:
        """`frame` and `ids` give each line's frame and its place there."""
        values, others = parse_lines(text, len(self.columns), self.words or ())
        if others:
            self.damaged_frames.update(frame[list(others)].tolist())
            frame, ids = np.delete(frame, list(others)), np.delete(ids, list(others))
        if self.numbered:
            self.damaged_frames.update(frame[values[:, 0] != ids].tolist())
        if self.id_column is not None:
            ids = np.nan_to_num(values[:, self.id_column]).clip(-1, 2.0**62).astype(np.int64)
        if self.on_lines:
            self.on_lines(frame, ids, values)
        if self.source.select is not None:
            chosen = np.isin(ids, self.source.select)
            frame, ids, values = frame[chosen], ids[chosen], values[chosen]
        self.source.reserve(len(ids) * len(self.kept))
        self._parsed.append((frame, ids, values.take(self.kept, axis=1)))

    def whole(self) -> np.ndarray:
        """Whether each frame is complete and undamaged."""
        whole = np.equal(self.received, self.expected)
        whole[list(self.damaged_frames)] = False
        return whole

    def segment(self, dimension: str, **rest: Any) -> Segment:
        """The complete frames. An id that a frame lacks is NaN there."""
        whole = self.whole()
        if self.skips_values:
            ids = np.arange(np.max(self.received, initial=0)) + 1
            values = np.empty((np.count_nonzero(whole), 0, len(self.kept)))
        else:
            ids, values = self._scatter(whole, dimension)
        time = np.array(self.times)[whole] if self.times else np.empty(0)
        segment = Segment(
            [self.columns[index] for index in self.kept],
            values,
            step=np.array(self.steps, float)[whole],
            time=time if len(time) and np.isfinite(time).all() else None,
            dimension=dimension,
            ids=ids,
            **rest,
        )
        if not whole.all():
            first = self.steps[int(whole.argmin())]
            self.source.note(
                f"dropped {np.sum(~whole)} incomplete or damaged frame(s), first at step {first:.0f}"
            )
        return segment

    def _scatter(self, whole: np.ndarray, dimension: str) -> tuple[np.ndarray, np.ndarray]:
        seen = [own[whole[frame]] for frame, own, _ in self._parsed]
        ids = np.unique(np.concatenate([np.zeros(0, np.int64), *seen]))
        del seen
        shape = (int(whole.sum()), len(ids), len(self.kept))
        self.source.reserve(max(0, int(np.prod(shape)) - sum(part.size for *_, part in self._parsed)))
        values, row = np.empty(shape), np.cumsum(whole) - 1
        filled = np.zeros(shape[:2], bool)
        lines, has_no_gaps = 0, len(ids) and ids[-1] - ids[0] == len(ids) - 1
        while self._parsed:
            frame, own, part = self._parsed.pop()
            if not (sound := whole[frame]).all():
                frame, own, part = frame[sound], own[sound], part[sound]
            place = row[frame], own - ids[0] if has_no_gaps else np.searchsorted(ids, own)
            values[place], filled[place] = part, True
            lines += len(part)
        if np.count_nonzero(filled) < lines:
            raise self.source.error(f"the same {dimension} appears twice in one frame.")
        values[~filled] = np.nan
        return ids, values
