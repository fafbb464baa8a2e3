"""Find conditions in the names of folders and files, such as the temperatures of wire_300K and wire_400K."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from mdreduce.core.errors import InputError
from mdreduce.ensemble.discovery import RUN, find_conditions

NUMBER = r"[0-9]+(?:\.[0-9]+)?"
# Runs called 300K and 400K, or T300 and T400, are no replicas.
TEMPERATURE = re.compile(
    rf"(?P<before>(?:.*[\W_])?(?:(?P<word>T|temp)[_=-]?)?){NUMBER}(?P<after>(?(word)K?|K))"
)


def runs_as_temperatures(runs: Sequence[str]) -> str:
    """The text to put in place of {run}, if the runs' names differ in nothing but a temperature."""
    found = {
        (match["before"], match["after"]) if (match := TEMPERATURE.fullmatch(run)) else None for run in runs
    }
    return "{T}".join(parts) if len(runs) > 1 and len(found) == 1 and (parts := found.pop()) else ""


def with_text(settings: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    """The ensemble with one text in place of another in its paths."""
    paths = {key: settings[key] for key in ("files", "topology") if key in settings}
    return settings | json.loads(json.dumps(paths).replace(json.dumps(old)[1:-1], json.dumps(new)[1:-1]))


def generalised(settings: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """The ensemble with a condition in place of each number of its path in turn."""
    for part in settings["files"][0].split("/"):
        for number in re.finditer(NUMBER, part):
            before, after = part[: number.start()], part[number.end() :]
            word = re.search(r"([A-Za-z]+)[_=-]?$", before)
            name = "T" if re.match(r"_?K(?![A-Za-z])", after) else word[1] if word else "x"
            if f"{{{name}}}" != RUN:
                yield with_text(settings, part, f"{before}{{{name}}}{after}")


def count_conditions(settings: dict[str, Any]) -> int:
    try:
        return len(find_conditions(settings["files"]))
    except InputError:
        return 0
