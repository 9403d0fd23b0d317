"""The snapshots that a worker has been sent, by their content."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NoReturn

import anyio
from anyio.to_thread import run_sync

from hillclimbd.model.cluster import Parcel
from hillclimbd.process import folders

_KEPT_S = 1800.0


class Shelf:
    def __init__(self, private: Path, public: Path) -> None:
        self._private, self._public = private / "shelf", public / "shelf"
        self._users: Counter[Path] = Counter()
        self._used_at: dict[Path, float] = {}
        self._private.mkdir(exist_ok=True)

    def path(self, parcel: Parcel) -> Path:
        return (self._private if parcel.place else self._public) / parcel.digest

    @contextmanager
    def using(self, parcel: Parcel) -> Iterator[None]:
        self._users[path := self.path(parcel)] += 1
        try:
            yield
        finally:
            self._users[path] -= 1
            self._used_at[path] = time.monotonic()

    async def discard_unused(self) -> NoReturn:
        while True:
            await anyio.sleep(_KEPT_S / 2)
            for path in *self._private.glob("*"), *self._public.glob("*"):
                # One that is still arriving, or never will, has a suffix and gets longer.
                kept_s = _KEPT_S * (24 if path.suffix else 1)
                idle_s = time.monotonic() - self._used_at.setdefault(path, time.monotonic())
                if idle_s > kept_s and not self._users[path]:
                    del self._used_at[path], self._users[path]
                    with suppress(OSError):
                        await run_sync(folders.remove, path.rename(f"{path}.old"))
