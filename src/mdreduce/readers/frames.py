"""Frames with one line for each atom, row or chunk, streamed into an array (frames, ids, columns)."""

from typing import Any

import numpy as np

from mdreduce.readers.numbers import BATCH_BYTES, count_lines, is_number, parse_lines
from mdreduce.readers.segment import Column, Segment, wanted
from mdreduce.readers.source import Source


class Frames:
    """The frames under one header. Only the selected ids and columns stay in memory."""

    def __init__(self, source: Source, columns: list[Column], id_column: int | None) -> None:
        """Without an `id_column`, a line's id is its place in the frame."""
        source.check_width(len(columns))
        self.source, self.columns, self.id_column = source, columns, id_column
        self.words: list[int] | None = None
        self.kept: list[int] = []
        self.skips_values = source.summary_only
        self.steps: list[float] = []
        self.times: list[float] = []
        self.expected: list[int] = []
        self.received: list[int] = []
        self.spoilt: set[int] = set()
        self._waiting: list[tuple[int, int, int, bytes]] = []
        self._waiting_bytes = 0
        self._parsed: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def begin(self, step: float, count: int, time: float = np.nan) -> None:
        self.steps.append(step)
        self.times.append(time)
        self.expected.append(count)
        self.received.append(0)

    def add(self, lines: bytes) -> None:
        """More lines of the frame begun last."""
        frame, count = len(self.steps) - 1, count_lines(lines)
        if count and self.words is None:
            self._choose_columns(lines[: lines.index(b"\n")].split())
        if count and not self.skips_values:
            self._waiting.append((frame, self.received[frame], count, lines))
            self._waiting_bytes += len(lines)
        self.received[frame] += count
        if self._waiting_bytes >= BATCH_BYTES:
            self._parse()

    def _choose_columns(self, first_row: list[bytes]) -> None:
        names = [column.name for column in self.columns]
        is_whole = len(first_row) == len(names)
        self.words = [place for place, field in enumerate(first_row) if is_whole and not is_number(field)]
        data = [place for place in range(len(names)) if place != self.id_column and place not in self.words]
        self.kept = [data[at] for at in wanted(self.source.columns, [names[place] for place in data])]
        if self.words and self.source.columns is None:
            self.source.note(f"skipped the text in {', '.join(repr(names[place]) for place in self.words)}")
        if not self.kept:
            # Only the names are needed, to tell the user which there are.
            self.kept, self.skips_values = data, True

    def _parse(self) -> None:
        if not self._waiting:
            return
        frames, starts, counts, texts = zip(*self._waiting, strict=True)
        self._waiting, self._waiting_bytes = [], 0
        values, others = parse_lines(b"".join(texts), len(self.columns), self.words or ())
        frame = np.repeat(np.array(frames, np.int32), counts)
        if self.id_column is None:
            ids = np.arange(len(frame)) + np.repeat(np.add(starts, counts) - np.cumsum(counts), counts) + 1
            ids = np.delete(ids, list(others))
        else:
            ids = np.nan_to_num(values[:, self.id_column]).clip(-1, 2.0**62).astype(np.int64)
        self.spoilt.update(frame[list(others)].tolist())
        frame = np.delete(frame, list(others))
        if self.source.select is not None:
            chosen = np.isin(ids, self.source.select)
            frame, ids, values = frame[chosen], ids[chosen], values[chosen]
        self.source.reserve(len(ids) * len(self.kept))
        self._parsed.append((frame, ids, values[:, self.kept]))

    def segment(self, dimension: str, **rest: Any) -> Segment:
        """The complete frames. An id that a frame lacks is NaN there."""
        self._parse()
        whole = np.equal(self.received, self.expected)
        whole[list(self.spoilt)] = False
        if self.skips_values:
            ids = np.arange(np.max(self.received, initial=0)) + 1
            values = np.empty((np.count_nonzero(whole), 0, len(self.kept)))
        else:
            ids, values = self._scatter(whole, dimension)
        time = np.array(self.times)[whole]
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
        lines = 0
        while self._parsed:
            frame, own, part = self._parsed.pop()
            sound = whole[frame]
            place = row[frame[sound]], np.searchsorted(ids, own[sound])
            values[place], filled[place] = part[sound], True
            lines += int(sound.sum())
        if np.count_nonzero(filled) < lines:
            raise self.source.error(f"the same {dimension} appears twice in one frame.")
        values[~filled] = np.nan
        return ids, values
