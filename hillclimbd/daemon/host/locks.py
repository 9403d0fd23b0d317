"""File locks, which the kernel drops when the last process that shares one is gone."""

import fcntl
import os
import threading
from concurrent.futures import Future
from pathlib import Path

import anyio


async def lock(path: Path, patience_s: float) -> int | None:
    """Return a descriptor that holds the lock, or None if it stayed taken for `patience_s`."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return descriptor
    except BlockingIOError:
        pass

    # flock has no timeout, and anyio's worker threads would hold up the daemon's exit.
    taken: Future[None] = Future()
    threading.Thread(target=_block, args=(os.dup(descriptor), taken), daemon=True).start()
    try:
        await anyio.to_thread.run_sync(taken.result, patience_s)
    except TimeoutError:
        os.close(descriptor)
        return None
    return descriptor


def _block(descriptor: int, taken: "Future[None]") -> None:
    fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.close(descriptor)
    taken.set_result(None)
