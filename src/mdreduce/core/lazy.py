"""Names of a package whose modules are imported on first use."""

import os
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from importlib import import_module
from typing import Any

from mdreduce.core.garbage import seldom_collected


def on_first_use(package: str, homes: Mapping[str, str]) -> Callable[[str], Any]:
    """The package's `__getattr__`. `homes` gives the submodule that holds each name."""

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        with seldom_collected(), _without_side_effects():
            return getattr(import_module(f"{package}.{homes[name]}"), name)

    return find


@contextmanager
def _without_side_effects() -> Iterator[None]:
    """Undo the environment variables and warning filters that libraries add when they are imported."""
    # NumPy's own filters must stay, or compiled libraries warn when they are loaded.
    import_module("numpy")
    before = set(os.environ)
    with warnings.catch_warnings():
        yield
    for name in set(os.environ) - before:
        del os.environ[name]
