"""The tables of docs/config.md, from the schema: python -m mdreduce.config.reference docs/config.md."""

import json
import sys
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from mdreduce.config.ensemble import EnsembleConfig, ScreenSettings, Variable
from mdreduce.config.laws import Derived, Law
from mdreduce.config.priors import Prior
from mdreduce.config.section import Section
from mdreduce.config.study import FitJob, Study

MARK = "<!-- `make docs` writes the rest of this page from the schema. -->\n"
TABLES: dict[str, type[Section]] = {
    "Top level": Study,
    "`ensembles.NAME`": EnsembleConfig,
    "`ensembles.NAME.variables.NAME`": Variable,
    "`ensembles.NAME.screen`": ScreenSettings,
    "`fits.NAME`": FitJob,
    "`fits.NAME.derive.NAME`": Derived,
    "`fits.NAME.laws.QUANTITY`": Law,
}
WORDS = {str: "text", int: "integer", float: "number", bool: "true or false", Any: "value"}


def updated(page: str) -> str:
    """The page, with everything after `MARK` written anew."""
    lines = []
    for title, section in TABLES.items():
        lines += ["", f"## {title}", "", "| Key | Takes | Default | Meaning |", "|---|---|---|---|"]
        fields = sorted(section.model_fields.items(), key=lambda item: not item[1].is_required())
        for name, field in fields:
            lines.append(
                _row(f"`{field.alias or name}`", _takes(field.annotation), _default(field), _meaning(field))
            )
    lines += [
        "",
        "## `fits.NAME.priors.PARAMETER`",
        "",
        "| Family | Argument | Takes | Meaning |",
        "|---|---|---|---|",
    ]
    for family, choice in Prior.model_fields.items():
        for name, field in get_args(choice.annotation)[0].model_fields.items():
            lines.append(_row(f"`{family}`", f"`{name}`", _takes(field.annotation), _meaning(field)))
    return page.partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


def _row(*cells: str) -> str:
    return "| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |"


def _meaning(field: FieldInfo) -> str:
    return " ".join((field.description or "").split())


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "*required*"
    value = field.default[0] if isinstance(field.default, list) and len(field.default) == 1 else field.default
    if value in (None, [], {}) or isinstance(value, Section):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _takes(annotation: Any) -> str:
    origin, arguments = get_origin(annotation), [one for one in get_args(annotation) if one is not type(None)]
    if origin is Annotated:
        return _takes(arguments[0])
    if origin is Literal:
        return ", ".join(f"`{choice}`" for choice in arguments)
    if origin in (Union, UnionType):
        return "quantity" if arguments == [float, str] else " or ".join(map(_takes, arguments))
    if origin is list:
        return f"{_takes(arguments[0])}, or a list"
    if origin is dict:
        return f"{{name: {_takes(arguments[1])}}}"
    return "[start, end]" if origin is tuple else WORDS.get(annotation, "keys below")


if __name__ == "__main__":
    path = Path(sys.argv[1])
    path.write_text(updated(path.read_text(encoding="utf-8")), encoding="utf-8")
