"""Preallocated disk space for records that must be written even when the disk is full."""

import json
import os
import threading
from contextlib import suppress
from pathlib import Path

_BYTES = 1 << 17


class DiskReserve:
    """Named texts, in a file that is overwritten in place and so needs no new block."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._lock = threading.Lock()
        self.texts: dict[str, str] = {}
        with suppress(FileNotFoundError, ValueError):
            self.texts = json.loads(path.read_bytes().partition(b"\0")[0])

    def allocate(self) -> None:
        with self._path.open("ab") as file:
            os.posix_fallocate(file.fileno(), 0, _BYTES)

    def keep(self, name: str, text: str) -> None:
        """The write can still fail on a copy-on-write disk. The text then stays in memory."""
        with self._lock:
            self.texts[name] = text
            with self._path.open("r+b") as file:
                file.write(json.dumps(self.texts).encode() + b"\0")
