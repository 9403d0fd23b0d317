"""Starting the daemon and its runners with little time and memory."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Tasks enter and leave `collecting_nothing` in any order.
_holders: set[object] = set()


@contextmanager
def collecting_nothing() -> Iterator[None]:
    """For making many objects that all stay, which the collector would search again and again."""
    _holders.add(holder := object())
    gc.disable()
    try:
        yield
    finally:
        _holders.remove(holder)
        if not _holders:
            gc.enable()


@contextmanager
def loading() -> Iterator[None]:
    """Put a process's large imports inside this. What they make lives as long as it does."""
    gc.disable()
    # structlog loads Rich if it can, for a renderer that we do not use.
    hidden = sys.modules.setdefault("rich", None) is None  # type: ignore[arg-type]
    importlib.import_module("structlog")
    if hidden:
        del sys.modules["rich"]
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
