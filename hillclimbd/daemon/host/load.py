"""Finds the cores that outside processes keep busy, when a lease has a choice of cores."""

import math
import time

import anyio

from hillclimbd.daemon.scheduler.allocator import Allocator
from hillclimbd.model.outcomes import Measurement
from hillclimbd.system.cpu_times import CpuTimes

_LOOK_S = 0.06
_STALE_S = 5.0
_BUSY_SHARE = 0.5


class LoadWatch:
    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self._looked_at = -math.inf
        self._looking = anyio.Lock(fast_acquire=True)

    async def measure(self, width: int) -> None:
        """Call this before asking for a lease. It delays only one that has cores to spare."""
        if not self._is_due(width):
            return
        async with self._looking:
            if not self._is_due(width):
                return
            ledger = self._allocator.ledger
            free = [ledger.cores[cpu] for cpu in ledger.free]
            began, times = time.monotonic(), CpuTimes({t for core in free for t in core.threads})
            await anyio.sleep(_LOOK_S)
            busy_s, self._looked_at = times.busy_s_since(), time.monotonic()
            for core in (each for each in free if each.cpu in ledger.free):
                share = sum(busy_s.get(t, 0) for t in core.threads) / (self._looked_at - began)
                self._mark([core.cpu], busy=share > _BUSY_SHARE)

    def learn(self, cores: list[int], measured: Measurement) -> None:
        """`measure` cannot sample leased cores, so use what the replicate on them observed."""
        if "disturbed" in measured.flags or measured.wall_s > _STALE_S:
            self._mark(cores, busy="disturbed" in measured.flags)

    def _is_due(self, width: int) -> bool:
        has_choice = len(self._allocator.ledger.free) > width
        return has_choice and time.monotonic() - self._looked_at >= _STALE_S

    def _mark(self, cores: list[int], busy: bool) -> None:
        marked = self._allocator.ledger.busy
        (marked.update if busy else marked.difference_update)(cores)
