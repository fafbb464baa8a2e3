"""A folder of figures: each as PNG and PDF, and a list of their captions for the page."""

import json
import re
from collections.abc import Iterable
from pathlib import Path

from mdreduce.report.sheet import Sheet
from mdreduce.report.style import Style, styled
from mdreduce.storage import whole_file

CAPTIONS = "captions.json"
# Without a date, the same figure has the same bytes.
FORMATS: dict[str, dict] = {"png": {}, "pdf": {"metadata": {"CreationDate": None}}}


def save_figures(sheets: Iterable[Sheet], folder: str | Path, style: Style, banner: str = "") -> None:
    """Replace the figures drawn here before. Give a generator, so that each is made within the style."""
    folder = Path(folder)
    earlier = read_captions(folder)
    captions: dict[str, str] = {}
    with styled(style):
        for sheet in sheets:
            name = re.sub(r"\W+", "_", sheet.name.casefold())[:60]
            while name in captions:
                name += "_"
            captions[name] = sheet.caption
            figure = sheet.arrange(banner)
            for suffix, options in FORMATS.items():
                with whole_file(folder / f"{name}.{suffix}") as path:
                    figure.savefig(path, **options)
    for name in earlier.keys() - captions.keys():
        for suffix in FORMATS:
            (folder / f"{name}.{suffix}").unlink(missing_ok=True)
    with whole_file(folder / CAPTIONS) as path:
        path.write_text(json.dumps(captions, indent=2) + "\n", encoding="utf-8")


def read_captions(folder: Path) -> dict[str, str]:
    """Captions by file name without its suffix, in the order to show them."""
    path = folder / CAPTIONS
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
