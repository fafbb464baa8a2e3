"""What sets one experiment of a study apart from the others, such as its temperature."""

import json
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from mdreduce.core.units import NUMBER_AND_UNIT, factor

PLACEHOLDER = re.compile(r"\{(?!run\})([^\W\d]\w*)\}")


class Value(NamedTuple):
    """A number with its unit, which is "" if none is given; or a word."""

    value: float | str
    unit: str = ""

    @classmethod
    def of(cls, given: float | str) -> "Value":
        """From 300, "300 K" or "argon". Without the blank, as in "3a", a unit is part of a word."""
        found = NUMBER_AND_UNIT.fullmatch(text := str(given))
        if found and (not found[2] or text[found.end(1)].isspace()) and abs(float(found[1])) < float("inf"):
            return cls(float(found[1]), found[2])
        return cls(text)

    @property
    def text(self) -> str:
        return self.value if isinstance(self.value, str) else f"{self.value:.12g}"

    def in_unit(self, unit: str) -> "Value | None":
        if isinstance(self.value, str) or self.unit == unit:
            return self
        scale = factor(self.unit, unit)
        return None if scale is None else Value(self.value * scale, unit)


Condition = dict[str, Value]


def condition_of(given: Mapping[str, float | str]) -> Condition:
    return {name: Value.of(value) for name, value in given.items()}


def conditions_attrs(given: Mapping[str, float | str]) -> dict[str, str]:
    """The attributes by which traces record their condition."""
    return {"conditions": json.dumps(given)} if given else {}


def stated(traces: Any) -> Condition:
    """The condition that a Dataset of traces records."""
    return condition_of(json.loads(traces.attrs.get("conditions", "{}")))


def label(condition: Mapping[str, Value]) -> str:
    """Such as "T=300+size=8". It is safe as a folder's name."""
    return "+".join(
        f"{name}={re.sub(r'[^0-9A-Za-z_.+-]', _escaped, one.text)}" for name, one in condition.items()
    )


def entry_of(name: str) -> str:
    """The entry of the config that an ensemble or a fit such as "wire/T=300" comes from."""
    return name.partition("/")[0]


def filled(text: str, values: Mapping[str, str]) -> str:
    """With these values in place of their `{name}`."""
    return PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), text)


def own_runs(names: Any, where: str) -> list[str]:
    """Of run names in the config, those for the condition labelled `where`: "T=300/run_1", or a bare name."""
    parts = [name.partition("/") if re.match(r"\w+=[^/]*/", name) else ("", "", name) for name in names]
    return [run for prefix, _, run in parts if set(prefix.split("+")) <= {"", *where.split("+")}]


def _escaped(mark: re.Match[str]) -> str:
    return mark[0] if mark[0].isalnum() else f"_{ord(mark[0]):x}"
