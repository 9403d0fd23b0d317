"""A user's queue for a cluster. It is ours, not Dask's, so that a waiter can still run locally."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Protocol

import anyio

from hillclimbd.daemon.cluster.worker_pool import WorkerPool
from hillclimbd.daemon.scheduler.fair_queue import Owner
from hillclimbd.model.cluster import Placement


class QueueMember(Protocol):
    """A run that uses the cluster."""

    pool: WorkerPool


@dataclass(eq=False)
class ClusterRequest:
    member: QueueMember
    owner: Owner
    purpose: str
    answered: anyio.Event
    since: float = field(default_factory=time.time)
    # The part of the cluster that it holds, once it is granted.
    share: Fraction | None = None
    place: Placement | None = None


class ClusterQueue:
    """First come, first served."""

    def __init__(self, announce: Callable[[Owner | None], None]) -> None:
        self.members: list[QueueMember] = []
        self.requests: dict[ClusterRequest, None] = {}
        self.announce = announce
        self._free = Fraction(1)

    @contextmanager
    def queue(self, request: ClusterRequest) -> Iterator[ClusterRequest]:
        self.requests[request] = None
        try:
            self.dispatch()
            self.announce(request.owner)
            yield request
        finally:
            del self.requests[request]
            self._free += request.share or 0
            self.dispatch()
            self.announce(request.owner)

    def dispatch(self) -> None:
        for request in self.requests:
            if request.answered.is_set() or not (capacity := request.member.pool.capacity):
                continue
            if (share := Fraction(1, capacity)) > self._free:
                return
            self._free -= share
            request.share = share
            request.answered.set()
