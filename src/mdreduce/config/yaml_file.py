"""Read YAML as people type it, where plain YAML 1.1 would silently read something else."""

import re
from pathlib import Path
from typing import Any

import yaml

from mdreduce.core.errors import InputError

INTEGER = re.compile(r"[-+]?[0-9]+$")
DECIMAL = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$")
TAG = "tag:yaml.org,2002:"


class _Spelled:
    """A number that keeps its spelling where a name is wanted, so that run 010 is neither "8" nor "10"."""

    spelling: str

    def __str__(self) -> str:
        return self.spelling


class _Integer(_Spelled, int):
    pass


class _Decimal(_Spelled, float):
    pass


class _Loader(yaml.SafeLoader):
    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        """Numbers are decimal, 1e-3 included. Dates and 1:30 are text."""
        if kind is yaml.ScalarNode and implicit[0] and DECIMAL.match(value):
            return "!number"
        tag = super().resolve(kind, value, implicit)
        return f"{TAG}str" if tag.removeprefix(TAG) in ("int", "float", "timestamp", "value") else tag

    def construct_number(self, node: yaml.ScalarNode) -> _Integer | _Decimal:
        number = _Integer(node.value) if INTEGER.match(node.value) else _Decimal(node.value)
        number.spelling = node.value
        return number

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Keys are text, and none may repeat."""
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            if not isinstance(key, yaml.ScalarNode) or key.tag == f"{TAG}merge":
                continue
            if key.value in lines:
                problem = f"{key.value!r} is already given on line {lines[key.value]}"
                raise yaml.MarkedYAMLError(None, None, problem, key.start_mark, "Remove or rename one.")
            key.tag = f"{TAG}str"
            lines[key.value] = key.start_mark.line + 1
        return node


_Loader.add_constructor("!number", _Loader.construct_number)


def read_yaml(path: str | Path) -> Any:
    """The file's one document, or an `InputError` that names the line."""
    try:
        return yaml.load(Path(path).read_bytes(), _Loader)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        assert mark is not None
        lines = (mark.buffer or "").rstrip("\0").splitlines()[: mark.line + 1]
        hint = error.note or _hint(lines[-1] if lines else "", "".join(lines))
        raise InputError(f"{path}, line {mark.line + 1}: {error.problem}. {hint}") from None
    except yaml.YAMLError:
        raise InputError(f"{path} is not UTF-8 text. Save it as plain text, in UTF-8.") from None


def _hint(line: str, so_far: str) -> str:
    if "\t" in line:
        return "YAML takes no tabs: use spaces."
    if "\xa0" in so_far:
        return "This line or one above has a no-break space, as pasted from a web page. Type a plain one."
    if "\\" in line:
        return "Write paths with /, not with a backslash."
    if re.search(r"[“”‘’]", line):
        return "Use straight quotes, not curly ones."
    if re.search(r"\{run\}|\*", line):
        return 'Put a pattern in quotes, as in "runs/{run}/log.lammps".'
    return "Check the indentation, brackets, quotes and the space after each colon, here and just above."
