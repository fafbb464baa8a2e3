"""Write sheets into an album."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from fontTools import subset

from mdreduce.core.storage import whole_file
from mdreduce.report.album import FORMATS, Style, replace_captions
from mdreduce.report.sheet import Sheet
from mdreduce.report.style import styled

LAYOUT_TABLES = ["GDEF", "GPOS", "GSUB", "MATH"]


def save_figures(sheets: Iterable[Sheet], folder: str | Path, style: Style, banner: str = "") -> None:
    """Replace the figures drawn here before. Give a generator, so that each is made within the style."""
    captions: dict[str, str] = {}
    with styled(style), _fonts_without_layout():
        for sheet in sheets:
            name = re.sub(r"\W+", "_", sheet.name.casefold())[:60]
            while name in captions:
                name += "_"
            captions[name] = sheet.caption
            figure = sheet.arrange(banner)
            for suffix, options in FORMATS.items():
                with whole_file(Path(folder, f"{name}.{suffix}")) as path:
                    figure.savefig(path, **options)
    replace_captions(Path(folder), captions)


@contextmanager
def _fonts_without_layout() -> Iterator[None]:
    """A PDF places each glyph itself, yet cutting down its font's layout tables takes half of its time."""
    options = subset.Options
    subset.Options = lambda **given: options(drop_tables=options().drop_tables + LAYOUT_TABLES, **given)
    try:
        yield
    finally:
        subset.Options = options
