"""Asking the kernel whether any of many files has changed, which takes no look at each."""

import ctypes
import os
import struct
import weakref
from contextlib import suppress

from hillclimbd.runner.sandbox import kernel

# IN_MODIFY, IN_ATTRIB, and all that makes, moves or deletes.
_CHANGES = 0x2 | 0x4 | 0xFC0
# ext4, XFS, Btrfs, ZFS, F2FS, tmpfs and overlayfs. On a network's, other hosts write unseen.
_LOCAL = {0xEF53, 0x58465342, 0x9123683E, 0x2FC12FC1, 0xF2F52010, 0x01021994, 0x794C7630}


class ChangeNotifier:
    """An inotify instance. If it cannot watch all that it is given, it always reports a change."""

    def __init__(self) -> None:
        self._descriptor: int | None = None
        with suppress(OSError):
            self._descriptor = kernel.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
            self._close = weakref.finalize(self, os.close, self._descriptor)

    def watch(self, path: str) -> None:
        """Watch a file, or a folder with the files in it. Links are followed."""
        if self._descriptor is None:
            return
        with suppress(OSError):
            kernel.call("inotify_add_watch", self._descriptor, os.fsencode(path), _CHANGES)
            if _file_system_of(path) in _LOCAL:
                return
        self._descriptor = None
        self._close()

    @property
    def works(self) -> bool:
        return self._descriptor is not None

    def saw_a_change(self) -> bool:
        """Return whether anything has changed since the last call."""
        if self._descriptor is None:
            return True
        changed = False
        with suppress(BlockingIOError):
            while os.read(self._descriptor, 1 << 16):
                changed = True
        return changed


def _file_system_of(path: str) -> int:
    state = ctypes.create_string_buffer(256)
    kernel.call("statfs", os.fsencode(path), ctypes.addressof(state))
    kind: int = struct.unpack_from("L", state.raw)[0]
    return kind
