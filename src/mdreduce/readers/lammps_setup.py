"""What a LAMMPS log says about a run outside its thermo table: units, timestep, fixes and column meanings."""

import re
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from mdreduce.core.unit_styles import LAMMPS_STYLES
from mdreduce.readers.segment import Column

# By thermo keyword and by default heading, in lower case.
ROLES = {
    "step": "step",
    "timestep": "step",
    "time": "time",
    "temp": "temperature",
    "ke": "kinetic_energy",
    "kineng": "kinetic_energy",
    "pe": "potential_energy",
    "poteng": "potential_energy",
    "etotal": "total_energy",
    "toteng": "total_energy",
    "econserve": "conserved_energy",
}
KINDS = {
    "energy": r"ke|pe|(kin|pot|tot)eng|enthalpy|e_?(total|conserve|couple|vdwl|coul|pair|bond|angle|dihed"
    r"|imp|impro|mol|long|tail)",
    "temperature": "temp",
    "time": "time|dt",
    "length": r"l[xyz]|[xyz](lo|hi|lat)|xy|xz|yz|cell[abc]",
}
PRESSURE = re.compile(r"press|p(xx|yy|zz|xy|xz|yz)")
PRESSURE_UNITS = {
    "lj": "epsilon/sigma^3",
    "real": "atm",
    "metal": "bar",
    "si": "Pa",
    "cgs": "dyn/cm^2",
    "electron": "Pa",
    "micro": "pg/(um*us^2)",
    "nano": "ag/(nm*ns^2)",
}
THERMOSTAT = re.compile(
    r"(rigid/|tg|uef/)?n[vp]t(/.*)?|langevin(/.*)?|temp/.*|gl[de]|gjf|ffl|qtb|qbmsst|ttm(/.*)?|nphug|nvk"
    r"|nve/dotc/langevin|pimd.*|brownian.*"
)
INTEGRATOR = re.compile(r"nve(/(sphere|asphere|omp|kk|gpu|intel))*|rigid(/nve)?(/small)?")
# Fixes that do no work on the atoms, and pair styles that do.
PASSIVE = re.compile(r"ave/.*|print|store/.*|vector|halt|balance|property/atom|enforce2d|shake|rattle")
FRICTION = ("gran", "lubricate", "sph", "sdpd", "edpd", "mdpd", "tdpd")
# Computes that thermo output divides by the number of atoms when it normalises.
ENERGY_COMPUTE = re.compile(
    r"(ke|pe|ke/rigid|erotate/(a?sphere|rigid)|pair|bond|angle|dihedral|improper)(/kk)?"
)
COMMAND = re.compile(
    r"units|timestep|create_box|read_|echo|clear|thermo_|(un)?fix|pair_style|reset_t|run|minimize"
    r"|compute |velocity|displace_atoms|change_box"
)
SET_UP_LINE = re.compile(r"(Unit style|Time step) *: *(\S+)$")
PERFORMANCE = re.compile(r"Performance: ([\d.]+) (tau|ns)/day,.* ([\d.]+) timesteps/s")
TIME_UNITS_IN_NS = {"tau": 1.0, "fs": 1e6, "ps": 1e3, "ns": 1.0, "us": 1e-3, "s": 1e-9}


