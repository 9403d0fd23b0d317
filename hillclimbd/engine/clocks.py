"""The time that a run is charged, and the part of it that a search spends waiting."""

import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal


class Stopwatch:
    """Monotonic, so that a change to the wall clock changes no budget."""

    def __init__(self, elapsed_s: float) -> None:
        self._banked_s = elapsed_s
        self._since: float | None = None

    @property
    def elapsed_s(self) -> float:
        return self._banked_s + (0 if self._since is None else time.monotonic() - self._since)

    def set_running(self, running: bool) -> None:
        self._banked_s = self.elapsed_s
        self._since = time.monotonic() if running else None


class WaitClock(Stopwatch):
    """Runs while some of a search's work waits in a queue and none of it runs."""

    def __init__(self, elapsed_s: float) -> None:
        super().__init__(elapsed_s)
        self._counts: Counter[str] = Counter()

    @contextmanager
    def one(self, doing: Literal["waiting", "working"]) -> Iterator[None]:
        self._count(doing, 1)
        try:
            yield
        finally:
            self._count(doing, -1)

    def _count(self, doing: str, change: int) -> None:
        self._counts[doing] += change
        self.set_running(self._counts["waiting"] > 0 and self._counts["working"] == 0)
