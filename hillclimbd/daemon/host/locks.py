"""File locks, which the kernel drops when the last process that shares one is gone."""

import fcntl
import os
from contextlib import ExitStack, suppress
from pathlib import Path

import anyio

_RETRY_S = 0.01


async def lock(path: Path, patience_s: float) -> int | None:
    """Return a descriptor that holds the lock, or None if it stayed taken for `patience_s`."""
    with ExitStack() as undo, anyio.move_on_after(patience_s):
        undo.callback(os.close, descriptor := os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
        while True:
            with suppress(BlockingIOError):  # A blocking flock has no timeout.
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                undo.pop_all()
                return descriptor
            await anyio.sleep(_RETRY_S)
    return None
