"""What a LAMMPS log says about a run outside its thermo table: units, timestep, fixes and column names."""

import re
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from mdreduce.core.unit_styles import LAMMPS_STYLES
from mdreduce.readers.headings import columns_from
from mdreduce.readers.lammps_columns import REFERENCE, Definitions
from mdreduce.readers.lammps_timestep import PICOSECONDS, Timestep, timestep_range
from mdreduce.readers.segment import Column

THERMOSTAT = re.compile(
    r"(rigid/|tg|uef/)?n[vp]t(/.*)?|langevin(/.*)?|temp/.*|gl[de]|gjf|ffl|qtb|qbmsst|ttm(/.*)?|nphug|nvk"
    r"|nve/dotc/langevin|pimd.*|brownian.*"
)
INTEGRATOR = re.compile(r"nve(/(sphere|asphere|omp|kk|gpu|intel))*|rigid(/nve)?(/small)?")
# Fixes that do no work on the atoms, and pair styles that do.
PASSIVE = re.compile(r"ave/.*|print|store/.*|vector|halt|balance|property/atom|enforce2d|shake|rattle")
FRICTION = ("gran", "lubricate", "sph", "sdpd", "edpd", "mdpd", "tdpd")
COMMAND = re.compile(
    r"units|timestep|create_box|read_|echo|clear|thermo_|(un)?fix|pair_style|reset_t|run|minimize"
    r"|compute\s|variable\s|velocity|displace_atoms|change_box|dimension|boundary"
)
BAROSTAT = re.compile(r".*(np[th]|press/|deform|box/relax|msst|bocs).*")
BOX_LINE = re.compile(r"(?:Created )?(?:orthogonal|.*triclinic) box = \(([^()]*)\) to \(([^()]*)\)")
WORD = re.compile(r'''"""(.*?)"""|"([^"]*)"|'([^']*)'|(#.*|[^\s#]+)''')
SET_UP_LINE = re.compile(r"(Unit style|Time step) *: *(\S+)$")
DEFAULT_KEYWORDS = ["step", "temp", "epair", "emol", "etotal", "press"]
# The default headings that have no unit here. Any other such heading was set by `colname`.
INTENSIVE = re.compile(
    r"Volume|Density|Atoms|Bonds|Angles|Diheds|Impros|Ela\w+|([TS]/)?CPU\w*|TimeoutLeft|Part|F(max|norm)"
    r"|Nbuild|Ndanger|Cell\w+"
)
STYLE_BY_SPEED_UNIT = {"tau": "lj", "fs": "electron"}


