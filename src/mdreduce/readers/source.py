"""An input file as a stream of whole lines, whatever its compression, with limits on its size."""

import bz2
import gzip
import lzma
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache, cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from mdreduce.core.errors import InputError

CHUNK_BYTES = 1 << 18  # stays in the processor's cache
LONGEST_LINE = 4 << 20
MOST_COLUMNS = 50_000
MOST_VALUES = 250_000_000
MOST_BYTES_HELD = 2 << 30
MOST_EXPANSION = 200  # MD output compresses 3 to 20 times
FREE_EXPANSION_BYTES = 32 << 20
COMPRESSION_CUT = "the compressed data end early; read what came before the break"
DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ\x00": lzma.open,
}
# Starts with the newline before the line, because a literal first character makes the search fast.
TEXT_LINE = re.compile(rb"\n[ \t]*+((?:[!-*:-\xff]|---)[^\n]*)")


@dataclass
class Source:
    """The file being read, what the caller wants from it, and what the caller should be told."""

    path: Path
    select: Sequence[int] | None = None
    columns: Sequence[str] | None = None
    summary_only: bool = False
    box: bool = False
    """Whether each frame's box and the drift of its atoms are wanted."""
    masses: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)
    values_held: int = 0

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.path}: {problem}")

    def minimisation_only(self) -> InputError:
        return self.error("holds only a minimisation, and no dynamics.")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def reserve(self, count: int) -> None:
        """Count numbers about to be held in memory, and refuse when they pass the limit."""
        self.values_held += count
        if self.values_held > MOST_VALUES:
            raise self.error(
                f"holds more than the limit of {MOST_VALUES:,} numbers. "
                "Select fewer atoms or columns, or write output less often."
            )

    def check_width(self, columns: int) -> None:
        if columns > MOST_COLUMNS:
            raise self.error(f"has more than the limit of {MOST_COLUMNS:,} columns.")

    @cached_property
    def size(self) -> int:
        """Bytes on disk."""
        return self.path.stat().st_size

    @cached_property
    def head(self) -> bytes:
        """The start of the content, from which the format is recognised."""
        with closing(self.raw_chunks()) as chunks:
            return next(chunks, b"").removeprefix(BOM_UTF8)

    def raw_chunks(self) -> Generator[bytes, None, None]:
        """The decompressed bytes, in pieces."""
        _keep_freed_memory()
        try:
            with self.path.open("rb") as file:
                magic = file.peek(8)
                opener = next((op for start, op in DECOMPRESSORS.items() if magic.startswith(start)), None)
                if opener:
                    yield from self._expand(opener(file), file.tell)
                else:
                    yield from iter(lambda: file.read(CHUNK_BYTES), b"")
        except (OSError, zlib.error, lzma.LZMAError) as error:
            raise self.error(f"cannot be read: {getattr(error, 'strerror', None) or error}.") from None

    def _expand(self, stream: Any, consumed: Callable[[], int]) -> Iterator[bytes]:
        pending, total = bytearray(), 0
        try:
            # read1, unlike read, hands over what came before the break in a stream that was cut.
            while piece := stream.read1(CHUNK_BYTES):
                total += len(piece)
                pending += piece
                if total <= MOST_EXPANSION * consumed():
                    yield from _full_chunks(pending)
                elif total > FREE_EXPANSION_BYTES:
                    # Data beyond the allowed ratio are held back, so no time is spent on parsing them.
                    raise self.error(
                        f"expands more than the limit of {MOST_EXPANSION} times. "
                        "If it is real output, decompress it first."
                    )
        except EOFError:
            self.note(COMPRESSION_CUT)
        yield from _full_chunks(pending)
        yield bytes(pending)

    def chunks(self, unfinished_line_is_whole: bool = False) -> Iterator[bytes]:
        """Pieces of whole lines, each line ending in a plain newline."""
        rest = b""
        for index, raw in enumerate(self.raw_chunks()):
            raw = raw if index else raw.removeprefix(BOM_UTF8)
            # A final carriage return may be the first half of a Windows line ending.
            if end := raw.rfind(b"\n") + 1 or raw.rfind(b"\r", 0, -1) + 1:
                whole, rest = b"".join([rest, memoryview(raw)[:end]]), raw[end:]
                yield _with_newlines(whole)
            elif len(rest := rest + raw) > LONGEST_LINE:
                raise self.error(f"has a line longer than the limit of {LONGEST_LINE >> 20} MiB.")
        *lines, rest = _with_newlines(rest).split(b"\n")
        yield from (line + b"\n" for line in lines)
        if rest and unfinished_line_is_whole and COMPRESSION_CUT not in self.notes:
            yield rest + b"\n"
        elif rest.strip():
            self.note(f"dropped the half-written last line, {quote(rest)}")

    def whole(self, chunks: Iterable[bytes]) -> bytes:
        """All the chunks at once, for the formats that cannot stream."""
        held, size = [], 0
        for chunk in chunks:
            held.append(chunk)
            size += len(chunk)
            if max(size, self.size) > MOST_BYTES_HELD:
                raise self.error(f"is larger than the limit of {MOST_BYTES_HELD >> 30} GiB for its format.")
        return b"".join(held)

    def parts(self, take: Callable[[bytes, int], int] | None = None) -> Iterator[str | bytes]:
        """Each line that starts with text, stripped, as `str`; each stretch of other lines as `bytes`.

        `take(chunk, start)` may deal with whole lines from a text line on, and says where it stopped.
        """
        for chunk in self.chunks():
            start = 0
            if not _only_numbers(chunk):
                shifted = b"\n" + chunk
                while line := TEXT_LINE.search(shifted, start):
                    if (at := line.start()) > start:
                        yield chunk[start:at]
                    if not take or (start := take(chunk, at)) == at:
                        yield decode(line[1]).rstrip()
                        start = line.end()
            if start < len(chunk):
                yield chunk[start:]

    def sections(self, marks: tuple[str, ...] = ("#",)) -> Iterator[tuple[list[str], Iterator[bytes]]]:
        """Each run of header lines, which start with one of `marks`, with the lines that follow it."""
        header: list[str] = []
        parts = (part for part in self.parts() if not part.isspace())
        for is_header, group in groupby(parts, lambda part: isinstance(part, str) and part.startswith(marks)):
            if is_header:
                header = list(map(str, group))
            else:
                yield header, (f"{part}\n".encode() if isinstance(part, str) else part for part in group)

    def locate(self, line: bytes) -> str:
        """The line's number and text, for a message. Lines are counted only here, to keep reading fast."""
        before = 0
        for chunk in Source(self.path).chunks(unfinished_line_is_whole=True):
            position = (b"\n" + chunk).find(b"\n" + line + b"\n")
            if position >= 0:
                number = before + chunk.count(b"\n", 0, position) + 1
                return f"line {number}, {quote(line)}"
            before += chunk.count(b"\n")
        return quote(line)


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def quote(line: bytes) -> str:
    """The start of a line, fit for a message."""
    return repr(" ".join(decode(line[:400]).split())[:60])


