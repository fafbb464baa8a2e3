"""LAMMPS logs and screen output, with thermo tables in the one, custom, multi and yaml layouts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from mdreduce.core.unit_styles import LAMMPS_STYLES
from mdreduce.readers.lammps_setup import Setup
from mdreduce.readers.lammps_yaml import yaml_keywords, yaml_rows
from mdreduce.readers.numbers import Rows
from mdreduce.readers.segment import Segment
from mdreduce.readers.source import Source, quote

MEMORY_LINES = ("Per MPI rank memory allocation", "Memory usage per processor")
MARKS = (*MEMORY_LINES, "LAMMPS (", "Loop time of ", "thermo_style ")
BANNER = re.compile(rb"LAMMPS \(")
HEADER = re.compile(r"[A-Za-z_][^\s:=]*(\s+[A-Za-z_][^\s:=]*)*+")
MULTI_START = re.compile(r"-+ Step +(\d+) -+ CPU = *(\S+)")
MULTI_PAIR = re.compile(r"(\S+) *= *(\S+)")
MULTI_LINE = re.compile(r"(?:[^\s=]++ *= *\S++\s*)++")
ATOM_COUNT = re.compile(rb"^ +(\d+) atoms$", re.MULTILINE)
CREATED = re.compile(r"Created (\d+) atoms$|Deleted \d+ atoms, new total = (\d+)$")
LOOP_END = re.compile(r"Loop time of .* with (\d+) atoms")


def recognises(head: bytes) -> bool:
    lines = b"\n" + head
    return any(f"\n{mark}".encode() in lines for mark in MARKS) or b"MPI processor grid\n" in head


@dataclass
class Table:
    """The thermo output of one run."""

    headings: list[str]
    rows: Rows
    layout: str
    step_width: int = 0
    """Of the first row's right-aligned step. A line that is not so aligned came from `fix print`."""

    def add(self, lines: bytes) -> None:
        if self.layout == "yaml":
            lines = yaml_rows(lines)
        elif self.step_width and _has_unindented_line(lines):
            printed = re.compile(rb"^\S{1,%d}(?: .*)?\n" % (self.step_width - 1), re.MULTILINE)
            self.rows.damaged += [line[:-1] for line in printed.findall(lines)]
            lines = printed.sub(b"", lines)
        self.rows.add(lines)

    @cached_property
    def record(self) -> re.Pattern[bytes]:
        """A step of the multi layout with the next right behind it, to which the last two groups belong."""
        start = MULTI_START.pattern.encode()
        pairs = (rb"\s++%s *+= *+(\S++)" % re.escape(name.encode()) for name in self.headings[2:])
        return re.compile(rb"%s.*+%s\s*\n(?=%s)" % (start, b"".join(pairs), start))


def _has_unindented_line(lines: bytes) -> bool:
    codes = np.frombuffer(lines, np.uint8)
    return lines[:1] > b" " or bool(((codes[:-1] == ord("\n")) & (codes[1:] > ord(" "))).any())


