"""The YAML that LAMMPS writes. It has one row a line, so it needs no YAML parser, which is far slower."""

import re

ROW = re.compile(rb"^ *- \[(.*)\] *$", re.MULTILINE)
NAME = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""")


def yaml_keywords(line: str) -> list[str]:
    """The names in a line such as "keywords: ['Step', 'c_v[1]', ]"."""
    names = NAME.findall(line.removeprefix("keywords: [").removesuffix("]"))
    return ["".join(name) for name in names]


def yaml_rows(lines: bytes) -> bytes:
    """Lines such as "  - [0, 1.5, ]" as blank-separated numbers."""
    return b"".join(ROW.split(lines.replace(b"...\n", b""))).replace(b",", b" ")
