"""`mdreduce inspect`: what a file holds, in the terms that the config uses."""

from mdreduce.readers import BlockSummary, Column, list_blocks

MOST_BLOCKS_SHOWN = 20
MOST_COLUMNS_SHOWN = 200
PER_ATOM = {True: "per atom", None: "perhaps per atom", False: ""}
FACTS = {
    "format": "format",
    "unit_style": "unit style",
    "atoms": "atoms",
    "dimension": "dimension",
    "timestep": "timestep",
    "timestep_ps": "timestep in ps",
    "engine_error": "engine error",
}


def describe(path: str, format: str | None = None) -> str:
    blocks = list_blocks(path, format)
    last = blocks[-1]
    facts = [[label, str(last.attrs[key])] for key, label in FACTS.items() if key in last.attrs]
    lines = [path, *_aligned([*facts, ["blocks", str(len(blocks))]])]
    shown = list(enumerate(blocks))[-MOST_BLOCKS_SHOWN:]
    for index, block in shown:
        default = " (the default)" if block is last and index else ""
        lines += ["", f"block {index}{default}: {_extent(block)}"]
        if "last_stage" in block.attrs:
            lines.append(f"  the last stage begins at {block.attrs['last_stage']:.12g} {block.time_unit}")
        if index > shown[0][0] and block.columns == blocks[index - 1].columns:
            lines.append("  the same columns")
            continue
        lines += _aligned([["column", "unit", ""], *map(_row, block.columns[:MOST_COLUMNS_SHOWN])])
        if len(block.columns) > MOST_COLUMNS_SHOWN:
            lines.append(
                f"  and {len(block.columns) - MOST_COLUMNS_SHOWN} more, up to {block.columns[-1].name}"
            )
    return "\n".join(map(printable, lines))


def printable(line: str) -> str:
    """A file's text must not reach the terminal as control codes, or end a comment."""
    return "".join(character if character.isprintable() else "?" for character in line)


def _extent(block: BlockSummary) -> str:
    parts = [f"{block.rows} row{'s' * (block.rows != 1)}"]
    if block.dimension:
        parts[0] += f" × {block.size} {block.dimension.lower()}{'s' * (block.size != 1)}"
    if block.steps:
        parts.append(f"step {block.steps[0]} to {block.steps[1]}")
    if block.time_unit in ("step", "row"):
        parts.append("no time (it comes from another file of the run, or from `timestep`)")
    else:
        unit = block.time_unit or "(unit not stated)"
        parts.append(f"time {block.first_time:.10g} to {block.last_time:.10g} {unit}")
    return ", ".join(parts)


def _row(column: Column) -> list[str]:
    notes = [column.role.replace("_", " "), PER_ATOM[column.per_atom]]
    notes += [f"period {column.period:g}"] if column.period else []
    return [column.name, column.units or "-", ", ".join(filter(None, notes))]


def _aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, cells)) for cells in zip(*rows, strict=True)]
    return ["  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