@dataclass
class Setup:
    """The settings in force. None means that the log does not determine one."""

    units: str | None = None
    timestep: float | None = None
    stated_timestep: float | None = None
    """One that a restart file may have overridden."""
    last_run: tuple[str | None, float | None] = (None, None)
    """The units and timestep of the run before, which a restart file written by it restores."""
    normalised: bool | None = None
    keywords: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)
    fixes: dict[str, list[str]] = field(default_factory=dict)
    computes: dict[str, list[str]] = field(default_factory=lambda: {"thermo_pe": ["pe"]})
    pair_styles: list[str] = field(default_factory=list)
    was_disturbed: bool = False
    """Whether velocities or positions were set since the last run."""
    seen_from_start: bool = False
    command: str = ""
    """The last `run` or `minimize`; empty if commands are not echoed."""
    minimising: bool = False
    clock_was_reset: bool = False

    @staticmethod
    def heeds(line: str) -> bool:
        return bool(COMMAND.match(line))

    def follow(self, line: str) -> None:
        """Take note of an echoed command or of a set-up message."""
        if found := SET_UP_LINE.match(line):
            if found[1] == "Time step":
                self._set_timestep(found[2])
            elif found[2] in LAMMPS_STYLES:
                self.units = found[2]
        elif line.startswith("Setting up "):
            self.minimising = "minimization" in line
        elif line.startswith("LAMMPS ("):
            self._start_afresh()
        elif self.heeds(line) and "$" not in (command := line.partition("#")[0]):
            # A command with variables is echoed again once they are substituted.
            self._follow_command(command.split())

    def _follow_command(self, words: list[str]) -> None:
        match words:
            case ["units", style] if style in LAMMPS_STYLES:
                self.units, self.timestep = style, LAMMPS_STYLES[style].timestep
            case ["timestep", value]:
                self._set_timestep(value)
            case ["create_box" | "read_data", *_] if self.seen_from_start and self.units is None:
                self.units, self.timestep = "lj", self.timestep or LAMMPS_STYLES["lj"].timestep
            case ["read_restart", *_]:
                self.stated_timestep, self.timestep = self.timestep, self.last_run[1]
                self.units = self.units or self.last_run[0]
            case ["echo", "none" | "screen"]:
                self.seen_from_start, self.command = False, ""
            case ["clear"]:
                self._start_afresh()
            case ["thermo_style", _, *keywords]:
                self.normalised, self.keywords, self.renamed = None, keywords, {}
            case ["thermo_modify", *options]:
                self._modify_thermo(options)
            case ["fix", name, _, *style] if style:
                self.fixes[name] = style
            case ["unfix", name]:
                self.fixes.pop(name, None)
            case ["pair_style", *styles]:
                self.pair_styles = styles
            case ["compute", name, _, *style] if style:
                self.computes[name] = style
            case ["velocity" | "displace_atoms" | "change_box", _, how, *_] if how != "zero":
                self.was_disturbed = True
            case ["reset_timestep", *_]:
                self.clock_was_reset = True
            case ["run" | "minimize" | "minimize/kk" as command, _, *_]:
                self.command, self.minimising = command, command != "run"

    def finish_run(self) -> None:
        if not self.minimising:
            self.clock_was_reset = self.was_disturbed = False
        self.minimising, self.last_run = False, (self.units, self.timestep)

    def _start_afresh(self) -> None:
        vars(self).update(vars(Setup(last_run=self.last_run, seen_from_start=True)))

    def _set_timestep(self, text: str) -> None:
        if re.fullmatch(r"(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", text):
            self.timestep = float(text) or None

    def _modify_thermo(self, options: list[str]) -> None:
        for option, value, after in zip(options, options[1:], [*options[2:], ""], strict=False):
            if option == "norm":
                self.normalised = value in ("yes", "on", "true", "1")
            elif option == "colname":
                by_place = dict(zip(map(str, range(-len(self.keywords), 0)), self.keywords, strict=True))
                by_place |= {str(place): keyword for place, keyword in enumerate(self.keywords, 1)}
                self.renamed[after] = by_place.get(value, value)

    def confirm(self, performance_line: str) -> None:
        """The speed is given both in time and in steps a day, which can confirm a timestep in doubt."""
        if not (found := PERFORMANCE.match(performance_line)):
            return
        if found[2] == "tau":
            self.units = "lj"
        if self.timestep is None and self.stated_timestep and self.units:
            per_step_rate = self.stated_timestep * 86400 / TIME_UNITS_IN_NS[LAMMPS_STYLES[self.units].time]
            rounding = 0.0006 * (1 + per_step_rate)
            if abs(float(found[3]) * per_step_rate - float(found[1])) <= rounding < 0.01 * float(found[1]):
                self.timestep = self.stated_timestep

    def may_print(self) -> bool:
        """Whether a `fix print` may write among the thermo rows."""
        return not self.command or any(fix[0] == "print" for fix in self.fixes.values())

    def attrs(self) -> dict[str, Any]:
        styles = [fix[0] for fix in self.fixes.values()]
        known = {"unit_style": self.units, "timestep": None if "dt/reset" in styles else self.timestep}
        attrs: dict[str, Any] = {key: value for key, value in known.items() if value}
        langevin_option = any(fix[0].startswith("rigid") and "langevin" in fix for fix in self.fixes.values())
        pair_thermostat = any(style.startswith(("dpd", "brownian")) for style in self.pair_styles)
        if pair_thermostat or langevin_option or any(map(THERMOSTAT.fullmatch, styles)):
            attrs["thermostatted"] = 1
        elif self.seen_from_start and self.command and self._does_no_work(styles):
            attrs["thermostatted"] = 0
        return attrs

    def _does_no_work(self, fix_styles: list[str]) -> bool:
        active = [style for style in fix_styles if not PASSIVE.fullmatch(style)]
        rubs = any(style.startswith(FRICTION) for style in self.pair_styles)
        return bool(active) and all(map(INTEGRATOR.fullmatch, active)) and not rubs

    def columns(self, headings: list[str]) -> list[Column]:
        normalised = self.units == "lj" if self.normalised is None else self.normalised
        return [self._column(name, self.renamed.get(name, name), normalised) for name in headings]

    def _column(self, heading: str, keyword: str, normalised: bool) -> Column:
        style = self.computes.get(keyword[2:].partition("[")[0], [""]) if keyword.startswith("c_") else [""]
        if ENERGY_COMPUTE.fullmatch(style[0]) or (style[0] == "group/group" and "[" not in keyword):
            return _column(heading, "pe", self.units, normalised)._replace(role="")
        if style[0].startswith("reduce") and any(word.startswith("sum") for word in style[1:3]):
            return Column(heading, per_atom=normalised)
        return _column(heading, keyword.lower(), self.units, normalised)


@lru_cache(maxsize=1024)
def _column(heading: str, keyword: str, units: str | None, normalised: bool) -> Column:
    kind = next((kind for kind, keywords in KINDS.items() if re.fullmatch(keywords, keyword)), None)
    unit = ""
    if units and kind:
        unit = getattr(LAMMPS_STYLES[units], kind)
    elif units and PRESSURE.fullmatch(keyword):
        unit = PRESSURE_UNITS[units]
    return Column(heading, unit, ROLES.get(keyword, ""), per_atom=normalised and kind == "energy")