@dataclass
class Log:
    """Follows a log line by line and gathers a segment for each run of dynamics."""

    source: Source
    setup: Setup = field(default_factory=Setup)
    found: list[Segment] = field(default_factory=list)
    table: Table | None = None
    table_ended: bool = False
    """The table is complete, but the lines that follow may yet show it to be a minimisation."""
    header_is_due: bool = False
    header: list[str] = field(default_factory=list)
    last_header: list[str] = field(default_factory=list)
    record: list[tuple[str, str]] = field(default_factory=list)
    """The names and values of the current step in the multi layout."""
    atoms: int = 0
    minimisations: int = 0
    error: str = ""

    def numbers(self, lines: bytes) -> None:
        if b"L" in lines and (banner := BANNER.search(lines)):
            # The log of a run that was killed in mid-line, with the next run's log appended.
            start = lines.rfind(b"\n", 0, banner.start()) + 1
            self.source.note(f"dropped the half-written line {quote(lines[start : banner.start()])}")
            self.numbers(lines[:start])
            self.text("LAMMPS (")
            return
        if self.header:
            self._open_if_rows_fit(lines)
        if self.table and not self.table_ended and self.table.layout != "multi":
            self.table.add(lines)
        elif counts := ATOM_COUNT.findall(lines):
            self.atoms = int(counts[-1])

    def repeats(self, chunk: bytes, start: int) -> int:
        """Take the multi layout's steps that are laid out as the first, which is faster than line by line."""
        rows = []
        if self.table and not self.table_ended and self.table.layout == "multi":
            while step := self.table.record.match(chunk, start):
                rows.append(b" ".join(step.groups()[:-2]))
                start = step.end()
            if rows:
                self._end_record()
                self.table.add(b"\n".join([*rows, b""]))
        return start

    def text(self, line: str) -> None:
        if self.record and MULTI_LINE.fullmatch(line):
            self.record += MULTI_PAIR.findall(line)
        elif start := MULTI_START.match(line):
            self._end_record()
            self.record = [("Step", start[1]), ("CPU", start[2])]
        elif line.startswith("Loop time of "):
            self._end_record()
            self.table_ended = True
            self.atoms = int(end[1]) if (end := LOOP_END.match(line)) else self.atoms
        elif line.startswith("Performance: "):
            self.setup.confirm(line)
        elif line.startswith("Minimization stats"):
            self.close(minimisation=True)
        elif line.startswith("ERROR"):
            self._fail(line)
        elif line.startswith(MEMORY_LINES):
            self.close()
            self.header_is_due = True
        elif line.startswith("keywords: ["):
            self._open(yaml_keywords(line), "yaml")
        elif not self._take_header(line):
            self._follow(line)

    def _take_header(self, line: str) -> bool:
        words = line.split()
        if (self.header_is_due or "Step" in words or words == self.last_header) and HEADER.fullmatch(line):
            self.header = words
            return True
        if self.table and not self.table_ended and line[:3].lower() in ("nan", "inf"):
            self.table.add(line.encode() + b"\n")
        return False

    def _follow(self, line: str) -> None:
        running = self.table and not self.table_ended
        if line.startswith(("LAMMPS (", "Setting up ")) or (self.table_ended and self.setup.heeds(line)):
            self.close()  # what follows a table must not be taken to describe it
        elif running or self.record:
            return  # printed by a fix, however much it looks like a command
        if created := CREATED.match(line):
            self.atoms = int(created[2]) if created[2] else self.atoms + int(created[1])
        elif line.startswith(("LAMMPS (", "clear")):
            self.atoms = 0
        self.setup.follow(line)

    def _open_if_rows_fit(self, lines: bytes) -> None:
        first_lines = lines[:20_000].split(b"\n", 8)[:8]
        row = next((line for line in first_lines if len(line.split()) == len(self.header)), None)
        if row is not None:
            self._open(self.header, "columns")
            assert self.table
            step_leads = self.setup.columns(self.header)[0].role == "step"
            if step_leads and self.setup.may_print() and (step := re.match(rb" +\d+", row)):
                self.table.step_width = step.end()
        self.header = []

    def _open(self, headings: list[str], layout: str) -> None:
        self.close()
        if headings:
            self.table = Table(headings, Rows(self.source, len(headings)), layout)
            self.last_header, self.header_is_due = headings, False

    def _end_record(self, cut: bool = False) -> None:
        record, self.record = self.record, []
        if not record:
            return
        names, row = [name for name, _ in record], " ".join(value for _, value in record).encode()
        running = self.table is not None and not self.table_ended
        if not running and cut and names != self.last_header:
            self.source.note(f"dropped step {record[0][1]}, whose output may be incomplete")
            return
        if not running:
            self._open(names, "multi")
        assert self.table
        if names == self.table.headings:
            self.table.add(row + b"\n")
        else:
            self.table.rows.damaged.append(b"Step " + row)

    def _fail(self, line: str) -> None:
        self.close()
        self.error = line
        if self.found:
            self.found[-1].attrs["engine_error"] = line
        self.source.note(f"LAMMPS stopped with {line}")

    def close(self, minimisation: bool = False) -> None:
        self._end_record(cut=True)
        table, self.table, self.table_ended = self.table, None, False
        if table is None:
            return
        if minimisation or self.setup.minimising:
            self.minimisations += 1
            self.setup.finish_run()
            return
        setup = self.setup
        segment = Segment.from_table(
            setup.columns(table.headings),
            table.rows.values(),
            time_unit=LAMMPS_STYLES[setup.units].time if setup.units else "",
            attrs=setup.attrs() | ({"atoms": self.atoms} if self.atoms else {}),
            damaged=table.rows.damaged,
            clock_was_reset=setup.clock_was_reset,
            was_disturbed=setup.was_disturbed,
        )
        if not setup.command and setup.normalised is None and setup.units == "lj":
            segment.notes.append(
                "no commands are echoed, so energies are taken as per atom, the default in lj"
            )
        self.found.append(segment)
        setup.finish_run()


def segments(source: Source) -> Iterator[Segment]:
    log = Log(source)
    for part in source.parts(log.repeats):
        if isinstance(part, str):
            log.text(part)
        else:
            log.numbers(part)
    log.close()
    if not log.found and log.error:
        raise source.error(f"holds no dynamics: LAMMPS stopped with {log.error}")
    if not log.found and log.minimisations:
        raise source.minimisation_only()
    yield from log.found
