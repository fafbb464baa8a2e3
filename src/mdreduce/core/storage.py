"""Write results so that they appear whole or not at all."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from mdreduce.core.ownership import SCRATCH

FORMAT_VERSION = 3
# A spreadsheet runs a cell that starts with one of these. The quote is here so that escaping is reversible.
FORMULA_START = r"^(?=[=+\-@\t\r'])"


@contextmanager
def whole_file(path: str | Path) -> Iterator[Path]:
    """A scratch path that replaces `path` only if the block finishes."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    scratch = target.with_name(f"{SCRATCH}-{target.name}")
    scratch.unlink(missing_ok=True)
    try:
        yield scratch
        scratch.replace(target)
    finally:
        scratch.unlink(missing_ok=True)


def write_table(table: pd.DataFrame, path: str | Path) -> None:
    """A CSV file in which text stays text when a spreadsheet opens it."""
    text = table.select_dtypes(exclude=["number", "bool"]).columns
    escaped = {
        name: table[name].astype("string").str.replace(FORMULA_START, "'", regex=True) for name in text
    }
    with whole_file(path) as scratch:
        table.assign(**escaped).to_csv(scratch, index=False, lineterminator="\n")


def read_table(path: str | Path, text: list[str]) -> pd.DataFrame:
    """The table that `write_table` wrote. Columns named in `text` stay text, even "007" and "NA"."""
    table = pd.read_csv(path, dtype=dict.fromkeys(text, str), keep_default_na=False, na_values=[""])
    return table.assign(
        **{name: table[name].fillna("").str.removeprefix("'") for name in text if name in table}
    )
