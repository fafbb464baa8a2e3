"""Read YAML as people type it, where plain YAML 1.1 would silently read something else."""

import re
from pathlib import Path
from typing import Any, NoReturn

import yaml

from mdreduce.config.limits import DEEPEST_NESTING, MOST_CHARACTERS, MOST_DIGITS, MOST_VALUES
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
    def __init__(self, stream: bytes) -> None:
        super().__init__(stream)
        self.depth = self.values = self.characters = 0
        self.anchor_sizes: dict[str, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Count each alias as a copy of its anchor: a few nested ones can stand for billions of values."""
        event = self.peek_event()
        before = self.values, self.characters
        self.depth += 1
        if self.depth > DEEPEST_NESTING:
            _refuse(event, f"this is nested more than {DEEPEST_NESTING} levels deep", "Check the brackets.")
        node = super().compose_node(parent, index)
        self.depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self.values += 1
            self.characters += len(event.value) if isinstance(event, yaml.ScalarEvent) else 0
            if event.anchor:
                self.anchor_sizes[event.anchor] = self.values - before[0], self.characters - before[1]
        elif event.anchor in self.anchor_sizes:
            self.values += self.anchor_sizes[event.anchor][0]
            self.characters += self.anchor_sizes[event.anchor][1]
        else:
            _refuse(event, f"*{event.anchor} lies inside &{event.anchor} itself", "Remove it.")
        if self.values > MOST_VALUES or self.characters > MOST_CHARACTERS:
            problem = f"the config passes {MOST_VALUES:,} values or {MOST_CHARACTERS:,} characters here"
            _refuse(event, problem, "An alias counts as a copy. Use fewer, or split the study.")
        return node

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ValueError, LookupError, AttributeError):
            _refuse(node, "the value does not suit its tag", "Remove the tag.")

    def resolve(self, kind: Any, value: Any, implicit: Any) -> str:
        """Numbers are decimal, 1e-3 included. Dates and 1:30 are text."""
        if kind is yaml.ScalarNode and implicit[0] and len(value) <= MOST_DIGITS and DECIMAL.match(value):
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
                _refuse(key, problem, "Remove or rename one.")
            key.tag = f"{TAG}str"
            lines[key.value] = key.start_mark.line + 1
        return node


_Loader.add_constructor("!number", _Loader.construct_number)


def _refuse(place: Any, problem: str, remedy: str) -> NoReturn:
    raise yaml.MarkedYAMLError(None, None, problem, place.start_mark, remedy)


def read_yaml(path: str | Path) -> Any:
    """The file's one document, or an `InputError` that names the line."""
    try:
        with Path(path).open("rb") as file:
            content = file.read(MOST_CHARACTERS + 1)
        if len(content) > MOST_CHARACTERS:
            raise InputError(f"{path} has over {MOST_CHARACTERS:,} bytes. Use patterns, or split the study.")
        return yaml.load(content, _Loader)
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
