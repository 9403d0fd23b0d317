"""A worker's cache of the snapshots that it has received, by digest."""

import os
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import anyio
from anyio.to_thread import run_sync

from hillclimbd.model.cluster import SnapshotId
from hillclimbd.runner.cluster.archives import PUBLIC_LINK
from hillclimbd.runner.sandbox import folders

_KEPT_S = 1800.0


class SnapshotCache:
    def __init__(self, private: Path, public: Path) -> None:
        self._private, self._public = private / "snapshots", public / "snapshots"
        self._users: Counter[Path] = Counter()
        self._private.mkdir(exist_ok=True)
        (private / PUBLIC_LINK).symlink_to(self._public)

    def path(self, snapshot: SnapshotId) -> Path:
        return (self._private if snapshot.place else self._public) / snapshot.digest

    @contextmanager
    def using(self, snapshot: SnapshotId) -> Iterator[None]:
        self._users[path := self.path(snapshot)] += 1
        try:
            yield
        finally:
            self._users[path] -= 1
            with suppress(OSError):
                os.utime(path)

    async def discard_unused(self) -> NoReturn:
        while True:
            await anyio.sleep(_KEPT_S / 2)
            for path in *self._private.glob("*"), *self._public.glob("*"):
                with suppress(OSError):
                    if time.time() - path.stat().st_mtime > _KEPT_S and not self._users[path]:
                        await run_sync(folders.remove, path.rename(f"{path}.old"))
            self._users = +self._users
