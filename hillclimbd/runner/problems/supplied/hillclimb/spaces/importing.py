"""Importing a file by its path, and restoring `sys.path` and `sys.modules` afterwards."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType

from .base import describe_error


def import_file(path: Path) -> ModuleType:
    """Whatever goes wrong, raise an ImportError of one line."""
    path = path.absolute()
    # The plain name could displace a module that is in use.
    module = ModuleType(f"_hillclimb_{path.stem}")
    module.__file__ = str(path)
    try:
        code = compile(path.read_bytes(), str(path), "exec", dont_inherit=True)
        with _importing_from(path.parent):
            sys.modules[module.__name__] = module
            exec(code, vars(module))
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f"line {lines[-1]}: " if lines else ""
        raise ImportError(where + describe_error(error)) from error
    return module


@contextmanager
def _importing_from(folder: Path) -> Iterator[None]:
    """Two candidates may each have a helper of the same name."""
    search_path, known = list(sys.path), set(sys.modules)
    sys.path.insert(0, str(folder))
    try:
        yield
    finally:
        sys.path[:] = search_path
        for name in set(sys.modules) - known:
            if Path(getattr(sys.modules[name], "__file__", None) or "").parent == folder:
                del sys.modules[name]
