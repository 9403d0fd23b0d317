"""A program's timeout and stall limit."""

import math

from hillclimbd.runner.sandbox.messages import HEARD, HOLD, Ending


class TimeLimits:
    """Tracks both deadlines. The runner can pause them, as during `hillclimb try`."""

    def __init__(self, time_limit_s: float, stall_limit_s: float | None, start: float) -> None:
        self._stall_limit_s = stall_limit_s or math.inf
        self._timeout_at = start + time_limit_s
        self._stall_at = start + self._stall_limit_s
        self._held_since: float | None = None
        self._cancelled = False

    @property
    def next_due(self) -> float:
        return math.inf if self._held_since else min(self._timeout_at, self._stall_at)

    def tell(self, signs: bytes, now: float) -> None:
        """No bytes at all are the end of the control socket."""
        self._cancelled = not signs or self._cancelled
        self._stall_at = now + self._stall_limit_s
        if last := signs.replace(HEARD, b"")[-1:]:
            self._timeout_at += now - (self._held_since or now)
            self._held_since = now if last == HOLD else None

    def ending(self, now: float) -> Ending:
        if self._cancelled:
            return "cancel"
        if now < self.next_due:
            return "exit"
        return "timeout" if now >= self._timeout_at else "stall"