@dataclass
class Setup:
    """The settings in force. None means that the log does not determine one."""

    units: str | None = None
    timestep: Timestep = field(default_factory=Timestep)
    timestep_was_printed: bool = False
    """Whether the set-up lines of the current run gave the timestep at its start."""
    timestep_changed: bool = False
    """Whether the current run ended with another timestep than it began with."""
    timestep_ps: float | None = None
    """The current run's timestep where the unit style is unknown."""
    last_run: tuple[str | None, float | None] = (None, None)
    """The units and timestep of the run before, which a restart file written by it restores."""
    dimension: int = 3
    volume: float | None = None
    """The box's volume as it was last shown, unless something may have changed it since."""
    shrink_wrapped: bool = False
    normalised: bool | None = None
    keywords: list[str] = field(default_factory=DEFAULT_KEYWORDS.copy)
    renamed: dict[str, str] = field(default_factory=dict)
    """The keyword behind each heading that `thermo_modify colname` has set."""
    defined: Definitions = field(default_factory=Definitions)
    pair_styles: list[str] = field(default_factory=list)
    was_disturbed: bool = False
    """Whether velocities or positions were set since the last run."""
    seen_from_start: bool = False
    command: str = ""
    """The last `run` or `minimize`; empty if commands are not echoed."""
    minimising: bool = False
    clock_was_reset: bool = False

    @property
    def fully_echoed(self) -> bool:
        return self.seen_from_start and bool(self.command)

    @property
    def timestep_varies(self) -> bool:
        return self.timestep_changed or any(
            fix[0].startswith("dt/reset") for fix in self.defined.fixes.values()
        )

    @property
    def box_may_change(self) -> bool:
        has_barostat = any(BAROSTAT.fullmatch(fix[0]) for fix in self.defined.fixes.values())
        return has_barostat or self.shrink_wrapped or not self.fully_echoed

    @property
    def is_normalised(self) -> bool:
        return self.units == "lj" if self.normalised is None else self.normalised

    @staticmethod
    def is_command(line: str) -> bool:
        """Whether the line starts like one of the commands that are followed here."""
        return bool(COMMAND.match(line))

    def follow(self, line: str) -> None:
        """Take note of an echoed command or of a set-up message."""
        if found := SET_UP_LINE.match(line):
            if found[1] == "Time step":
                self._set_timestep(found[2])
                self.timestep_was_printed = True
            elif found[2] in LAMMPS_STYLES:
                self.units = found[2]
        elif box := BOX_LINE.match(line):
            with suppress(ValueError):
                low, high = (np.array(corner.split(), float) for corner in box.groups())
                self.volume = float(np.prod(high - low))
        elif line.startswith("Setting up "):
            self.minimising = "minimization" in line
        elif line.startswith("LAMMPS ("):
            self._start_afresh()
        elif self.is_command(line):
            words = [word for word in WORD.findall(line) if not word[-1].startswith("#")]
            # A command with variables outside quotes is echoed again once they are substituted.
            if not any("$" in unquoted for *_, unquoted in words):
                self._follow_command(["".join(word) for word in words])

    def _follow_command(self, words: list[str]) -> None:
        match words:
            case ["units", style] if style in LAMMPS_STYLES:
                self.units, self.timestep = style, Timestep(LAMMPS_STYLES[style].timestep)
            case ["timestep", value]:
                self._set_timestep(value)
            case ["boundary", *kinds]:
                self.shrink_wrapped = bool({"s", "m"} & set("".join(kinds)))
            case ["dimension", "2"]:
                self.dimension = 2
            case ["create_box" | "read_data", *_] if self.seen_from_start and self.units is None:
                self.units = "lj"
                self.timestep = Timestep(self.timestep.value or LAMMPS_STYLES["lj"].timestep)
            case ["read_restart", *_]:
                self.timestep = Timestep(self.last_run[1], doubted=self.timestep.value)
                self.units = self.units or self.last_run[0]
            case ["echo", "none" | "screen"]:
                self.seen_from_start, self.command = False, ""
                self.timestep.doubt()
            case ["clear"]:
                self._start_afresh()
            case ["thermo_style", _, *keywords]:
                self.normalised, self.keywords, self.renamed = None, keywords or DEFAULT_KEYWORDS, {}
            case ["thermo_modify", *options]:
                self._modify_thermo(options)
            case ["fix", name, _, *style] if style:
                self.defined.fixes[name] = style
            case ["unfix", name]:
                self.defined.fixes.pop(name, None)
            case ["compute", name, _, *style] if style:
                self.defined.computes[name] = style
            case ["variable", name, *style] if style:
                self.defined.variables[name] = style
            case ["pair_style", *styles]:
                self.pair_styles = styles
            case ["velocity" | "displace_atoms" | "change_box", _, how, *_] if how != "zero":
                self.was_disturbed = True
            case ["reset_timestep", *_]:
                self.clock_was_reset = True
            case ["run" | "minimize" | "minimize/kk" as command, _, *_]:
                self.command, self.minimising = command, command != "run"
        self.defined.complete = self.fully_echoed

    def finish_run(self) -> None:
        if self.box_may_change:
            self.volume = None
        if not self.minimising:
            self.clock_was_reset = self.was_disturbed = False
            # What fix dt/reset left, or what a command that is not echoed set, holds only if it is measured.
            if not self.command if self.timestep.measured else self.timestep_varies:
                self.timestep.doubt()
        self.timestep.measured = self.timestep_was_printed = self.timestep_changed = self.minimising = False
        self.last_run, self.timestep_ps = (self.units, self.timestep.value), None

    def _start_afresh(self) -> None:
        vars(self).update(vars(Setup(last_run=self.last_run, seen_from_start=True)))

    def _set_timestep(self, text: str) -> None:
        if re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text):
            self.timestep = Timestep(float(text) or None)

    def _modify_thermo(self, options: list[str]) -> None:
        for option, value, after in zip(options, options[1:], [*options[2:], ""], strict=False):
            if option == "norm":
                self.normalised = value in ("yes", "on", "true", "1")
            elif option == "colname" and after.strip():
                self.renamed[after.strip()] = self._keyword_at(value)

    def _keyword_at(self, place: str) -> str:
        """The keyword that `colname` means by a number, counted from 1 or back from -1, or by a keyword."""
        if not re.fullmatch(r"-?\d{1,6}", place):
            return place
        up_to = (self.keywords if int(place) > 0 else self.keywords[::-1])[: abs(int(place))]
        # A wildcard stands for an unknown number of columns.
        is_sure = len(up_to) == abs(int(place)) > 0 and not any("*" in keyword for keyword in up_to)
        return up_to[-1] if is_sure else "c_unknown"

    def check_timestep(self, performance_line: str) -> None:
        """The speed is given both in time and in steps, so their ratio is the timestep at the run's end."""
        if not (found := timestep_range(performance_line)):
            return
        least, most, unit = found
        self.units = STYLE_BY_SPEED_UNIT.get(unit, self.units)
        scale = PICOSECONDS[unit] / PICOSECONDS[LAMMPS_STYLES[self.units].time if self.units else "ps"]
        timestep = self.timestep if self.units else Timestep()
        if self.timestep_varies:
            timestep.doubt()
        agrees = timestep.check(scale * least, scale * most)
        self.timestep_changed = self.timestep_was_printed and not agrees
        self.timestep_ps = None if self.units else timestep.value

    def note_timesteps(self, column: np.ndarray) -> None:
        """Take the timestep from a thermo column that shows it."""
        if (column != column[0]).any():
            self.timestep_changed = True
        elif column[0] > 0 and not np.isclose(column[0], self.timestep.value or 0, rtol=1e-3, atol=0):
            self.timestep = Timestep(float(column[0]), measured=True)

    def printed_texts(self) -> list[str]:
        """What each `fix print` writes among the thermo rows, before its variables are substituted."""
        prints = [fix for fix in self.defined.fixes.values() if fix[0] == "print" and len(fix) > 2]
        return [fix[2] for fix in prints if ("screen", "no") not in pairwise(fix[3:])]

    def attrs(self) -> dict[str, Any]:
        styles = [fix[0] for fix in self.defined.fixes.values()]
        known: dict[str, Any] = {"unit_style": self.units, "dimension": self.dimension == 2 and 2}
        known["volume"] = not self.box_may_change and self.volume
        if self.timestep_varies:
            known["timestep_varies"] = 1
        else:
            known |= {"timestep": self.timestep.value, "timestep_ps": self.timestep_ps}
        if self.is_normalised:
            # These are divided by the atoms in the run's other files too.
            meanings = {name: self.defined.meaning(f"v_{name}") for name in self.defined.variables}
            for key, extensive in (("per_atom_variables", True), ("maybe_per_atom_variables", None)):
                known[key] = " ".join(
                    f"v_{name}" for name, one in meanings.items() if one.extensive is extensive
                )
        attrs = {key: value for key, value in known.items() if value}
        fixes = self.defined.fixes.values()
        langevin_option = any(fix[0].startswith("rigid") and "langevin" in fix for fix in fixes)
        pair_thermostat = any(style.startswith(("dpd", "brownian")) for style in self.pair_styles)
        if pair_thermostat or langevin_option or any(map(THERMOSTAT.fullmatch, styles)):
            attrs["thermostatted"] = 1
        elif self.fully_echoed and self._does_no_work(styles):
            attrs["thermostatted"] = 0
        return attrs

    def _does_no_work(self, fix_styles: list[str]) -> bool:
        active = [style for style in fix_styles if not PASSIVE.fullmatch(style)]
        has_friction = any(style.startswith(FRICTION) for style in self.pair_styles)
        return bool(active) and all(map(INTEGRATOR.fullmatch, active)) and not has_friction

    def columns(self, headings: list[str]) -> list[Column]:
        return [self._column(heading) for heading in headings]

    def _column(self, heading: str) -> Column:
        # The names that `colname auto` gives start with the keyword, as in f_1:ecouple.
        keyword = self.renamed.get(heading, heading.partition(":")[0])
        column = self.defined.column(heading, keyword, self.units, self.is_normalised)
        if column.units or column.quantity or column.role or REFERENCE.fullmatch(heading):
            return column
        # A heading of the user's own may say what the commands do not.
        (named,) = columns_from([heading])
        if heading in self.renamed:
            return column._replace(units=named.units)
        may_be_divided = self.is_normalised and not self.fully_echoed and not INTENSIVE.fullmatch(heading)
        return named._replace(per_atom=None if may_be_divided and named.role != "temperature" else False)
