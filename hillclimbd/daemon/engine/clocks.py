"""The time that a run is charged, and the part of it that a search spends waiting."""

import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Literal

Clock = Callable[[], float]
Doing = Literal["waiting", "working", "backing off"]


class _Stopwatch:
    """Its clock is monotonic, so that a jump of the wall clock changes no budget."""

    def __init__(self, elapsed_s: float, now: Clock = time.monotonic) -> None:
        self.now = now
        self._banked_s = elapsed_s
        self._since: float | None = None
        self._jobs: Counter[Doing] = Counter()

    @property
    def runs(self) -> bool:
        return self._since is not None

    @property
    def elapsed_s(self) -> float:
        return self._banked_s + (0 if self._since is None else self.now() - self._since)

    def _set(self, running: bool) -> None:
        if running != self.runs:
            self._banked_s = self.elapsed_s
            self._since = self.now() if running else None


class RunClock(_Stopwatch):
    """The time charged to a run. It stops while all its jobs back off from a provider."""

    _active = False

    def set_active(self, active: bool) -> None:
        self._active = active
        self.count("working", 0)

    def count(self, doing: Doing, change: int) -> None:
        self._jobs[doing] += change
        has_work = self._jobs["waiting"] or self._jobs["working"]
        self._set(self._active and bool(has_work or not self._jobs["backing off"]))


class WaitClock(_Stopwatch):
    """Runs while some of a search's work waits in a queue and none of it runs."""

    def __init__(self, elapsed_s: float, run: RunClock) -> None:
        super().__init__(elapsed_s, run.now)
        self._run = run

    @contextmanager
    def one(self, doing: Doing) -> Iterator[None]:
        self._count(doing, 1)
        try:
            yield
        finally:
            self._count(doing, -1)

    def _count(self, doing: Doing, change: int) -> None:
        self._jobs[doing] += change
        self._set(self._jobs["waiting"] > 0 and self._jobs["working"] == 0)
        self._run.count(doing, change)
