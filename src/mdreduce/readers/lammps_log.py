"""LAMMPS logs and screen output, with thermo tables in the one, custom, multi and yaml layouts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from mdreduce.core.unit_styles import LAMMPS_STYLES
from mdreduce.readers import lammps_thermo as thermo
from mdreduce.readers.lammps_setup import Setup
from mdreduce.readers.lammps_thermo import MULTI_START, Table
from mdreduce.readers.lammps_yaml import yaml_keywords
from mdreduce.readers.numbers import Rows, is_number
from mdreduce.readers.segment import Segment
from mdreduce.readers.source import Source, decode, quote

MEMORY_LINES = ("Per MPI rank memory allocation", "Memory usage per processor")
MARKS = (*MEMORY_LINES, "LAMMPS (", "Loop time of ", "thermo_style ")
BANNER = re.compile(rb"LAMMPS \(")
HEADER = re.compile(r"[A-Za-z_][^\s:=]*(\s+[A-Za-z_][^\s:=]*)*+")
ATOM_COUNT = re.compile(rb"^ +(\d+) atoms$", re.MULTILINE)
CREATED = re.compile(r"Created (\d+) atoms$|Deleted \d+ atoms, new total = (\d+)$")
LOOP_END = re.compile(r"Loop time of .* for (\d+) steps with (\d+) atoms")


def recognises(head: bytes) -> bool:
    lines = b"\n" + head
    return any(f"\n{mark}".encode() in lines for mark in MARKS) or b"MPI processor grid\n" in head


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
    """A run has begun, and the next line of text is its header."""
    header: str = ""
    """A header whose rows have not come yet."""
    header_opens_run: bool = False
    unread_header: str = ""
    """The last run's header, if its rows could not be matched to it."""
    last_header: str = ""
    last_headings: list[str] = field(default_factory=list)
    record: list[tuple[str, str]] = field(default_factory=list)
    """The names and values of the current step in the multi layout."""
    atoms: int = 0
    steps_run: int | None = None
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
        if self.header_is_due and not all(map(is_number, (parts := lines.partition(b"\n"))[0].split())):
            # A header whose first name starts with a digit.
            self._take_header(decode(parts[0]).strip())
            lines = parts[2]
        if lines and (self.header or self.header_is_due) and not self.record and not lines.isspace():
            self._open_if_rows_fit(lines)
        if self.table and not self.table_ended and self.table.layout != "multi":
            self.table.add(lines)
        elif counts := ATOM_COUNT.findall(lines):
            self.atoms = int(counts[-1])

    def repeats(self, chunk: bytes, start: int) -> int:
        """Read whole steps of the multi layout with one match each, which is faster than line by line."""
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
        if self.record and (pairs := self._pairs(line)):
            self.record += pairs
        elif start := MULTI_START.match(line):
            self._end_record()
            self.record = [("Step", start[1]), ("CPU", start[2])]
            self.header_is_due = False
        elif line.startswith("Loop time of "):
            self._end_record()
            self.table_ended = True
            if end := LOOP_END.match(line):
                self.steps_run, self.atoms = int(end[1]), int(end[2])
        elif line.startswith("Performance: "):
            self.setup.check_timestep(line)
        elif line.startswith("Minimization stats"):
            self.close(minimisation=True)
            self.unread_header = ""
        elif line.startswith("ERROR"):
            self._fail(line)
        elif line.startswith(MEMORY_LINES):
            self.close()
            self.header_is_due = True
        elif line.startswith("keywords: ["):
            self._open(yaml_keywords(line), "yaml")
        elif not self._take_header(line):
            self._follow(line)

    def _pairs(self, line: str) -> list[tuple[str, str]]:
        """The names and values on a line of the multi layout; none if it is another kind of line."""
        name = thermo.name_pattern(self.setup.renamed, r"[^\s=]++")
        pair = rf"({name}) *= *(\S++)\s*"
        return re.findall(pair, line) if re.fullmatch(f"(?:{pair})++", line) else []

    def _take_header(self, line: str) -> bool:
        is_due = self.header_is_due and not line.startswith(("WARNING", "For more information", "---"))
        if is_due or line == self.last_header or ("Step" in line.split() and HEADER.fullmatch(line)):
            self.header, self.unread_header = line, ""
            self.header_is_due, self.header_opens_run = False, is_due
            return True
        if self.table and not self.table_ended and line[:3].lower() in ("nan", "inf"):
            self.table.add(line.encode() + b"\n")
        return False

    def _follow(self, line: str) -> None:
        running = self.table and not self.table_ended
        if line.startswith(("LAMMPS (", "Setting up ")) or (self.table_ended and self.setup.is_command(line)):
            self.close()  # Store the finished table before this command changes the settings.
        elif running or self.record:
            return  # No command is echoed during a run, so a fix printed this line.
        if created := CREATED.match(line):
            self.atoms = int(created[2]) if created[2] else self.atoms + int(created[1])
        elif line.startswith(("LAMMPS (", "clear")):
            self.atoms = 0
        self.setup.follow(line)

    def _open_if_rows_fit(self, lines: bytes) -> None:
        header, self.header = self.header, ""
        first_lines = lines[:200_000].split(b"\n", 8)[:8]
        splits = list(thermo.header_splits(header, self.setup.renamed)) if header else []
        fits = ((row, names) for row in first_lines for names in splits if len(row.split()) == len(names))
        row, headings = next(fits, (b"", []))
        if not headings:
            if self.header_opens_run or self.header_is_due:
                self.unread_header = header or quote(first_lines[0])
            self.header_is_due = False
            return
        self._open(headings, "columns")
        assert self.table
        self.last_header, texts = header, self.setup.printed_texts()
        # Printed lines of another width are dropped as damaged rows, and need no pattern.
        self.table.printed = [
            thermo.printed_line(text)
            for text in texts
            if len(thermo.SUBSTITUTION.sub("0", text).split()) == len(headings)
        ]
        if any(printed.match(row + b"\n") for printed in self.table.printed):
            raise self.source.error(
                "its thermo rows cannot be told from the lines of `fix print`. Give that fix `screen no`."
            )
        if texts or not self.setup.fully_echoed:
            step_leads = self.setup.columns(headings[:1])[0].role in ("step", "")
            self.table.misaligned = thermo.misaligned_line(row, step_leads and row.split()[0].isdigit())
            self.table.ends_in_blank = row.endswith(b" ")

    def _open(self, headings: list[str], layout: str) -> None:
        self.close()
        if headings:
            self.table = Table(headings, Rows(self.source, len(headings)), layout)
            self.last_headings, self.header_is_due, self.header, self.unread_header = headings, False, "", ""
            self.steps_run = None

    def _end_record(self, cut: bool = False) -> None:
        record, self.record = self.record, []
        if not record:
            return
        names, row = [name for name, _ in record], " ".join(value for _, value in record).encode()
        running = self.table is not None and not self.table_ended
        if not running and cut and names != self.last_headings:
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
        self.found.append(segment := self._segment(table))
        self.setup.finish_run()
        names = [column.name for column in segment.columns]
        if "Volume" in names and len(segment.values):
            self.setup.volume = float(segment.values[-1, names.index("Volume")])

    def _segment(self, table: Table) -> Segment:
        setup, values, notes = self.setup, table.rows.values(), []
        attrs: dict[str, float] = {"atoms": self.atoms} if self.atoms else {}
        ratio = (
            thermo.kinetic_over_kT(setup.columns(table.headings), values, setup.units)
            if setup.units
            else None
        )
        if ratio and not setup.fully_echoed:
            # The total energy of one or two atoms is as small, but is a whole number of times kT/2.
            is_total = ratio > thermo.MOST_KT_PER_ATOM
            if is_total or abs(2 * ratio - round(2 * ratio)) > 1e-5:
                setup.normalised = not is_total
        if ratio and self.atoms:
            attrs["degrees_of_freedom"] = round(2 * ratio * (self.atoms if setup.is_normalised else 1))
        if not setup.command and setup.normalised is None and setup.units == "lj":
            notes.append("no commands are echoed, so energies are taken as per atom, the default in lj")
        columns = thermo.with_step(setup.columns(table.headings), values, self.steps_run)
        if "Dt" in table.headings and len(values):
            setup.note_timesteps(values[:, table.headings.index("Dt")])
        return Segment.from_table(
            columns,
            values,
            time_unit=LAMMPS_STYLES[setup.units].time if setup.units else "",
            attrs=setup.attrs() | attrs,
            damaged=table.rows.damaged,
            notes=notes,
            clock_was_reset=setup.clock_was_reset,
            was_disturbed=setup.was_disturbed,
        )


def segments(source: Source) -> Iterator[Segment]:
    log = Log(source)
    for part in source.parts(log.repeats):
        if isinstance(part, str):
            log.text(part)
        else:
            log.numbers(part)
    log.close()
    if log.unread_header:
        raise source.error(
            f"the rows of its last run do not fit their header, {log.unread_header[:200]!r}. "
            "Give each column a name without blanks, and separate the values by blanks."
        )
    if not log.found and log.error:
        raise source.error(f"holds no dynamics: LAMMPS stopped with {log.error}")
    if not log.found and log.minimisations:
        raise source.minimisation_only()
    yield from log.found
