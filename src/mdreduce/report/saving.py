"""Write figures into a folder, each as PNG and PDF."""

import re
from collections.abc import Iterable
from pathlib import Path

from mdreduce.core.storage import whole_file
from mdreduce.report.captions import FORMATS, Style, replace_captions
from mdreduce.report.layout import PanelGrid
from mdreduce.report.style import styled


def save_figures(grids: Iterable[PanelGrid], folder: str | Path, style: Style, banner: str = "") -> None:
    """Replace the figures drawn here before. Give a generator, so that each is made within the style."""
    captions: dict[str, str] = {}
    with styled(style):
        for grid in grids:
            name = re.sub(r"\W+", "_", grid.name.casefold())[:60]
            while name in captions:
                name += "_"
            captions[name] = grid.caption
            figure = grid.finish(banner)
            for suffix, options in FORMATS.items():
                with whole_file(Path(folder, f"{name}.{suffix}")) as path:
                    figure.savefig(path, **options)
    replace_captions(Path(folder), captions)