def any_window(text: bytes, test: Callable[[np.ndarray], Any]) -> bool:
    """Whether `test` holds for any stretch of the text's byte codes. Stretches overlap by one byte.

    It is many times faster than a search by `re` or `bytes`, so callers use it to skip a search.
    """
    codes = np.frombuffer(text, np.uint8)
    return any(test(codes[start : start + CHUNK_BYTES + 1]) for start in range(0, len(codes), CHUNK_BYTES))


@cache
def _keep_freed_memory() -> None:
    """Free one large block. Until then, glibc returns working memory to the system after each use.

    Without this, a file of up to a few megabytes takes twice as long to read. See mallopt(3).
    """
    np.empty(32 * CHUNK_BYTES, np.uint8)


def _full_chunks(pending: bytearray) -> Iterator[bytes]:
    """Remove and yield chunks of full size from the front of `pending`."""
    while len(pending) >= CHUNK_BYTES:
        yield bytes(pending[:CHUNK_BYTES])
        del pending[:CHUNK_BYTES]


def _with_newlines(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in text else text


def _only_numbers(chunk: bytes) -> bool:
    """A quick test that saves the search for text. Any text has a letter after "e" or one of "#:&"."""
    if np.frombuffer(chunk, np.uint8).max() > ord("e") or TEXT_LINE.match(b"\n" + chunk[:100]):
        return False
    return not any(mark in chunk for mark in b"#:&")
