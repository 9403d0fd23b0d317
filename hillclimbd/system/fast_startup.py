"""Reduces the time and memory that the daemon and its runners need to start."""

import gc
import importlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# Tasks enter and leave `gc_paused` in any order.
_holders: set[object] = set()


@contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the garbage collector, which would rescan many new long-lived objects in vain."""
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
