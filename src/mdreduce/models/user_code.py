"""Run a user's model file, so that it can import the modules beside it.

Each load is a new package with a private name, and `import helper` in it means that package's `helper`. So an
edit always counts, two studies can each have a `helper`, and `sys.path` and the caller's modules stay as
they were.
"""

import builtins
import itertools
import sys
from collections.abc import Mapping, Sequence
from importlib import invalidate_caches
from importlib.abc import MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

PACKAGE_PREFIX = "_mdreduce_user_"

_load_numbers = itertools.count()


def run_user_file(path: Path, root: Path) -> dict[str, Any]:
    """The names that the file defines. Its imports are looked for beside it, then in `root`."""
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)
    invalidate_caches()
    package = ModuleSpec(f"{PACKAGE_PREFIX}{next(_load_numbers)}", None)
    package.submodule_search_locations = [str(path.parent.absolute()), str(root.absolute())]
    sys.modules[package.name] = module_from_spec(package)

    name = f"{package.name}.{path.stem.replace('.', '_')}"
    loader = _Loader(name, str(path.absolute()))
    spec = spec_from_file_location(name, loader.path, loader=loader)
    assert spec is not None
    sys.modules[name] = module = module_from_spec(spec)
    loader.exec_module(module)
    return vars(module)


class _Finder(MetaPathFinder):
    """Gives the modules of a private package our loader, and leaves all others to Python."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if path and name.startswith(PACKAGE_PREFIX) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


_FINDER = _Finder()


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": self._import}
        # Bytecode is neither read nor written: it misses an edit that keeps the file's size and date.
        exec(self.source_to_code(self.get_data(self.path), self.path), vars(module))

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        package, first = self.name.partition(".")[0], name.partition(".")[0]
        if level or not _is_users(first, sys.modules[package].__path__):
            return __import__(name, globals, locals, fromlist, level)
        module = __import__(f"{package}.{name}", globals, locals, fromlist)
        return module if fromlist else sys.modules[f"{package}.{first}"]


def _is_users(name: str, folders: Sequence[str]) -> bool:
    if name in sys.stdlib_module_names or name == "mdreduce":
        return False
    spec = PathFinder.find_spec(name, folders)
    if spec is None or spec.has_location:
        return spec is not None
    # As in Python itself, a folder without __init__.py yields to a real package of that name.
    other = find_spec(name)
    return other is None or not other.has_location
