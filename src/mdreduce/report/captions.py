"""A folder of figures: each as PNG and PDF, and a list of their captions for the page."""

import json
from collections.abc import Sequence
from pathlib import Path

from mdreduce.core.storage import whole_file

Style = Sequence[str | Path]

CAPTIONS = "captions.json"
# The options of savefig for each format. A PDF has no date, so that the same figure has the same bytes.
FORMATS: dict[str, dict] = {"png": {}, "pdf": {"metadata": {"CreationDate": None}}}


def read_captions(folder: Path) -> dict[str, str]:
    """Captions by file name without its suffix, in the order to show them."""
    path = folder / CAPTIONS
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}


def replace_captions(folder: Path, captions: dict[str, str]) -> None:
    """List these figures, and remove any other that was listed before."""
    for name in read_captions(folder).keys() - captions.keys():
        for suffix in FORMATS:
            (folder / f"{name}.{suffix}").unlink(missing_ok=True)
    with whole_file(folder / CAPTIONS) as path:
        path.write_text(json.dumps(captions, indent=2) + "\n", encoding="utf-8")
