"""Keep the layout of the user's machine out of a page that is sent to others."""

import os
import re
from pathlib import Path

# A slash that starts a word.
PATH_START = re.compile(r"""(?:^|(?<=file://)|(?<=[\s'"`(\[=:,]))/(?=[^\s/])""")
UNSPACED_FOLDERS = re.compile(r"/(?:[^\s/]+/)+")


def without_absolute_paths(text: str, study: Path) -> str:
    """Paths inside the study's folder become relative to it. Others lose their folders."""
    done = ""
    while start := PATH_START.search(text):
        done, text = done + text[: start.start()], text[start.start() :]
        # A folder's name may hold spaces, so the path is taken to end at the longest folder that exists.
        ends = [end.end() for end in re.finditer(r"/|(?=[\s'\"`)\],:;.]|$)", text[:4096])]
        folder = next((text[:end] for end in reversed(ends) if os.path.isdir(text[:end])), "/")  # noqa: PTH112
        if folder != "/" and Path(folder).resolve().is_relative_to(study):
            inside = Path(folder).resolve().relative_to(study).as_posix()
            shown = f"{inside}/".removeprefix("./") if folder.endswith("/") else inside
        else:
            unspaced = UNSPACED_FOLDERS.match(text)
            folder = max(folder, unspaced[0] if unspaced else "", key=len)
            shown = "/" if folder == "/" else "…/" if folder.endswith("/") else "…"
        done, text = done + shown, text[len(folder) :]
    return done + text
