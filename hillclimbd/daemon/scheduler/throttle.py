"""Backing off from a provider, together for all runs that use one credential."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import anyio

from hillclimbd.system.tasks import Signal

_LONGEST_BACKOFF_S = 60.0
_WIDENING = 0.5


class Throttle:
    """Halves the calls that may run at once on each refusal, and adds some on each success."""

    def __init__(self) -> None:
        self.width = math.inf
        # Rounds of refusals since the last success.
        self.strikes = 0
        self.last_error = ""
        self._calls = 0
        self._until = 0.0
        self._refused_at = 0.0
        self._call_ended = Signal()

    @property
    def delay_s(self) -> float:
        return max(self._until - time.monotonic(), 0.0)

    @property
    def has_room(self) -> bool:
        return not self.delay_s and self._calls + 1 <= self.width

    async def wait_for_room(self) -> None:
        while not self.has_room:
            await (anyio.sleep(self.delay_s + 0.001) if self.delay_s else self._call_ended.wait())

    @contextmanager
    def call(self) -> Iterator[float]:
        """Yield the time at which the call began."""
        self._calls += 1
        try:
            yield time.monotonic()
        finally:
            self._calls -= 1
            self._call_ended.fire()

    def accepted(self, began_at: float) -> None:
        if began_at > self._refused_at:
            self.strikes = 0
            self.width += _WIDENING

    def refused(self, began_at: float, retry_after_s: float | None, first_backoff_s: float) -> None:
        now = time.monotonic()
        # Calls that were in flight together are refused together, and count once.
        if began_at > self._refused_at:
            self._refused_at = now
            self.strikes += 1
            self.width = max(min(self._calls, self.width) / 2, 1.0)
        backoff_s = min(first_backoff_s * 2 ** min(self.strikes - 1, 10), _LONGEST_BACKOFF_S)
        self._until = max(self._until, now + (retry_after_s or backoff_s))
