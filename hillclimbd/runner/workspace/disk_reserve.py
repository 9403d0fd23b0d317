"""Room that is set aside in good time, for what must be written when the disk is full."""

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

    def set_aside(self) -> None:
        with self._path.open("ab") as file:
            os.posix_fallocate(file.fileno(), 0, _BYTES)

    def keep(self, name: str, text: str) -> None:
        """If this raises too, as a copy-on-write disk may, the text lasts as long as the runner."""
        with self._lock:
            self.texts[name] = text
            with self._path.open("r+b") as file:
                file.write(json.dumps(self.texts).encode() + b"\0")
