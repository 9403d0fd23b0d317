"""Noticing that hillclimbd is being reinstalled under the running daemon."""

import os
import sys
import sysconfig

import anyio

import hillclimbd

# The interpreter, the folder that any installer changes, and our own code.
_PATHS = (sys.executable, sysconfig.get_path("purelib"), hillclimbd.__file__)
# An installer that has changed nothing for this long is taken to have finished.
_QUIET_S = 1.0

State = tuple[int | None, ...]


class Installation:
    def __init__(self) -> None:
        self._settled = state()
        self._settling = anyio.Lock(fast_acquire=True)

    async def settled(self, patience_s: float) -> State:
        """Wait while it is changing or incomplete, but only once for one that stays so."""
        if (seen := state()) == self._settled:
            return seen
        async with self._settling:
            with anyio.move_on_after(patience_s):
                while (seen := state()) != self._settled:
                    await anyio.sleep(_QUIET_S)
                    if seen == state() and None not in seen:
                        break
            self._settled = seen
        return seen


def state() -> State:
    return tuple(map(_changed_at, _PATHS))


def _changed_at(path: str) -> int | None:
    try:
        return os.lstat(path).st_ctime_ns
    except OSError:
        return None
